"""Lays a manifest over its live object. What the server defaulted and what others added is no drift. Pure."""

import base64
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any

from gitsync.model.manifests import Json, Ref
from gitsync.model.schema import DriftIgnore
from gitsync.objects import diff

_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)([numkMGTPE]|[KMGTPE]i)?")
_SCALES = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("num-kMGTPE", -3)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}
_HOLDS_QUANTITIES = re.compile(r"\b(requests|limits|hard|capacity|overhead|sizeLimit|divisor|target)\b")
_TEXT_MAPS = re.compile(r"(data|binaryData|metadata\.(labels|annotations))\b")
# The server's to set, or helm's, which overwrites the chart's label.
_NOT_OURS = (
    "status", "apiVersion", "metadata.namespace", "metadata.creationTimestamp", "metadata.resourceVersion",
    "metadata.uid", "metadata.generation", 'metadata.labels["app.kubernetes.io/managed-by"]',
)  # fmt: skip


def ignored_paths(ref: Ref, rules: Iterable[DriftIgnore], obj: Json | None = None) -> list[str] | None:
    """None if the whole object is ignored. An index in a JSON pointer means that item of `obj`, or else any item."""
    matching = [rule for rule in rules if fnmatchcase(ref.kind, rule.kind) and fnmatchcase(ref.name, rule.name)]
    if any(not rule.paths for rule in matching):
        return None
    return [path_of_pointer(path, obj) if path.startswith("/") else path for rule in matching for path in rule.paths]


def kept_paths(ref: Ref, obj: Json, rules: Iterable[DriftIgnore]) -> list[str]:
    """The paths at which an upgrade keeps the live value. For a whole object, that is all but its metadata."""
    paths = ignored_paths(ref, (rule for rule in rules if rule.keep), obj)
    return [name for name in obj if name not in ("apiVersion", "kind", "metadata")] if paths is None else paths


def path_of_pointer(pointer: str, obj: Json | None = None) -> str:
    """Turns a JSON pointer into a path. An index means that item of `obj`, or with no `obj` any item."""
    parts = [int(p) if p.isdecimal() else p.replace("~1", "/").replace("~0", "~") for p in pointer.split("/")[1:]]
    if obj:
        return diff.path_in(obj, parts)
    return reduce(lambda path, part: f"{path}[*]" if isinstance(part, int) else diff.child(path, part), parts, "")


def restored(ref: Ref, live: Json, rendered: Json, ignored: Sequence[str]) -> Json:
    """The live object with every drifted field put back: equal to `live` if there is none."""
    result: Json = _overlay(live, as_stored(ref, rendered), "", pattern(ref, [*_NOT_OURS, *ignored]))
    return result


def agrees(live: Any, rendered: Any, path: str) -> bool:
    """Whether a live value has all that was rendered at this path."""
    return diff.same(live, _overlay(live, rendered, path, re.compile("(?!)")))


def pattern(ref: Ref, paths: Iterable[str]) -> re.Pattern[str]:
    """Matches these paths in the object as it is stored. `[*]` stands for any item of a list."""
    stored = (re.sub("^stringData", "data", path) if ref.is_secret else path for path in paths)
    return re.compile("|".join(re.escape(path).replace(r"\[\*\]", r"\[[^]]*\]") for path in stored) or "(?!)")


def removes_itself(obj: Json) -> bool:
    """Whether it is a Job that goes once it has run. Making it again would run it again."""
    return "ttlSecondsAfterFinished" in (obj.get("spec") or ())


def with_empty_values_of(stored: Any, written: Any) -> Any:
    """Adds to a stored value the empty fields that were written, and that the server has omitted."""
    if isinstance(stored, dict) and isinstance(written, dict):
        kept = {key: with_empty_values_of(value, written.get(key)) for key, value in stored.items()}
        return {key: value for key, value in written.items() if not value} | kept
    if isinstance(stored, list) and isinstance(written, list) and len(stored) == len(written):
        return list(map(with_empty_values_of, stored, written))
    return stored


def as_stored(ref: Ref, obj: Json) -> Json:
    """The object as the server would hold it, which for a Secret is without stringData."""
    if not ref.is_secret:
        return obj
    data = {key: re.sub(r"[\r\n]", "", str(text or "")) for key, text in (obj.get("data") or {}).items()}
    for key, text in (obj.get("stringData") or {}).items():
        data[key] = base64.b64encode(str(text or "").encode()).decode()
    return {name: value for name, value in obj.items() if name != "stringData"} | {"data": data}


def _overlay(live: Any, wanted: Any, path: str, ignored: re.Pattern[str]) -> Any:
    if wanted is None or ignored.fullmatch(path):
        return live
    if isinstance(wanted, dict) and isinstance(live, dict | None):
        result = dict(live or {})
        for key, value in wanted.items():
            if (merged := _overlay(result.get(key), value, diff.child(path, key), ignored)) is not None:
                result[key] = merged
        return result or live
    if isinstance(wanted, list) and isinstance(live, list | None):
        return _overlay_list(live or [], wanted, path, ignored) or live
    if not wanted and live is None:  # the server omits empty values
        return None
    if wanted == "" and not _TEXT_MAPS.match(path):  # left for the server or a controller to fill in
        return live
    if diff.same(live, wanted) or (_HOLDS_QUANTITIES.search(path) and _same_quantity(live, wanted)):
        return live
    return wanted


def _overlay_list(live: list[Any], wanted: list[Any], path: str, ignored: re.Pattern[str]) -> list[Any]:
    if key := diff.list_key(path, live, wanted):
        items = {item[key]: item for item in live}
        for item in wanted:
            name = item[key]
            if merged := _overlay(items.get(name), item, f"{path}[{key}={name}]", ignored):
                items[name] = merged
        numbers = [item.get("port", item.get("containerPort")) for item in wanted] if path.endswith("ports") else []
        if len(set(map(str, numbers))) < len(numbers):  # helm pairs ports that share a number by their order
            items = {item[key]: items[item[key]] for item in wanted if item[key] in items} | items
        return list(items.values())
    if not all(isinstance(item, dict) for item in wanted) and path != "metadata.finalizers":
        return live if diff.same(live, wanted) else wanted

    def fits(index: int, have: Any) -> bool:
        return diff.same(have, _overlay(have, wanted[index], f"{path}[{index}]", ignored))

    if all(any(fits(index, have) for have in live) for index in range(len(wanted))):
        return live
    if len(live) == len(wanted):
        return [have if fits(index, have) else wanted[index] for index, have in enumerate(live)]
    return wanted


def _same_quantity(a: Any, b: Any) -> bool:
    return quantity(a) is not None and quantity(a) == quantity(b)


def quantity(value: Any) -> Decimal | None:
    """The amount that a text such as 500m or 1Gi stands for."""
    match = _QUANTITY.fullmatch(str(value))
    return Decimal(match[1]) * _SCALES[match[2] or "-"] if match else None
