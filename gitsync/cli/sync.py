"""`gitsync sync`: its flags and its output."""

import gc
import signal
import sys
from typing import Any

import click

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.cli.common import output_flag, progress, settings_flags, show_plan, verbose_flag


@click.command()
@output_flag
@verbose_flag
@settings_flags("log-format")
def sync(config: str | None, output: str, verbose: bool, **flags: Any) -> None:
    """Converge once and exit."""
    gc.set_threshold(20_000)  # start-up makes many objects and little garbage
    from gitsync.base import logs
    from gitsync.commands.sync import sync_once
    from gitsync.report.plan import Plan
    from gitsync.settings import load_settings

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        settings = load_settings(config, flags)
        logs.configure(settings.log_format)
        with progress() as report:
            result = sync_once(settings, report)
    except UsageError:
        raise
    except GitsyncError as error:
        result = Plan(None, errors=problems_of(error), applied=True)
    show_plan(result, output, verbose)
    sys.exit(result.exit_code())
