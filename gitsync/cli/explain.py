"""`explain`: which profiles match a key, which wins, and which file set each value. Reads only Git."""

import difflib
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import click
from pydantic.alias_generators import to_camel

from gitsync.base.errors import GitsyncError, Problems
from gitsync.base.text import listing, printable
from gitsync.cli.common import (
    clusters_from_flag,
    folder_argument,
    include_flag,
    key_of,
    output_flag,
    progress,
    settings_flags,
    show,
)
from gitsync.engine.workspace import Workspace
from gitsync.fleet import resolver
from gitsync.model.manifests import Json
from gitsync.model.release_input import NO_CHART, Additions, ReleaseInput
from gitsync.model.schema import Cluster, Profile, Release, ValuesFrom
from gitsync.model.snapshot import Key, Snapshot, Wanted
from gitsync.model.values import PlainValues, merge
from gitsync.objects import diff
from gitsync.settings import load_settings
from gitsync.sources import sops
from gitsync.status import terminal


@click.command()
@click.argument("release", metavar="CLUSTER/NAMESPACE/NAME")
@folder_argument
@include_flag
@clusters_from_flag
@output_flag
@settings_flags("cosign-keys")
def explain(
    config: str | None,
    release: str,
    folder: str | None,
    includes: tuple[str, ...],
    clusters_from: str | None,
    output: str,
    **flags: Any,
) -> None:
    """Show who wants a release, and which file set each value."""
    key = key_of(release)
    with progress():
        workspace = Workspace(load_settings(config, flags), folder, includes=includes, clusters_from=clusters_from)
        found = explanation(workspace.head(), key)
    show(found, output, lambda width: explanation_text(found, width))
    sys.exit(bool(found["errors"]))


@dataclass(frozen=True, slots=True)
class _Set:
    value: Any
    file: str
    secret: bool


def explanation(snapshot: Snapshot, key: Key) -> Json:
    if key.cluster not in snapshot.clusters:
        if snapshot.unreadable_clusters:  # it may be in there
            raise Problems(*snapshot.problems)
        known = listing(snapshot.clusters, 10) or "none"
        listed = (
            "; a discovered one has to be in clusters.json or --clusters-from" if snapshot.fleet.clusters_from else ""
        )
        raise GitsyncError(f'there is no cluster "{key.cluster}"; the fleet has {known}{listed}')
    claims = sorted(snapshot.claims(key), key=Wanted.rank)
    profiles = [
        {
            "name": name,
            "selector": str(profile.selector.narrowed(_listed(profile, key).selector)),
            "priority": profile.priority,
            "matches": key.cluster in snapshot.narrowed.get((name, *key.release), snapshot.members[name]),
            "file": ":".join(map(str, snapshot.places[name, *key.release])),
        }
        for name, profile in sorted(snapshot.profiles.items())
        if (name, *key.release) in snapshot.places
    ]
    if not profiles and not snapshot.unreadable_profiles:
        releases = ["/".join(release) for release in snapshot.releases]
        near = difflib.get_close_matches(key.release_name, releases, 1)
        cure = f'did you mean "{near[0]}"?' if near else f"the fleet has {listing(releases, 10) or 'no releases'}"
        raise GitsyncError(f"no profile lists {key.release_name}; {cure}")
    winner = claims[0] if claims and not snapshot.clusters[key.cluster].deleting else None
    made_from = winner.input if winner else None
    chart = made_from.chart if made_from and made_from.chart.name != NO_CHART else None
    cluster = snapshot.clusters[key.cluster]
    return {
        "version": 1,
        **key._asdict(),
        "errors": [asdict(problem) for problem in snapshot.problems],
        "warnings": [],
        "profiles": profiles,
        "winner": winner and winner.profile,
        "tenant": winner and winner.tenant and winner.tenant.name,
        "serviceAccount": winner and winner.tenant and winner.tenant.service_account,
        "reason": _why(snapshot, key, claims),
        "chart": chart and {"name": chart.name, "version": chart.version},
        "valuesFrom": [_read_in_the_cluster(source) for source in winner.values_from] if winner else [],
        "values": _values(made_from) if made_from else [],
        "overrides": _overrides(_listed(snapshot.profiles[winner.profile], key), cluster) if winner else [],
        **_additions(made_from.additions if made_from else Additions()),
        "vars": [
            {"name": name, "value": value, "fleetDefault": snapshot.fleet.vars.get(name) is value}
            for name, value in sorted(cluster.vars.items())
        ],
    }


def _listed(profile: Profile, key: Key) -> Release:
    return next(release for release in profile.releases if (release.namespace, release.name) == key.release)


def _read_in_the_cluster(source: ValuesFrom) -> str:
    where = f" in {source.namespace}" if source.namespace else ""
    return f"{source.key} of {source}{where}" + (f", as {source.target_path}" if source.target_path else "")


def _overrides(release: Release, cluster: Cluster) -> list[Json]:
    matching = resolver.matching(release, cluster)
    return [
        {
            "number": number,
            "selector": str(override.selector),
            "matches": number in matching,
            "sets": sorted(to_camel(name) for name in override.model_fields_set - {"selector"}),
        }
        for number, override in enumerate(release.overrides, 1)
    ]


def _additions(additions: Additions) -> Json:
    return {
        "manifests": [
            {
                "path": source.prefix + source.path,
                "built": [unit.folder for unit in source.units if unit.folder is not None],
                "files": [file.path for file in source.files],
            }
            for source in additions.manifests
        ],
        "patches": [{"name": patch.origin, "target": patch.as_written} for patch in additions.patches],
        "images": list(additions.images),
    }


def _why(snapshot: Snapshot, key: Key, claims: list[Wanted]) -> str:
    if snapshot.clusters[key.cluster].deleting:
        return "the cluster is being deleted"
    if snapshot.is_unread(key):
        return "it would be another tenant's, whose repository is not read with this --include"
    if unreadable := snapshot.bearing_on(key, snapshot.unreadable_profiles):
        return f"so far; {listing(unreadable)} cannot be read, and may want it"
    if len(claims) < 2:
        return "the only one that matches" if claims else "no profile that lists it matches this cluster"
    if claims[0].tenant != claims[1].tenant:
        return "a tenant's profile wins no release from anyone else"
    if claims[0].priority > claims[1].priority:
        return "it has the highest priority"
    return "first by name in a tie, which is a conflict; if another of them owns the release already, that one keeps it"


def _values(made_from: ReleaseInput) -> list[Json]:
    layers = [
        _tagged(layer.values, layer.origin, False)
        if isinstance(layer, PlainValues)
        else _tagged(sops.stand_ins(layer), layer.origin, True)
        for layer in made_from.layers
        if not isinstance(layer, ValuesFrom)
    ]
    return sorted(_leaves(merge(layers), ""), key=lambda leaf: leaf["path"])


def _tagged(value: Any, file: str, secret: bool) -> Any:
    if isinstance(value, dict):
        return {key: _tagged(item, file, secret) for key, item in value.items()}
    return _Set(value, file, secret)


def _leaves(value: Any, path: str) -> Iterator[Json]:
    if isinstance(value, _Set):
        yield {"path": path, "value": None if value.secret else value.value, "hidden": value.secret, "file": value.file}
        return
    for key, item in value.items():
        yield from _leaves(item, diff.child(path, key))


def explanation_text(found: Json, width: int | None) -> str:
    rows = [*terminal.problem_rows(found, width), "Profiles that list it:"]
    table = [
        [
            f"  {p['name']}",
            "matches" if p["matches"] else "no match",
            p["selector"],
            f"priority {p['priority']}",
            p["file"],
        ]
        for p in found["profiles"]
    ]
    rows += terminal.table(table)
    rows += terminal.wrapped(f"Winner: {found['winner'] or 'none'} ({found['reason']})", width)
    if found["tenant"]:
        rows.append(f"Tenant: {found['tenant']}, as the ServiceAccount {found['serviceAccount']}")
    for one in found["overrides"]:
        effect = f"sets {', '.join(one['sets'])}" if one["matches"] else "no match"
        rows.append(printable(f"Override {one['number']} ({one['selector']}): {effect}"))
    if found["chart"]:
        rows.append(printable(f"Chart: {found['chart']['name']} {found['chart']['version']}"))
        rows.append("Values, over the chart's defaults:" if found["values"] else "Values: the chart's defaults")
    rows += terminal.table([[f"  {leaf['path']}", _shown(leaf), leaf["file"]] for leaf in found["values"]])
    rows += [printable(f"Also, read in the cluster: {source}") for source in found["valuesFrom"]]
    for source in found["manifests"]:
        how = ", built by Kustomize" if source["built"] else ""
        rows += terminal.wrapped(printable(f"Manifests: {source['path']}{how}: {listing(source['files'], 10)}"), width)
    rows += [printable(f"Patched by: {patch['name']} ({_pairs(patch['target'])})") for patch in found["patches"]]
    rows += [printable(f"Image: {_pairs(image)}") for image in found["images"]]
    for var in found["vars"]:
        origin = " (fleet.yaml)" if var["fleetDefault"] else ""
        rows.append(printable(f"Variable: {var['name']} = {var['value']}{origin}"))
    return "\n".join(rows)


def _pairs(fields: Json) -> str:
    return ", ".join(f"{name}: {text}" for name, text in fields.items())


def _shown(leaf: Json) -> str:
    text = "(hidden)" if leaf["hidden"] else json.dumps(leaf["value"], ensure_ascii=False)
    return text if len(text) <= 40 else f"{text[:37]}..."
