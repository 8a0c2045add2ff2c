"""Hears of changes to the objects of a cluster's releases, with one watch for each kind. Safe across threads.

For a release that is waited for, it keeps the objects up to date, so that a look costs no request. Of any other it
keeps nothing but the names of the objects that are disturbed: seen not ready, and not judged well since.
"""

import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Protocol, TypeAlias

from gitsync.base.logs import describe
from gitsync.base.threads import side_by_side
from gitsync.kube.api import METADATA_LIST, KubeError
from gitsync.kube.client import Client
from gitsync.kube.objects import OF_HELM
from gitsync.kube.watches import LastingWatch, Subject, is_a_refusal, pause_after
from gitsync.model import manifests, marks
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.model.schema import Options
from gitsync.model.snapshot import ReleaseId
from gitsync.objects import health
from gitsync.objects.kstatus import condition

_HEALTHY = 10.0  # seconds; a watch that lasts so long ends the back-off

Kind: TypeAlias = tuple[str, str]  # with its API version first
Disturbed: TypeAlias = Mapping[Ref, int]  # each with a number that changes at each event


class Listener(Protocol):
    """Its methods must not block."""

    def options_of(self, release: ReleaseId) -> Options | None:
        """None for a release whose health nobody follows."""

    def object_changed(self, release: ReleaseId) -> None: ...

    def changes_missed(self, pause: float) -> None:
        """A watch has failed. It is due to start again, from a new list, after so many seconds."""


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
    def __init__(self, client: Client, listener: Listener) -> None:
        self._client = client
        self._listener = listener
        self._starting = threading.Lock()  # held while a watch is begun, which may take a request
        self._lock = threading.Lock()  # guards the fields below, and the interests' `seen`
        self._interests: dict[ReleaseId, _Interest] = {}
        self._interested: dict[Ref, set[ReleaseId]] = {}
        self._disturbed: dict[ReleaseId, dict[Ref, int]] = {}
        self._events = count()
        self._watches: dict[Kind, LastingWatch] = {}
        self._failures: dict[Kind, tuple[int, float]] = {}  # how many in a row, and when to try again

    def read(self, release: ReleaseId, version: int, api_versions: Mapping[Ref, str]) -> tuple[Objects, bool]:
        """Those of a revision's objects that exist, and whether the listener will hear of every change to them."""
        interest = self._interest(release, version, api_versions)
        watched = {kind for kind in {(api, ref.kind) for ref, api in api_versions.items()} if self.follow(kind)}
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
                    if has_the_label and (api_versions[ref], ref.kind) in watched & self._watches.keys():
                        interest.note(ref, obj)
        return found, covered

    def forget(self, release: ReleaseId) -> None:
        """Drops the objects that `read` has kept."""
        with self._lock:
            self._forget(release)

    def follow(self, kind: Kind, since: str | None = None) -> bool:
        """Starts a watch of the kind unless one runs: from now, or from a list. Returns whether one runs."""
        with self._starting:
            with self._lock:
                if since and kind in self._watches and int(since) < int(self._watches[kind].first_version):
                    self._watches.pop(kind).stop()  # it began after that list, and has missed what came between
                if kind in self._watches or (not since and time.monotonic() < self._failures.get(kind, (0, 0))[1]):
                    return kind in self._watches
            try:
                if not (path := self._client.objects.discovery.collection(*kind)):
                    with self._lock:
                        self._failures.pop(kind, None)
                    return False
                if not since:
                    since = next(self._client.api.pages(path, OF_HELM, METADATA_LIST, 1))["metadata"]["resourceVersion"]
            except KubeError as error:
                self._lost(kind, time.monotonic(), error)
                return False
            subject = Subject(self._client.api, path, {"labelSelector": OF_HELM}, partial(self._heard, kind))
            with self._lock:
                self._watches[kind] = LastingWatch(subject, since, partial(self._lost, kind, time.monotonic()))
            return True

    def stop(self) -> None:
        with self._lock:
            for watch in self._watches.values():
                watch.stop()

    @property
    def hear_everything(self) -> bool:
        """Whether no watch that has been asked for is down."""
        with self._lock:
            return self._failures.keys() <= self._watches.keys()

    def disturbed(self, release: ReleaseId) -> Disturbed:
        with self._lock:
            return dict(self._disturbed.get(release, {}))

    def judged(self, release: ReleaseId, before: Disturbed, unready: Iterable[Ref]) -> None:
        """Takes the outcome of a look that began when `before` were disturbed. What has been heard since then stays."""
        with self._lock:
            since = {ref: event for ref, event in self._disturbed.pop(release, {}).items() if event != before.get(ref)}
            if disturbed := dict.fromkeys(unready, -1) | since:
                self._disturbed[release] = disturbed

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

    def _heard(self, kind: Kind, event: Json) -> None:
        obj, is_gone = event["object"], event["type"] == "DELETED"
        ref = Ref(kind[0].rpartition("/")[0], kind[1], obj["metadata"].get("namespace", ""), obj["metadata"]["name"])
        # What is deleted is read again, as it may only have lost its label. But a failed Job may remove itself.
        still_counts = not is_gone or bool(ref.runs_once and condition(obj, "Failed"))
        holder = manifests.holder(obj)
        options = self._listener.options_of(holder) if holder else None
        is_ill = options and (is_gone or not health.is_plainly_ready(ref, obj, options))
        with self._lock:
            releases = {r for r in self._interested.get(ref, ()) if self._interests[r].api_versions[ref] == kind[0]}
            for release in releases:
                self._interests[release].note(ref, obj, still_counts=still_counts)
            if holder and (is_ill or ref in self._disturbed.get(holder, ())):
                self._disturbed.setdefault(holder, {})[ref] = next(self._events)
                releases.add(holder)
        for release in releases:
            self._listener.object_changed(release)

    def _lost(self, kind: Kind, began: float, error: Exception) -> None:
        """Drops what is known of a kind whose watch has failed, and has it read again."""
        describe(error)
        now = time.monotonic()
        with self._lock:
            self._watches.pop(kind, None)
            earlier = self._failures.get(kind, (0, 0))[0] if now - began < _HEALTHY else 0
            pause = pause_after(error, earlier)
            self._failures[kind] = earlier + 1, now + pause
            if isinstance(error, KubeError) and error.status == 404:  # the kind is gone
                del self._failures[kind]
            refs = [(ref, one) for ref, found in self._interested.items() if ref.kind == kind[1] for one in found]
            for ref, release in refs:
                self._interests[release].seen.pop(ref, None)
        for release in {release for _, release in refs}:
            self._listener.object_changed(release)
        if not is_a_refusal(error):  # the next resync tries that again
            self._listener.changes_missed(pause)
