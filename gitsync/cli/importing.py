"""`import`: converts the fleet of another tool, writes it, and accounts for all that it has read."""

import re
import sys
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path

import click
from click import style

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.base.text import count, listing, printable
from gitsync.cli.common import F, output_flag, show
from gitsync.fleet import scaffold
from gitsync.fleet.scaffold import fleet_name, require_a_cluster_name
from gitsync.importers.argocd.instance import convert as from_argocd
from gitsync.importers.assembly import assemble
from gitsync.importers.drafts import Conversion
from gitsync.importers.flux.clusters import convert as from_flux
from gitsync.importers.flux.walk import HOME, Hints
from gitsync.importers.helmfile.releases import convert as from_helmfile
from gitsync.model.manifests import Json
from gitsync.release.helm import Helm
from gitsync.status import terminal
from gitsync.status.plan import ERROR, NOT_CONVERGED, OK


@click.group("import")
def importing() -> None:
    """Convert the fleet of Flux, helmfile or Argo CD.

    Needs no network and no cluster, overwrites no file, and decrypts nothing. Exits with 3 if it leaves anything.
    """


_helm_flag = click.option("--helm", default="helm", envvar="GITSYNC_HELM", metavar="PROGRAM", help="[default: helm]")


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
    paths = {name: path or "" for name, path in _clusters(clusters, needs_a_value="PATH").items()}
    form = r"(ConfigMap|Secret)/(?:([^/]+)/)?([^/]+)", "ConfigMap/NAME or Secret/NAMESPACE/NAME"
    sources = (_parts("--substitute-from", text, *form) for text in substitute_from)
    everywhere = tuple(
        {"kind": kind, "namespace": namespace or HOME, "name": name} for kind, namespace, name in sources
    )
    hints = {cluster: Hints(given, everywhere) for cluster, given in _variables(variables, paths).items()}
    _import(lambda: from_flux(folder, paths, hints), **flags)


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
@click.option(
    "--var",
    "variables",
    metavar="[CLUSTER:]NAME=VALUE",
    multiple=True,
    help="An environment variable; no other is read.",
)
@_helm_flag
@_shared_flags
def helmfile(file: str, clusters: tuple[str, ...], variables: tuple[str, ...], helm: str, **flags: str) -> None:
    """A helmfile, evaluated by the real program.

    If each cluster has a file of its own, write {cluster} in FILE for its name.
    """
    environments = _clusters(clusters)
    given = _variables(variables, environments)
    _import(lambda: from_helmfile(file, environments, Helm(helm).path, given), **flags)


@importing.command()
@click.argument("paths", metavar="[CLUSTER=]PATH...", nargs=-1, required=True)
@click.option(
    "--cluster-secrets",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path),
    help="An export of the cluster Secrets. No credential is written.",
)
@_helm_flag
@_shared_flags
def argocd(paths: tuple[str, ...], cluster_secrets: tuple[Path, ...], helm: str, **flags: str) -> None:
    """`kubectl get applications -A -o yaml`, or a repository.

    ApplicationSets are converted too. Give one PATH for each Argo CD. CLUSTER names the cluster that it runs on.
    """
    inputs = [_parts("PATH", text, r"(?:([-a-z0-9]+)=)?(.+)", "PATH or CLUSTER=PATH") for text in paths]
    for name in filter(None, (name for name, _ in inputs)):
        require_a_cluster_name(name)
    _import(lambda: from_argocd([(name, Path(path)) for name, path in inputs], cluster_secrets, Helm(helm)), **flags)


def _variables(flags: tuple[str, ...], clusters: Collection[str]) -> dict[str, dict[str, str]]:
    """Those of --var, for each cluster."""
    given = [_parts("--var", text, r"(?:([-\w]+):)?(\w+)=(.*)", "NAME=VALUE or CLUSTER:NAME=VALUE") for text in flags]
    if unknown := {cluster for cluster, _, _ in given} - {None, *clusters}:
        raise UsageError(f"--var names the cluster {unknown.pop()}, and no --cluster does")
    given.sort(key=lambda variable: bool(variable[0]))  # that of one cluster wins
    return {own: {name: value for cluster, name, value in given if cluster in (None, own)} for own in clusters}


def _parts(flag: str, text: str, pattern: str, expected: str) -> tuple[str, ...]:
    if not (found := re.fullmatch(pattern, text, re.DOTALL)):
        raise UsageError(f'{flag} "{text.partition("=")[0]}" is not written as {expected}')
    return found.groups()


def _clusters(flags: tuple[str, ...], needs_a_value: str | None = None) -> dict[str, str | None]:
    clusters: dict[str, str | None] = {}
    for name, _, value in (flag.partition("=") for flag in flags):
        require_a_cluster_name(name)
        if name in clusters or (needs_a_value and not value):
            raise UsageError(f"give --cluster {name} once" + (f", as {name}={needs_a_value}" if needs_a_value else ""))
        clusters[name] = value or None
    return clusters


def _import(convert: Callable[[], Conversion], out: str, name: str | None, output: str) -> None:
    fleet = fleet_name(name)
    try:
        result = write_fleet(convert(), Path(out), fleet)
    except GitsyncError as error:
        errors = list(map(asdict, problems_of(error)))
        result = {"version": 1, "kind": "import", "errors": errors, "warnings": [], "converted": {}, "left": []}
    show(result, output, lambda width: import_text(result, out, width))
    sys.exit(ERROR if result["errors"] else NOT_CONVERGED if result["left"] else OK)


def write_fleet(conversion: Conversion, folder: Path, name: str) -> Json:
    if not (conversion.drafts or conversion.left):
        raise GitsyncError("there is no release and no object to import; check what you have named")
    files = assemble(conversion, name)
    written = scaffold.write_new(folder, files) if conversion.drafts else []
    counts = {
        "clusters": len(conversion.clusters),
        "releases": len({draft.release for draft in conversion.drafts.values()}),
    }
    return {"version": 1, "kind": "import", "errors": [], **conversion.to_json(), **counts, "files": len(written)}


def import_text(result: Json, folder: str, width: int | None) -> str:
    if result["errors"]:
        return "\n".join([*terminal.problem_rows(result, width), "Nothing was written."])
    rows = _folded("warning", [(w["file"], w["line"], *w["message"].split(": ", 1)) for w in result["warnings"]], width)
    rows += _folded(
        "left", [(e["file"], e["line"], f"{e['kind']} {e['name']}", e["reason"]) for e in result["left"]], width
    )
    for title, section in (("Converted", "converted"), ("The old tool's own, and not needed", "plumbing")):
        if counts := ", ".join(f"{number} {kind}" for kind, number in result[section].items()):
            rows += terminal.wrapped(printable(f"{title}: {counts}."), width)
    left = f"; {count(len(result['left']), 'thing')} left for you" if result["left"] else ""
    what = f"{count(result['releases'], 'release')} on {count(result['clusters'], 'cluster')}"
    if not result["files"]:
        return "\n".join([*rows, style(f"Nothing was written{left}.", bold=True)])
    then = "Check each context in clusters/, and run `gitsync validate` and `gitsync plan` there."
    return "\n".join([*rows, style(printable(f"Wrote {what} to {folder}{left}."), bold=True), then])


def _folded(level: str, entries: list[tuple[str, int | None, str, str]], width: int | None) -> list[str]:
    """Each reason once, with the documents that it is about."""
    by_reason: dict[str, list[str]] = {}
    for file, line, what, reason in entries:
        by_reason.setdefault(reason, []).append(f"{file}{f':{line}' if line else ''} ({what})")
    rows = []
    for reason, places in by_reason.items():
        rows.append(
            style(f"{level}: ", fg="yellow" if level == "warning" else "red", bold=True)
            + printable(listing(places, 100 if level == "left" else 3))
        )
        rows += terminal.wrapped(printable(reason), width, "    ")
    return [*rows, ""] if rows else []
