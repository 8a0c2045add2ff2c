"""A release's patches, read and substituted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gitsync.base import goyaml
from gitsync.base.errors import FileError, GitsyncError
from gitsync.fleet.schema import Cluster, Patch
from gitsync.fleet.values import substitute


@dataclass(frozen=True, slots=True)
class ResolvedPatch:
    origin: str
    content: dict[str, Any] | list[Any]  # a strategic merge patch, or the operations of a JSON patch
    target: dict[str, str]
    options: dict[str, bool]


def parse(text: bytes | str) -> list[Any]:
    documents = [goyaml.typed(node) for node in goyaml.parse(text)]
    if any(isinstance(document, dict) and "mac" in (document.get("sops") or ()) for document in documents):
        raise FileError("a patch cannot be encrypted; put the whole Secret in manifests, or use a kustomization")
    return documents


def resolved(patch: Patch, documents: list[Any], origin: str, cluster: Cluster) -> Iterator[ResolvedPatch]:
    """One for each document, and each with a target. Kustomize would fail where one without matches nothing."""
    target = substitute(patch.target.model_dump(by_alias=True, exclude_none=True), cluster) if patch.target else None
    options = patch.options.model_dump(by_alias=True, exclude_defaults=True) if patch.options else {}
    if not documents:
        raise GitsyncError(f"{origin} is empty; write the patch, or remove it")
    for content in substitute(documents, cluster):
        if not isinstance(content, dict | list):
            raise GitsyncError(f"{origin} is neither a mapping nor a list of operations; for a file, write path")
        own = _named_in(content, origin) if target is None else target
        if isinstance(content, dict):  # beside a target, Kustomize asks for a kind and a name and then ignores them
            metadata = {"name": "any"} | (content.get("metadata") or {})
            content = {"apiVersion": "v1", "kind": "Any"} | content | {"metadata": metadata}
        yield ResolvedPatch(origin, content, own, options)


def _named_in(content: dict[str, Any] | list[Any], origin: str) -> dict[str, str]:
    metadata = content.get("metadata") if isinstance(content, dict) else None
    if not (isinstance(content, dict) and content.get("kind") and isinstance(metadata, dict) and metadata.get("name")):
        raise GitsyncError(f"{origin} does not name an object by its kind and metadata.name; add a target")
    group, _, version = str(content.get("apiVersion") or "").rpartition("/")
    names = {"group": group, "version": version, "kind": content["kind"], "name": metadata["name"]}
    names["namespace"] = metadata.get("namespace")
    return {field: str(name).replace(".", r"\.") for field, name in names.items() if name}
