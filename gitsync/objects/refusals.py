"""Reads why an API server refuses a change. Pure."""

import re
from collections.abc import Iterable
from typing import Any

from gitsync.fleet.selectors import Requirement, Selector
from gitsync.objects import diff
from gitsync.objects.manifests import Json

# Kubernetes has no code for it, and each kind's validation has words of its own.
IMMUTABLE = re.compile(
    r"immutable|may not change once set|cannot change roleRef|updates to statefulset spec for fields other than"
    r"|updates to \w+ are forbidden|updates may not change fields other than|field can not be less than"
    r"|(?:may|must|can) ?not be (?:changed|updated|modified)"
)
_EXCLUDES_ANOTHER = re.compile(r"may not be specified when|may not specify more than 1|may not have more than one")


def in_the_way(obj: Json, causes: Iterable[tuple[str, str]]) -> list[str]:
    """The paths of the mappings in which a field excludes another, given each cause's field and message."""
    parents = (_parent(obj, field) for field, message in causes if _EXCLUDES_ANOTHER.search(message))
    return [path for path in dict.fromkeys(parents) if "." in path]  # never the whole spec


def _parent(obj: Any, field: str) -> str:
    """The server counts a list's items. Our paths name them, since a patch may move them."""
    path = ""
    for name, index in re.findall(r"(\w+)|\[(\d+)\]", field)[:-1]:
        if name and isinstance(obj, dict):
            obj, path = obj.get(name), diff.child(path, name)
        elif index and isinstance(obj, list) and int(index) < len(obj):
            key, obj = diff.list_key(path, obj), obj[int(index)]
            path += f"[{key}={obj[key]}]" if key else f"[{index}]"
        else:
            return ""
    return path


def selects(workload: Json, labels: Json) -> bool:
    """Whether a workload's selector matches a pod with these labels."""
    selector = (workload.get("spec") or {}).get("selector") or {}
    terms = [Requirement(key, (value,)) for key, value in (selector.get("matchLabels") or {}).items()]
    for term in selector.get("matchExpressions") or ():
        values = tuple(term["values"]) if term.get("values") else None
        terms.append(Requirement(term.get("key"), values, term.get("operator") in ("NotIn", "DoesNotExist")))
    return Selector(tuple(terms)).matches(labels)
