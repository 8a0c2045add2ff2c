"""What several mappings have in common, and how one becomes another. Pure."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from gitsync.model.manifests import Json
from gitsync.model.values import MARKER
from gitsync.objects import diff


def common(mappings: Sequence[Json]) -> Json:
    """The values that all have. Lists count whole, as they do when Helm merges."""
    shared = {}
    for key, value in mappings[0].items():
        if not all(key in other for other in mappings):
            continue
        others = [other[key] for other in mappings]
        if all(diff.same(value, other) for other in others):
            shared[key] = value
        elif all(isinstance(other, dict) for other in others) and (inner := common(others)):
            shared[key] = inner
    return shared


def beyond(values: Json, shared: Json) -> Json:
    """What has to be merged over `shared` to give `values`."""
    differing = {key: value for key, value in values.items() if key not in shared or not diff.same(value, shared[key])}
    return {key: beyond(value, shared[key]) if key in shared else value for key, value in differing.items()}


def json_patch(before: Any, after: Any, path: str = "") -> Iterator[Json]:
    if diff.same(before, after):
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in after:
                yield {"op": "remove", "path": inner}
            elif key not in before:
                yield {"op": "add", "path": inner, "value": after[key]}
            else:
                yield from json_patch(before[key], after[key], inner)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from json_patch(*pair, f"{path}/{index}")
    else:
        yield {"op": "replace", "path": path, "value": after}


def patch_between(before: Json, after: Json) -> Json | None:
    """An entry of `patches` for one object, if the two differ."""
    metadata = before["metadata"]
    names = {"kind": before["kind"], "name": metadata["name"], "namespace": metadata.get("namespace")}
    target = {field: name.replace(".", r"\.") if MARKER not in name else name for field, name in names.items() if name}
    operations = list(json_patch(before, after))
    return {"target": target, "patch": operations} if operations else None


def escaped(value: Any, but_for: str = "(?!)") -> Any:
    """The value with nothing in it that gitsync would substitute, but for references that match the pattern."""
    if isinstance(value, dict):
        return {escaped(key, but_for): escaped(item, but_for) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item, but_for) for item in value]
    if isinstance(value, str) and MARKER in value:
        return type(value)(re.sub(rf"{re.escape(MARKER)}(?!{but_for})", r"$\g<0>", value))
    return value
