"""All that the planner is told about one key. It is data: nothing in it can reach a cluster."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from gitsync.base.lazy import lazy
from gitsync.fleet.release_input import ReleaseInput
from gitsync.fleet.schema import Cluster, DriftMode, Options
from gitsync.fleet.snapshot import Key, Snapshot, Wanted
from gitsync.rules.cluster_state import Access, ClusterState, History, Record, RecordStatus, Trouble
from gitsync.rules.codes import Action, Code
from gitsync.rules.ledger_entry import NO_ENTRY, UNINSTALL, Failure, LedgerEntry
from gitsync.rules.needs import Fact, Inspect, Inspection, Missing, Need, ReadCluster, ReadValues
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
        return () if self.trouble else self.cluster_state.histories.get(self.key.release, ())

    @lazy
    def entry(self) -> LedgerEntry:
        return NO_ENTRY if self.trouble else self.cluster_state.entries.get(self.key.release, NO_ENTRY)

    @property
    def record(self) -> Record | None:
        return self.history[-1] if self.history else None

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
        """Who has marked it, as `fleet/profile`. The annotations overrule the labels; with none, the labels decide."""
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
        return self.record.profile if self.record and self.record.profile in ours else next(iter(ours), None)

    @lazy
    def claims(self) -> Sequence[Wanted]:
        """The profiles' claims, best first: by priority, then the present owner, then by name."""
        claims = () if self.cluster.deleting else self.snapshot.claims(self.key)
        return sorted(claims, key=lambda claim: (-claim.priority, claim.profile != self.owner, claim.profile))

    @property
    def wanted(self) -> Wanted | None:
        return self.claims[0] if self.claims else None

    @property
    def profile(self) -> str | None:
        return self.wanted.profile if self.wanted else self.owner

    @property
    def mark(self) -> str:
        """The annotation that its objects should have."""
        return f"{self.snapshot.fleet.name}/{self.profile}"

    @lazy
    def _input(self) -> ReleaseInput | Trouble | None:
        if not (self.wanted and self.wanted.input):
            return None
        if not self.wanted.values_from or self.mode.offline:
            return self.wanted.input
        contents = self.trouble or self.need(ReadValues(self.key, self.wanted.values_from))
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
    def suspended(self) -> bool:
        owner = self.snapshot.profiles.get(self.owner or "")
        return self.cluster.suspend or self.options.suspend or bool(owner and owner.suspend)

    @property
    def up_to_date(self) -> bool:
        """Whether helm has nothing to do. The marks may still need mending."""
        record = self.record
        if not (record and record.status is RecordStatus.DEPLOYED and self.digest and record.digest == self.digest):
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

    def attempt_at(self, digest: str | None) -> str:
        options = self.options
        name = f"{digest} {options.timeout:g} {options.wait:d}{options.test:d}{options.take_ownership:d}"
        approved = (entry.recreate for entry in self.snapshot.fleet.allow_delete if entry.fits(self.key))
        health = (f"{rule.kind} {rule.ready} {rule.failed}" for rule in options.health)
        rest = " ".join(chain(options.recreate, *approved, health, ["waitForJobs"] * options.wait_for_jobs))
        return f"{name} {zlib.crc32(rest.encode()):x}" if rest else name

    @property
    def failure(self) -> Failure | None:
        """The last failure, if it is of what is wanted now."""
        failure = self.entry.failure
        return failure if failure and failure.attempt == self.attempt else None
