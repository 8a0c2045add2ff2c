"""`gitsync run`."""

from typing import Any

import click

from gitsync.cli.common import settings_flags
from gitsync.daemon import Daemon


@click.command()
@settings_flags("notify-file")
def run(config: str | None, **flags: Any) -> None:
    """Run the daemon: apply every push."""
    Daemon(config, flags).run()
