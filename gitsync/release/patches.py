"""Applies a release's patches and images, with the real Kustomize, to the objects that they may be for."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from gitsync.base import patterns, yamltext
from gitsync.base.errors import InputError
from gitsync.base.goyaml import to_json
from gitsync.fleet import manifest_text
from gitsync.model import manifests
from gitsync.model.manifests import Json, Ref
from gitsync.model.release_input import NO_NAMESPACE, Additions
from gitsync.model.selectors import Selector
from gitsync.sources import kustomize

Identified: TypeAlias = tuple[Ref, Json]

_LOCAL_CONFIG = "config.kubernetes.io/local-config"  # Kustomize would drop such an object, which helm applies
_HIDDEN_LOCAL_CONFIG = "gitsync.dev/local-config"


@dataclass(frozen=True, slots=True)
class Patcher:
    additions: Additions
    has_secrets: bool

    def may_change(self, ref: Ref, obj: Json) -> bool:
        by_patch = any(names(patch.target, ref, obj) for patch in self.additions.patches)
        return by_patch or any(has_image(image["name"], obj) for image in self.additions.images)

    def matching(self, objects: Iterable[Identified]) -> frozenset[str]:
        """The patches and images, in words, that are for any of these objects."""
        return frozenset(name for ref, obj in objects for name, matches in self._judged(ref, obj) if matches)

    @property
    def everything(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._judged(Ref("", "", "", ""), {"kind": "", "metadata": {}})))

    def _judged(self, ref: Ref, obj: Json) -> Iterator[tuple[str, bool]]:
        for patch in self.additions.patches:
            target = ", ".join(f"{field}: {text}" for field, text in patch.as_written.items())
            yield (f"{patch.origin} ({target})", names(patch.target, ref, obj) and selects(patch.target, obj))
        for image in self.additions.images:
            yield f"the image {image['name']}", has_image(image["name"], obj)

    def patched(self, objects: list[Identified]) -> Iterator[Json]:
        """Kustomize refuses two objects of one identity, as two hooks can be, so those go in turns."""
        while objects:
            turn = dict(objects[::-1])
            objects = [(ref, obj) for ref, obj in objects if turn[ref] is not obj]
            yield from self._built(dict(reversed(turn.items())))

    def _built(self, objects: dict[Ref, Json]) -> Iterator[Json]:
        explicit = [_for_kustomize(ref, obj) for ref, obj in objects.items()]
        patches = [
            {"patch": yamltext.dump(patch.content), "target": patch.target, "options": patch.options}
            for patch in self.additions.patches
        ]
        config = {"resources": ["objects.yaml"], "patches": patches, "images": self.additions.images}
        files = {"kustomization.yaml": to_json(config), "objects.yaml": "---\n".join(map(yamltext.dump, explicit))}
        encoded = {name: text.encode() for name, text in files.items()}
        built = kustomize.build(encoded, "", what="the patches and images", has_secrets=self.has_secrets)
        as_written = {(r.kind, r.namespace or NO_NAMESPACE, r.name): obj["metadata"] for r, obj in objects.items()}
        for obj, _ in manifest_text.documents(built):
            metadata = obj["metadata"]
            if before := as_written.get((obj["kind"], metadata.get("namespace"), metadata.get("name"))):
                metadata["namespace"] = before.get("namespace")
            if metadata.get("namespace") in (None, NO_NAMESPACE):
                metadata.pop("namespace", None)
            yield _renamed(obj, _HIDDEN_LOCAL_CONFIG, _LOCAL_CONFIG)


def _for_kustomize(ref: Ref, obj: Json) -> Json:
    """To Kustomize an object without a namespace is in "default". For a target, it is in the release's, or in none."""
    placed = obj | {"metadata": obj["metadata"] | {"namespace": ref.namespace or NO_NAMESPACE}}
    return _renamed(placed, _LOCAL_CONFIG, _HIDDEN_LOCAL_CONFIG)


def _renamed(obj: Json, old: str, new: str) -> Json:
    if old not in (notes := manifests.annotations(obj)):
        return obj
    renamed = {new if name == old else name: text for name, text in notes.items()}
    return obj | {"metadata": obj["metadata"] | {"annotations": renamed}}


def names(target: Mapping[str, str], ref: Ref, obj: Json) -> bool:
    """Whether a target fits an object's identity. No earlier patch can make more objects fit, short of a rename."""
    identity = ref._asdict() | {"version": str(obj.get("apiVersion")).rpartition("/")[2]}
    identity["namespace"] = ref.namespace or NO_NAMESPACE
    return all(_matches(target[field], value) for field, value in identity.items() if target.get(field))


def selects(target: Mapping[str, str], obj: Json) -> bool:
    marks = {"labelSelector": obj["metadata"].get("labels") or {}, "annotationSelector": manifests.annotations(obj)}
    with contextlib.suppress(ValueError):  # Kustomize says what is wrong with it
        return all(Selector.parse(target[field]).matches(marks[field]) for field in marks if target.get(field))
    return True


def has_image(name: str, obj: Json) -> bool:
    pattern = rf"{name}(:[-\w.{{}}]*)?(@sha256:[-\w.{{}}]*)?"
    return obj["kind"] != "CustomResourceDefinition" and any(_matches(pattern, image) for image in _images(obj))


def _matches(pattern: str, text: str) -> bool:
    try:
        return patterns.matches(pattern, text)
    except ValueError as error:  # a variable has made it so
        raise InputError(f'"{pattern}" in a patch or an image is not a regular expression ({error}); mend it') from None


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
