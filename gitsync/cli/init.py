"""`gitsync init`: its flags and its output."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--name", help="The fleet's name in the clusters.  [default: platform- and a random ending]")
@click.option("--context", help="The first cluster's kubeconfig context.  [default: dev]")
def init(folder: Path, name: str | None, context: str | None) -> None:
    """Start a fleet repository with one cluster and one release."""
    from gitsync.commands.init import scaffold

    for path in scaffold(folder, name, context):
        click.echo(f"created {path}")
    click.echo(f"\nNext: check the context in {folder / 'clusters/dev.yaml'}, then run `gitsync plan {folder}`.")
