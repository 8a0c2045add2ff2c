"""All that the planner is told about one key. It is data: nothing in it can reach a cluster."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from gitsync.base.lazy import lazy
from gitsync.model.cluster_state import Access, ClusterState, History, Record, RecordStatus, Trouble
from gitsync.model.codes import Action, Code
from gitsync.model.control import Control, ControlKind
from gitsync.model.ledger_entry import NO_ENTRY, UNINSTALL, Failure, LedgerEntry
from gitsync.model.release_input import ReleaseInput
from gitsync.model.schema import Cluster, DriftMode, Options, Profile
from gitsync.model.snapshot import Key, Snapshot, Wanted, as_marked, qualified
from gitsync.model.tenants import Identity
from gitsync.rules import identities
from gitsync.rules.facts import Inspection
from gitsync.rules.needs import Fact, FindRecords, Inspect, Missing, Need, ReadCluster, ReadValues
from gitsync.rules.steps import Setback, Step


@dataclass(frozen=True, slots=True)
class Mode:
    """How the command that asks differs from the others."""

    pending_timeout: float = 900
    forecast: bool = False  # nothing will be written, so no Lease is needed and every fetch counts as fresh
    tries_all: bool = False  # `plan`: also the writes that the daemon leaves to helm are tried by dry runs
    renders_now: bool = False  # no render is left to helm's gate
    offline: bool = False  # another commit stands in for the clusters
    check_drift: frozenset[DriftMode] = frozenset()  # the releases with these `drift` options are checked
    retries_until: float = float("inf")  # a back-off that ends later does not end; `sync` tries each thing once


@dataclass(frozen=True)
class Situation:
    key: Key
    snapshot: Snapshot
    cluster_state: ClusterState
    now: float
    mode: Mode = field(default_factory=Mode)
    setback: Setback | None = None
    facts: Mapping[Need[Any], Any] = field(default_factory=dict, repr=False)  # what has been gathered so far

    def need(self, need: Need[Fact]) -> Fact:
        """The fact. Raises `Missing` if it has not been gathered yet."""
        if need not in self.facts:
            raise Missing(need)
        fact: Fact = self.facts[need]
        return fact

    def known(self, need: Need[Fact]) -> Fact | None:
        """The fact, if some rule has needed it."""
        return self.facts.get(need)

    def knowing(self, need: Need[Fact], fact: Fact) -> "Situation":
        return replace(self, facts={**self.facts, need: fact})

    def of(self, key: Key) -> "Situation":
        """The situation of another key at the same moment."""
        state = self.cluster_state if key.cluster == self.key.cluster else self.need(ReadCluster(key.cluster))
        return Situation(key, self.snapshot, state, self.now, self.mode, facts=self.facts)

    def step(self, action: Action, code: Code, reason: str, **more: Any) -> Step:
        return Step(self.key, action, code, reason, self.profile, **more)

    @property
    def cluster(self) -> Cluster:
        return self.snapshot.clusters[self.key.cluster]

    @property
    def trouble(self) -> Trouble | None:
        return self.cluster_state.trouble

    @property
    def access(self) -> Access:
        return self.cluster_state.access

    @property
    def busy(self) -> bool:
        return not self.trouble and self.key.release in self.cluster_state.busy

    @lazy
    def history(self) -> History:
        own = () if self.trouble else self.cluster_state.histories.get(self.key.release, ())
        elsewhere = self.known(FindRecords(self.key)) if self.facts else None
        if not elsewhere:
            return own
        # A move that was cut short has left some in each place. The newest leaves the old one last.
        return (*(record for record in own if record.version < elsewhere[0].version), *elsewhere)

    @lazy
    def entry(self) -> LedgerEntry:
        return NO_ENTRY if self.trouble else self.cluster_state.entries.get(self.key.release, NO_ENTRY)

    @property
    def record(self) -> Record | None:
        return self.history[-1] if self.history else None

    @property
    def newest_version(self) -> int:
        """The number of its newest revision, or 0 if it has none."""
        return self.record.version if self.record else 0

    @property
    def status(self) -> RecordStatus | None:
        return self.record.status if self.record else None

    @property
    def installed(self) -> bool:
        return self.status not in (None, RecordStatus.UNINSTALLED)

    @property
    def upgrades(self) -> bool:
        """Whether its next revision is an upgrade. One whose install hooks never passed is installed again."""
        return self.installed and not (self.inspection and self.inspection.never_installed)

    @lazy
    def inspection(self) -> Inspection | None:
        return self.known(Inspect(self.key)) if self.facts else None

    @lazy
    def owners(self) -> list[str]:
        """Who has marked it, as `fleet/profile`: by its objects' annotations, or if they have none by the labels."""
        objects = self.inspection.newest + self.inspection.deployed if self.inspection else ()
        annotated = sorted({obj.owner for obj in objects if obj.owner and not obj.taken})
        if annotated or not (self.record and self.record.fleet):
            return annotated
        return [f"{self.record.fleet}/{self.record.profile}"]

    @lazy
    def owner(self) -> str | None:
        """The profile of this fleet that owns it. A hand-off cut short leaves two; then the labels say which."""
        prefix = f"{self.snapshot.fleet.name}/"
        ours = [owner.removeprefix(prefix) for owner in self.owners if owner.startswith(prefix)]
        name = self.record.profile if self.record and self.record.profile in ours else next(iter(ours), None)
        if name and self.owning_tenant and (longer := qualified(self.owning_tenant, name)) in self.snapshot.profiles:
            return longer
        return name

    @property
    def owning_tenant(self) -> str | None:
        return self.record.identity.tenant if self.record and self.record.identity else None

    @property
    def owning_profile(self) -> Profile | None:
        """The owner, if it can be read. Another party's profile of that name is not it."""
        is_the_same = self.snapshot.tenant_profiles.get(self.owner or "") == self.owning_tenant
        return self.snapshot.profiles.get(self.owner or "") if is_the_same else None

    @lazy
    def claims(self) -> Sequence[Wanted]:
        """The profiles' claims, best first."""
        claims = () if self.cluster.deleting else self.snapshot.claims(self.key)
        return sorted(claims, key=lambda claim: claim.rank(self.owner, self.owning_tenant))

    @property
    def wanted(self) -> Wanted | None:
        return self.claims[0] if self.claims else None

    @property
    def profile(self) -> str | None:
        return self.wanted.profile if self.wanted else self.owner

    @lazy
    def identity(self) -> Identity | None:
        """As whom it is read and changed. None stands for gitsync's own rights."""
        if self.wanted:
            return self.wanted.identity
        return identities.remembered(self.snapshot, self.key, self.cluster_state)

    @property
    def tenant_name(self) -> str | None:
        return self.identity and self.identity.tenant

    def that_may_want_it(self, names: Iterable[str]) -> tuple[str, ...]:
        """Filters repositories and files of profiles down to those that could claim this key."""
        return self.snapshot.bearing_on(self.key, names, self.tenant_name)

    @property
    def unreadable_profiles(self) -> tuple[str, ...]:
        unreadable = self.snapshot.unreadable_profiles
        return unreadable and self.that_may_want_it(unreadable)

    @property
    def mark(self) -> str:
        """The annotation that its objects should have."""
        return f"{self.snapshot.fleet.name}/{self.profile and as_marked(self.profile)}"

    @lazy
    def _input(self) -> ReleaseInput | Trouble | None:
        if not (self.wanted and self.wanted.input):
            return None
        if not self.wanted.values_from or self.mode.offline:
            return self.wanted.input
        contents = self.trouble or self.need(ReadValues.of(self.key, self.wanted))
        return contents if isinstance(contents, Trouble) else self.wanted.input.with_cluster_values(contents)

    @property
    def input(self) -> ReleaseInput | None:
        """What the wanted release is made from, with the content of valuesFrom. None if any part is unknown."""
        return None if isinstance(self._input, Trouble) else self._input

    @property
    def values_trouble(self) -> Trouble | None:
        return self._input if isinstance(self._input, Trouble) else None

    @property
    def digest(self) -> str | None:
        return self.input.digest if self.input else None

    @property
    def options(self) -> Options:
        if self.wanted:
            return self.wanted.options
        remembered = {"timeout": self.entry.timeout, "wait": self.entry.wait}
        return self.snapshot.fleet.defaults.model_copy(update={k: v for k, v in remembered.items() if v is not None})

    @property
    def has_secrets(self) -> bool:
        """Whether any input is or was secret. Earlier revisions are the other side of a diff, and of a rollback."""
        return any(claim.has_secrets for claim in self.claims) or any(old.has_secrets for old in self.history)

    @property
    def suspended_in_git(self) -> bool:
        owner = self.owning_profile
        if owner and self.owning_tenant and self.wanted and self.tenant_name != self.owning_tenant:
            owner = None  # a tenant cannot keep a release from whoever has won it
        return self.cluster.suspend or self.options.suspend or bool(owner and owner.suspend)

    @property
    def suspended(self) -> bool:
        """Whether a person keeps it from following Git."""
        return self.suspended_in_git or bool(self.pause or self.rollback)

    @property
    def up_to_date(self) -> bool:
        """Whether helm has nothing to do. The marks may still need mending."""
        record = self.record
        if not (record and record.status is RecordStatus.DEPLOYED and self.digest and record.digest == self.digest):
            return False
        if self.rollback or self.is_forced:
            return False
        failure = self.entry.failure
        if failure and self.entry.rollback == record.version:  # as true as the revision that it copies
            copied = (old for old in self.history if old.version == failure.good)
            return any(old.by_gitsync and old.digest == self.digest for old in copied)
        return record.by_gitsync and (record.was_in_sync or self.entry.altered != record.version)

    @property
    def in_sync(self) -> bool:
        record, wanted = self.record, self.wanted
        if not (record and wanted and self.up_to_date):
            return False
        finished = record.marked == record.revision == record.version
        return finished and f"{record.fleet}/{record.profile}" == self.mark and self.owners == [self.mark]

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
    def under_way(self) -> bool:
        """Whether it counts toward maxParallel."""
        is_overtaken = bool(self.wanted and self.record and self.entry.overtaken == self.record.version)
        return self.busy or ((self.awaited or is_overtaken) and not self.suspended)

    @property
    def attempt(self) -> str:
        """A name for what is being tried, so that a change to any of it ends a back-off. The ledger stores it."""
        return self.attempt_at(self.digest) if self.wanted else UNINSTALL

    def attempt_at(self, digest: str | None, *, with_jobs: bool = True) -> str:
        options = self.options
        name = f"{digest} {options.timeout:g} {options.wait:d}{options.test:d}{options.take_ownership:d}"
        approved = (entry.recreate for entry in self.snapshot.fleet.allow_delete if entry.fits(self.key))
        health = (f"{rule.kind} {rule.ready} {rule.failed}" for rule in options.health)
        jobs = ["waitForJobs"] if with_jobs and options.wait_for_jobs else []
        rest = " ".join(chain(options.recreate, *approved, health, jobs))
        return f"{name} {zlib.crc32(rest.encode()):x}" if rest else name

    @property
    def failure(self) -> Failure | None:
        """The last failure, if it is of what is wanted now. What failed with no wait for Jobs would fail with one."""
        failure = self.entry.failure
        if not failure or failure.ordered:
            return None
        return failure if failure.attempt in (self.attempt, self.attempt_at(self.digest, with_jobs=False)) else None

    # What people have ordered

    @lazy
    def controls(self) -> tuple[Control, ...]:
        given = () if self.trouble else self.cluster_state.controls
        return tuple(one for one in given if one.covers(self.key.release) and not one.has_ended(self.now))

    def control(self, kind: ControlKind) -> Control | None:
        """The newest of its kind, whether or not it still applies."""
        return next((control for control in reversed(self.controls) if control.kind is kind), None)

    @property
    def pause(self) -> Control | None:
        return self.control(ControlKind.PAUSE)

    @property
    def rollback(self) -> Control | None:
        """The ordered rollback, for as long as Git wants nothing new. What cannot be read is not new."""
        order = self.control(ControlKind.ROLLBACK)
        if not (order and self.wanted) or self.is_overtaken(order):
            return None
        return order if not self.input or self.is_for_what_is_wanted(order) else None

    @property
    def promotion(self) -> Control | None:
        order = self.control(ControlKind.PROMOTE)
        return order if order and self.is_for_what_is_wanted(order) and not self.is_overtaken(order) else None

    @property
    def retry(self) -> Control | None:
        """The newest `gitsync retry`, if it has not been heeded yet."""
        order = self.control(ControlKind.RETRY)
        return order if order and order.at != self.entry.retried else None

    @property
    def is_forced(self) -> bool:
        order = self.control(ControlKind.RETRY)
        return bool(order and order.force and self.record and self.record.version == order.after)

    def is_for_what_is_wanted(self, order: Control) -> bool:
        if not self.wanted:
            return UNINSTALL in order.digests
        return bool(self.wanted.input and {self.wanted.input.digest, self.digest} & set(order.digests))

    def is_overtaken(self, order: Control) -> bool:
        """Whether the release has moved on since a rollback or a promotion was ordered."""
        later = [record for record in self.history if record.version > order.after and record.by_gitsync]
        if order.after and not self.history:
            return True
        if order.kind is ControlKind.ROLLBACK:
            return any(record.digest not in order.digests for record in later)
        return any(record.was_in_sync for record in later)

    def failure_of(self, order: Control) -> Failure | None:
        """What the ledger says of an ordered rollback, once that has begun."""
        return self.entry.failure if self.entry.failure and self.entry.failure.ordered == order.at else None

    def has_gone_back(self, order: Control) -> bool:
        """Whether the ordered revision is running, itself or as the copy that a rollback has made.

        A copy has the original's labels, so it is recognised even if the ledger is lost.
        """
        record, target = self.record, next((old for old in self.history if old.version == order.revision), None)
        if not (record and record.status is RecordStatus.DEPLOYED):
            return False
        if (begun := self.failure_of(order)) and record.version > (begun.revision or 0):
            return True
        was_ours = self.entry.rollback == record.version
        is_a_copy = target and record.revision == target.revision and (record.version > order.after or was_ours)
        return record is target or bool(is_a_copy and target and target.by_gitsync)

    @property
    def rollback_target(self) -> int | None:
        """The revision that a rollback would go back to, if it is still there."""
        if order := self.rollback:
            target = None if self.has_gone_back(order) else order.revision
        else:
            failure = self.entry.failure if self.status is RecordStatus.FAILED else None
            target = failure.good if failure and self.record and failure.revision == self.record.version else None
        return target if any(old.version == target for old in self.history) else None
