"""All that the planner is told about one release on one cluster. It is data: nothing in it can reach a cluster.

It has four parts: what Git wants (`desired`), what the cluster has (`observed`), what gitsync has noted there
(`memory`), and what people have ordered (`controls`). The questions that need more than one part are answered here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, TypeVar

from gitsync.base.lazy import lazy
from gitsync.model.cluster_state import ClusterState, History, Record, RecordStatus
from gitsync.model.codes import Code
from gitsync.model.ledger_entry import NO_ENTRY, Failure, LedgerEntry
from gitsync.model.release_input import ReleaseInput
from gitsync.model.schema import Cluster, DriftMode, Options
from gitsync.model.snapshot import Key, Snapshot, Wanted
from gitsync.rules.controls import Controls
from gitsync.rules.desired import Desired, Following
from gitsync.rules.findings import Finding
from gitsync.rules.needs import Fact, FindRecords, Inspect, Need, ReadCluster, ReadValues
from gitsync.rules.observed import Observed
from gitsync.rules.steps import Blocked, Step

S = TypeVar("S", bound=Step)
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Mode:
    """How the command that asks differs from the others."""

    pending_timeout: float = 900
    forecast: bool = False  # nothing will be written, so no Lease is needed and every fetch counts as fresh
    tries_all: bool = False  # `plan`: also the writes that the daemon leaves to helm are tried by dry runs
    renders_now: bool = False  # no render is left to helm's post-renderer
    follows_a_step: bool = False  # a plan has taken a step in thought, so the cluster is not yet as assumed
    offline: bool = False  # another commit stands in for the clusters
    check_drift: frozenset[DriftMode] = frozenset()  # the releases with these `drift` options are checked
    repairs_while_waiting: bool = False  # so is one whose next change waits at a gate, if it has `drift: correct`
    retries_until: float = float("inf")  # a back-off that ends later does not end; `sync` tries each thing once


@dataclass(frozen=True)
class Situation:
    key: Key
    snapshot: Snapshot
    cluster_state: ClusterState
    now: float
    mode: Mode = field(default_factory=Mode)
    last_error: Blocked | None = None  # of this process, if it made no revision
    facts: Mapping[Need[Any], Any] = field(default_factory=dict, repr=False)  # what has been gathered so far
    following: Following | None = None  # without it, what is wanted is the newest

    @lazy
    def observed(self) -> Observed:
        return Observed(self.key, self.snapshot, self.cluster_state, self.facts)

    @lazy
    def memory(self) -> LedgerEntry:
        """What gitsync has noted of the release in the cluster's ledger."""
        return NO_ENTRY if self.observed.trouble else self.cluster_state.entries.get(self.key.release, NO_ENTRY)

    @lazy
    def desired(self) -> Desired:
        return Desired(self.key, self.snapshot, self.observed, self.memory, self.mode.offline, self.following)

    @lazy
    def controls(self) -> Controls:
        stored = () if self.observed.trouble else self.cluster_state.controls.on(self.key.release)
        given = tuple(one for one in stored if not one.has_ended(self.now))
        return Controls(given, self.desired, self.observed, self.memory)

    # Short names for what nearly every rule reads.

    @lazy
    def wanted(self) -> Wanted | None:
        return self.desired.wanted

    @property
    def input(self) -> ReleaseInput | None:
        return self.desired.input

    @property
    def options(self) -> Options:
        return self.desired.options

    @property
    def history(self) -> History:
        return self.observed.history

    @lazy
    def record(self) -> Record | None:
        return self.observed.record

    @property
    def installed(self) -> bool:
        return self.observed.installed

    def need(self, need: Need[Fact]) -> Fact:
        """The fact. Raises `Missing` if it has not been gathered yet."""
        return need.among(self.facts)

    def known(self, need: Need[Fact]) -> Fact | None:
        """The fact, if some rule has needed it."""
        return self.facts.get(need)

    def knowing(self, need: Need[Fact], fact: Fact) -> "Situation":
        known = replace(self, facts={**self.facts, need: fact})
        if not isinstance(need, Inspect | FindRecords | ReadValues):  # what is worked out rests on no other fact
            known.__dict__.update(self.__dict__ | known.__dict__)
        return known

    def of(self, key: Key) -> "Situation":
        """The situation of another key at the same moment. What is wanted of that is the newest."""
        state = self.cluster_state if key.cluster == self.key.cluster else self.need(ReadCluster(key.cluster))
        return Situation(key, self.snapshot, state, self.now, self.mode, facts=self.facts)

    @property
    def at_the_newest(self) -> "Situation":
        return replace(self, following=None) if self.following else self

    def step(self, kind: type[S], code: Code, reason: str, **more: Any) -> S:
        return kind(self.key, code, reason, self.desired.profile, **more)

    def blocked(self, finding: Finding) -> Blocked:
        return Blocked.of(self.key, finding, self.desired.profile)

    @property
    def cluster(self) -> Cluster:
        return self.snapshot.clusters[self.key.cluster]

    @property
    def has_secrets(self) -> bool:
        """Whether any input is or was secret. Earlier revisions are the other side of a diff, and of a rollback."""
        return any(claim.has_secrets for claim in self.desired.claims) or any(old.has_secrets for old in self.history)

    @property
    def suspended(self) -> bool:
        """Whether a person keeps it from following Git."""
        return self.desired.suspended_in_git or bool(self.controls.pause or self.controls.rollback)

    @lazy
    def up_to_date(self) -> bool:
        """Whether helm has nothing to do. The marks may still need mending."""
        record, digest = self.record, self.desired.digest
        if not (record and record.status is RecordStatus.DEPLOYED and digest and record.digest == digest):
            return False
        if self.controls.rollback or self.controls.is_forced:
            return False
        failure = self.memory.failure
        if failure and self.memory.rollback == record.version:  # as true as the revision that it copies
            copied = (old for old in self.history if old.version == failure.good)
            return any(old.by_gitsync and old.digest == digest for old in copied)
        return record.by_gitsync and (record.was_in_sync or self.memory.altered != record.version)

    @property
    def has_other_crds(self) -> bool:
        """Whether its CRDs were last changed for something else than is wanted. No rollback takes that back."""
        right_for = self.memory.crds_for
        return bool(right_for and self.desired.digest and not self.desired.digest.startswith(right_for))

    @lazy
    def in_sync(self) -> bool:
        record, wanted = self.record, self.wanted
        if not (record and wanted and self.up_to_date) or self.has_other_crds:
            return False
        finished = record.marked == record.revision == record.version
        mark = self.desired.mark
        return finished and f"{record.fleet}/{record.profile}" == mark and self.observed.owners == [mark]

    @property
    def awaited(self) -> bool:
        """Whether helm has finished its newest revision, which may not be marked until its objects are ready."""
        record = self.record
        if not (record and record.status is RecordStatus.DEPLOYED and not record.was_in_sync):
            return False
        if not (self.wanted and self.options.wait and record.fleet == self.snapshot.fleet.name):
            return False
        return bool(record.previous) if record.by_gitsync else self.up_to_date  # a rollback that Git wants again

    @property
    def may_come_up(self) -> bool:
        """Whether its newest revision is the wanted one, is still in place, and has failed only by not being ready."""
        record, failure = self.record, self.memory.failure
        if not (failure and failure.may_come_up and record and record.status is RecordStatus.FAILED):
            return False
        is_current = failure.revision == record.version and record.by_gitsync and self.failure
        return bool(is_current and not (self.controls.retry or self.controls.rollback))

    @property
    def is_unproven(self) -> bool:
        """Whether the new pods of its newest revision have to settle."""
        return self.awaited or self.may_come_up

    @property
    def ready_at(self) -> float | None:
        """When all of a revision that settles was first seen ready, by the API server's clock."""
        noted = self.memory.ready
        return noted[1] if noted and noted[0] == self.observed.newest_version else None

    @property
    def were_down(self) -> tuple[str, ...]:
        """The workloads of the newest revision that have been seen down, and not up since."""
        noted = self.memory.down
        return noted[1] if noted and noted[0] == self.observed.newest_version else ()

    @property
    def under_way(self) -> bool:
        """Whether it counts toward maxParallel."""
        is_overtaken = bool(self.wanted and self.record and self.memory.overtaken == self.record.version)
        return self.observed.busy or ((self.awaited or is_overtaken) and not self.suspended)

    @property
    def failure(self) -> Failure | None:
        """The last failure, if it is of what is wanted now. What failed with no wait for Jobs would fail with one."""
        failure = self.memory.failure
        if not failure or failure.ordered:
            return None
        attempts = self.desired.attempt, self.desired.attempt_at(self.desired.digest, with_jobs=False)
        return failure if failure.attempt in attempts else None

    @property
    def rollback_target(self) -> int | None:
        """The revision that a rollback would go back to, if it is still there."""
        if order := self.controls.rollback:
            target = None if self.controls.has_gone_back(order) else order.revision
        else:
            failure = self.memory.failure if self.observed.status is RecordStatus.FAILED else None
            target = failure.good if failure and self.record and failure.revision == self.record.version else None
        return target if any(old.version == target for old in self.history) else None


def once(rule: Callable[[Situation], T]) -> Callable[[Situation], T]:
    """Keeps a rule's answer with its situation. It may `need` facts, but not ask what is `known`: that changes."""
    name = f"{rule.__module__}.{rule.__name__}"

    @wraps(rule)
    def kept(s: Situation) -> T:
        if name not in s.__dict__:
            s.__dict__[name] = rule(s)
        answer: T = s.__dict__[name]
        return answer

    return kept
