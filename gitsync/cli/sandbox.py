"""`gitsync sandbox`. Not a stable interface."""

import signal
from pathlib import Path

import click

from gitsync.sandbox.session import run_sandbox


@click.command()
@click.option(
    "--cluster", "names", multiple=True, default=["dev"], metavar="NAME", help="May be repeated.  [default: dev]"
)
@click.option(
    "--write-kubeconfig", "file", type=click.Path(dir_okay=False, path_type=Path), help="[default: a temporary file]"
)
def sandbox(names: tuple[str, ...], file: Path | None) -> None:
    """Run local control planes to try gitsync on, until Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_sandbox(list(dict.fromkeys(names)), file)
