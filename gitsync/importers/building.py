"""Builds a kustomization of the old repository, and finds where each object of the result is written."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from gitsync.base import yamltext
from gitsync.base.errors import FileError
from gitsync.base.text import without_credentials
from gitsync.fleet import kustomization, kustomization_edits, manifest_text
from gitsync.fleet.kustomization import FILE_NAMES, REMOTE
from gitsync.importers import commented
from gitsync.importers.checkout import Artifact, Checkout, below, inside
from gitsync.importers.drafts import Place, Unconvertible, given
from gitsync.importers.remote_bases import RemoteBase
from gitsync.model.manifests import Json, annotations
from gitsync.model.release_input import Use
from gitsync.sources import kustomize

_ORIGIN = "config.kubernetes.io/origin"
_MAY_BE_REMOTE = ("resources", "bases", "components")
_OLDER_PATCHES = ("patchesStrategicMerge", "patchesJson6902")


@dataclass(frozen=True)
class Built:
    """One object, before any substitution. Flux does that on Kustomize's text, in which quotes are gone."""

    text: str
    place: Place
    path: Path  # of its file
    source: str = ""  # its document as people wrote it; empty if a generator has made it


@dataclass
class Inputs:
    """All that one build reads, less what would take Kustomize to the network."""

    artifact: Artifact
    folder: str
    files: dict[str, bytes] = field(default_factory=dict)
    remotes: list[RemoteBase] = field(default_factory=list)
    has_charts: bool = False


@dataclass
class Builder:
    checkout: Checkout

    def inputs(self, artifact: Artifact, folder: str, edits: Json) -> Inputs:
        """Flux and Argo CD write `edits` into the folder's kustomization. An overlay would apply them later."""
        if not below(artifact, folder):
            raise Unconvertible(f"its path {folder or '.'} has no files; a path is given from the repository's root")
        inputs, name = Inputs(artifact, folder), kustomization_in(artifact, folder)
        own = self._fields_of(artifact[name]) if name else _of_all_below(artifact, folder)
        fields = kustomization_edits.edited(own, edits) | {"buildMetadata": ["originAnnotations"]}
        inputs.remotes = self._add(inputs, name or posixpath.join(folder, FILE_NAMES[0]), fields)
        return inputs

    def build(self, inputs: Inputs) -> list[Built]:
        text = kustomize.build(inputs.files, inputs.folder, what=inputs.folder or ".", has_secrets=False)
        return [self._located(part, obj, inputs) for part, obj, _ in commented.documents_in(text)]

    def _fields_of(self, path: Path) -> Json:
        fields: Json = next((value for _, value, _ in self.documents(path)), {})
        return fields

    def _add(self, inputs: Inputs, file: str, fields: Json) -> list[RemoteBase]:
        """Adds a kustomization with all that it names. Returns the remote bases at or below it."""
        artifact, folder = inputs.artifact, posixpath.dirname(file)
        remotes = [
            RemoteBase(url, Place(file, None, "RemoteBase", without_credentials(url)), name == "components")
            for name in _MAY_BE_REMOTE
            for url in filter(REMOTE.match, fields.get(name) or ())
        ]
        inputs.has_charts |= bool(fields.get("helmCharts"))
        local = {"metadata": {"name": "any"}} | {name: value for name, value in fields.items() if name != "helmCharts"}
        local |= {
            name: [one for one in local[name] if not REMOTE.match(one)] for name in _MAY_BE_REMOTE if local.get(name)
        }
        inputs.files[file] = yamltext.dump(local).encode()
        pending, components = list(kustomization.names_in(inputs.files[file].decode())), []
        for name, use in pending:
            path = inside(posixpath.join(folder, name))
            if inner := kustomization_in(artifact, path):
                if inner not in inputs.files:
                    remotes += self._add(inputs, inner, self._fields_of(artifact[inner]))
                components += [inner] if name in (fields.get("components") or ()) else []
            elif path not in artifact:
                raise Unconvertible(f"{file} names {name}, which is not in its source; commit it, and import again")
            elif path not in inputs.files:
                content = artifact[path].read_bytes()
                is_data = use in (Use.DATA, Use.SECRET_DATA)
                inputs.files[path] = (
                    content if is_data else _without_sops_comments(manifest_text.decoded(content)).encode()
                )
                pending += kustomization.names_in_plugin(inputs.files[path].decode()) if use is Use.PLUGIN else ()
        for level in (*components, file) if remotes or inputs.has_charts else ():
            with_targets = _with_targets(level, inputs.files)
            inputs.files[level] = yamltext.dump(with_targets).encode()
            for remote in remotes:
                remote.add_level(with_targets)
                remote.obstacles += [f"the components of {level}"] * bool(
                    level != file and "components" in with_targets
                )
        return remotes

    def _located(self, text: str, obj: Json, inputs: Inputs) -> Built:
        ((_, origin, _),) = commented.documents_in(annotations(obj).get(_ORIGIN, "path: ."))
        name = inside(posixpath.join(inputs.folder, origin.get("path") or origin["configuredIn"]))
        path = inputs.artifact.get(name, self.checkout.root / name)
        identity = obj["kind"], str(obj["metadata"]["name"])
        if "path" not in origin or name not in inputs.artifact:
            return Built(text, self.place(path, None, *identity), path)
        candidates = [
            found
            for found in self.documents(path)
            if isinstance(found[1], dict) and found[1].get("kind") == obj["kind"]
        ]
        source, _, line = max(candidates, key=lambda found: _likeness(found[1], obj), default=("", None, None))
        return Built(text, self.place(path, line, *identity), path, source)

    def place(self, path: Path, line: int | None, kind: str, name: str) -> Place:
        return Place(self.checkout.name_of(path), line, kind, name)

    def documents(self, path: Path) -> list[tuple[str, Any, int]]:
        try:
            return _documents(path)
        except FileError as error:
            raise Unconvertible(str(error.problem(self.checkout.name_of(path)))) from None


@cache
def _documents(path: Path) -> list[tuple[str, Any, int]]:
    return list(commented.documents_in(manifest_text.decoded(path.read_bytes())))


def _without_sops_comments(text: str) -> str:
    """SOPS gives a document of comments only its own block, and Kustomize takes that for a broken object."""
    if "\nsops:" not in text:
        return text
    return "---\n".join(part for part, document, _ in commented.documents_in(text) if list(document or ()) != ["sops"])


def read(text: str) -> Json:
    """An object of the build, without the annotation that was asked for to locate it."""
    ((_, obj, _),) = commented.documents_in(text)
    if annotations(obj).pop(_ORIGIN, None) and not annotations(obj):
        del obj["metadata"]["annotations"]
    built: Json = obj
    return built


def kustomization_in(artifact: Artifact, folder: str) -> str | None:
    return next((path for name in FILE_NAMES if (path := posixpath.join(folder, name)) in artifact), None)


def existing_components(artifact: Artifact, folder: str, names: Iterable[str]) -> list[str]:
    """The components that exist, for `ignoreMissingComponents`. Each is named from `folder`."""
    return [name for name in names if kustomization_in(artifact, inside(posixpath.join(folder, name)))]


def _of_all_below(artifact: Artifact, folder: str) -> Json:
    """The kustomization that Flux makes where there is none."""
    files = below(artifact, folder)
    built = {posixpath.dirname(name) for name in files if posixpath.basename(name) in FILE_NAMES}
    resources = {
        min((parent for parent in built if name.startswith(f"{parent}/")), key=len, default=name)
        for name in files
        if name.endswith((".yaml", ".yml")) or posixpath.basename(name) in FILE_NAMES
    }
    return {"resources": sorted(resources)}


def _with_targets(file: str, files: dict[str, bytes]) -> Json:
    """The kustomization with each patch as a text with a target. One without would fail where its object is remote."""
    fields: Json = manifest_text.documents(files[file].decode())[0][0]
    merges = ({"patch" if "\n" in text else "path": text} for text in fields.get("patchesStrategicMerge") or ())
    patches = (*merges, *(fields.get("patches") or ()), *(fields.get("patchesJson6902") or ()))

    def written_out(patch: Json) -> Iterator[Json]:
        path = inside(posixpath.join(posixpath.dirname(file), patch.get("path") or ""))
        for text, content, _ in commented.documents_in((patch.get("patch") or "").rstrip() or files[path].decode()):
            target = patch.get("target") or _target_of(content)
            yield given(patch=_safe_from_trimming(text, content), target=target, options=patch.get("options"))

    rest = {name: value for name, value in fields.items() if name not in _OLDER_PATCHES}
    return rest | given(patches=[one for patch in patches for one in written_out(patch)])


def _safe_from_trimming(text: str, content: object) -> str:
    """Kustomize trims a patch that is written out, which would take the last newline from a block of text."""
    ((_, trimmed, _),) = commented.documents_in(text.rstrip())
    return text if trimmed == content else f"{text}# keeps the newline above\n"


def _target_of(patch: Json) -> Json:
    names = given(kind=patch["kind"], name=patch["metadata"]["name"], namespace=patch["metadata"].get("namespace"))
    return {part: re.sub(r"[.${}]", r"\\\g<0>", name) for part, name in names.items()}


def _likeness(source: Json, built: Json) -> tuple[bool, ...]:
    """Ranks a document as the source of a built object, which may have got a name prefix or another namespace."""
    before, after = (obj.get("metadata") or {} for obj in (source, built))
    names = str(before.get("name")), str(after["name"])
    return names[0] == names[1], names[0] in names[1], before.get("namespace") == after.get("namespace")
