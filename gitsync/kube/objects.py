"""Objects of any kind, found through discovery. Safe across threads."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias
from urllib.parse import quote

from gitsync.base import messages
from gitsync.base.errors import GitsyncError
from gitsync.base.threads import side_by_side
from gitsync.kube.api import MERGE_PATCH, METADATA, METADATA_LIST, Api, KubeError
from gitsync.kube.discovery import Discovery, root
from gitsync.kube.openapi import OpenApi
from gitsync.model import manifests, marks
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.objects import diff, schemas
from gitsync.objects.field_owners import HELM

Propagation: TypeAlias = Literal["Background", "Foreground", "Orphan"]
OF_HELM = f"{marks.MANAGED_BY}=Helm"  # selects the objects of all releases

_WORTH_A_LIST = 16  # objects; so many are read at once anyway
_LENIENT = {"fieldValidation": "Ignore"}  # the planner has looked for unknown fields
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Refused(KubeError):
    """The server's no to a write. Its text withholds all that could be secret; `explained` may say more."""

    def __init__(self, ref: Ref, verb: str, error: KubeError) -> None:
        self.ref, self._verb, self.said = ref, verb, error.said or str(error)
        super().__init__(self.explained(True), error.status, error.answer | {"message": self.said})

    def cause(self, has_secrets: bool) -> str:
        return self._led(messages.cause(self.said, has_secrets or self.ref.is_secret))

    def explained(self, has_secrets: bool) -> str:
        return self._led(messages.explained(self.said, has_secrets or self.ref.is_secret))

    def _led(self, text: str) -> str:
        return text if text.startswith(f"{self.ref} ") else f"{self.ref} cannot be {self._verb}: {text}"


class LiveObjects:
    """Reads and writes objects. A `like` argument is the object as rendered; it gives the API version to use."""

    def __init__(self, api: Api) -> None:
        self.discovery = Discovery(api)
        self.is_namespaced = self.discovery.is_namespaced
        self._api = api
        self._openapi = OpenApi(api)
        self._namespaces: dict[str, float] = {}

    def get(self, ref: Ref, like: Json, *, metadata_only: bool = False) -> Json | None:
        """The object, or None. If the API version of `like` is no longer served, it is read under another."""
        for _ in range(2):
            if not (path := self._path(ref, like)):
                break
            try:
                found = self._api.request("GET", path, accept=METADATA if metadata_only else "application/json")
                return _as_its_kind(found, like["apiVersion"], ref.kind) if metadata_only else found
            except KubeError as error:
                if error.status != 404:
                    raise
                if error.details.get("name"):
                    break
                self.discovery.forget()  # it is the path that is gone, and the object may not be
        return None

    def existing(self, objects: Objects, *, metadata_only: bool = False) -> Objects:
        """The live form of those of these objects that exist. Many of one kind and namespace are read as a list."""
        groups: dict[tuple[str, str, str], list[Ref]] = {}
        for ref, like in objects.items():
            # The other Secrets, and a kind's objects in the whole cluster, are large and none of a release's business.
            if ref.namespace and not ref.is_secret:
                groups.setdefault((str(like.get("apiVersion")), ref.kind, ref.namespace), []).append(ref)
        found: dict[Ref, Json | None] = {}
        for where, refs in groups.items():
            found |= self._from_a_list(*where, refs, metadata_only) if len(refs) > _WORTH_A_LIST else {}
        rest = [ref for ref in objects if ref not in found]
        read = side_by_side(lambda ref: self.get(ref, objects[ref], metadata_only=metadata_only), rest)
        found |= zip(rest, read, strict=True)
        return {ref: live for ref in objects if (live := found[ref])}

    def _from_a_list(
        self, api_version: str, kind: str, namespace: str, refs: list[Ref], metadata_only: bool
    ) -> dict[Ref, Json | None]:
        """What one page tells of these. It is kept short, since the namespace may have far more of others'."""
        if not (path := self.discovery.collection(api_version, kind, namespace)):
            return {}
        accept = METADATA_LIST if metadata_only else "application/json"
        try:
            page = next(self._api.pages(path, "", accept, size=2 * len(refs)))
        except KubeError as error:
            if error.status == 0:
                raise
            return {}  # a Role may allow `get` alone
        listed = {item["metadata"]["name"]: _as_its_kind(item, api_version, kind) for item in page.get("items") or ()}
        is_whole = not page["metadata"].get("continue")
        return {ref: listed.get(ref.name) for ref in refs if is_whole or ref.name in listed}

    def mark(self, ref: Ref, like: Json, metadata: Json, *, dry_run: bool = False) -> Json | None:
        """Merges labels or annotations into an object, and removes those that are None. Returns None if it is gone.

        It writes as another field manager than helm, whose next apply would remove what it had applied itself. So the
        owner's annotation survives a `helm upgrade` or `helm rollback` by hand.
        """
        body, query = {"metadata": metadata}, _query("gitsync", dry_run)
        return self._write_if_there(ref, "marked", "PATCH", like, body, query, accept=METADATA, content=MERGE_PATCH)

    def create(self, ref: Ref, obj: Json, *, manager: str = HELM, dry_run: bool = False, **how: Any) -> Json:
        path, query = self._served(ref, obj).rpartition("/")[0], _query(manager, dry_run) | _LENIENT
        return self._write(ref, "created", "POST", path, obj, query, **how)

    def update(
        self, ref: Ref, live: Json, target: Json, *, manager: str = HELM, dry_run: bool = False, **how: Any
    ) -> Json:
        """Turns `live` into `target` in one write, unless the object has changed since. A dry run ignores that."""
        patch = diff.merge_patch(live, target)
        if not dry_run:
            patch["metadata"] = patch.get("metadata", {}) | {"resourceVersion": live["metadata"]["resourceVersion"]}
        query = _query(manager, dry_run) | _LENIENT
        return self._write(ref, "changed", "PATCH", self._served(ref, live), patch, query, content=MERGE_PATCH, **how)

    def delete(
        self, ref: Ref, like: Json, uid: str, owned: Propagation = "Background", *, dry_run: bool = False
    ) -> None:
        """Deletes this very object, and no later one of its name. What it owns goes after it, before it, or stays."""
        options: Json = {"preconditions": {"uid": uid}, "propagationPolicy": owned}
        self._write_if_there(ref, "deleted", "DELETE", like, options | ({"dryRun": ["All"]} if dry_run else {}), None)

    def require_served(self, objects: Objects) -> None:
        for ref, obj in objects.items():
            self._served(ref, obj)

    def instances(self, crd: Json, version: str) -> list[Json]:
        """All objects of a CRD, as one of its versions has them."""
        path = f"/apis/{crd['spec']['group']}/{version}/{crd['spec']['names']['plural']}"
        return self._api.list(path, "")[0]

    def named(self, group: str, kind: str, namespace: str | None, name: str) -> list[Json]:
        """The objects of this name, in any version that is served. With no `namespace`, those of the whole cluster."""
        version = self.discovery.served_version(f"{group}/v1", kind)
        path = self.discovery.collection(version, kind, namespace or "") if version else None
        found = self._api.request("GET", path, query={"fieldSelector": f"metadata.name={name}"}) if path else {}
        return list(found.get("items") or ())

    def of_releases(
        self, api_version: str, kind: str, namespace: str, *, metadata_only: bool, listed: Callable[[str], object]
    ) -> Iterator[Json]:
        """The objects of one kind that have Helm's label. With no `namespace`, those of the whole cluster.

        At the end, `listed` gets the resourceVersion from which to watch them.
        """
        if not (path := self.discovery.collection(api_version, kind, namespace)):
            raise KubeError(f"the cluster does not serve {api_version} {kind}", 404)
        accept, size = (METADATA_LIST, 2000) if metadata_only else ("application/json", 250)
        for page in self._api.pages(path, OF_HELM, accept, size):
            for item in page.get("items") or ():
                yield item | {"apiVersion": api_version, "kind": kind}  # which the items of a list do not say
        listed(page["metadata"]["resourceVersion"])

    def in_namespace(self, namespace: str) -> list[tuple[str, Json]]:
        """The kind and metadata of each object there that we may list."""
        found = []
        for api_version, resource in self.discovery.everything(preferred_only=True):
            if resource.get("scope") == "Namespaced" and "list" in resource.get("verbs", ()):
                path = f"{root(api_version)}/namespaces/{quote(namespace, safe='')}/{resource['resource']}"
                with contextlib.suppress(KubeError):
                    items = self._api.list(path, "", METADATA_LIST)[0] if resource["resource"] != "events" else ()
                    found += [(resource["responseKind"]["kind"], item["metadata"]) for item in items]
        return found

    def schema(self, api_version: str, kind: str) -> schemas.Schema | None:
        """What the server knows of a kind. For a custom one that is its CRD, as the OpenAPI documents lag behind."""
        group, _, version = api_version.rpartition("/")
        if not (resource := self.discovery.resource(api_version, kind)):
            return None
        try:
            if "." in group and (crd := self._api.get(f"{_CRDS}/{resource['name']}.{group}")):
                return schemas.of_crd(crd).get(version)
            return self._openapi.schema(api_version, kind)
        except KubeError as error:
            if error.status == 0:
                raise
            return None

    def apply(self, ref: Ref, obj: Json, *, manager: str = HELM, dry_run: bool = False, **how: Any) -> Json:
        """One server-side apply. `ServerSideApply` knows what to do when that is refused."""
        query, content = _query(manager, dry_run) | {"force": "true"}, "application/apply-patch+yaml"
        return self._write(ref, "applied", "PATCH", self._served(ref, obj), obj, query, content=content, **how)

    def is_established(self, crd: Json) -> bool:
        return all(self.discovery.resource(*kind) for kind in manifests.served_kinds([crd]))

    def has_namespace(self, name: str) -> bool:
        """Whether it exists. A yes is cached briefly, for a batch of installs; at worst one is tried again."""
        if time.monotonic() < self._namespaces.get(name, 0):
            return True
        with contextlib.suppress(KubeError):  # when unsure, let the caller try to create it
            if self._api.get(f"/api/v1/namespaces/{name}", METADATA):
                self._namespaces[name] = time.monotonic() + 2
                return True
        return False

    def pods(self, namespace: str, labels: Json) -> list[Json]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return self._api.list(f"/api/v1/namespaces/{namespace}/pods", selector)[0]

    def autoscalers(self, namespace: str) -> list[Json]:
        return self._api.list(
            f"/apis/autoscaling/v2/namespaces/{quote(namespace, safe='')}/horizontalpodautoscalers", ""
        )[0]

    def crds(self) -> list[Json]:
        """Only their metadata."""
        return self._api.list(_CRDS, "", METADATA_LIST)[0]

    def quotas(self, namespace: str) -> list[Json]:
        return self._api.list(f"/api/v1/namespaces/{quote(namespace, safe='')}/resourcequotas", "")[0]

    def kube_version(self) -> str:
        """Asked each time, since a cluster can be upgraded under a running daemon."""
        return str(self._api.request("GET", "/version")["gitVersion"])

    def api_versions(self) -> list[str]:
        """What a chart sees as .Capabilities.APIVersions."""
        found = set()
        for api_version, resource in self.discovery.everything():
            found |= {api_version, f"{api_version}/{resource['responseKind']['kind']}"}
        return sorted(found)

    def forget(self) -> None:
        self._namespaces = {}
        self.discovery.forget()
        self._openapi.forget()

    def _write(self, ref: Ref, verb: str, method: str, path: str, body: Json, query: Json | None, **how: Any) -> Json:
        try:
            return self._api.request(method, path, body, query=query, **how)
        except KubeError as error:
            if error.status in (0, 401, 429):  # not about this object
                raise
            raise Refused(ref, verb, error) from None

    def _write_if_there(
        self, ref: Ref, verb: str, method: str, like: Json, body: Json, query: Json | None, **how: Any
    ) -> Json | None:
        try:
            return self._write(ref, verb, method, path, body, query, **how) if (path := self._path(ref, like)) else None
        except Refused as error:
            if error.status != 404:
                raise
            return None

    def _path(self, ref: Ref, like: Json) -> str | None:
        return self.discovery.path(ref, self.discovery.served_version(str(like.get("apiVersion", "")), ref.kind))

    def _served(self, ref: Ref, obj: Json) -> str:
        if path := self.discovery.path(ref, obj.get("apiVersion")):
            return path
        raise GitsyncError(f"the cluster does not serve {obj.get('apiVersion')} {ref.kind}; install its CRD")


def _query(manager: str, dry_run: bool) -> Json:
    return {"fieldManager": manager} | ({"dryRun": "All"} if dry_run else {})


def _as_its_kind(found: Json, api_version: str, kind: str) -> Json:
    """A list's item may name no kind, and bare metadata names one under which the object cannot be read again."""
    return found | {"apiVersion": api_version, "kind": kind}
