"""Helm's --set, as values. Pure."""

import re
from collections.abc import Iterable
from typing import Any

from gitsync.model.values import Values, merge, with_value_at

_WORDS = {"true": True, "false": False, "null": None}


def typed(text: str) -> Any:
    """Helm takes these words and whole numbers for what they look like. `1.5` and `007` stay text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return int(text) if re.fullmatch(r"0|-?[1-9]\d{0,17}", text) else text


def keys_of(path: str) -> list[str]:
    """As far as its first list."""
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
