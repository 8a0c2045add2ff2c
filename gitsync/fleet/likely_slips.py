"""Things in a fleet's files that are valid, and are more likely a slip than meant."""

import difflib
import posixpath
import re

from gitsync.model.values import MARKER

_LIKE_A_VARIABLE = re.compile(r"(?:\$[{(]?|\{\{?)\s*\.?([A-Za-z]+)\.(?:name\b|labels?\.|vars?\.)[-\w./]*")
_NO_PROFILE = re.compile(r".*\.(md|txt|rst|adoc)|README|LICENSE|(CODE)?OWNERS|\.yamllint.*", re.IGNORECASE)


def mistyped_variables(text: str) -> list[str]:
    """Text such as `${clutser.name}` or `$cluster.vars.x`, which would reach the chart as it is."""
    return [
        found[0]
        for found in _LIKE_A_VARIABLE.finditer(text)
        if not found[0].startswith(MARKER) and difflib.SequenceMatcher(None, found[1].lower(), "cluster").ratio() > 0.8
    ]


def may_be_a_profile(path: str) -> bool:
    """Whether a file that was passed over for its name might have been meant to count, as `web.yaml.bak` might."""
    name = posixpath.basename(path)
    if _NO_PROFILE.fullmatch(name):
        return False
    return name[0] not in ".#" or bool(re.search(r"\.ya?ml", name))
