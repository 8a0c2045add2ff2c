"""Finds text that was probably meant as one of a cluster's variables, for a warning."""

import difflib
import re

from gitsync.model.values import MARKER

_LIKE_A_VARIABLE = re.compile(r"(?:\$[{(]?|\{\{?)\s*\.?([A-Za-z]+)\.(?:name\b|labels?\.|vars?\.)[-\w./]*")


def variables(text: str) -> list[str]:
    """Text such as `${clutser.name}` or `$cluster.vars.x`, which would reach the chart as it is."""
    return [
        found[0]
        for found in _LIKE_A_VARIABLE.finditer(text)
        if not found[0].startswith(MARKER) and difflib.SequenceMatcher(None, found[1].lower(), "cluster").ratio() > 0.8
    ]
