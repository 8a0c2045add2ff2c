"""Reads the health of a cluster's releases, from the watches where there are some. It changes nothing."""

import time
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial

from gitsync.base.logs import describe
from gitsync.base.threads import AnswerCache
from gitsync.kube.client import Clients
from gitsync.kube.lookups import Requests
from gitsync.kube.object_watches import ObjectWatches
from gitsync.kube.pod_watches import FromWatches, PodWatches
from gitsync.kube.records import Records
from gitsync.model.cluster_state import Record
from gitsync.model.manifests import Objects, Ref
from gitsync.model.snapshot import ReleaseId
from gitsync.objects import health, parsing
from gitsync.release import readiness
from gitsync.release.readiness import Judged, Parts
from gitsync.rules import waves
from gitsync.rules.facts import Health
from gitsync.rules.situation import Situation

_CLOCKS_AGREE_WITHIN = 2  # seconds; the server tells its time only to the second


@dataclass(frozen=True)
class Watches:
    objects: ObjectWatches
    pods: PodWatches
    lasting: bool  # they go on for the releases that are in sync, which only a daemon has a use for

    def forget(self, release: ReleaseId) -> None:
        """Lets go of what has been kept for a release that was waited for."""
        self.objects.forget(release)
        self.pods.forget(release)


@dataclass(frozen=True)
class HealthReader:
    """With `watches`, it is for the worker that has the key; only `plainly` is for any thread."""

    clients: Clients
    records: Records
    cache: AnswerCache
    watches: Watches | None

    def read(
        self,
        s: Situation,
        record: Record,
        stored: Callable[[], Objects] | None = None,
        *,
        afresh: bool = False,
        only_disturbed: bool = False,
    ) -> Health:
        """`stored` gives the revision's objects, if they are at hand. `only_disturbed` takes the rest to be well."""
        judged = self._judged(s, record, stored)
        if not (watches := self.watches):
            return self._by_requests(s, record, judged, judged.api_versions if s.is_unproven or afresh else ())
        release, disturbed = s.key.release, watches.objects.disturbed(s.key.release)
        closely = judged.api_versions if s.is_unproven or afresh else disturbed
        # The watches have gitsync's own rights, so for a tenant they only say when to look.
        if (s.awaited or waves.is_soaking(s)) and s.observed.access.writing_since and not s.desired.identity:
            if afresh:
                watches.forget(release)
            found = self._by_watches(s, record, judged, closely, watches)
        else:
            if watches.lasting:
                for ref, api_version in judged.api_versions.items():
                    if health.can_fall_ill(ref, s.options):
                        watches.objects.follow((api_version, ref.kind))
            found = self._by_requests(s, record, judged.only(disturbed) if only_disturbed else judged, closely)
        if watches.lasting:
            watches.objects.judged(release, disturbed, (unready.ref for unready in found.unready))
        return found

    def if_known(self, s: Situation, *, only_disturbed: bool = False) -> Health | None:
        """For a status. None if there is nothing to judge, or it cannot be read. Never raises."""
        try:
            record = readiness.record_to_judge(s)
            return self.read(s, record, only_disturbed=only_disturbed) if record else None
        except Exception as error:
            describe(error, cluster=s.key.cluster)
            return None

    def plainly(self, s: Situation, record: Record) -> Health:
        """A release's health in full, by requests alone, for another release's decision."""
        judged = self._judged(s, record)
        return self._by_requests(s, record, judged, judged.api_versions, with_prospects=True)

    def _by_requests(
        self, s: Situation, record: Record, judged: Judged, closely: Container[Ref], *, with_prospects: bool = False
    ) -> Health:
        client = self.clients.of(s.desired.identity)
        parts = Parts.of(s, judged, client.objects.existing(judged.like))
        ahead, lookup = self.clock_ahead, Requests(client, self.clients.own)
        standard = readiness.standard_for(s, record, ahead)
        found = parts.health(record.version, standard, lookup, closely)
        found = parts.with_prospects(found, standard, lookup) if with_prospects else found
        return replace(found, watched=False, clock_ahead=ahead, images=judged.images)

    def _by_watches(
        self, s: Situation, record: Record, judged: Judged, closely: Container[Ref], watches: Watches
    ) -> Health:
        live, watched = watches.objects.read(s.key.release, record.version, judged.api_versions)
        parts, ahead = Parts.of(s, judged, live), self.clock_ahead
        standard, from_watches = readiness.standard_for(s, record, ahead), FromWatches(watches.pods, s.key.release)
        lookup: Requests = from_watches
        if not any(standard.unready(ref, obj) for ref, obj in parts.objects.items()):
            # That pods have settled is never taken from a watch, which may lag.
            watches.pods.forget(s.key.release)
            lookup = Requests(self.clients.own, self.clients.own)
        found = parts.health(record.version, standard, lookup, closely)
        return replace(found, watched=watched and from_watches.is_watched, clock_ahead=ahead, images=judged.images)

    @property
    def clock_ahead(self) -> float:
        ahead = time.time() - self.clients.own.api.now()
        return round(ahead) if abs(ahead) > _CLOCKS_AGREE_WITHIN else 0

    def _judged(self, s: Situation, record: Record, stored: Callable[[], Objects] | None = None) -> Judged:
        basis, stored = (record.version, record.created, s.options), stored or partial(self._stored, s, record)
        return self.cache.get(("judged", s.key), basis, lambda: Judged.of(stored(), s.options))

    def _stored(self, s: Situation, record: Record) -> Objects:
        manifest = self.records.payload(s.key.release, record.version).get("manifest") or ""
        return parsing.parse(manifest, s.key.namespace, self.clients.own.objects.is_namespaced)
