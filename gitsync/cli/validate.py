"""`gitsync validate`: its flags and its output."""

import sys
from typing import Any

import click

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.base.text import count
from gitsync.cli.common import (
    folder_argument,
    include_flag,
    kube_version_flag,
    output_flag,
    progress,
    settings_flags,
    show,
)


@click.command()
@folder_argument
@include_flag
@kube_version_flag
@output_flag
@settings_flags("fetch-timeout")
def validate(
    config: str | None,
    folder: str | None,
    includes: tuple[str, ...],
    kube_version: str | None,
    output: str,
    **flags: Any,
) -> None:
    """Check a fleet repository and render its charts, with no cluster."""
    from gitsync.commands.validate import document
    from gitsync.commands.validate import validate as check
    from gitsync.commands.workspace import Workspace
    from gitsync.report.terminal import problem_rows
    from gitsync.settings import load_settings

    try:
        settings = load_settings(config, flags)
        with progress() as report:
            workspace = Workspace(settings, folder, kube_version, includes)
            workspace.helm.require_supported(settings.cache_dir)
            found = check(workspace, settings.workers, report)
    except UsageError:
        raise
    except GitsyncError as error:
        found = document(problems_of(error), [])
    if found["errors"]:
        total = f"Not valid: {count(len(found['errors']), 'error')}."
    else:
        total = (
            "Valid: " + ", ".join(count(found[f"{noun}s"], noun) for noun in ("cluster", "profile", "release")) + "."
        )
    show(found, output, lambda width: "\n".join([*problem_rows(found, width), total]))
    sys.exit(bool(found["errors"]))
