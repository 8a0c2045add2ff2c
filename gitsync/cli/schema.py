"""`gitsync schema`."""

import json
from pathlib import Path

import click

from gitsync.fleet.scaffold import json_schemas

_KINDS = ("fleet", "cluster", "profile")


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
    schemas = {name: found for name, found in json_schemas().items() if kind in (None, name)}
    if folder is None:
        click.echo(json.dumps(schemas[kind] if kind else schemas, indent=2))
        return
    folder.mkdir(parents=True, exist_ok=True)
    for name, found in schemas.items():
        (folder / f"{name}.json").write_text(json.dumps(found, indent=2) + "\n")
        click.echo(f"wrote {folder / name}.json")
