"""`gitsync pause`, `resume`, `rollback`, `retry` and `promote`: their flags and their output."""

import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.base.text import one_line, parse_duration
from gitsync.cli.common import F, filter_flags, output_flag, progress, repository_settings, settings_flags, show

if TYPE_CHECKING:
    from gitsync.report.controls import Outcome

_MOST_REASON_LENGTH = 300  # a thousand must fit in one ConfigMap


def _reason(text: str) -> str:
    if not text.strip() or len(text) > _MOST_REASON_LENGTH:
        raise ValueError(f"say why, in at most {_MOST_REASON_LENGTH} characters; the next person on call will read it")
    return one_line(text)


def _lasting(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("write a time above zero, or leave it out for a pause with no end")
    return seconds


def _shared_flags(command: F) -> F:
    dry_run = click.option("--dry-run", is_flag=True, help="Only print what it would touch.")
    return filter_flags(required=True)(dry_run(output_flag(settings_flags("pending-timeout")(command))))


def _reason_flag(*, required: bool) -> Callable[[F], F]:
    return click.option("--reason", type=_reason, metavar="TEXT", required=required, help="Shown with your name.")


@click.command()
@_reason_flag(required=True)
@click.option("--for", "lasts", type=_lasting, metavar="TIME", help="It ends by itself then.  [default: never]")
@_shared_flags
def pause(**arguments: Any) -> None:
    """Stop all changes to these releases, with no commit.

    A filter with a glob, or a cluster alone, also covers the releases that come later.
    """
    _give("pause", **arguments)


@click.command()
@_shared_flags
def resume(**arguments: Any) -> None:
    """End a pause or a rollback, so that these releases follow Git again."""
    _give("resume", **arguments)


@click.command()
@_reason_flag(required=True)
@click.option("--to", "revision", type=click.IntRange(min=1), metavar="REVISION", help="See `gitsync log`.")
@_shared_flags
def rollback(**arguments: Any) -> None:
    """Go back to the last good revision, until Git wants something new.

    That is the last one in sync that is not what Git wants now. A release that still runs it is held there. The guards
    against deletions apply.
    """
    _give("rollback", **arguments)


@click.command()
@click.option("--force", is_flag=True, help="Also upgrade a release that is in sync.")
@_reason_flag(required=False)
@_shared_flags
def retry(**arguments: Any) -> None:
    """End a back-off, and try again now."""
    _give("retry", **arguments)


@click.command()
@_reason_flag(required=False)
@_shared_flags
def promote(**arguments: Any) -> None:
    """Open a rollout's gate for what is wanted now.

    It skips a soak, approves a wave, and overrides an earlier wave that has stopped.
    """
    _give("promote", **arguments)


def _give(
    verb: str,
    config: str | None,
    filters: tuple[str, ...],
    profile: str | None,
    dry_run: bool,
    output: str,
    **flags: Any,
) -> None:
    from gitsync.base import logs
    from gitsync.commands.control import Invocation, give
    from gitsync.commands.filters import Filters
    from gitsync.commands.orders import Request
    from gitsync.commands.workspace import Workspace
    from gitsync.report.controls import Outcome, controls_text
    from gitsync.settings import load_settings

    own = {name: flags.pop(name) for name in ("reason", "lasts", "revision", "force") if flags.get(name)}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        settings = repository_settings(config, flags)
        logs.configure(settings.log_format)
        invocation = Invocation(dry_run, bool(load_settings(config, flags).repo), _confirm, progress)
        outcome = give(settings, Workspace(settings, None), Request(verb, Filters(filters, profile), **own), invocation)
    except UsageError:
        raise
    except GitsyncError as error:
        outcome = Outcome(verb, None, problems_of(error), dry_run)
    document = outcome.to_json()
    show(document, output, lambda width: controls_text(document, width))
    sys.exit(outcome.exit_code())


def _confirm(outcome: "Outcome") -> None:
    """Asks a person before several different releases go back, since a short filter is easily typed."""
    from gitsync.report.controls import touched_text

    if outcome.verb == "rollback" and len({key.release for key in outcome.touched}) > 1 and sys.stdin.isatty():
        click.echo("\n".join(touched_text(outcome.to_json(), None)), err=True)
        click.confirm("Roll all of these back?", abort=True, err=True)
