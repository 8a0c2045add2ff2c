"""`log`: each revision of some releases, from Helm's records and Git."""

import contextlib
import sys
from typing import Any

import click

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.cli.common import (
    filter_flags,
    output_flag,
    progress,
    repository_settings,
    settings_flags,
    show,
    show_live_flag,
    verbose_flag,
)
from gitsync.engine.cluster_watch import Role
from gitsync.engine.workspace import Workspace
from gitsync.model.filters import Filters
from gitsync.model.manifests import Json
from gitsync.release.public_values import PublicValues
from gitsync.settings import Settings
from gitsync.status.forecast import ShowProgress
from gitsync.status.history import document, log_text, read_log
from gitsync.status.survey import Survey, select


@click.command()
@filter_flags(required=True)
@show_live_flag
@output_flag
@verbose_flag
@settings_flags("clusters")
def log(
    config: str | None,
    filters: tuple[str, ...],
    profile: str | None,
    show_live: bool,
    output: str,
    verbose: bool,
    **flags: Any,
) -> None:
    """Show each revision: when, how it ended, its commit, and what it changed."""
    try:
        settings = repository_settings(config, flags)
        with progress() as show_progress:
            found = read_logs(
                settings, Workspace(settings, None), Filters(filters, profile), show_progress, show_live=show_live
            )
    except UsageError:
        raise
    except GitsyncError as error:
        found = document({}, problems_of(error))
    show(found, output, lambda width: log_text(found, width, verbose=verbose))
    sys.exit(bool(found["errors"]))


def read_logs(
    settings: Settings, workspace: Workspace, filters: Filters, progress: ShowProgress, *, show_live: bool
) -> Json:
    with contextlib.closing(Survey(settings, workspace, Role.READ_ONCE, frozenset())) as survey:
        situations, errors = select(survey, filters, progress)
        logs = {}
        for s in situations:
            progress(f"reading {s.key}")
            watch = survey.clusters.connected[s.key.cluster]
            values = PublicValues(s.snapshot, workspace.renderer, workspace.sources.past, watch.client)
            records, blame = watch.fleet_state.records, workspace.sources.blame
            logs[s.key] = read_log(s.key, s.history, records, blame, values, show_live=show_live)
        return document(logs, errors)
