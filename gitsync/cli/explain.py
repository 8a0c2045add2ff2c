"""`gitsync explain`: its flags and its output."""

import sys
from typing import Any

import click

from gitsync.cli.common import (
    folder_argument,
    include_flag,
    key_of,
    output_flag,
    progress,
    settings_flags,
    show,
)


@click.command()
@click.argument("release", metavar="CLUSTER/NAMESPACE/NAME")
@folder_argument
@include_flag
@output_flag
@settings_flags("fetch-timeout")
def explain(
    config: str | None, release: str, folder: str | None, includes: tuple[str, ...], output: str, **flags: Any
) -> None:
    """Show who wants a release, and which file set each value."""
    from gitsync.commands import explain as explaining
    from gitsync.commands.workspace import Workspace
    from gitsync.settings import load_settings

    key = key_of(release)
    with progress():
        found = explaining.explain(Workspace(load_settings(config, flags), folder, includes=includes).head(), key)
    show(found, output, lambda width: explaining.explanation_text(found, width))
    sys.exit(bool(found["errors"]))
