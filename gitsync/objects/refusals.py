"""Reads why an API server refuses a change. Pure."""

import re
from collections.abc import Iterable

from gitsync.fleet.selectors import Requirement, Selector
from gitsync.objects import diff
from gitsync.objects.manifests import Json, Ref

# Kubernetes has no code for it, and each kind's validation has words of its own.
IMMUTABLE = re.compile(
    r"immutable|may not change once set|cannot change roleRef|updates to statefulset spec for fields other than"
    r"|updates to \w+ are forbidden|updates may not change fields other than|field can not be less than"
    r"|(?:may|must|can) ?not be (?:changed|updated|modified)"
)
_EXCLUDES_ANOTHER = re.compile(r"may not be specified when|may not specify more than 1|may not have more than one")


def in_the_way(obj: Json, causes: Iterable[tuple[str, str]]) -> list[str]:
    """The paths of the mappings in which a field excludes another, given each cause's field and message."""
    fields = (re.findall(r"(\w+)|\[(\d+)\]", field) for field, message in causes if _EXCLUDES_ANOTHER.search(message))
    parents = (diff.path_in(obj, (name or int(index) for name, index in parts[:-1])) for parts in fields)
    return [path for path in dict.fromkeys(parents) if "." in path]  # never the whole spec


def stays_headless(ref: Ref, live: Json, earlier: Iterable[Json], wanted: Json) -> bool:
    """Whether Git gives a headless Service an address. The server does not refuse that; it puts the old value back."""
    was_headless = _is_headless(live) and any(map(_is_headless, earlier))
    spec = wanted.get("spec") or {}
    wants_an_address = not spec.get("clusterIP") and spec.get("type") != "ExternalName"
    return (ref.group, ref.kind) == ("", "Service") and was_headless and wants_an_address


def _is_headless(obj: Json) -> bool:
    return (obj.get("spec") or {}).get("clusterIP") == "None"


def selects(workload: Json, labels: Json) -> bool:
    """Whether a workload's selector matches a pod with these labels."""
    selector = (workload.get("spec") or {}).get("selector") or {}
    terms = [Requirement(key, (value,)) for key, value in (selector.get("matchLabels") or {}).items()]
    for term in selector.get("matchExpressions") or ():
        values = tuple(term["values"]) if term.get("values") else None
        terms.append(Requirement(term.get("key"), values, term.get("operator") in ("NotIn", "DoesNotExist")))
    return Selector(tuple(terms)).matches(labels)
