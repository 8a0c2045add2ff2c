"""Finds out what would be lost with objects that are about to be deleted. It changes nothing, and decides nothing."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gitsync.base.errors import GitsyncError
from gitsync.base.lazy import lazy
from gitsync.base.threads import side_by_side
from gitsync.model.cluster_state import Record
from gitsync.model.manifests import Json, Objects, Ref, Rendered
from gitsync.objects import dependents, kinds, secret_data
from gitsync.objects.dependents import Surroundings
from gitsync.objects.secret_data import Origin
from gitsync.release import origins
from gitsync.release.reader import Reader
from gitsync.rules import protection, revisions
from gitsync.rules.facts import Examination, Examined, LiveObject
from gitsync.rules.situation import Situation


def of(s: Situation, reader: Reader, objects: Sequence[LiveObject]) -> Examination:
    examiner = _Examiner(s, reader, objects, {})
    found = tuple(map(examiner.examined, objects))
    return Examination(found, examiner.surroundings.forbidden, examiner.surroundings.failures)


@dataclass(frozen=True)
class _Examiner:
    s: Situation
    reader: Reader
    objects: Sequence[LiveObject]
    _renders: dict[int, Rendered | None]  # by revision

    def examined(self, obj: LiveObject) -> Examined:
        live, going_along = self._live.get(obj.ref), self.surroundings.dependents(obj.ref, obj.uid)
        found = replace(_by_its_content(obj, live), dependents=tuple(side_by_side(self._dependent, going_along)))
        if live and self.s.mode.offline:  # no cluster has said which claims are its own
            claims = (Examined(LiveObject(claim)) for claim in dependents.claims_lost(obj.ref, live, None))
            found = replace(found, dependents=tuple(claims))
        if obj.ref.is_secret and not (obj.is_unproven or obj.is_hook):
            return self._with_its_origin(found, live) if live else replace(found, origin=Origin.RENDERED)
        return found

    @lazy
    def surroundings(self) -> Surroundings:
        """Only what may be protected is listed. But any dependent at all protects a resource of an unknown kind."""
        everything = any(self._is_unknown(obj.ref) for obj in self.objects)
        namespaces = {obj.ref.namespace for obj in self.objects}
        fleet = self.s.snapshot.fleet
        return self.reader.surroundings(namespaces, lambda ref: everything or not protection.is_disposable(fleet, ref))

    @lazy
    def _live(self) -> Objects:
        """Whole, for the kinds whose content matters."""
        whole = (
            obj
            for obj in self.objects
            if obj.ref.is_secret or obj.ref.is_stateful_set or not kinds.is_built_in(obj.ref)
        )
        return self.reader.live(self.s, {obj.ref: {"apiVersion": obj.api_version} for obj in whole}, afresh=True)

    def _is_unknown(self, ref: Ref) -> bool:
        return protection.is_of_an_unknown_kind(self.s.snapshot.fleet, ref)

    def _dependent(self, ref: Ref) -> Examined:
        listed = self.surroundings.objects[ref]
        obj = origins.described(self.s, ref, listed, listed)
        if not (ref.is_secret or self._is_unknown(ref)):
            return Examined(obj)
        live = self.reader.any_object(ref, listed)
        origin = secret_data.without_a_render(ref, live, None) if live and ref.is_secret else None
        return replace(_by_its_content(obj, live), origin=origin)

    def _with_its_origin(self, found: Examined, live: Json) -> Examined:
        ref = found.obj.ref
        stored = self.reader.unsettled(self.s)[::-1] if self.s.record else []
        having = [(record, rendered.objects[ref]) for record, rendered in stored if ref in rendered.objects]
        applied = [
            (record, manifest) for record, manifest in having if secret_data.has_the_data_of(ref, live, manifest)
        ]
        record, manifest = next(iter(applied or having), (None, None))
        if (origin := secret_data.without_a_render(ref, live, manifest)) or not record:
            return replace(found, origin=origin)
        if not (again := self._rendered_again(record)):
            return replace(found, origin=Origin.UNKNOWN)
        is_the_same = secret_data.has_the_data_of(ref, live, again.objects.get(ref))
        return replace(
            found, origin=Origin.RENDERED if is_the_same else Origin.GENERATED, may_differ=bool(again.may_differ)
        )

    def _rendered_again(self, record: Record) -> Rendered | None:
        original = revisions.made_by_gitsync(self.s.history, record)
        if original and original.version not in self._renders:
            self._renders[original.version] = None
            with contextlib.suppress(GitsyncError):  # its message may quote a secret
                self._renders[original.version] = self.reader.installed_again(self.s, original)
        return self._renders[original.version] if original else None


def _by_its_content(obj: LiveObject, live: Json | None) -> Examined:
    if not live or kinds.is_built_in(obj.ref):
        return Examined(obj)
    return Examined(obj, has_status=bool(live.get("status")), generates="generatorRef" in str(live.get("spec")))
