"""`why`: what keeps one release from being in sync or healthy."""

import contextlib
import sys
from typing import Any

import click

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.cli.common import key_of, output_flag, progress, repository_settings, settings_flags, show
from gitsync.engine.cluster_watch import Role
from gitsync.engine.workspace import Workspace
from gitsync.model.schema import ANY_DRIFT, clusters_named
from gitsync.status import diagnosis
from gitsync.status.diagnosis_text import why_text
from gitsync.status.survey import Survey


@click.command()
@click.argument("release", metavar="CLUSTER/NAMESPACE/NAME")
@output_flag
@settings_flags("pending-timeout")
def why(config: str | None, release: str, output: str, **flags: Any) -> None:
    """Show why a release is not in sync or not healthy: the cause, its pods, events and last log lines, and the cure.

    It reads the pods that are there now, and what gitsync has kept of the last failure, with your own rights.
    """
    key = key_of(release)
    try:
        settings = repository_settings(config, flags)
        workspace = Workspace(settings, None)
        one_cluster = settings.model_copy(update={"clusters": clusters_named([key.cluster])})
        survey = Survey(one_cluster, workspace, Role.READ_ONCE, ANY_DRIFT)
        with progress() as show_progress, contextlib.closing(survey):
            found = diagnosis.read(survey, workspace.sources.blame, key, show_progress)
    except UsageError:
        raise
    except GitsyncError as error:
        found = diagnosis.document(key, errors=problems_of(error))
    show(found, output, lambda width: why_text(found, width))
    sys.exit(diagnosis.exit_code(found))
