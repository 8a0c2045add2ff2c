"""`gitsync demo`: its flags and its output. Not a stable interface."""

import signal

import click


@click.command()
def demo() -> None:
    """Watch a few pushes reach local control planes."""
    from gitsync.sandbox.demo import run_demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_demo()
