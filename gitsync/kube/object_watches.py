"""Keeps the objects that releases wait for up to date, with one watch for each kind. Safe across threads."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gitsync.base.logs import describe
from gitsync.base.threads import side_by_side
from gitsync.kube.api import METADATA_LIST, KubeError
from gitsync.kube.client import Client
from gitsync.kube.objects import OF_HELM
from gitsync.model import marks
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.model.snapshot import ReleaseId
from gitsync.objects.kstatus import condition

_AFTER_A_FAULT, _AFTER_A_REFUSAL = 5.0, 300.0  # seconds until a kind is watched again
_TOO_SHORT = 1.0  # a watch that ends sooner has failed, whatever the server says


@dataclass
class _Interest:
    """What one release waits for."""

    version: int
    api_versions: Mapping[Ref, str]
    # The resourceVersion at which each object was last seen, and what it was then. None: it has to be read again.
    seen: dict[Ref, tuple[int, Json | None]] = field(default_factory=dict)

    def note(self, ref: Ref, obj: Json, *, still_counts: bool = True) -> None:
        version = int(obj["metadata"]["resourceVersion"])
        if version >= self.seen.get(ref, (0, None))[0]:
            self.seen[ref] = version, obj if still_counts else None


class ObjectWatches:
    """A watch begins when a release asks for an object of its kind, and is not renewed once none does."""

    def __init__(self, client: Client, on_change: Callable[[ReleaseId], None]) -> None:
        self._client = client
        self._on_change = on_change
        self._starting = threading.Lock()  # held while a watch is begun, which takes a request
        self._lock = threading.Lock()  # guards the fields below, and the interests' `seen`
        self._interests: dict[ReleaseId, _Interest] = {}
        self._interested: dict[Ref, set[ReleaseId]] = {}
        self._watched: set[tuple[str, str]] = set()  # API version and kind
        self._not_before: dict[tuple[str, str], float] = {}

    def read(self, release: ReleaseId, version: int, api_versions: Mapping[Ref, str]) -> tuple[Objects, bool]:
        """Those of a revision's objects that exist, and whether `on_change` will hear of every change to them."""
        interest = self._interest(release, version, api_versions)
        watched = {kind for kind in {(api, ref.kind) for ref, api in api_versions.items()} if self._watch(kind)}
        with self._lock:
            found = {ref: obj for ref, (_, obj) in interest.seen.items() if obj}
        unknown = [ref for ref in api_versions if ref not in found]
        covered = all((api, ref.kind) in watched for ref, api in api_versions.items())
        read = side_by_side(lambda ref: self._client.objects.get(ref, {"apiVersion": api_versions[ref]}), unknown)
        with self._lock:
            for ref, obj in zip(unknown, read, strict=True):
                if obj:
                    found[ref] = obj
                    has_the_label = (obj["metadata"].get("labels") or {}).get(marks.MANAGED_BY) == "Helm"
                    covered &= has_the_label
                    if has_the_label and (api_versions[ref], ref.kind) in watched & self._watched:
                        interest.note(ref, obj)
        return found, covered

    def forget(self, release: ReleaseId) -> None:
        with self._lock:
            self._forget(release)

    def _interest(self, release: ReleaseId, version: int, api_versions: Mapping[Ref, str]) -> _Interest:
        """The release's entry. A new revision gets an empty one: the watch may lag behind helm's writes."""
        with self._lock:
            known = self._interests.get(release)
            if known and (known.version, known.api_versions) == (version, api_versions):
                return known
            self._forget(release)
            for ref in api_versions:
                self._interested.setdefault(ref, set()).add(release)
            return self._interests.setdefault(release, _Interest(version, api_versions))

    def _forget(self, release: ReleaseId) -> None:
        interest = self._interests.pop(release, None)
        for ref in interest.api_versions if interest else ():
            self._interested[ref].discard(release)
            if not self._interested[ref]:
                del self._interested[ref]

    def _watch(self, kind: tuple[str, str]) -> bool:
        """Starts a watch of the kind unless one runs. Returns whether every change from now on will be seen."""
        with self._starting:
            with self._lock:
                if kind in self._watched or time.monotonic() < self._not_before.get(kind, 0):
                    return kind in self._watched
            try:
                if not (path := self._client.objects.discovery.collection(*kind)):
                    return False
                version = next(self._client.api.pages(path, OF_HELM, METADATA_LIST, 1))["metadata"]["resourceVersion"]
            except KubeError as error:
                self._rest(kind, error)
                return False
            with self._lock:
                self._watched.add(kind)
            threading.Thread(target=self._follow, args=(kind, path, version), name="objects", daemon=True).start()
            return True

    def _follow(self, kind: tuple[str, str], path: str, version: str) -> None:
        try:
            while self._goes_on(kind):
                began, query = time.monotonic(), {"labelSelector": OF_HELM, "resourceVersion": version}
                for event in self._client.api.watch(path, query, "application/json", lambda _: None):
                    version = event["object"]["metadata"]["resourceVersion"]
                    self._heard(kind, event)
                if time.monotonic() - began < _TOO_SHORT:
                    raise KubeError("the server ends each watch at once")
        except Exception as error:
            describe(error)
            for release in self._rest(kind, error):
                self._on_change(release)

    def _heard(self, kind: tuple[str, str], event: Json) -> None:
        metadata = event["object"]["metadata"]
        ref = Ref(kind[0].rpartition("/")[0], kind[1], metadata.get("namespace", ""), metadata.get("name", ""))
        # What is deleted is read again, as it may only have lost its label. But a failed Job may remove itself.
        still_counts = event["type"] != "DELETED" or bool(ref.runs_once and condition(event["object"], "Failed"))
        with self._lock:
            releases = [r for r in self._interested.get(ref, ()) if self._interests[r].api_versions[ref] == kind[0]]
            for release in releases:
                self._interests[release].note(ref, event["object"], still_counts=still_counts)
        for release in releases:
            self._on_change(release)

    def _goes_on(self, kind: tuple[str, str]) -> bool:
        with self._lock:
            if not any(ref.kind == kind[1] for ref in self._interested):
                self._watched.discard(kind)
            return kind in self._watched

    def _rest(self, kind: tuple[str, str], error: Exception) -> set[ReleaseId]:
        """Drops what is known of a kind whose watch has failed. Returns the releases that have to read it again."""
        status = error.status if isinstance(error, KubeError) else 0
        with self._lock:
            self._watched.discard(kind)
            self._not_before[kind] = time.monotonic() + (_AFTER_A_REFUSAL if status in (403, 405) else _AFTER_A_FAULT)
            refs = [
                (ref, release) for ref, found in self._interested.items() if ref.kind == kind[1] for release in found
            ]
            for ref, release in refs:
                self._interests[release].seen.pop(ref, None)
            return {release for _, release in refs}
