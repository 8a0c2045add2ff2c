"""`gitsync import`: its flags and its output."""

import re
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.cli.common import F, output_flag, show

if TYPE_CHECKING:
    from gitsync.importers.drafts import Conversion


@click.group("import")
def importing() -> None:
    """Convert the fleet of Flux, helmfile or Argo CD.

    Needs no network and no cluster, overwrites no file, and decrypts nothing. Exits with 3 if it leaves anything.
    """


def _shared_flags(command: F) -> F:
    out = click.option("--out", required=True, metavar="DIR", help="Where to write the new fleet.")
    name = click.option("--name", metavar="NAME", help="The fleet's name.  [default: a random one]")
    return out(name(output_flag(command)))


@importing.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--cluster", "clusters", metavar="NAME=PATH", multiple=True, required=True, help="PATH is what its Flux follows."
)
@click.option(
    "--var", "variables", metavar="[CLUSTER:]NAME=VALUE", multiple=True, help="A variable that only a cluster knows."
)
@click.option(
    "--substitute-from",
    metavar="KIND/[NAMESPACE/]NAME",
    multiple=True,
    help="A ConfigMap or Secret that a webhook adds to every Kustomization.",
)
@_shared_flags
def flux(
    folder: Path, clusters: tuple[str, ...], variables: tuple[str, ...], substitute_from: tuple[str, ...], **flags: str
) -> None:
    """A Flux repository. Needs kustomize."""
    from gitsync.importers.flux.clusters import convert
    from gitsync.importers.flux.walk import HOME, Hints

    paths = {name: path or "" for name, path in _clusters(clusters, needs_a_value="PATH").items()}
    given = [
        _parts("--var", text, r"(?:([-\w]+):)?(\w+)=(.*)", "NAME=VALUE or CLUSTER:NAME=VALUE") for text in variables
    ]
    if unknown := {cluster for cluster, _, _ in given} - {None, *paths}:
        raise UsageError(f"--var names the cluster {unknown.pop()}, and no --cluster does")
    form = r"(ConfigMap|Secret)/(?:([^/]+)/)?([^/]+)", "ConfigMap/NAME or Secret/NAMESPACE/NAME"
    sources = (_parts("--substitute-from", text, *form) for text in substitute_from)
    everywhere = tuple(
        {"kind": kind, "namespace": namespace or HOME, "name": name} for kind, namespace, name in sources
    )
    given.sort(key=lambda variable: bool(variable[0]))  # that of one cluster wins
    hints = {
        own: Hints({name: value for cluster, name, value in given if cluster in (None, own)}, everywhere)
        for own in paths
    }
    _import(lambda: convert(folder, paths, hints), **flags)


@importing.command()
@click.argument("file")
@click.option(
    "--cluster",
    "clusters",
    metavar="NAME[=ENVIRONMENT]",
    multiple=True,
    required=True,
    help="[default environment: default]",
)
@click.option("--helm", default="helm", envvar="GITSYNC_HELM", metavar="PROGRAM", help="[default: helm]")
@_shared_flags
def helmfile(file: str, clusters: tuple[str, ...], helm: str, **flags: str) -> None:
    """A helmfile, evaluated by the real program.

    If each cluster has a file of its own, write {cluster} in FILE for its name.
    """
    from gitsync.helm.program import Helm
    from gitsync.importers.helmfile.releases import convert

    environments = _clusters(clusters)
    _import(lambda: convert(file, environments, Helm(helm).path), **flags)


@importing.command()
@click.argument("file", type=click.Path(path_type=Path))
@_shared_flags
def argocd(file: Path, **flags: str) -> None:
    """The output of `kubectl get applications -A -o yaml`."""
    from gitsync.importers.argocd.applications import convert

    _import(lambda: convert(file), **flags)


def _parts(flag: str, text: str, pattern: str, expected: str) -> tuple[str, ...]:
    if not (found := re.fullmatch(pattern, text, re.DOTALL)):
        raise UsageError(f'{flag} "{text.partition("=")[0]}" is not written as {expected}')
    return found.groups()


def _clusters(flags: tuple[str, ...], needs_a_value: str | None = None) -> dict[str, str | None]:
    from gitsync.commands.init import require_a_cluster_name

    clusters: dict[str, str | None] = {}
    for name, _, value in (flag.partition("=") for flag in flags):
        require_a_cluster_name(name)
        if name in clusters or (needs_a_value and not value):
            raise UsageError(f"give --cluster {name} once" + (f", as {name}={needs_a_value}" if needs_a_value else ""))
        clusters[name] = value or None
    return clusters


def _import(convert: Callable[[], "Conversion"], out: str, name: str | None, output: str) -> None:
    from gitsync.commands.importing import write_fleet
    from gitsync.commands.init import fleet_name
    from gitsync.report.importing import import_text

    fleet = fleet_name(name)
    try:
        result = write_fleet(convert(), Path(out), fleet)
    except GitsyncError as error:
        errors = list(map(asdict, problems_of(error)))
        result = {"version": 1, "kind": "import", "errors": errors, "warnings": [], "converted": {}, "left": []}
    show(result, output, lambda width: import_text(result, out, width))
    sys.exit(1 if result["errors"] else 3 if result["left"] else 0)
