"""Lists in which two entries have one merge key, such as TCP 443 and UDP 443. Pure.

Helm's patch cannot tell such twins apart: it adds one of two, deletes both for one, or fails. So a list whose twins
change is set on the live object first, and helm is given a manifest for which it finds nothing to add or delete.
"""

from collections.abc import Iterator
from typing import Any

from gitsync.model.manifests import Json
from gitsync.objects import diff

_KEYS_THAT_MAY_REPEAT = {
    "ports": ("port", "containerPort"),
    "env": ("name",),
    "hostAliases": ("ip",),
    "topologySpreadConstraints": ("topologyKey",),
}


def changed_lists(before: Any, after: Any, path: str = "") -> Iterator[str]:
    """The paths of the lists whose twins differ."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before.keys() & after.keys():
            yield from changed_lists(before[key], after[key], diff.child(path, key))
    elif _twins_differ(before, after, path):
        yield path
    else:
        for at, old, new in _pairs(before, after, path):
            yield from changed_lists(old, new, at)


def for_helm(before: Any, after: Any, path: str = "") -> Any:
    """The new object with its twins side by side, and with the last repeated until none is fewer than before."""
    if isinstance(before, dict) and isinstance(after, dict):
        return {key: for_helm(before.get(key), value, diff.child(path, key)) for key, value in after.items()}
    if _twins_differ(before, after, path):
        old, new = _by_merge_key(before, path), _by_merge_key(after, path)
        return [
            item for key, items in new.items() for item in items + items[-1:] * (len(old.get(key, ())) - len(items))
        ]
    return [for_helm(old, new, at) for at, old, new in _pairs(before, after, path)] or after


def _twins_differ(before: Any, after: Any, path: str) -> bool:
    old, new = _by_merge_key(before, path), _by_merge_key(after, path)
    differing = (key for key in new if old and old.get(key) != new[key])
    return any(max(len(old.get(key, ())), len(new[key])) > 1 for key in differing)


def _by_merge_key(items: Any, path: str) -> dict[str, list[Json]]:
    names = _KEYS_THAT_MAY_REPEAT.get(path.rpartition(".")[2])
    found: dict[str, list[Json]] = {}
    if names and isinstance(items, list) and all(isinstance(item, dict) for item in items):
        for item in items:
            found.setdefault(str([item.get(name) for name in names]), []).append(item)
    return found


def _pairs(before: Any, after: Any, path: str) -> list[tuple[str, Any, Json]]:
    """For a list with named items, such as containers: the path, the old and the new form of each new one."""
    if not (isinstance(before, list) and isinstance(after, list) and (key := diff.list_key(path, before, after))):
        return []
    old = {item[key]: item for item in before}
    return [(f"{path}[{key}={item[key]}]", old.get(item[key]), item) for item in after]
