"""`gitsync render`: its flags and its output."""

from typing import Any

import click

from gitsync.base.text import printable
from gitsync.cli.common import folder_argument, include_flag, key_of, kube_version_flag, progress, settings_flags


@click.command()
@click.argument("release", metavar="CLUSTER/NAMESPACE/NAME")
@folder_argument
@click.option("--live", is_flag=True, help="Ask the cluster, for lookup and capabilities.")
@include_flag
@kube_version_flag
@settings_flags("kubeconfig")
def render(
    config: str | None,
    release: str,
    folder: str | None,
    live: bool,
    includes: tuple[str, ...],
    kube_version: str | None,
    **flags: Any,
) -> None:
    """Print the YAML that a release would get, with secrets masked."""
    from gitsync.commands import render as rendering
    from gitsync.commands.workspace import Workspace
    from gitsync.settings import load_settings

    key, settings = key_of(release), load_settings(config, flags)
    with progress():
        workspace = Workspace(settings, folder, kube_version, includes)
        workspace.helm.require_supported(settings.cache_dir)
        rendered = rendering.live(settings, workspace, key) if live else rendering.offline(workspace, key)
    for warning in rendered.doubts + rendered.warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
    for document in rendering.documents(rendered):
        click.echo(document, nl=False)
