"""Works out the costly facts from a few plain reads, in one way for a real cluster and for a commit that stands in."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from gitsync.base.errors import GitsyncError
from gitsync.fleet.snapshot import Key, ReleaseId
from gitsync.objects import diff, manifests, marks, schemas
from gitsync.objects.encrypted import is_encrypted
from gitsync.objects.manifests import Json, Objects, Ref, Rendered
from gitsync.observe.observer import Observer
from gitsync.rules.cluster_state import Record, RecordStatus, last_deployed
from gitsync.rules.needs import (
    Adoption,
    CheckDrift,
    Costly,
    CrdChange,
    Inspect,
    Inspection,
    LiveObject,
    Neighbour,
    Preview,
    ReadContents,
    ReadNeighbours,
    Render,
)
from gitsync.rules.situation import Situation

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Revision:
    chart: str
    rendered: Rendered


class Remembered:
    """One answer for each name, worked out again when its basis changes, and by one thread at a time."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._answers: dict[Hashable, tuple[object, Any]] = {}  # each is guarded by the lock of its name

    def get(self, name: Hashable, basis: object, work_out: Callable[[], T]) -> T:
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._answers or self._answers[name][0] != basis:
                self._answers[name] = basis, work_out()
            answer: T = self._answers[name][1]
            return answer


class FactReader(ABC):
    """`remembered` keeps what the cluster's other releases have, from one decision to the next."""

    def __init__(self, observer: Observer, remembered: Remembered) -> None:
        self._observer = observer
        self._remembered = remembered

    @abstractmethod
    def revision(self, s: Situation, record: Record) -> Revision:
        """What one of a release's records holds."""

    @abstractmethod
    def rendered(self, s: Situation) -> Rendered:
        """What the wanted release renders to."""

    @abstractmethod
    def live(self, s: Situation, ref: Ref, like: Json, *, metadata_only: bool = True) -> Json | None:
        """The object, if it exists. `like` is the object as rendered."""

    # What only a real cluster can tell. Without one, nothing is found.

    def drifted_objects(self, s: Situation) -> tuple[Ref, ...]:
        return ()

    def instances(self, crd: Json, version: str) -> list[Json]:
        return []

    def in_namespace(self, name: str) -> list[str]:
        return []

    def schema(self, api_version: str, kind: str) -> schemas.Schema | None:
        return None

    def refusal_to_take(self, s: Situation, ref: Ref, wanted: Json, before: Json | None) -> str | None:
        return None

    def gather(self, s: Situation, need: Costly) -> Situation:
        match need:
            case Inspect():
                return s.knowing(need, self._inspect(s))
            case Render():
                return s.knowing(need, self.preview(s, self.rendered(s)))
            case CheckDrift():
                return s.knowing(need, self.drifted_objects(s))
            case ReadNeighbours():
                return s.knowing(need, tuple(self._neighbours(s, need.everyone)))
            case ReadContents():
                return s.knowing(need, tuple(self._contents(s, need.ref)))

    def current(self, s: Situation) -> Objects:
        """The objects of a release's last deployed revision, and of any attempt after it."""
        if not (s.record and s.installed):
            return {}
        return self.revision(s, last_deployed(s.history)).rendered.objects | self.revision(s, s.record).rendered.objects

    def as_held(self, s: Situation, ref: Ref, holder: ReleaseId | None) -> Json | None:
        """The object as the manifest of another release has it."""
        return self.current(s.of(Key(s.key.cluster, *holder))).get(ref) if holder and holder != s.key.release else None

    def preview(self, s: Situation, rendered: Rendered) -> Preview:
        before = self.current(s)
        changed = {ref: obj for ref, obj in rendered.objects.items() if not diff.same(before.get(ref), obj)}
        new = self._existing(s, {ref: obj for ref, obj in changed.items() if ref not in before})
        verbs = ["upgrade" if s.installed else "install", *(["test"] if s.options.test else [])]
        crds = {ref: obj for ref, obj in changed.items() if ref.is_crd}
        if s.options.crds == "upgrade":
            crds |= {ref: obj for ref, obj in rendered.crds.items() if ref.is_crd}
        crd_changes = (self._crd_change(s, ref, crd, ref in rendered.crds) for ref, crd in crds.items())
        return Preview(
            objects=_api_versions(rendered.objects),
            crds=frozenset(rendered.crds),
            replaced_hooks=self._existing(s, rendered.hooks_replaced_on(*verbs)),
            adoptions=tuple(self._adoption(s, obj, changed[obj.ref]) for obj in new),
            crd_changes=tuple(filter(None, crd_changes)),
            unknown_fields=self._unknown_fields(changed | rendered.hooks, rendered.crds | crds),
            encrypted=tuple(ref for ref, obj in (rendered.objects | rendered.hooks).items() if is_encrypted(obj)),
        )

    def _inspect(self, s: Situation) -> Inspection:
        assert s.record
        newest, deployed = self.revision(s, s.record).rendered, self.revision(s, last_deployed(s.history))
        live = {obj.ref: obj for obj in self._existing(s, deployed.rendered.objects | newest.objects, newest.kept)}
        target = s.entry.failure.good if s.entry.failure and s.status is RecordStatus.FAILED else None
        good = next((self.revision(s, old).rendered for old in s.history if old.version == target), Rendered())

        def existing(objects: Objects) -> tuple[LiveObject, ...]:
            versions = _api_versions(objects).items()
            return tuple(replace(live[ref], api_version=version) for ref, version in versions if ref in live)

        return Inspection(
            chart=deployed.chart,
            newest=existing(newest.objects),
            deployed=existing(deployed.rendered.objects),
            good=_api_versions(good.objects),
            uninstall_hooks=self._existing(s, newest.hooks_replaced_on("delete")),
            rollback_hooks=self._existing(s, good.hooks_replaced_on("rollback")),
        )

    def _existing(self, s: Situation, objects: Objects, kept: frozenset[Ref] = frozenset()) -> tuple[LiveObject, ...]:
        return tuple(
            LiveObject(
                ref,
                owner=manifests.annotations(live).get(marks.OWNER),
                holder=manifests.holder(live),
                taken=manifests.holder(live) not in (None, s.key.release),
                kept_live=manifests.is_kept_live(live),
                kept_stored=ref in kept,
                defines=manifests.defined_kind(obj) if ref.is_crd else None,
            )
            for ref, obj in objects.items()
            if (live := self.live(s, ref, obj))
        )

    def _adoption(self, s: Situation, obj: LiveObject, wanted: Json) -> Adoption:
        holder = s.of(Key(s.key.cluster, *obj.holder)) if obj.holder and obj.taken else None
        chart = self.revision(holder, holder.record).chart if holder and holder.record else None
        return Adoption(obj, chart, self.refusal_to_take(s, obj.ref, wanted, self.as_held(s, obj.ref, obj.holder)))

    def _crd_change(self, s: Situation, ref: Ref, crd: Json, in_folder: bool) -> CrdChange | None:
        if not (live := self.live(s, ref, crd, metadata_only=False)):
            return None
        lost: set[str] = set()
        users: set[str] = set()
        old, new = schemas.of_crd(live), schemas.of_crd(crd)
        for version in _served(live):
            if version in old and version in new and schemas.is_narrower(old[version].root, new[version].root):
                for obj in self.instances(live, version):
                    if paths := new[version].misfits(obj) - old[version].misfits(obj):
                        lost |= paths
                        users.add(_name(obj))
        holder = manifests.holder(live)
        return CrdChange(
            ref,
            in_folder,
            owner=manifests.annotations(live).get(marks.OWNER),
            held_by=holder if in_folder and self.as_held(s, ref, holder) else None,
            dropped_versions=tuple(schemas.dropped_versions(live, crd)),
            lost_fields=tuple(sorted(lost)),
            used_by=tuple(sorted(users)),
        )

    def _unknown_fields(self, objects: Objects, crds: Objects) -> dict[Ref, tuple[str, ...]]:
        """Checks each object against the CRD that comes with it, or else against the cluster's schema."""
        known: dict[tuple[str, str], schemas.Schema | None] = {}
        for crd in (crd for ref, crd in crds.items() if ref.is_crd):
            group, kind = manifests.defined_kind(crd)
            known |= {(f"{group}/{version}", kind): schema for version, schema in schemas.of_crd(crd).items()}
        found = {}
        for ref, obj in objects.items():
            if (which := (str(obj.get("apiVersion")), ref.kind)) not in known:
                known[which] = self.schema(*which)
            if (schema := known[which]) and (paths := schema.unknown_fields(obj)):
                found[ref] = tuple(sorted(paths))
        return found

    def _neighbours(self, s: Situation, everyone: bool) -> Iterator[Neighbour]:
        releases = s.snapshot.releases_on(s.key.cluster) | (s.cluster_state.histories.keys() if everyone else set())
        for release in sorted(releases - {s.key.release}):
            other = self._observer.with_input(s.of(Key(s.key.cluster, *release)))
            if other.wanted or (everyone and other.installed):
                stored = self._remembered.get(("stored", other.key), other.history, partial(self._stored, other))
                rendered = self._about_to_have(other)
                yield Neighbour(other.key, stored, rendered or frozenset(), unrenderable=rendered is None)

    def _about_to_have(self, other: Situation) -> frozenset[Ref] | None:
        """The objects of a release's next revision, if it is to get one. None if it cannot be rendered."""
        if not other.wanted or other.up_to_date:
            return frozenset()
        basis = other.input, other.installed
        return self._remembered.get(("wanted", other.key), basis, partial(self._wanted, other)) if other.input else None

    def _stored(self, other: Situation) -> frozenset[Ref]:
        return frozenset(self.current(other))

    def _wanted(self, other: Situation) -> frozenset[Ref] | None:
        tried = [record for record in other.history if record.by_gitsync and record.digest == other.digest]
        with contextlib.suppress(GitsyncError):  # its own step reports why it does not render
            return frozenset((self.revision(other, tried[-1]).rendered if tried else self.rendered(other)).objects)
        return None

    def _contents(self, s: Situation, ref: Ref) -> list[str]:
        if ref.is_namespace:
            return self.in_namespace(ref.name)
        crd = self.live(s, ref, {"apiVersion": f"{ref.group}/v1"}, metadata_only=False)
        return sorted(_name(obj) for version in _served(crd)[:1] for obj in self.instances(crd, version)) if crd else []


def _api_versions(objects: Objects) -> dict[Ref, str]:
    return {ref: str(obj.get("apiVersion")) for ref, obj in objects.items()}


def _served(crd: Json) -> list[str]:
    return [version["name"] for version in crd["spec"].get("versions") or () if version.get("served")]


def _name(obj: Json) -> str:
    metadata = obj["metadata"]
    return f"{obj['kind']}/{metadata['name']}" + (f" in {metadata['namespace']}" if "namespace" in metadata else "")
