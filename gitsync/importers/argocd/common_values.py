"""Writes once what an app of apps, or a YAML anchor, has put into the values of many Applications."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from gitsync.base import yamltext
from gitsync.base.goyaml import to_json
from gitsync.base.text import as_a_name
from gitsync.importers import differences
from gitsync.importers.drafts import Conversion, Draft, Layer
from gitsync.model.manifests import Json

_FEWEST_RELEASES = 3
_WORTH_A_FILE = 40  # values that it saves on each cluster
_Leaves: TypeAlias = dict[tuple[str, ...], str]  # each value that is no mapping, by its path


def move_to_files(conversion: Conversion) -> None:
    """Moves the values that many releases share into files of their own.

    Each file is for the same releases on all clusters. It goes before their own values, which may override it.
    """
    names: Counter[str] = Counter()
    while users := _best_users([d for d in conversion.drafts.values() if d.layers and d.layers[-1].values]):
        clusters = dict.fromkeys(draft.cluster for draft in users)
        common = {name: differences.usual([_own(d) for d in users if d.cluster == name]) for name in clusters}
        names[name := _name_for(common[users[0].cluster])] += 1
        path = f"values/common/{name}" + (f"-{names[name]}" if names[name] > 1 else "")
        path += ".yaml" if len(set(map(to_json, common.values()))) == 1 else ".${cluster.name}.yaml"
        for cluster, values in common.items():
            conversion.files.contents[path.replace("${cluster.name}", cluster)] = yamltext.dump(
                values, blocks=True
            ).encode()
        for draft in users:
            rest = replace(draft.layers[-1], values=differences.beyond(_own(draft), common[draft.cluster]))
            draft.layers[-1:] = [Layer(entry={"path": path}), *([rest] if rest.values else [])]


def _best_users(drafts: list[Draft]) -> list[Draft]:
    """Of the sets of releases that all have some value, the one for which a file saves most."""
    leaves = [(draft, dict(_leaves_of(_own(draft), ()))) for draft in drafts]
    having: dict[tuple[str, ...], list[str]] = {}
    for draft, own in leaves:
        for path in own:
            having.setdefault(path, []).append(draft.release)
    copies = Counter(draft.release for draft in drafts)
    everywhere = (
        {name for name, count in Counter(names).items() if count == copies[name]} for names in having.values()
    )
    candidates = dict.fromkeys(frozenset(names) for names in everywhere if len(names) >= _FEWEST_RELEASES)

    def saved(releases: frozenset[str]) -> float:
        by_cluster: dict[str, list[_Leaves]] = {}
        for draft, own in (pair for pair in leaves if pair[0].release in releases):
            by_cluster.setdefault(draft.cluster, []).append(own)
        return sum(map(_saved_on_one_cluster, by_cluster.values())) / len(by_cluster)

    best = max(candidates, key=saved, default=None)
    return [draft for draft in drafts if draft.release in best] if best and saved(best) >= _WORTH_A_FILE else []


def _saved_on_one_cluster(users: list[_Leaves]) -> int:
    """Naming the file costs each of them a line."""
    paths = (path for path in users[0] if all(path in own for own in users))
    times = (Counter(own[path] for own in users).most_common(1)[0][1] for path in paths)
    return sum(count - 1 for count in times if count > len(users) / 2) - len(users)


def _leaves_of(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if not isinstance(value, dict):
        yield path, to_json(value)
    for key, item in value.items() if isinstance(value, dict) else ():
        yield from _leaves_of(item, (*path, key))


def _own(draft: Draft) -> Json:
    return draft.layers[-1].values or {}


def _name_for(values: Json) -> str:
    """After the key that makes up most of it, if there is one."""
    sizes = Counter({key: len(to_json(value)) for key, value in values.items()})
    return next((as_a_name(key) for key, size in sizes.most_common(1) if size > sizes.total() / 2), "shared")
