"""Builds what one Flux Kustomization names, and finds where each object of the result is written."""

import posixpath
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gitsync.base import yamltext
from gitsync.base.errors import FileError
from gitsync.fleet import kustomization, manifest_text
from gitsync.fleet.kustomization import FILE_NAMES, REMOTE
from gitsync.importers import commented
from gitsync.importers.drafts import Conversion, Place, Unconvertible, given
from gitsync.importers.flux.artifacts import Artifact, below, inside
from gitsync.model.manifests import Json, annotations
from gitsync.model.release_input import Use
from gitsync.sources import kustomize

_ORIGIN = "config.kubernetes.io/origin"


@dataclass(frozen=True)
class Built:
    """One object, before any substitution. Flux does that on Kustomize's text, in which quotes are gone."""

    text: str
    place: Place
    path: Path  # of its file
    source: str = ""  # its document as people wrote it; empty if a generator has made it


@dataclass
class Builder:
    root: Path  # of the repository; places are given from there
    conversion: Conversion

    def build(self, artifact: Artifact, spec: Json) -> list[Built]:
        folder = inside(spec.get("path") or "")
        if not below(artifact, folder):
            raise Unconvertible(f"its path {folder or '.'} has no files; a path is given from the repository's root")
        name, own = self._kustomization_in(artifact, folder)
        files = {name: yamltext.dump(_with_the_spec(own, spec, artifact, folder)).encode()}
        self._add_what_it_names(artifact, name, files)
        text = kustomize.build(files, folder, what=folder or ".", has_secrets=False)
        return [self._located(part, obj, artifact, folder) for part, obj, _ in commented.documents_in(text)]

    def _kustomization_in(self, artifact: Artifact, folder: str) -> tuple[str, Json]:
        """Where there is none, Flux makes one of all YAML below the folder."""
        if name := _file_in(artifact, folder):
            return name, self._without_remotes(artifact[name])
        files = below(artifact, folder)
        built = {posixpath.dirname(name) for name in files if posixpath.basename(name) in FILE_NAMES}
        resources = {
            min((parent for parent in built if name.startswith(f"{parent}/")), key=len, default=name)
            for name in files
            if name.endswith((".yaml", ".yml")) or posixpath.basename(name) in FILE_NAMES
        }
        return posixpath.join(folder, FILE_NAMES[0]), {"resources": sorted(resources)}

    def _without_remotes(self, path: Path) -> Json:
        content: Json = next((value for _, value, _ in self.documents(path)), {})
        remote = [
            name
            for field in ("resources", "bases", "components")
            for name in content.get(field) or ()
            if REMOTE.match(name)
        ]
        for name in remote:
            cure = "commit a copy, or list it under manifests as {git, ref, path}"
            self.conversion.leave(self.place(path, None, "RemoteBase", name), f"it is not in this repository; {cure}")
        return {
            field: [v for v in value if v not in remote] if isinstance(value, list) else value
            for field, value in content.items()
        }

    def _add_what_it_names(self, artifact: Artifact, file: str, files: dict[str, bytes]) -> None:
        """So that Kustomize gets nothing with which it would go to the network."""
        pending = list(kustomization.names_in(files[file].decode()))
        for name, use in pending:
            path = inside(posixpath.join(posixpath.dirname(file), name))
            if inner := _file_in(artifact, path):
                if inner not in files:
                    files[inner] = yamltext.dump(
                        {"metadata": {"name": "any"}} | self._without_remotes(artifact[inner])
                    ).encode()
                    self._add_what_it_names(artifact, inner, files)
            elif path not in artifact:
                raise Unconvertible(f"{file} names {name}, which is not in its source; commit it, and import again")
            elif path not in files:
                content = artifact[path].read_bytes()
                files[path] = content if use in (Use.DATA, Use.SECRET_DATA) else manifest_text.decoded(content).encode()
                pending += kustomization.names_in_plugin(files[path].decode()) if use is Use.PLUGIN else ()

    def _located(self, text: str, obj: Json, artifact: Artifact, folder: str) -> Built:
        ((_, origin, _),) = commented.documents_in(annotations(obj).get(_ORIGIN, "path: ."))
        name = inside(posixpath.join(folder, origin.get("path") or origin["configuredIn"]))
        path = artifact.get(name, self.root / name)
        identity = obj["kind"], str(obj["metadata"]["name"])
        if "path" not in origin or name not in artifact:
            return Built(text, self.place(path, None, *identity), path)
        candidates = [
            found
            for found in self.documents(path)
            if isinstance(found[1], dict) and found[1].get("kind") == obj["kind"]
        ]
        source, _, line = max(candidates, key=lambda found: _likeness(found[1], obj), default=("", None, None))
        return Built(text, self.place(path, line, *identity), path, source)

    def place(self, path: Path, line: int | None, kind: str, name: str) -> Place:
        return Place(str(path.relative_to(self.root)), line, kind, name)

    def documents(self, path: Path) -> list[tuple[str, Any, int]]:
        try:
            return _documents(path)
        except FileError as error:
            raise Unconvertible(str(error.problem(str(path.relative_to(self.root))))) from None


@cache
def _documents(path: Path) -> list[tuple[str, Any, int]]:
    return list(commented.documents_in(manifest_text.decoded(path.read_bytes())))


def read(text: str) -> Json:
    """An object of the build, without the annotation that was asked for to locate it."""
    ((_, obj, _),) = commented.documents_in(text)
    if annotations(obj).pop(_ORIGIN, None) and not annotations(obj):
        del obj["metadata"]["annotations"]
    built: Json = obj
    return built


def _file_in(artifact: Artifact, folder: str) -> str | None:
    return next((path for name in FILE_NAMES if (path := posixpath.join(folder, name)) in artifact), None)


def _with_the_spec(own: Json, spec: Json, artifact: Artifact, folder: str) -> Json:
    """Flux writes its fields into the folder's kustomization. An overlay around that would apply them later."""
    components = [
        name
        for name in spec.get("components") or ()
        if not spec.get("ignoreMissingComponents") or _file_in(artifact, inside(f"{folder}/{name}"))
    ]
    images = {image["name"]: image for image in (*(own.get("images") or ()), *(spec.get("images") or ()))}
    return own | given(
        namespace=spec.get("targetNamespace"),
        namePrefix=spec.get("namePrefix"),
        nameSuffix=spec.get("nameSuffix"),
        patches=[*(own.get("patches") or ()), *(spec.get("patches") or ())],
        components=[*(own.get("components") or ()), *components],
        images=list(images.values()),
        buildMetadata=["originAnnotations"],
    )


def _likeness(source: Json, built: Json) -> tuple[bool, ...]:
    """Its name may have got a prefix, and its namespace may have been replaced."""
    before, after = (obj.get("metadata") or {} for obj in (source, built))
    names = str(before.get("name")), str(after["name"])
    return names[0] == names[1], names[0] in names[1], before.get("namespace") == after.get("namespace")
