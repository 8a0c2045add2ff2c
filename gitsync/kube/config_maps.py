"""One ConfigMap that gitsync keeps, and makes when it first writes to it."""

from dataclasses import dataclass

from gitsync.kube.api import MERGE_PATCH, Api, KubeError
from gitsync.kube.lease import HEARTBEAT_TIMEOUT
from gitsync.model.manifests import Json


@dataclass(frozen=True, slots=True)
class ConfigMap:
    api: Api
    namespace: str
    name: str

    def read(self) -> Json:
        """Empty if it does not exist."""
        return self.api.get(f"{self._folder}/{self.name}", timeout=HEARTBEAT_TIMEOUT) or {}

    def update(self, data: Json, if_still: str | None = None) -> Json:
        """Sets these keys, and removes those that are None. `if_still` is the resourceVersion that it must have."""
        patch = {"data": data} | ({"metadata": {"resourceVersion": if_still}} if if_still else {})
        body = {"metadata": {"name": self.name}, "data": {key: text for key, text in data.items() if text is not None}}
        try:
            return self.api.request("PATCH", f"{self._folder}/{self.name}", patch, content=MERGE_PATCH)
        except KubeError as error:
            if error.status != 404:
                raise
        try:
            return self.api.request("POST", self._folder, body)
        except KubeError as error:
            if error.status != 409:
                raise
        return self.api.request("PATCH", f"{self._folder}/{self.name}", patch, content=MERGE_PATCH)  # another was first

    def replace(self, found: Json, data: Json) -> Json:
        """Gives it this data, if it still is as `read` has found it. Otherwise the server answers 404 or 409."""
        if not found:
            return self.api.request("POST", self._folder, {"metadata": {"name": self.name}, "data": data})
        return self.api.request("PUT", f"{self._folder}/{self.name}", found | {"data": data})

    def delete(self) -> None:
        self.api.request("DELETE", f"{self._folder}/{self.name}")

    @property
    def _folder(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/configmaps"

    def __str__(self) -> str:
        return f"ConfigMap/{self.name} in {self.namespace}"
