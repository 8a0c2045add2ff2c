"""The objects in a file of plain manifests."""

import re
from collections.abc import Iterator
from typing import Any

from gitsync.base import goyaml
from gitsync.base.errors import FileError
from gitsync.model import argo_hooks
from gitsync.model.manifests import mapping_at
from gitsync.model.values import is_from_sops

ENDINGS = (".yaml", ".yml", ".json")
MAX_BYTES = 32 * 2**20
_KUSTOMIZE_GROUP = "kustomize.config.k8s.io/"


def decoded(content: bytes) -> str:
    """Decodes a file, with plain line ends: Kustomize would overlook a separator after a lone carriage return."""
    return re.sub(r"\r\n?", "\n", goyaml.decoded(content))


def documents(text: str) -> list[tuple[Any, int]]:
    """Each document that is not empty, and its line."""
    nodes = goyaml.parse(text, goyaml.MAX_MANIFEST_NODES)
    for node in (node for node in nodes if isinstance(node, goyaml.Collection) and node.is_mapping):
        seen = set()
        for key, line in ((key, line) for key, _, line in node.entries() if isinstance(key, str)):
            if key in seen:  # the last would win, and so an object would be lost
                raise FileError(f'"{key}" is set twice; merge the two, or separate documents with ---', line)
            seen.add(key)
    return [(goyaml.typed(node), goyaml.line_of(node, ())) for node in nodes]


def is_encrypted(document: Any) -> bool:
    """Whether it is for gitsync to decrypt. An operator's own kind for such documents is for that operator."""
    if not is_from_sops(document):
        return False
    kind = str(document.get("kind"))
    return kind.startswith("ENC[") or "sops" not in kind.lower()


def objects_in(document: Any, line: int | None) -> Iterator[dict[str, Any]]:
    """The document, or the items of a List. Anything else is an error, since passing it over could delete."""
    if not isinstance(document, dict):
        raise FileError("this is no Kubernetes object, as it is no mapping; mend it, or move it elsewhere", line)
    if str(document.get("kind")).endswith("List") and isinstance(document.get("items"), list):
        for item in document["items"]:
            yield from objects_in(item, line)
        return
    if str(document.get("apiVersion")).startswith(_KUSTOMIZE_GROUP):
        raise FileError("Kustomize reads this only under the name kustomization.yaml; rename it", line)
    metadata = mapping_at(document, "metadata")
    name = metadata.get("name", metadata.get("generateName") if argo_hooks.is_hook(document) else None)
    fields = {"apiVersion": document.get("apiVersion"), "kind": document.get("kind"), "metadata.name": name}
    for field, value in fields.items():
        if value is None or value == "":
            raise FileError(f"this is no Kubernetes object, as it has no {field}; mend it, or move it elsewhere", line)
        if not isinstance(value, str):
            raise FileError(f"its {field} is not read as text; put it in quotes", line)
    yield document
