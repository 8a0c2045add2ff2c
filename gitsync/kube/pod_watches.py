"""Keeps the pods of a namespace and their events up to date, while a release waits for some there. Safe across threads.

A workload's status does not change as its pod goes from starting to stuck, so only these watches tell the cause soon.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from gitsync.base.logs import describe
from gitsync.kube.api import KubeError
from gitsync.kube.client import Client
from gitsync.kube.lookups import Requests, path_of
from gitsync.kube.watches import LastingWatch, Subject, pause_after
from gitsync.model.manifests import Json, Ref
from gitsync.model.snapshot import ReleaseId
from gitsync.objects import pods

_Place: TypeAlias = tuple[str, str]  # a namespace, and "pods" or "events"
_Filter: TypeAlias = frozenset[tuple[str, str]]  # what an item must have among its traits

_QUERIES = {"pods": {}, "events": {"fieldSelector": "involvedObject.kind=Pod"}}


@dataclass
class _Collection:
    items: dict[str, tuple[_Filter, Json]] = field(default_factory=dict)  # by UID, each with its traits
    readers: dict[ReleaseId, set[_Filter]] = field(default_factory=dict)
    watch: LastingWatch | None = None


class PodWatches:
    def __init__(self, client: Client, on_change: Callable[[ReleaseId], None]) -> None:
        self.client = client
        self._on_change = on_change
        self._starting = threading.Lock()  # held while a watch is begun, which takes a list
        self._lock = threading.Lock()  # guards the two fields below, and the collections
        self._collections: dict[_Place, _Collection] = {}
        self._not_before: dict[_Place, float] = {}

    def read(self, release: ReleaseId, place: _Place, having: _Filter) -> list[Json] | None:
        """Those that have these traits. `on_change` then hears of them. None if they cannot be watched just now."""
        with self._starting:
            while (found := self._read(release, place, having)) is None:
                if time.monotonic() < self._not_before.get(place, 0) or not self._start(release, place):
                    break
        return found

    def forget(self, release: ReleaseId) -> None:
        """Ends the watches that no other release reads."""
        with self._lock:
            for place, collection in list(self._collections.items()):
                if collection.readers.pop(release, None) is not None and not collection.readers:
                    self._drop(place)

    def stop(self) -> None:
        with self._lock:
            for place in list(self._collections):
                self._drop(place)

    def _read(self, release: ReleaseId, place: _Place, having: _Filter) -> list[Json] | None:
        with self._lock:
            if not (collection := self._collections.get(place)):
                return None
            collection.readers.setdefault(release, set()).add(having)
            return [item for traits, item in collection.items.values() if having <= traits]

    def _start(self, release: ReleaseId, place: _Place) -> bool:
        collection, path, query = _Collection(readers={release: set()}), path_of(*place), _QUERIES[place[1]]
        try:
            for page in self.client.api.pages(path, "", size=500, more=query):
                collection.items |= {item["metadata"]["uid"]: _as_kept(item) for item in page.get("items") or ()}
        except KubeError as error:
            self._lost(place, collection, error)
            return False
        subject = Subject(self.client.api, path, query, partial(self._heard, collection))
        with self._lock:
            lost = partial(self._lost, place, collection)
            collection.watch = LastingWatch(subject, page["metadata"]["resourceVersion"], lost)
            self._collections[place] = collection
        return True

    def _heard(self, collection: _Collection, event: Json) -> None:
        traits, item = _as_kept(event["object"])
        with self._lock:
            if event["type"] == "DELETED":
                collection.items.pop(item["metadata"]["uid"], None)
            else:
                collection.items[item["metadata"]["uid"]] = traits, item
            readers = [one for one, filters in collection.readers.items() if any(f <= traits for f in filters)]
        for release in readers:
            self._on_change(release)

    def _lost(self, place: _Place, collection: _Collection, error: Exception) -> None:
        describe(error)
        with self._lock:
            self._not_before[place] = time.monotonic() + pause_after(error, earlier_failures=2)
            if self._collections.get(place) is collection:
                self._drop(place)
            readers = [release for release, filters in collection.readers.items() if filters]
        for release in readers:
            self._on_change(release)

    def _drop(self, place: _Place) -> None:
        if watch := self._collections.pop(place).watch:
            watch.stop()


class FromWatches(Requests):
    """One release's view of the watches, for one look. Where there is none, it sends a request."""

    def __init__(self, watches: PodWatches, release: ReleaseId) -> None:
        super().__init__(watches.client, watches.client)
        self.is_watched = True  # all that it has answered
        self._watches = watches
        self._release = release

    def pods(self, ref: Ref, workload: Json) -> list[Json] | None:
        found = self._read((ref.namespace, "pods"), frozenset(pods.labels_of_pods(workload).items()))
        return super().pods(ref, workload) if found is None else found

    def events(self, obj: Json) -> list[Json] | None:
        found = self._read((obj["metadata"]["namespace"], "events"), frozenset({("uid", obj["metadata"]["uid"])}))
        return super().events(obj) if found is None else found

    def _read(self, place: _Place, having: _Filter) -> list[Json] | None:
        found = self._watches.read(self._release, place, having)
        self.is_watched &= found is not None
        return found


def _as_kept(item: Json) -> tuple[_Filter, Json]:
    """Its traits, which are a pod's labels or what an event is about; and the item without its bulk."""
    metadata = {name: value for name, value in item["metadata"].items() if name not in ("managedFields", "annotations")}
    if about := item.get("involvedObject"):
        return frozenset({("uid", about.get("uid", ""))}), item | {"metadata": metadata}
    spec = {"restartPolicy": item["spec"].get("restartPolicy", "Always")}
    return frozenset((metadata.get("labels") or {}).items()), item | {"metadata": metadata, "spec": spec}
