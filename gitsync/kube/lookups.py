"""Answers the questions that the judge of readiness has about pods, their events, and storage classes."""

import contextlib
from urllib.parse import quote

from gitsync.kube.api import KubeError
from gitsync.kube.client import Client
from gitsync.model.manifests import Json, Ref
from gitsync.objects import pods
from gitsync.objects.health import Lookup


class Requests(Lookup):
    """For one look: each question costs a request, once. What may not be read is unknown, and no error.

    A storage class is read with `own`, gitsync's rights, since no Role can give a tenant that.
    """

    def __init__(self, client: Client, own: Client) -> None:
        self._client = client
        self._own = own
        self._listed: dict[tuple[str, ...], list[Json] | None] = {}

    def pods(self, ref: Ref, workload: Json) -> list[Json] | None:
        return self._list(ref.namespace, "pods", "labelSelector", selector_of(workload))

    def events(self, obj: Json) -> list[Json] | None:
        metadata = obj["metadata"]
        about_it = f"involvedObject.uid={metadata['uid']}"
        return self._list(metadata.get("namespace") or "default", "events", "fieldSelector", about_it)

    def binds_late(self, storage_class: str) -> bool:
        with contextlib.suppress(KubeError):
            found = self._own.api.get(f"/apis/storage.k8s.io/v1/storageclasses/{quote(storage_class, safe='')}")
            return bool(found and found.get("volumeBindingMode") == "WaitForFirstConsumer")
        return False

    def _list(self, namespace: str, resource: str, by: str, selector: str) -> list[Json] | None:
        if (question := (namespace, resource, selector)) not in self._listed:
            self._listed[question] = None
            with contextlib.suppress(KubeError):
                answer = self._client.api.request("GET", path_of(namespace, resource), query={by: selector})
                self._listed[question] = answer.get("items") or []
        return self._listed[question]


def selector_of(workload: Json) -> str:
    return ",".join(f"{name}={value}" for name, value in pods.labels_of_pods(workload).items())


def path_of(namespace: str, resource: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/{resource}"
