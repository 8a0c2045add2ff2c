"""The schemas of a cluster's built-in kinds, from its OpenAPI documents. Safe across threads."""

import threading
import weakref
from typing import Any

from gitsync.kube.api import Api
from gitsync.model.manifests import Json
from gitsync.objects.schemas import Schema

_NEEDED = (
    "$ref",
    "allOf",
    "oneOf",
    "type",
    "properties",
    "additionalProperties",
    "items",
    "x-kubernetes-int-or-string",
    "x-kubernetes-preserve-unknown-fields",
)


class _Document:
    """The kinds of one API version, without their descriptions, which are nine tenths of it."""

    def __init__(self, document: Json) -> None:
        whole = (document.get("components") or {}).get("schemas") or {}
        definitions = {name: _trimmed(schema) for name, schema in whole.items()}
        self.kinds = {
            (kind["group"], kind["kind"]): Schema(definitions[name], definitions)
            for name, schema in whole.items()
            for kind in schema.get("x-kubernetes-group-version-kind") or ()
        }


# By address, which holds a hash of the content. So clusters of one version share a document while any has it.
_shared: weakref.WeakValueDictionary[str, _Document] = weakref.WeakValueDictionary()


class OpenApi:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._lock = threading.Lock()  # guards the two fields below, and is held while this cluster is asked
        self._index: Json | None = None
        self._documents: dict[str, _Document] = {}

    def schema(self, api_version: str, kind: str) -> Schema | None:
        group = api_version.rpartition("/")[0]
        path = f"apis/{api_version}" if group else f"api/{api_version}"
        with self._lock:
            if self._index is None:
                self._index = (self._api.get("/openapi/v3") or {}).get("paths") or {}
            if not (address := (self._index.get(path) or {}).get("serverRelativeURL")):
                return None
            document = _shared.get(address) or _Document(self._api.get(f"/openapi/v3/{path}") or {})
            self._documents[path] = _shared[address] = document
        return document.kinds.get((group, kind))

    def forget(self) -> None:
        """Has the index read again, in case the cluster has been upgraded."""
        self._index = None


def _trimmed(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_trimmed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: {name: _trimmed(field) for name, field in value.items()} if key == "properties" else _trimmed(value)
        for key, value in schema.items()
        if key in _NEEDED
    }
