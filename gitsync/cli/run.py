"""`gitsync run`: its flags and its output."""

from typing import Any

import click

from gitsync.cli.common import settings_flags


@click.command()
@settings_flags("notify-file")
def run(config: str | None, **flags: Any) -> None:
    """Run the daemon: apply every push."""
    from gitsync.daemon import Daemon

    Daemon(config, flags).run()
