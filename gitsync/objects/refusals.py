"""Reads why an API server refuses a change. Pure."""

import re
from collections.abc import Iterable
from enum import Enum, auto

from gitsync.model.manifests import Json, Ref
from gitsync.model.selectors import Requirement, Selector
from gitsync.objects import diff

_EXCLUDES_ANOTHER = re.compile(r"may not be specified when|may not specify more than 1|may not have more than one")
_NO_RIGHT = re.compile(r'cannot \w+ resource "|attempting to grant RBAC')
_BY_ADMISSION = re.compile(r"denied (the )?request|already allocated")


class Ground(Enum):
    """What a refusal rests on."""

    INVALID = auto()  # the object itself
    SURROUNDINGS = auto()  # a policy, a quota, or another object
    NO_RIGHT = auto()  # who asks
    EXISTS = auto()
    NO_ANSWER = auto()  # the server, or a webhook, could not judge


def ground_of(status: int, said: str) -> Ground:
    if _BY_ADMISSION.search(said) and "failed calling webhook" not in said:
        return Ground.SURROUNDINGS
    if status == 403:
        # A proxy that lets only reads through does not speak as Kubernetes does.
        return Ground.NO_RIGHT if _NO_RIGHT.search(said) or " is forbidden: " not in said else Ground.SURROUNDINGS
    if status in (400, 413, 422) and "does not support dry run" not in said:
        return Ground.INVALID
    return {404: Ground.SURROUNDINGS, 405: Ground.NO_RIGHT, 409: Ground.EXISTS}.get(status, Ground.NO_ANSWER)


def is_by_rbac(said: str) -> bool:
    return bool(_NO_RIGHT.search(said))


def is_influential(ref: Ref) -> bool:
    """Whether a change to it can alter what the server says of other objects."""
    is_a_limit = not ref.group and ref.kind in ("ResourceQuota", "LimitRange")
    return is_a_limit or ref.is_namespace or ref.is_crd or ref.group == "admissionregistration.k8s.io"


def bears_on(changed: Ref, other: Ref) -> bool:
    if changed == other or not is_influential(changed):
        return False
    if changed.is_crd:
        return other.group == changed.name.partition(".")[2]
    if changed.is_namespace or changed.namespace:
        return other.namespace == (changed.namespace or changed.name)
    return True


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
