"""Which objects a patch or an image of Kustomize's is for. Pure."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gitsync.fleet.patches import NO_NAMESPACE
from gitsync.fleet.selectors import Selector
from gitsync.objects import manifests
from gitsync.objects.manifests import Json, Ref


def names(target: Mapping[str, str], ref: Ref, obj: Json) -> bool:
    """Whether a target fits an object's identity. No earlier patch can make more objects fit, short of a rename."""
    identity = ref._asdict() | {"version": str(obj.get("apiVersion")).rpartition("/")[2]}
    identity["namespace"] = ref.namespace or NO_NAMESPACE
    return all(re.fullmatch(target[field], value) for field, value in identity.items() if target.get(field))


def selects(target: Mapping[str, str], obj: Json) -> bool:
    marks = {"labelSelector": obj["metadata"].get("labels") or {}, "annotationSelector": manifests.annotations(obj)}
    with contextlib.suppress(ValueError):  # Kustomize says what is wrong with it
        return all(Selector.parse(target[field]).matches(marks[field]) for field in marks if target.get(field))
    return True


def has_image(name: str, obj: Json) -> bool:
    pattern = re.compile(rf"{name}(:[-\w.{{}}]*)?(@sha256:[-\w.{{}}]*)?")
    return obj["kind"] != "CustomResourceDefinition" and any(map(pattern.fullmatch, _images(obj)))


def _images(value: Any, parent: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _images(item, parent)
    elif isinstance(value, dict):
        if parent in ("containers", "initContainers") and isinstance(value.get("image"), str):
            yield value["image"]
        if parent == "image" and isinstance(value.get("reference"), str):  # a volume
            yield value["reference"]
        for key, item in value.items():
            yield from _images(item, key)
