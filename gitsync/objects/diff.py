"""Field by field differences between objects, with lists matched by name where Kubernetes does so. Pure."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any

from gitsync.model.manifests import Json, Objects, Ref, Rendered

# Where `name` is not what identifies an item, or not the only thing that may.
_KEYS = {
    "ports": ("name", "containerPort", "port"),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "hostAliases": ("ip",),
    "topologySpreadConstraints": ("topologyKey",),
}
ORDER = " (order)"  # ends the path of a list whose items have moved
_SIMPLE = re.compile(r"[-\w]+")


@dataclass(frozen=True, slots=True)
class Field:
    path: str
    before: Any
    after: Any
    hidden: bool = False
    volatile: bool = False  # it differs on every render
    reset: bool = False  # `before` is an edit that was made in the cluster
    before_hidden: bool = False
    steps: tuple[str, ...] = field(default=(), compare=False)  # the path in parts, such as `.env` and `[name=A]`

    @classmethod
    def at(cls, steps: tuple[str, ...], before: Any, after: Any) -> "Field":
        return cls("".join(steps), before, after, steps=steps)

    def moved(self, steps: Iterable[str]) -> "Field":
        return replace(self, path="".join(steps := tuple(steps)), steps=steps)

    def without_values(self) -> "Field":
        return replace(self, before=None, after=None, hidden=True)


class Op(StrEnum):
    CREATE = auto()
    UPDATE = auto()
    DELETE = auto()


class Source(StrEnum):
    """Where an object comes from, if not from the manifest."""

    HOOK = auto()
    CRDS = auto()


@dataclass(frozen=True, slots=True)
class ObjectDiff:
    op: Op
    ref: Ref
    fields: tuple[Field, ...] = ()
    source: Source | None = None
    rolls: bool = False  # it replaces a workload's pods


def child(path: str, key: str) -> str:
    if _SIMPLE.fullmatch(key):
        return f"{path}.{key}" if path else key
    return f"{path}[{json.dumps(key, ensure_ascii=False)}]"


def path_in(obj: Any, parts: Iterable[str | int]) -> str:
    """The path for these keys and indexes. It names a list's items where it can, since a patch may move them."""
    path = ""
    for part in parts:
        if isinstance(part, str):
            obj, path = obj.get(part) if isinstance(obj, dict) else None, child(path, part)
        elif isinstance(obj, list) and part < len(obj):
            key, obj = list_key(path, obj), obj[part]
            path += f"[{key}={obj[key]}]" if key else f"[{part}]"
        else:
            obj, path = None, f"{path}[{part}]"
    return path


def list_key(path: str, *lists: list[Any]) -> str | None:
    """The field that tells the items of all these lists apart, if there is one."""
    for key in _KEYS.get(path.rpartition(".")[2], ("name",)):
        named = [[item.get(key) if isinstance(item, dict) else None for item in items] for items in lists]
        if all(isinstance(name, str | int) for names in named for name in names) and all(
            len(set(names)) == len(names) for names in named
        ):
            return key
    return None


def same(a: Any, b: Any) -> bool:
    """Whether two values are equal as JSON. To Python `true` equals `1`; to Kubernetes it does not."""
    return bool(a == b) and json.dumps(a, sort_keys=True) == json.dumps(b, sort_keys=True)


def overlap(a: str, b: str) -> bool:
    """Whether one path is the other, or lies within it."""
    shorter, longer = sorted((a, b), key=len)
    return longer == shorter or longer.startswith((f"{shorter}.", f"{shorter}["))


def deeper(steps: tuple[str, ...], key: str) -> tuple[str, ...]:
    return *steps, child("x", key)[1:] if steps else child("", key)


def fields(before: Any, after: Any, steps: tuple[str, ...] = ()) -> Iterator[Field]:
    if same(before, after):
        return
    sides = [side for side in (before, after) if side is not None]
    if all(isinstance(side, dict) for side in sides) and any(sides):
        old, new = before or {}, after or {}
        for key in new | old:
            yield from fields(old.get(key), new.get(key), deeper(steps, key))
    elif all(isinstance(side, list) for side in sides) and any(sides):
        yield from _items(before or [], after or [], steps)
    else:
        yield Field.at(steps, before, after)


def _items(before: list[Any], after: list[Any], steps: tuple[str, ...]) -> Iterator[Field]:
    if key := list_key("".join(steps), before, after):
        old, new = ({item[key]: item for item in items} for items in (before, after))
        for name in new | old:
            item_steps = *steps, f"[{key}={name}]"
            if name in old and name in new:
                yield from fields(old[name], new[name], item_steps)
            else:
                yield Field.at(item_steps, old.get(name), new.get(name))
        order = [name for name in old if name in new], [name for name in new if name in old]
        if order[0] != order[1]:  # it matters for init containers and variables
            yield Field.at((*steps, ORDER), *order)
    elif len(before) == len(after) and all(isinstance(item, dict) for item in before + after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from fields(*pair, (*steps, f"[{index}]"))
    else:
        yield Field.at(steps, before or None, after or None)


def of_object(ref: Ref, before: Json | None, after: Json | None, source: Source | None = None) -> ObjectDiff:
    """The change, with the values of a Secret hidden."""
    if after is None:
        return ObjectDiff(Op.DELETE, ref, source=source)
    if before is None and ref.is_crd:  # thousands of fields that tell a reviewer nothing
        return ObjectDiff(Op.CREATE, ref, source=source)
    found = fields(before or {}, after)
    if before is None:
        found = (f for f in found if f.path not in ("kind", "metadata.name", "metadata.namespace"))
    return ObjectDiff(Op.CREATE if before is None else Op.UPDATE, ref, without_secret_data(ref, found), source)


def without_secret_data(ref: Ref, found: Iterable[Field]) -> tuple[Field, ...]:
    """Hides the values of a Secret's fields. Even its annotations can repeat its data."""
    public = ("apiVersion", "type", "metadata.labels")
    return tuple(f.without_values() if ref.is_secret and not f.path.startswith(public) else f for f in found)


def of_release(before: Rendered, after: Rendered, kept: frozenset[Ref] = frozenset()) -> list[ObjectDiff]:
    """The diffs between two renders, deletions first. Helm deletes no dropped hook, and no dropped CRD of crds/."""
    remaining = after.crds.keys() | after.objects.keys() | kept  # an object that becomes a hook is deleted too
    changes = [ObjectDiff(Op.DELETE, ref) for ref in before.objects if ref not in remaining]
    everything = before.crds | before.hooks | {ref: obj for ref, obj in before.objects.items() if ref in remaining}
    groups: list[tuple[Objects, Source | None]] = [
        (after.crds, Source.CRDS),
        (after.objects, None),
        (after.hooks, Source.HOOK),
    ]
    for objects, source in groups:
        for ref, obj in objects.items():
            change = of_object(ref, everything.get(ref), obj, source)
            if change.fields or change.op is Op.CREATE:
                changes.append(change)
    return changes


def merge_patch(before: Json, after: Json) -> Json:
    """The JSON merge patch that turns one into the other."""
    result: Json = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            if inner := merge_patch(before[key], value):
                result[key] = inner
        elif not same(before.get(key), value):
            result[key] = value
    return result


def content(obj: Json) -> Json:
    """A live object without what the server keeps for itself."""
    metadata = {name: obj["metadata"].get(name) for name in ("labels", "annotations", "finalizers", "ownerReferences")}
    return obj | {"metadata": metadata, "status": None}
