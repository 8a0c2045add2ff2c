"""`gitsync init`."""

from pathlib import Path

import click

from gitsync.fleet.scaffold import scaffold


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--name", help="The fleet's name in the clusters.  [default: platform- and a random ending]")
@click.option(
    "--cluster", metavar="NAME", default="dev", show_default=True, help="The first cluster; it is labelled env=NAME."
)
@click.option("--context", help="That cluster's kubeconfig context.  [default: its name]")
def init(folder: Path, name: str | None, cluster: str, context: str | None) -> None:
    """Start a fleet repository with one cluster and one release."""
    for path in scaffold(folder, name, cluster, context):
        click.echo(f"created {path}")
    click.echo(f"\nNext: check the context in {folder / 'clusters' / cluster}.yaml, then run `gitsync plan {folder}`.")
