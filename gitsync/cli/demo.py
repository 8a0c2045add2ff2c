"""`gitsync demo`. Not a stable interface."""

import signal

import click

from gitsync.sandbox.demo import run_demo


@click.command()
def demo() -> None:
    """Watch a few pushes reach local control planes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_demo()
