"""What a live object is to become, given the manifests that it has had and the one that it is to get. Pure."""

import contextlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gitsync.model import manifests, marks
from gitsync.model.manifests import Json, Ref
from gitsync.objects import diff, drift, other_tools

# Others add to these, so their entries are dropped one by one. Any other mapping goes whole, with its defaults.
_OPEN_MAPS = re.compile(r"(^|\.)(labels|annotations|data)$")


def merged(ref: Ref, live: Json, earlier: Iterable[Json], wanted: Json, *, as_set: bool = False) -> Json:
    """The live object with the wanted fields, and without those that only an earlier manifest set.

    With `as_set`, such a field goes only if it has that manifest's value. Any other value is someone else's.
    """
    return drift.restored(ref, _without_dropped(ref, live, earlier, wanted, as_set), wanted, ())


def _without_dropped(ref: Ref, live: Json, earlier: Iterable[Json], wanted: Json, as_set: bool) -> Json:
    def goes(value: Any, before: Any, path: str) -> bool:
        return not as_set or value == "" or drift.agrees(value, before, path)  # helm leaves "" of a key in stringData

    def without(live: Any, before: Any, after: Any, path: str) -> Any:
        if isinstance(live, dict) and isinstance(before, dict):
            return from_mapping(live, before, after if isinstance(after, dict) else {}, path)
        if not all(isinstance(side, list) for side in (live, before, after)):
            return live
        if not (by := diff.list_key(path, live, before, after)):
            return live if diff.same(before, after) else after
        old, new = ({item[by]: item for item in items} for items in (before, after))
        staying = (i for i in live if i[by] in new or i[by] not in old or not goes(i, old[i[by]], f"{path}[*]"))
        return [without(i, old.get(i[by]), new[i[by]], f"{path}[*]") if i[by] in new else i for i in staying]

    def from_mapping(live: Json, before: Json, after: Json, path: str) -> Json:
        result = {}
        for key, value in live.items():
            inner = diff.child(path, key)
            if before.get(key) is None or after.get(key) is not None:
                result[key] = without(value, before.get(key), after.get(key), inner)
            elif isinstance(value, dict) and _OPEN_MAPS.search(inner):
                result |= {key: rest} if (rest := without(value, before[key], {}, inner)) else {}
            elif not goes(value, before[key], inner):
                result[key] = value
        if "serviceAccountName" in live.keys() - result.keys() and "serviceAccount" not in after:
            result.pop("serviceAccount", None)  # the server's copy under an older name, from which it would come back
        return result

    for before in earlier:
        metadata = {name: before["metadata"].get(name) for name in ("labels", "annotations")}
        before = drift.as_stored(ref, before) | {"metadata": metadata, "status": None}
        live = without(live, before, drift.as_stored(ref, wanted), "")
    return live


def undone(ref: Ref, live: Json, base: Json, attempts: Sequence[Json], wanted: Json) -> Json:
    """The live object without what failed attempts did to it, as far as helm would overlook that.

    Helm compares `wanted` only with `base`, so it does not see a field that is the same in both, or is in neither.
    """
    in_either = drift.restored(ref, drift.as_stored(ref, base), wanted, ())
    return drift.restored(ref, _without_dropped(ref, live, attempts, in_either, as_set=True), _common(base, wanted), ())


def _common(a: Json, b: Json) -> Json:
    nested = {key: _common(a[key], b[key]) for key in a if isinstance(a[key], dict) and isinstance(b.get(key), dict)}
    return nested | {key: value for key, value in a.items() if diff.same(value, b.get(key))}


def only_changes(ref: Ref, live: Json, target: Json, earlier: Iterable[Json], wanted: Json) -> Json:
    """The target, but with the live value wherever the manifest has not changed."""
    changed = {_up_to_a_list(field.path) for before in earlier for field in diff.fields(before, wanted)}
    differing = {_up_to_a_list(field.path) for field in diff.fields(live, target)}
    unaccounted = (path for path in differing if not any(diff.overlap(path, other) for other in changed))
    return with_values_of(ref, target, live, unaccounted)


def _up_to_a_list(path: str) -> str:
    return re.sub(r'(\[[^"].*| \(order\))$', "", path)


def with_values_of(ref: Ref, obj: Json, source: Json, paths: Iterable[str], *, or_own: bool = False) -> Json:
    """Copies the values at these paths from `source` into the object.

    Where `source` has none the field is removed, or with `or_own` left as it is.
    """
    if not (paths := list(paths)):
        return obj
    matches = drift.pattern(ref, paths).fullmatch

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

    result: Json = walk(drift.as_stored(ref, obj), drift.as_stored(ref, source), "")
    return result


def taken_over(ref: Ref, live: Json, before: Json | None, wanted: Json, *, drop: bool) -> Json:
    """The live object as its new release wants it, without the marks of Flux or Argo CD.

    With `drop`, it also loses the fields that only `before` or `kubectl apply` had set.
    """
    earlier = [before] if before else [] if manifests.holder(live) else applied_by_kubectl(live)
    return merged(ref, other_tools.without_marks(live), earlier if drop else (), wanted)


def applied_by_kubectl(live: Json) -> Iterator[Json]:
    """What `kubectl apply`, Flux or Argo CD was last given: by the annotation, or by what it owns on the server."""
    with contextlib.suppress(ValueError, KeyError):
        last = json.loads(manifests.annotations(live)[marks.LAST_APPLIED])
        if isinstance(last, dict) and isinstance(last.get("metadata"), dict):
            yield manifests.annotated(last, {marks.LAST_APPLIED: ""})  # it is out of date now, and may hold a secret
    for entry in live["metadata"].get("managedFields") or ():
        is_an_apply = entry.get("operation") == "Apply" and entry.get("fieldsV1")
        if is_an_apply and entry.get("manager") in ("kubectl", *other_tools.FIELD_MANAGERS):
            yield {"metadata": {}} | _managed_part(live, entry["fieldsV1"])


def _managed_part(value: Any, fields: Json) -> Any:
    if isinstance(value, dict) and fields:
        return {key: _managed_part(item, fields[f"f:{key}"]) for key, item in value.items() if f"f:{key}" in fields}
    keyed = [(json.loads(key[2:]), inner) for key, inner in fields.items() if key.startswith("k:")]
    if not (isinstance(value, list) and keyed):
        return value
    return [
        _managed_part(item, inner) | identity
        for item in value
        for identity, inner in keyed
        if all(item.get(name) == wanted for name, wanted in identity.items())
    ]


def written_by_others(live: Json, since: float, ours: tuple[str, ...]) -> Iterator[str]:
    """The paths that a hook or a controller has set after a moment. `ours` is how our own managers' names begin."""
    for entry in live["metadata"].get("managedFields") or ():
        is_later = (manifests.seconds(entry.get("time")) or math.inf) > since  # an autoscaler's entry has no time
        if is_later and entry.get("fieldsV1") and not entry.get("manager", "").startswith(ours):
            yield from _managed_paths(entry["fieldsV1"], "")


def _managed_paths(fields: Json, path: str) -> Iterator[str]:
    if not fields:
        yield path
    for key, inner in fields.items():
        if key.startswith("f:"):
            yield from _managed_paths(inner, diff.child(path, key[2:]))
        elif key.startswith("k:"):
            name = json.loads(key[2:]).get("name")
            yield from _managed_paths(inner, f"{path}[name={name}]" if name else f"{path}[*]")


def patch(before: Json, after: Json) -> Json:
    """The JSON merge patch that turns one into the other."""
    result: Json = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            if inner := patch(before[key], value):
                result[key] = inner
        elif not diff.same(before.get(key), value):
            result[key] = value
    return result


def content(obj: Json) -> Json:
    """A live object without what the server keeps for itself."""
    metadata = {name: obj["metadata"].get(name) for name in ("labels", "annotations", "finalizers")}
    return obj | {"metadata": metadata, "status": None}
