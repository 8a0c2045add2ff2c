"""The paths that driftIgnore names, and copying the values at such paths from one object into another. Pure."""

import base64
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any

from gitsync.model.manifests import Json, Ref
from gitsync.model.schema import DriftIgnore
from gitsync.objects import diff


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


def pattern(ref: Ref, paths: Iterable[str]) -> re.Pattern[str]:
    """Matches these paths in the object as it is stored. `[*]` stands for any item of a list."""
    stored = (re.sub("^stringData", "data", path) if ref.is_secret else path for path in paths)
    return re.compile("|".join(re.escape(path).replace(r"\[\*\]", r"\[[^]]*\]") for path in stored) or "(?!)")


def removes_itself(obj: Json) -> bool:
    """Whether it is a Job that goes once it has run. Making it again would run it again."""
    return "ttlSecondsAfterFinished" in (obj.get("spec") or ())


def as_stored(ref: Ref, obj: Json) -> Json:
    """The object as the server would hold it, which for a Secret is without stringData.

    A value that is no text stays as it is, for the server to refuse.
    """

    def converted(values: Json | None, convert: Callable[[str], str]) -> Json:
        return {key: convert(one or "") if isinstance(one, str | None) else one for key, one in (values or {}).items()}

    if not ref.is_secret:
        return obj
    data = converted(obj.get("data"), lambda text: re.sub(r"[\r\n]", "", text))
    data |= converted(obj.get("stringData"), lambda text: base64.b64encode(text.encode()).decode())
    return {name: value for name, value in obj.items() if name != "stringData"} | {"data": data}


def with_values_of(ref: Ref, obj: Json, source: Json, paths: Iterable[str], *, or_own: bool = False) -> Json:
    """Copies the values at these paths from `source` into the object.

    Where `source` has none the field is removed, or with `or_own` left as it is.
    """
    if not (paths := list(paths)):
        return obj
    matches = pattern(ref, paths).fullmatch

    def walk(own: Any, other: Any, path: str) -> Any:
        if matches(path):
            return own if other is None and or_own else other
        if isinstance(own, list) and isinstance(other, list | None):
            return walk_list(own, other or [], path)
        if not (isinstance(own, dict | None) and isinstance(other, dict | None)):
            return own
        ours, theirs = own or {}, other or {}
        values = {key: walk(ours.get(key), theirs.get(key), diff.child(path, key)) for key in ours | theirs}
        result = {key: value for key, value in values.items() if value is not None or ours.get(key, ...) is None}
        return result if result or own is not None else None

    def walk_list(own: list[Any], other: list[Any], path: str) -> list[Any]:
        key = diff.list_key(path, own, other)
        ours, theirs = (
            {f"{path}[{key}={item[key]}]" if key else f"{path}[{index}]": item for index, item in enumerate(items)}
            for items in (own, other)
        )
        items = (walk(ours.get(at), theirs.get(at), at) for at in ours | theirs if at in ours or matches(at))
        return [item for item in items if item is not None]

    result: Json = walk(as_stored(ref, obj), as_stored(ref, source), "")
    return result
