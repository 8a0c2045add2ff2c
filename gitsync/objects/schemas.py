"""Compares objects with OpenAPI schemas: the fields that a server would drop, and what a new CRD would lose. Pure."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gitsync.model.manifests import Json, Objects, Ref, defined_kind, served_versions
from gitsync.objects import diff

_TYPES: dict[str, type | tuple[type, ...]] = {
    "object": dict,
    "array": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
}
_KEEPS_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_IN_EVERY_OBJECT = ("apiVersion", "kind", "metadata")


@dataclass(frozen=True)
class Schema:
    """One kind's schema. A built-in kind's refers to `definitions`; a CRD's is whole, and has none."""

    root: Json
    definitions: Mapping[str, Json] = field(default_factory=dict)

    def unknown_fields(self, obj: Json) -> set[str]:
        return {path for path, unknown in self._misfits(obj, self.root, "") if unknown}

    def misfits(self, obj: Json) -> set[str]:
        """The paths of the object's fields that are unknown, or are of another type."""
        return {path for path, _ in self._misfits(obj, self.root, "")}

    def is_number_or_boolean(self, steps: Iterable[str]) -> bool:
        """Whether the field at this path may be one. `[*]` stands for an item of a list."""
        schema = self._at(steps)
        types = {form.get("type") for form in (schema, *schema.get("oneOf", ()))}
        return bool(types & {"integer", "number", "boolean"} or schema.get("x-kubernetes-int-or-string"))

    def names(self, steps: Sequence[str]) -> bool:
        """Whether the last step is a field of the schema's own, and not a key that anyone can choose."""
        return steps[-1].strip('.["]') in (self._at(steps[:-1]).get("properties") or ())

    def _at(self, steps: Iterable[str]) -> Json:
        schema = self._resolved(self.root)
        for step in steps:
            if step == "[*]":
                inner = schema.get("items")
            else:
                inner = (schema.get("properties") or {}).get(step.strip('.["]'), schema.get("additionalProperties"))
            schema = self._resolved(inner if isinstance(inner, dict) else {})
        return schema

    def _resolved(self, schema: Json) -> Json:
        while reference := schema.get("$ref") or (self.definitions and schema.get("allOf", [{}])[0].get("$ref")):
            schema = self.definitions.get(reference.rpartition("/")[2], {})
        return schema

    def _misfits(self, value: Any, schema: Json, path: str) -> Iterator[tuple[str, bool]]:
        schema = self._resolved(schema)
        if value is not None and not isinstance(value, _TYPES.get(schema.get("type", ""), object)):
            yield path, False
        elif isinstance(value, list) and isinstance(schema.get("items"), dict):
            for item in value:
                yield from self._misfits(item, schema["items"], f"{path}[*]")
        elif isinstance(value, dict):
            is_custom_object = not self.definitions and (not path or schema.get("x-kubernetes-embedded-resource"))
            for name, item in value.items():
                if item is not None and not (is_custom_object and name in _IN_EVERY_OBJECT):
                    yield from self._field_misfits(name, item, schema, diff.child(path, name))

    def _field_misfits(self, name: str, value: Any, parent: Json, path: str) -> Iterator[tuple[str, bool]]:
        properties = parent.get("properties") or {}
        schema = properties.get(name, parent.get("additionalProperties"))
        if isinstance(schema, dict):
            yield from self._misfits(value, schema, path)
            return
        # A built-in type that lists no fields takes any. In a CRD it takes none, unless it says so.
        takes_any = not properties if self.definitions else False
        if not (schema or takes_any or parent.get(_KEEPS_UNKNOWN)):
            yield path, True


def of_crd(crd: Json) -> dict[str, Schema]:
    """The schema of each version that has one."""
    versions = (crd.get("spec") or {}).get("versions") or ()
    roots = {str(version.get("name")): (version.get("schema") or {}).get("openAPIV3Schema") for version in versions}
    return {name: Schema(root) for name, root in roots.items() if isinstance(root, dict)}


def unknown_fields(
    objects: Objects, crds: Objects, in_cluster: Callable[[str, str], Schema | None]
) -> dict[Ref, tuple[str, ...]]:
    """Finds the fields that the server would drop from these objects.

    An object is checked against the one of `crds` that defines it, or else against the schema that `in_cluster` gives
    for its API version and kind.
    """
    known: dict[tuple[str, str], Schema | None] = {}
    for crd in (crd for ref, crd in crds.items() if ref.is_crd):
        group, kind = defined_kind(crd)
        known |= {(f"{group}/{version}", kind): schema for version, schema in of_crd(crd).items()}
    found = {}
    for ref, obj in objects.items():
        if (which := (str(obj.get("apiVersion")), ref.kind)) not in known:
            known[which] = in_cluster(*which)
        if (schema := known[which]) and (paths := schema.unknown_fields(obj)):
            found[ref] = tuple(sorted(paths))
    return found


@dataclass
class Losses:
    narrowed: set[str] = field(default_factory=set)  # the paths of the fields that are dropped or retyped,
    in_use: set[str] = field(default_factory=set)  # those of them that objects have,
    users: list[Json] = field(default_factory=list)  # and those objects


def losses(live: Json, crd: Json, instances: Callable[[str], Iterable[Json]]) -> Losses:
    """Finds what is lost if `crd` replaces the live CRD. `instances` lists the objects of one version."""
    found, old, new = Losses(), of_crd(live), of_crd(crd)
    for version in (version for version in served_versions(live) if version in old and version in new):
        if fields := set(narrowed(old[version].root, new[version].root)):
            found.narrowed |= fields
            for obj in instances(version):
                if paths := new[version].misfits(obj) - old[version].misfits(obj):
                    found.in_use |= paths
                    found.users.append(obj)
    return found


def dropped_versions(live: Json, new: Json) -> list[str]:
    """The versions in which objects may be stored, and that the new CRD lacks."""
    storing = [version["name"] for version in live["spec"].get("versions") or () if version.get("storage")]
    kept = {version.get("name") for version in (new.get("spec") or {}).get("versions") or ()}
    return [name for name in (live.get("status") or {}).get("storedVersions") or storing if name not in kept]


def narrowed(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """The paths at which a schema may have lost or retyped a field. With none, there is no need to read the objects."""
    if not isinstance(old, dict):
        if old and old != new:
            yield path
    elif not isinstance(new, dict) or new.get("type") != old.get("type"):
        yield path
    else:
        for name, step in (("items", "[*]"), ("additionalProperties", ".*"), (_KEEPS_UNKNOWN, ".*")):
            yield from narrowed(old.get(name), new.get(name), path + step)
        for name, schema in (old.get("properties") or {}).items():
            yield from narrowed(schema, (new.get("properties") or {}).get(name), diff.child(path, name))
