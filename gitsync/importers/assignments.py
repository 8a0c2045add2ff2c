"""Helm's --set, as one more layer of values. Pure."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from gitsync.importers.drafts import Unconvertible
from gitsync.model import set_syntax
from gitsync.model.values import Values, merge, with_value_at


def of(name: str, text: str, *, as_text: bool) -> Iterator[tuple[str, Any]]:
    """What `--set NAME=TEXT` sets."""
    try:
        yield from set_syntax.assignments(f"{name}={text}", as_text=as_text)
    except ValueError as error:
        raise Unconvertible(f"the value of {name}: {error}") from None


def keys_of(path: str) -> list[str]:
    """The keys of a --set path, as far as its first list index."""
    return [re.sub(r"\\(.)", r"\1", key) for key in re.findall(r"(?:\\.|[^.\\])+", path.partition("[")[0])]


def as_values(assignments: Iterable[tuple[str, Any]], earlier: Values) -> Values:
    """The layer that does what these do. --set changes one item of an earlier list, and a layer replaces all of it."""
    layer: Values = {}
    for path, value in assignments:
        keys = keys_of(path)
        earlier = whole = with_value_at(earlier, path, value)
        for key in keys:
            whole = whole[key]
        for key in reversed(keys):
            whole = {key: whole}
        layer = merge([layer, whole])
    return layer
