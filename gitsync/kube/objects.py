"""Objects of any kind, found through discovery. Safe across threads."""

import contextlib
import time
from collections.abc import Iterator
from urllib.parse import quote

from gitsync.base.errors import GitsyncError
from gitsync.fleet.snapshot import ReleaseId
from gitsync.kube.api import METADATA, METADATA_LIST, Api, Json, KubeError
from gitsync.kube.openapi import OpenApi
from gitsync.objects import drift, manifests, schemas
from gitsync.objects.manifests import Objects, Ref

_MANAGER = {"fieldManager": "gitsync"}
# Kubernetes 1.29 knows only the beta.
_AGGREGATED = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")
)
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_TO_BE_ESTABLISHED = 60.0  # seconds


class LiveObjects:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._resources: dict[tuple[str, str], Json] = {}
        self._openapi = OpenApi(api)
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

    def hand_over(
        self, ref: Ref, wanted: Json, before: Json | None, release: ReleaseId, owner: str, *, dry_run: bool = False
    ) -> None:
        """Gives an object to a release, in place: its marks, and its content as that release has it.

        Helm would do neither for a custom resource. Fields that only `before` set are removed, if the server allows.
        """
        for tries_left in (3, 2, 1, 0):
            if not (live := self.get(ref, wanted)):
                return
            start = drift.without_dropped(ref, live, before, wanted) if before else live
            changed = manifests.with_marks(drift.restored(ref, start, wanted, ()), release, owner)
            try:
                stored = self.replace(ref, changed, dry_run=dry_run)
            except KubeError as error:
                if not (tries_left and (error.status == 409 or (error.status == 422 and before))):
                    raise
                before = None if error.status == 422 else before
            else:
                if manifests.holder(stored) != release:
                    raise GitsyncError(
                        f"{ref} did not keep the marks of {'/'.join(release)}; a webhook may remove them"
                    )
                return

    def instances(self, crd: Json, version: str) -> list[Json]:
        """All objects of a CRD, as one of its versions has them."""
        path = f"/apis/{crd['spec']['group']}/{version}/{crd['spec']['names']['plural']}"
        return self._api.list(path, "")[0]

    def in_namespace(self, namespace: str) -> list[tuple[str, Json]]:
        """The kind and metadata of each object there that we may list."""
        found = []
        for api_version, resource in self._discovered(preferred_only=True):
            if resource.get("scope") == "Namespaced" and "list" in resource.get("verbs", ()):
                path = f"{_root(api_version)}/namespaces/{quote(namespace, safe='')}/{resource['resource']}"
                with contextlib.suppress(KubeError):
                    items = self._api.list(path, "", METADATA_LIST)[0] if resource["resource"] != "events" else ()
                    found += [(resource["responseKind"]["kind"], item["metadata"]) for item in items]
        return found

    def schema(self, api_version: str, kind: str) -> schemas.Schema | None:
        """What the server knows of a kind. For a custom one that is its CRD, as the OpenAPI documents lag behind."""
        group, _, version = api_version.rpartition("/")
        if not (resource := self._resource(api_version, kind)):
            return None
        try:
            if "." in group and (crd := self._api.get(f"{_CRDS}/{resource['name']}.{group}")):
                return schemas.of_crd(crd).get(version)
            return self._openapi.schema(api_version, kind)
        except KubeError as error:
            if error.status == 0:
                raise
            return None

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
            while ref.is_crd and not self._is_served(crd):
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
        found = set()
        for api_version, resource in self._discovered():
            found |= {api_version, f"{api_version}/{resource['responseKind']['kind']}"}
        return sorted(found)

    def _discovered(self, *, preferred_only: bool = False) -> Iterator[tuple[str, Json]]:
        for root in ("/api", "/apis"):
            for group in self._api.request("GET", root, accept=_AGGREGATED).get("items") or ():
                for version in (group.get("versions") or [])[: 1 if preferred_only else None]:
                    name = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for resource in version.get("resources") or ():
                        if (resource.get("responseKind") or {}).get("kind"):
                            yield name, resource

    def forget(self) -> None:
        self._resources, self._namespaces = {}, {}
        self._openapi.forget()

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
