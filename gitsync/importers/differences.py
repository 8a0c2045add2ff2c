"""What several mappings have in common, and how one becomes another. Pure."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from gitsync.base.errors import GitsyncError
from gitsync.base.goyaml import Plain, to_json
from gitsync.model.manifests import Json
from gitsync.model.schema import Cluster
from gitsync.model.values import MARKER, substitute
from gitsync.objects import diff


def alike(a: Any, b: Any) -> bool:
    return bool(a == b) and identity_of(a) == identity_of(b)


def identity_of(value: Any) -> str:
    """A text to compare values by. `==` takes `true` for `1`, and a quoted variable for an unquoted one."""
    return to_json([value, sorted(_unquoted_variables(value))])


def _unquoted_variables(value: Any) -> Iterator[str]:
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _unquoted_variables(item)
    if type(value) is Plain and re.fullmatch(rf"{re.escape(MARKER)}[^}}]*\}}", value):
        yield value


def common(mappings: Sequence[Json]) -> Json:
    """The values that all have. Lists count whole, as they do when Helm merges."""
    return _shared(mappings, len(mappings))


def usual(mappings: Sequence[Json]) -> Json:
    """As `common`, plus each value that most have, if all the others have one to replace it with."""
    return _shared(mappings, len(mappings) // 2 + 1)


def _shared(mappings: Sequence[Json], fewest: int) -> Json:
    shared = {}
    for key in (key for key in mappings[0] if all(key in other for other in mappings)):
        values = [other[key] for other in mappings]
        middle = sorted(values, key=to_json)[len(values) // 2]  # which is what most have, if there is such a thing
        times, nested = sum(alike(middle, one) for one in values), sum(isinstance(one, dict) for one in values)
        # A variable is substituted before anything replaces it, so the others would need it too.
        if times == len(values) or (times >= fewest and not nested and MARKER not in to_json(middle)):
            shared[key] = values[0] if times == len(values) else middle
        elif nested == len(values) and (inner := _shared(values, fewest)):
            shared[key] = inner
    return shared


def beyond(values: Json, shared: Json) -> Json:
    """What has to be merged over `shared` to give `values`."""
    differing = {key: value for key, value in values.items() if key not in shared or not alike(value, shared[key])}
    return {
        key: beyond(value, shared[key]) if isinstance(value, dict) and isinstance(shared.get(key), dict) else value
        for key, value in differing.items()
    }


def with_references(referring: Any, actual: Any, cluster: Cluster) -> Any:
    """Returns `actual`, but with what `referring` has wherever gitsync's substitution makes the same of that.

    The old tools substitute in the text, so there a variable can also be a list, or a number such as 0.5.
    """

    def means(form: Any, wanted: Any) -> bool:
        with contextlib.suppress(GitsyncError):  # the cluster lacks that variable
            return diff.same(substitute(form, cluster), substitute(wanted, cluster))
        return False

    if isinstance(referring, dict) and isinstance(actual, dict):
        keys = {key: next((one for one in referring if MARKER in one and means(str(one), key)), key) for key in actual}
        return {keys[key]: with_references(referring.get(keys[key]), item, cluster) for key, item in actual.items()}
    if isinstance(referring, list) and isinstance(actual, list) and len(referring) == len(actual):
        return [with_references(*pair, cluster) for pair in zip(referring, actual, strict=True)]
    forms = (referring, str(referring), Plain(referring)) if isinstance(referring, str) and MARKER in referring else ()
    return next((form for form in forms if means(form, actual)), actual)


def variables_in(value: Any) -> set[str]:
    return set(re.findall(r"(?<!\$)\$\{cluster\.vars\.([^}]+)\}", to_json(value)))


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
    names |= {"group": group} if "." in (group := before["apiVersion"].rpartition("/")[0]) else {}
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
