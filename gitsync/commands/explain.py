"""`explain`: which profiles match a key, which wins, and which file set each value. Reads only Git."""

import difflib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from gitsync.base.errors import GitsyncError, Problems
from gitsync.base.text import listing, printable
from gitsync.fleet.release_input import ReleaseInput
from gitsync.fleet.schema import ValuesFrom
from gitsync.fleet.snapshot import Key, Snapshot, Wanted
from gitsync.fleet.values import PlainValues, merge
from gitsync.objects import diff
from gitsync.report import terminal
from gitsync.report.plan import Json
from gitsync.sources import decryption


@dataclass(frozen=True, slots=True)
class _Set:
    value: Any
    file: str
    secret: bool


def explain(snapshot: Snapshot, key: Key) -> Json:
    if key.cluster not in snapshot.clusters:
        if snapshot.unreadable_clusters:  # it may be in there
            raise Problems(*snapshot.problems)
        raise GitsyncError(f'there is no cluster "{key.cluster}"; the fleet has {listing(snapshot.clusters, 10)}')
    claims = sorted(snapshot.claims(key), key=lambda claim: (-claim.priority, claim.profile))
    profiles = [
        {
            "name": name,
            "selector": str(profile.selector),
            "priority": profile.priority,
            "matches": key.cluster in snapshot.members[name],
            "file": ":".join(map(str, snapshot.places[name, *key.release])),
        }
        for name, profile in sorted(snapshot.profiles.items())
        if (name, *key.release) in snapshot.places
    ]
    if not profiles and not snapshot.unreadable_profiles:
        known = ["/".join(release) for release in snapshot.releases]
        near = difflib.get_close_matches("/".join(key.release), known, 1)
        cure = f'did you mean "{near[0]}"?' if near else f"the fleet has {listing(known, 10)}"
        raise GitsyncError(f"no profile lists {'/'.join(key.release)}; {cure}")
    winner = claims[0] if claims and not snapshot.clusters[key.cluster].deleting else None
    made_from = winner.input if winner else None
    return {
        "version": 1,
        **key._asdict(),
        "errors": [asdict(problem) for problem in snapshot.problems],
        "warnings": [],
        "profiles": profiles,
        "winner": winner and winner.profile,
        "reason": _why(snapshot, key, claims),
        "chart": {"name": made_from.chart.name, "version": made_from.chart.version} if made_from else None,
        "valuesFrom": [f"{source.key} of {source}" for source in winner.values_from] if winner else [],
        "values": _values(made_from) if made_from else [],
    }


def _why(snapshot: Snapshot, key: Key, claims: list[Wanted]) -> str:
    if snapshot.clusters[key.cluster].deleting:
        return "the cluster is being deleted"
    if unreadable := snapshot.unreadable_profiles:
        return f"so far; {listing(unreadable)} cannot be read, and may want it"
    if len(claims) < 2:
        return "the only one that matches" if claims else "no profile that lists it matches this cluster"
    if claims[0].priority > claims[1].priority:
        return "it has the highest priority"
    return "first by name in a tie, which is a conflict; if another of them owns the release already, that one keeps it"


def _values(made_from: ReleaseInput) -> list[Json]:
    layers = [
        _tagged(layer.values, layer.origin, False)
        if isinstance(layer, PlainValues)
        else _tagged(decryption.stand_ins(layer), layer.origin, True)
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
    if found["chart"]:
        rows.append(printable(f"Chart: {found['chart']['name']} {found['chart']['version']}"))
        rows.append("Values, over the chart's defaults:" if found["values"] else "Values: the chart's defaults")
    rows += terminal.table([[f"  {leaf['path']}", _shown(leaf), leaf["file"]] for leaf in found["values"]])
    rows += [printable(f"Also, read in the cluster: {source}") for source in found["valuesFrom"]]
    return "\n".join(rows)


def _shown(leaf: Json) -> str:
    text = "(hidden)" if leaf["hidden"] else json.dumps(leaf["value"], ensure_ascii=False)
    return text if len(text) <= 40 else f"{text[:37]}..."
