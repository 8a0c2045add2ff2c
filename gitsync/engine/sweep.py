"""Checks all of a cluster's releases for drift and ill health, in a few lists. It changes nothing.

A release that may have drifted, or that lacks an object, is a suspect, and gets a check of its own. The watches that
keep health up to date until the next sweep begin where its lists end.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.base.sharing import shared
from gitsync.base.threads import side_by_side
from gitsync.kube.client import Client
from gitsync.kube.lookups import Requests
from gitsync.kube.object_watches import Kind
from gitsync.kube.records import Records
from gitsync.model import manifests
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.model.snapshot import Key, ReleaseId
from gitsync.objects import drift, other_writers, parsing
from gitsync.objects.health import Standard, can_be_unready, can_fall_ill
from gitsync.objects.images import images_in
from gitsync.release import readiness
from gitsync.rules import waves
from gitsync.rules.facts import Health
from gitsync.rules.situation import Situation

Stamps: TypeAlias = Counter[tuple[ReleaseId, Kind]]  # a number that changes when any of those objects does

_BATCH = 100  # releases whose manifests are in memory at one time


@dataclass(frozen=True, slots=True)
class _Cleared:
    basis: object  # its record and its options then
    kinds: tuple[Kind, ...]
    stamp: int
    to_follow: tuple[Kind, ...]


@dataclass
class SweepResult:
    health: dict[Key, Health] = field(default_factory=dict)  # of the releases that were read, and have not drifted
    suspects: list[Key] = field(default_factory=list)
    listed_at: dict[Kind, str] = field(default_factory=dict)  # the resourceVersion of the first list of each kind
    to_follow: set[Kind] = field(default_factory=set)  # the kinds in which any of these releases can fall ill


@dataclass
class _Check:
    """One release, while its objects go by."""

    s: Situation
    standard: Standard
    unseen: Objects  # as rendered
    with_drift: bool
    kinds: tuple[Kind, ...]
    to_follow: tuple[Kind, ...]
    images: tuple[str, ...]
    has_drifted: bool = False
    unready: Objects = field(default_factory=dict)  # as they are live

    def see(self, ref: Ref, live: Json) -> None:
        rendered = self.unseen.pop(ref)
        if can_be_unready(ref, self.s.options) and self.standard.unready(ref, live):
            self.unready[ref] = live
        ignored = drift.ignored_paths(ref, self.s.options.drift_ignore) if self.with_drift else None
        if ignored is not None and other_writers.may_have_drifted(ref, live, rendered, ignored):
            self.has_drifted = True

    @property
    def is_suspect(self) -> bool:
        # A watch follows these, and may know by now that they are ready.
        is_followed = self.unready and (self.s.awaited or waves.is_soaking(self.s))
        return self.has_drifted or bool(is_followed) or not all(map(drift.removes_itself, self.unseen.values()))


class Sweep:
    """Remembers the releases that it has found sound, and reads those again only once they change. For one thread."""

    def __init__(self, client: Client, records: Records) -> None:
        self._client = client
        self._records = records
        self._cleared: dict[ReleaseId, _Cleared] = {}

    def run(self, situations: Iterable[Situation], *, with_drift: bool) -> SweepResult:
        due = [s for s in situations if readiness.record_to_judge(s)]
        # A tenant's objects are read only as that tenant, so each of its releases gets a check of its own.
        apart = {s.key for s in due if s.desired.identity} | (self._with_other_crds(due) if with_drift else set())
        releases, result = {s.key.release: s for s in due if s.key not in apart}, SweepResult(suspects=sorted(apart))
        known = {r: was for r, was in self._cleared.items() if r in releases and was.basis == _basis(releases[r])}
        stamps: Stamps = Counter()
        for kind in {kind for was in known.values() for kind in was.kinds}:
            with contextlib.suppress(GitsyncError):  # then the stamps differ
                for obj in self._objects_of(kind, "", result, metadata_only=True):
                    _stamp(stamps, kind, obj)
        self._cleared = {r: was for r, was in known.items() if was.stamp == _stamp_of(stamps, r, was.kinds)}
        changed = [s for release, s in releases.items() if release not in self._cleared]
        for first in range(0, len(changed), _BATCH):
            batch = changed[first : first + _BATCH]
            result.health |= self._read({s.key.release: s for s in batch}, with_drift, result)
            result.suspects += (s.key for s in batch if s.key not in result.health)
        result.to_follow.update(*{was.to_follow for was in self._cleared.values()})
        return result

    def _with_other_crds(self, due: list[Situation]) -> set[Key]:
        """The releases of which a CRD outside Helm's record has changed or gone."""
        having = [s for s in due if s.memory.crds and s.options.drift != "ignore"]
        if not having:
            return set()
        stamps = {}
        with contextlib.suppress(GitsyncError):  # then the stamps differ
            stamps = {crd["metadata"]["name"]: manifests.stamp_of(crd) for crd in self._client.objects.crds()}
        return {s.key for s in having if not s.memory.has_these_crds(stamps)}

    def _read(self, batch: Mapping[ReleaseId, Situation], with_drift: bool, result: SweepResult) -> dict[Key, Health]:
        """The health of each that is no suspect."""
        checks: dict[ReleaseId, _Check] = {}
        with contextlib.suppress(GitsyncError):  # a release's own check says what is wrong with it
            versions = {release: s.record.version for release, s in batch.items() if s.record}
            for release, payload in self._records.payloads(versions):
                with contextlib.suppress(GitsyncError):
                    checks[release] = self._check_for(batch[release], payload, with_drift)
        wanted: dict[Kind, dict[Ref, _Check]] = {}
        for check in checks.values():
            for ref, obj in check.unseen.items():
                wanted.setdefault((str(obj.get("apiVersion")), ref.kind), {})[ref] = check
        stamps: Stamps = Counter()
        for kind, owners in wanted.items():
            with contextlib.suppress(GitsyncError):  # then its objects stay unseen
                self._list(kind, owners, stamps, result)
        result.to_follow.update(*{check.to_follow for check in checks.values()})
        judged = [check for check in checks.values() if not check.is_suspect]
        sound, ill = [check for check in judged if not check.unready], [check for check in judged if check.unready]
        for check in sound:
            stamp = _stamp_of(stamps, check.s.key.release, check.kinds)
            self._cleared[check.s.key.release] = _Cleared(_basis(check.s), check.kinds, stamp, check.to_follow)
        return dict([*map(self._health, sound), *side_by_side(self._health, ill)])

    def _health(self, check: _Check) -> tuple[Key, Health]:
        """Reads the pods of each workload that is not ready."""
        assert check.s.record
        lookup = Requests(self._client, self._client)
        unready = (check.standard.unready(ref, live, lookup) for ref, live in check.unready.items())
        version, found = check.s.record.version, tuple(filter(None, unready))
        return check.s.key, Health(version, found, images=check.images) if found else _healthy(version, check.images)

    def _check_for(self, s: Situation, payload: Json, with_drift: bool) -> _Check:
        assert s.record
        standard, with_drift = (readiness.standard_for(s, s.record), with_drift and s.options.drift != "ignore")
        objects = parsing.parse(payload.get("manifest") or "", s.key.namespace, self._client.objects.is_namespaced)
        needed = {ref: obj for ref, obj in objects.items() if with_drift or can_be_unready(ref, s.options)}
        to_follow = _kinds_of({ref: obj for ref, obj in needed.items() if can_fall_ill(ref, s.options)})
        return _Check(s, standard, needed, with_drift, _kinds_of(needed), to_follow, images_in(objects))

    def _objects_of(self, kind: Kind, namespace: str, result: SweepResult, *, metadata_only: bool) -> Iterator[Json]:
        listed = partial(result.listed_at.setdefault, kind)
        return self._client.objects.of_releases(*kind, namespace, metadata_only=metadata_only, listed=listed)

    def _list(self, kind: Kind, owners: Mapping[Ref, _Check], stamps: Stamps, result: SweepResult) -> None:
        namespaces = {ref.namespace for ref in owners}
        namespace = namespaces.pop() if len(namespaces) == 1 else ""
        for obj in self._objects_of(kind, namespace, result, metadata_only=False):
            _stamp(stamps, kind, obj)
            metadata = obj["metadata"]
            ref = Ref(kind[0].rpartition("/")[0], kind[1], metadata.get("namespace", ""), metadata["name"])
            if (check := owners.get(ref)) and manifests.holder(obj) == check.s.key.release:
                check.see(ref, obj)


def _basis(s: Situation) -> object:
    return s.record and s.record.resource_version, s.options


def _stamp(stamps: Stamps, kind: Kind, obj: Json) -> None:
    if holder := manifests.holder(obj):
        stamps[holder, kind] += hash((obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]))


def _stamp_of(stamps: Stamps, release: ReleaseId, kinds: Iterable[Kind]) -> int:
    return sum(stamps[release, kind] for kind in kinds)


@lru_cache(maxsize=1024)
def _healthy(version: int, images: tuple[str, ...]) -> Health:
    """One copy for all the releases that have this revision and these images."""
    return Health(version, images=images)


def _kinds_of(objects: Objects) -> tuple[Kind, ...]:
    return shared(tuple(sorted({(str(obj.get("apiVersion")), ref.kind) for ref, obj in objects.items()})))
