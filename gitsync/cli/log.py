"""`gitsync log`: its flags and its output."""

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
    verbose_flag,
)


@click.command()
@filter_flags(required=True)
@output_flag
@verbose_flag
@settings_flags("clusters")
def log(
    config: str | None, filters: tuple[str, ...], profile: str | None, output: str, verbose: bool, **flags: Any
) -> None:
    """Show each revision: when, how it ended, its commit, and what it changed."""
    from gitsync.commands.filters import Filters
    from gitsync.commands.log import read_logs
    from gitsync.commands.workspace import Workspace
    from gitsync.report.log import document, log_text

    try:
        settings = repository_settings(config, flags)
        with progress() as report:
            found = read_logs(settings, Workspace(settings, None), Filters(filters, profile), report)
    except UsageError:
        raise
    except GitsyncError as error:
        found = document({}, problems_of(error))
    show(found, output, lambda width: log_text(found, width, verbose=verbose))
    sys.exit(bool(found["errors"]))
