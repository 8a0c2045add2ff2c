"""Objects of any kind, found through discovery. Safe across threads."""

import contextlib
import time
from urllib.parse import quote

from gitsync.base.errors import GitsyncError
from gitsync.kube.api import METADATA, Api, Json, KubeError
from gitsync.objects.manifests import Objects, Ref

_MANAGER = {"fieldManager": "gitsync"}
# Kubernetes 1.29 knows only the beta.
_AGGREGATED = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")
)
_TO_BE_ESTABLISHED = 60.0  # seconds


class LiveObjects:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._resources: dict[tuple[str, str], Json] = {}
        self._namespaces: dict[str, float] = {}

    def is_namespaced(self, version: str, kind: str) -> bool | None:
        resource = self._resource(version, kind)
        return resource["namespaced"] if resource else None

    def get(self, ref: Ref, like: Json, *, metadata_only: bool = False) -> Json | None:
        """`like` is the object as rendered, which says what API version to ask for."""
        path = self._path(ref, like)
        return self._api.get(path, METADATA if metadata_only else "application/json") if path else None

    def annotate(self, ref: Ref, like: Json, annotations: Json) -> None:
        """An object that is gone needs no annotation."""
        try:
            if path := self._path(ref, like):
                self._api.patch(path, {"metadata": {"annotations": annotations}})
        except KubeError as error:
            if error.status != 404:
                raise

    def create(self, ref: Ref, obj: Json) -> None:
        self._api.request("POST", self._served(ref, obj).rpartition("/")[0], obj, query=_MANAGER)

    def replace(self, ref: Ref, obj: Json, *, dry_run: bool = False) -> Json:
        query = _MANAGER | {"fieldValidation": "Ignore"} | ({"dryRun": "All"} if dry_run else {})
        return self._api.request("PUT", self._served(ref, obj), obj, query=query)

    def apply_crds(self, crds: Objects, *, overwrite: bool) -> None:
        """Server-side, since a large CRD does not fit in kubectl's annotation. Waits until each is served."""
        for ref, crd in crds.items():
            if overwrite or not self.get(ref, crd, metadata_only=True):
                query = _MANAGER | {"force": "true"}
                body = {field: value for field, value in crd.items() if field != "status"}
                content = "application/apply-patch+yaml"
                path = self._served(ref, crd)
                self._api.request("PATCH", path, body, query=query, accept=METADATA, content=content)
        give_up = time.monotonic() + _TO_BE_ESTABLISHED
        for ref, crd in crds.items():
            while ref.kind == "CustomResourceDefinition" and not self._is_served(crd):
                if time.monotonic() > give_up:
                    raise GitsyncError(f"{ref} was not established in a minute; see its status.conditions")
                time.sleep(0.05)

    def _is_served(self, crd: Json) -> bool:
        spec = crd["spec"]
        served = [version["name"] for version in spec.get("versions") or () if version.get("served")]
        return all(self._resource(f"{spec['group']}/{name}", spec["names"]["kind"]) for name in served)

    def has_namespace(self, name: str) -> bool:
        """A yes is good for a few seconds, which serves a batch of installs; at worst one is tried again."""
        if time.monotonic() < self._namespaces.get(name, 0):
            return True
        with contextlib.suppress(KubeError):  # when unsure, let helm try to create it
            if self._api.get(f"/api/v1/namespaces/{name}", METADATA):
                self._namespaces[name] = time.monotonic() + 2
                return True
        return False

    def pods(self, namespace: str, labels: Json) -> list[Json]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return self._api.list(f"/api/v1/namespaces/{namespace}/pods", selector)[0]

    def kube_version(self) -> str:
        """Asked each time, since a cluster can be upgraded under a running daemon."""
        return str(self._api.request("GET", "/version")["gitVersion"])

    def api_versions(self) -> list[str]:
        """What a chart sees as .Capabilities.APIVersions."""
        found = []
        for root in ("/api", "/apis"):
            for group in self._api.request("GET", root, accept=_AGGREGATED).get("items") or ():
                for version in group.get("versions") or ():
                    name = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    kinds = (resource.get("responseKind") or {} for resource in version.get("resources") or ())
                    found += [name, *(f"{name}/{kind['kind']}" for kind in kinds if kind.get("kind"))]
        return found

    def forget(self) -> None:
        self._resources, self._namespaces = {}, {}

    def _resource(self, version: str, kind: str) -> Json | None:
        """Only hits are remembered: a CRD can appear at any moment."""
        if found := self._resources.get((version, kind)):
            return found
        listed = (self._api.get(_root(version)) or {}).get("resources") if version else None
        resources = {(version, item["kind"]): item for item in listed or () if "/" not in item["name"]}
        self._resources |= resources
        return resources.get((version, kind))

    def _path(self, ref: Ref, like: Json) -> str | None:
        version = str(like.get("apiVersion", ""))
        resource = self._resource(version, ref.kind)
        if resource is None or not ref.name:
            return None
        scope = f"/namespaces/{quote(ref.namespace, safe='')}" if resource["namespaced"] else ""
        return f"{_root(version)}{scope}/{resource['name']}/{quote(ref.name, safe=':')}"

    def _served(self, ref: Ref, like: Json) -> str:
        if path := self._path(ref, like):
            return path
        raise GitsyncError(f"the cluster does not serve {like.get('apiVersion')} {ref.kind}; install its CRD")


def _root(version: str) -> str:
    return f"/apis/{quote(version)}" if "/" in version else f"/api/{quote(version)}"
