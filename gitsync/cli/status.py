"""`gitsync status`: its flags and its output."""

import sys
from functools import partial
from typing import Any

import click

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.base.text import parse_duration
from gitsync.cli.common import filter_flags, output_flag, progress, repository_settings, settings_flags, show


@click.command()
@filter_flags(required=False)
@click.option("--problems", is_flag=True, help="Only what is not in sync, or is unhealthy.")
@click.option("--commit", metavar="SHA", help="Count as not converged until the fleet's branch holds this commit.")
@click.option("--wait", is_flag=True, help="Wait until all is in sync, or only a person can help.")
@click.option("--timeout", type=parse_duration, default="10m", metavar="TIME", help="For --wait.  [default: 10m]")
@output_flag
@settings_flags("pending-timeout")
def status(
    config: str | None,
    filters: tuple[str, ...],
    profile: str | None,
    problems: bool,
    commit: str | None,
    wait: bool,
    timeout: float,
    output: str,
    **flags: Any,
) -> None:
    """Show what is where, at which commit, and why not.

    Reads Git and the clusters, so it needs no daemon. Filters take shell globs. Without --repo it reads the
    last commit of the repository in this folder.
    """
    from gitsync.commands.filters import Filters
    from gitsync.commands.status import Query, report_status
    from gitsync.commands.workspace import Workspace
    from gitsync.report.status import document, has_a_problem
    from gitsync.report.status_views import status_markdown, status_text

    try:
        settings = repository_settings(config, flags)
        with progress() as report:
            workspace = Workspace(settings, None)
            query = Query(Filters(filters, profile), commit, timeout if wait else None)
            found, code = report_status(settings, workspace, query, report)
    except UsageError:
        raise
    except GitsyncError as error:
        found, code = document(None, [], problems_of(error)), 1
    if problems:
        found["releases"] = list(filter(has_a_problem, found["releases"]))
    text, markdown = (partial(view, found, only_problems=problems) for view in (status_text, status_markdown))
    show(found, output, text, markdown)
    sys.exit(code)
