"""Things in a fleet's files that are valid, and are more likely a slip than meant."""

import difflib
import posixpath
import re
from collections.abc import Mapping

from gitsync.fleet.selectors import Selector
from gitsync.fleet.values import MARKER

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


def near_miss(selector: Selector, labels: Mapping[str, str]) -> str | None:
    """The label that keeps a selector from matching by what looks like a typo, as `env=prd` does for `env=prod`."""
    unmet = [term for term in selector.requirements if not term.matches(labels)]
    if len(unmet) != 1 or (term := unmet[0]).negated:
        return None
    for key, value in labels.items():
        if key == term.key and any(_is_a_typo_of(value, wanted) for wanted in term.values or ()):
            return f"{key}={value}"
        if _is_a_typo_of(key, term.key) and term.matches({term.key: value}):
            return f"{key}={value}"
    return None


def _is_a_typo_of(text: str, other: str) -> bool:
    """Names that differ in their numbers, such as two zones, are meant to differ."""
    if re.findall(r"\d", text) != re.findall(r"\d", other):
        return False
    text, other = text.lower(), other.lower()
    if len(text) == len(other):
        return sorted(text) == sorted(other)
    return difflib.SequenceMatcher(None, text, other).ratio() >= 0.8
