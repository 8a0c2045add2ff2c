"""`clusters`."""

import sys
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import click
from click import style

from gitsync.base.errors import GitsyncError, Problem, UsageError, problems_of
from gitsync.base.text import count
from gitsync.cli.common import folder_argument, output_flag, progress, settings_flags, show
from gitsync.engine.workspace import Workspace
from gitsync.model.hubs import Phase
from gitsync.model.manifests import Json
from gitsync.model.schema import Cluster
from gitsync.model.snapshot import Snapshot
from gitsync.settings import load_settings
from gitsync.status import terminal


@click.command()
@folder_argument
@output_flag
@settings_flags("clusters")
def clusters(config: str | None, folder: str | None, output: str, **flags: Any) -> None:
    """List the clusters, from files and from hubs.

    Reads DIR (default: this folder) or --repo, and asks only the hubs. Its JSON has no credentials, and is what
    --clusters-from takes.
    """
    try:
        settings = load_settings(config, flags)
        with progress():
            frame = Workspace(settings, folder).frame()
        chosen = (one for _, one in sorted(frame.clusters.items()) if settings.clusters.matches(one.all_labels))
        rows = [_row(frame, cluster) for cluster in chosen]
        found = _document(rows, [*frame.problems, *_unusable(frame)], frame.unreadable_clusters)
        found["warnings"] = [asdict(problem) for problem in _empty_lists(frame)]
    except UsageError:
        raise
    except GitsyncError as error:
        found = _document([], problems_of(error), ["fleet.yaml"])
    show(found, output, lambda width: _text(found, width))
    sys.exit(bool(found["errors"]))


def _document(rows: list[Json], errors: Iterable[Problem], unreadable: Iterable[str]) -> Json:
    problems = [asdict(problem) for problem in errors]
    return {"version": 1, "errors": problems, "warnings": [], "unreadable": list(unreadable), "clusters": rows}


def _row(frame: Snapshot, cluster: Cluster) -> Json:
    found, (file, line) = frame.discovered.get(cluster.name), frame.places[cluster.name,]
    return {
        "name": cluster.name,
        "state": frame.phase(cluster.name),
        "file": file if line else None,
        "origin": found.origin if found else None,
        "labels": cluster.labels,
        "vars": cluster.vars,
        "discovered": found.model_dump(by_alias=True, mode="json") if found else None,
    }


def _empty_lists(frame: Snapshot) -> list[Problem]:
    return [
        Problem("fleet.yaml", None, f"{source} lists no cluster; if it should, check its namespaces and selector")
        for source in frame.fleet.clusters_from
        if source.cluster not in frame.unread_hubs and not any(map(source.covers, frame.discovered.values()))
    ]


def _unusable(frame: Snapshot) -> list[Problem]:
    return [
        frame.problem_of_cluster(name, found.unusable)
        for name, found in frame.discovered.items()
        if found.unusable and found.phase is Phase.READY and not frame.has_own_credentials(name)
    ]


def _text(found: Json, width: int | None) -> str:
    cells = [
        [
            row["name"],
            row["state"],
            ", ".join(filter(None, (row["origin"], row["file"]))),
            ",".join(f"{key}={value}" for key, value in sorted(row["labels"].items())),
        ]
        for row in found["clusters"]
    ]
    heading, *lines = terminal.table([["CLUSTER", "STATE", "FROM", "LABELS"], *cells])
    table = [style(heading, bold=True), *lines, ""] if lines else []
    discovered = sum(bool(row["discovered"]) for row in found["clusters"])
    total = style(f"{count(len(lines), 'cluster')}, {discovered} of them discovered.", bold=True)
    return "\n".join([*terminal.problem_rows(found, width), *table, total])
