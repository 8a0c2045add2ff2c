"""init, schema and completion."""

import json
from pathlib import Path

import click

_KINDS = ("fleet", "cluster", "profile")


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--name", default="platform", show_default=True, help="The fleet's name in the clusters.")
@click.option("--context", help="The first cluster's kubeconfig context.  [default: dev]")
def init(folder: Path, name: str, context: str | None) -> None:
    """Start a fleet repository with one cluster and one release."""
    from gitsync.fleet.scaffold import scaffold

    for path in scaffold(folder, name, context):
        click.echo(f"created {path}")
    click.echo(f"\nNext: check the context in {folder / 'clusters/dev.yaml'}, then run `gitsync plan {folder}`.")


@click.command()
@click.argument("kind", required=False, type=click.Choice(_KINDS))
@click.option(
    "--write",
    "folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="One file for each kind, into DIR.",
)
def schema(kind: str | None, folder: Path | None) -> None:
    """Print JSON Schemas for editors: one kind's, or all three by name."""
    from gitsync.fleet.scaffold import json_schemas

    schemas = {name: found for name, found in json_schemas().items() if kind in (None, name)}
    if folder is None:
        click.echo(json.dumps(schemas[kind] if kind else schemas, indent=2))
        return
    folder.mkdir(parents=True, exist_ok=True)
    for name, found in schemas.items():
        (folder / f"{name}.json").write_text(json.dumps(found, indent=2) + "\n")
        click.echo(f"wrote {folder / name}.json")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for shell completion.

    For example, in ~/.bashrc: eval "$(gitsync completion bash)"
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(ctx.find_root().command, {}, "gitsync", "_GITSYNC_COMPLETE").source())
