"""`gitsync status`: its flags and its output."""

import sys
from typing import Any

import click

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.base.text import parse_duration
from gitsync.cli.common import output_flag, progress, settings_flags, show


@click.command()
@click.argument("filters", nargs=-1, metavar="[CLUSTER[/NAMESPACE[/NAME]]]...")
@click.option("--profile", metavar="NAME", help="Only this profile's releases.")
@click.option("--problems", is_flag=True, help="Only what is not in sync.")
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
    from gitsync.commands.status import Query, report_status
    from gitsync.commands.workspace import Workspace
    from gitsync.report.status import State, document, status_markdown, status_text
    from gitsync.settings import load_settings
    from gitsync.sources.worktree import repository_here

    try:
        settings = load_settings(config, flags)
        if not settings.repo:
            settings = load_settings(config, flags | repository_here())
        with progress() as report:
            workspace = Workspace(settings, None)
            query = Query(filters, profile, commit, timeout if wait else None)
            found, code = report_status(settings, workspace, query, report)
    except UsageError:
        raise
    except GitsyncError as error:
        found, code = document(None, [], problems_of(error)), 1
    if problems:
        found["releases"] = [row for row in found["releases"] if row["state"] is not State.SYNCED]
    show(found, output, lambda width: status_text(found, width), lambda: status_markdown(found))
    sys.exit(code)
