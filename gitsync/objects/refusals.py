"""Reads why an API server refuses a write, and knows which objects can alter what it says of others. Pure."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any

from gitsync.model.manifests import Json, Ref
from gitsync.model.selectors import Requirement, Selector
from gitsync.objects import diff, kinds

_CANNOT_BE_TYPED = re.compile("failed to (create typed patch|convert new) object")  # an apply says so with a 500
_UNMERGEABLE_LIST = re.compile(r"(?:: |^ +)\.(\S+): (?:duplicate entries for key|element \d+: associative list)", re.M)
_NO_RIGHT = re.compile(r'cannot \w+ resource "|attempting to grant RBAC')
_UNANSWERED = re.compile(r"failed calling webhook|conversion webhook for .* failed")
_BY_ADMISSION = re.compile(r"denied (the )?request|already allocated")


class Ground(Enum):
    """What a refusal rests on."""

    INVALID = auto()  # the object itself
    SURROUNDINGS = auto()  # a policy, a quota, or another object
    NO_RIGHT = auto()  # who asks
    IMMUTABLE = auto()  # a field that cannot be changed
    IN_PLACE = auto()  # the object that is taken over; as a new one it would be valid
    NO_KIND = auto()
    NO_NAMESPACE = auto()
    EXISTS = auto()
    NO_CLUSTER = auto()  # only on a render without one
    NO_ANSWER = auto()  # the server, or a webhook, could not judge


def ground_of(status: int, said: str) -> Ground:
    if _BY_ADMISSION.search(said) and "failed calling webhook" not in said:
        return Ground.SURROUNDINGS
    if status == 403:
        # A proxy that lets only reads through does not speak as Kubernetes does.
        return Ground.NO_RIGHT if _NO_RIGHT.search(said) or " is forbidden: " not in said else Ground.SURROUNDINGS
    if (status in (400, 413, 422) and "does not support dry run" not in said) or _CANNOT_BE_TYPED.search(said):
        return Ground.INVALID
    return {404: Ground.SURROUNDINGS, 405: Ground.NO_RIGHT, 409: Ground.EXISTS}.get(status, Ground.NO_ANSWER)


def is_for_lack_of_an_answer(status: int, said: str) -> bool:
    """Whether a webhook, or the server of an APIService, could not be reached."""
    return status == 503 or bool(_UNANSWERED.search(said))


def misses_one_of(others: Iterable[Ref], ref: Ref, said: str) -> bool:
    """Whether a refusal of `ref` names one of these as missing, such as a Pod's ServiceAccount."""
    named = set(re.findall(r"[-\w.:]*\w", said.replace(f'"{ref.name}"', "", 1)))
    is_missing = re.search("not found|was found|does not exist|no such|missing", said)
    return bool(is_missing) and any(other.name in named for other in others if other != ref)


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
        return other.group == kinds.group_of_crd(changed.name)
    if changed.is_namespace or changed.namespace:
        return other.namespace == (changed.namespace or changed.name)
    return True


def unmergeable_lists(said: str) -> list[str]:
    """The paths of the lists that server-side apply cannot take, as one with a variable that is set twice."""
    return [re.sub(r'="([^"]*)"]', r"=\1]", path) for path in _UNMERGEABLE_LIST.findall(said)]


def is_about_stray_fields(said: str) -> bool:
    """Whether it is for an unknown field or a null, both of which the server drops from any write but an apply."""
    return "field not declared in schema" in said or 'Invalid value: "null"' in said


def places_of(obj: Json, causes: Iterable[tuple[str, str]], *, whole_lists: bool) -> list[str]:
    """The paths in `obj` of the mappings that hold the fields at fault, or of the lists that hold those mappings.

    The server counts the items of the merged object, which nobody has seen. So an index stands for every item.
    """
    found: list[str] = []
    for field, _ in causes:
        parts = re.findall(r"\[[^]]*\]|[-\w]+", field)
        parts = parts[:-1] or parts
        while whole_lists and parts and parts[-1].startswith("["):
            parts.pop()
        found += (diff.path_in(obj, place) for place in _expanded(obj, parts) if place)
    return list(dict.fromkeys(found))


def _expanded(value: Any, parts: list[str]) -> Iterator[tuple[str | int, ...]]:
    if not parts:
        yield ()
    elif isinstance(value, list):
        yield from ((index, *rest) for index, item in enumerate(value) for rest in _expanded(item, parts[1:]))
    elif isinstance(value, dict):
        yield from ((parts[0], *rest) for rest in _expanded(value.get(parts[0]), parts[1:]))


def stays_headless(ref: Ref, live: Json, earlier: Iterable[Json], wanted: Json) -> bool:
    """Whether Git gives a headless Service an address. The server does not refuse that; it puts the old value back."""
    if (ref.group, ref.kind) != ("", "Service"):
        return False
    was_headless = _is_headless(live) and any(map(_is_headless, earlier))
    spec = wanted.get("spec") or {}
    wants_an_address = not spec.get("clusterIP") and spec.get("type") != "ExternalName"
    return was_headless and wants_an_address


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
