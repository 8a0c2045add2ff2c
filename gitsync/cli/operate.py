"""run, sync and status."""

import gc
import signal
import sys
from typing import Any

import click

from gitsync.cli.common import output_flag, progress, settings_flags, show, show_plan, verbose_flag
from gitsync.errors import GitsyncError, UsageError, problems_of
from gitsync.text import parse_duration


@click.command()
@settings_flags("webhook-secret-file")
def run(config: str | None, **flags: Any) -> None:
    """Run the daemon: apply every push."""
    from gitsync.daemon import Daemon

    Daemon(config, flags).run()


@click.command()
@output_flag
@verbose_flag
@settings_flags("log-format")
def sync(config: str | None, output: str, verbose: bool, **flags: Any) -> None:
    """Converge once and exit."""
    gc.set_threshold(20_000)  # start-up makes many objects and little garbage
    from gitsync import logs
    from gitsync.engine import once
    from gitsync.report.plan import Plan
    from gitsync.settings import load_settings

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        settings = load_settings(config, flags)
        logs.configure(settings.log_format)
        with progress() as report:
            result = once.sync(settings, report)
    except UsageError:
        raise
    except GitsyncError as error:
        result = Plan(None, errors=problems_of(error), applied=True)
    show_plan(result, output, verbose)
    sys.exit(result.exit_code())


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
    from gitsync.forecast.status import Query, watch
    from gitsync.forecast.workspace import Workspace
    from gitsync.report.status import document, status_markdown, status_text
    from gitsync.settings import load_settings
    from gitsync.worktree import repository_here

    try:
        settings = load_settings(config, flags)
        if not settings.repo:
            settings = load_settings(config, flags | repository_here())
        with progress() as report:
            workspace = Workspace(settings, None)
            query = Query(filters, profile, commit, timeout if wait else None)
            found, code = watch(settings, workspace.sources, workspace.renderer, query, report)
    except UsageError:
        raise
    except GitsyncError as error:
        found, code = document(None, [], problems_of(error)), 1
    if problems:
        found["releases"] = [row for row in found["releases"] if row["state"] != "synced"]
    show(found, output, lambda width: status_text(found, width), lambda: status_markdown(found))
    sys.exit(code)
