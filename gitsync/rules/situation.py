"""All that the planner is told."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gitsync.base.lazy import lazy
from gitsync.fleet.schema import Cluster, Options
from gitsync.fleet.snapshot import Key, Snapshot, Wanted
from gitsync.objects.manifests import Ref
from gitsync.rules.ledger_entry import NO_ENTRY, UNINSTALL, Failure, LedgerEntry
from gitsync.rules.steps import Code


@dataclass(frozen=True, slots=True)
class Record:
    """The metadata of one Helm revision."""

    version: int
    status: str
    changed: float = 0  # when it was last written
    since: float = 0  # when it was first in sync
    resource_version: int = 0
    fleet: str | None = None
    profile: str | None = None
    digest: str | None = None
    revision: int | None = None
    marked: int | None = None
    chart_id: str | None = None
    values_id: str | None = None
    has_secrets: bool = False
    chart_version: str | None = None
    commit: str | None = None

    @property
    def by_gitsync(self) -> bool:
        """A revision made by hand inherits the labels, and with them another revision's number."""
        return self.revision == self.version


@dataclass(frozen=True, slots=True)
class Trouble:
    """Why a cluster, or a value that lives in it, is not known."""

    code: Code
    reason: str


@dataclass(frozen=True, slots=True)
class Observed:
    """What is known of a key from one metadata list and the ledger."""

    history: tuple[Record, ...] = ()
    entry: LedgerEntry = NO_ENTRY
    trouble: Trouble | None = None
    busy: bool = False  # this process is running helm on it


@dataclass(frozen=True, slots=True)
class LiveObject:
    ref: Ref
    owner: str | None = None  # its annotation
    taken: bool = False  # another release has taken it over
    kept_live: bool = False  # an upgrade or rollback honours `keep` on the live object,
    kept_stored: bool = False  # and an uninstall honours it in the stored manifest


@dataclass(frozen=True, slots=True)
class Inspection:
    """A release's objects that exist. Read afresh before any write."""

    chart: str
    newest: tuple[LiveObject, ...] = ()  # of the newest revision: what an uninstall or a rollback starts from
    deployed: tuple[LiveObject, ...] = ()  # of the last deployed one: what an upgrade starts from
    good: frozenset[Ref] = frozenset()  # of the revision to roll back to
    # Protected objects that exist and are hooks, which helm deletes to run them again.
    uninstall_hooks: tuple[Ref, ...] = ()
    rollback_hooks: tuple[Ref, ...] = ()
    may_have_upgrade_hooks: bool = False  # only a preview can tell


@dataclass(frozen=True, slots=True)
class Preview:
    """What the wanted chart renders to."""

    objects: frozenset[Ref] = frozenset()
    crds: frozenset[Ref] = frozenset()
    recreated: tuple[Ref, ...] = ()  # protected hooks that exist, and that helm would delete to run again
    adopted: tuple[LiveObject, ...] = ()  # what takeOwnership would take


class FleetView(Protocol):
    """The other keys, for the rules that look beyond one."""

    def observed(self, key: Key) -> Observed: ...

    def digest(self, key: Key, wanted: Wanted) -> str | Trouble:
        """The wanted digest with the content of valuesFrom added."""

    def installed_dependants(self, key: Key) -> Iterable[Key]:
        """The keys whose entry names this one."""

    def uninstalls(self, key: Key) -> int | None:
        """How many the whole fleet faces, this one included; None until every cluster has been tried."""


@dataclass(frozen=True, slots=True)
class Access:
    writing_since: float | None = None  # since when this process has held the cluster's Lease
    other_holder: str | None = None
    took_over: bool = False  # another may have held the Lease since this process started
    forecast: bool = False  # nothing will be written, so no Lease is needed and every fetch is fresh


@dataclass(frozen=True)
class Situation:
    key: Key
    snapshot: Snapshot
    observed: Observed
    view: FleetView
    now: float
    access: Access = field(default_factory=Access)
    pending_timeout: float = 900
    check_drift: frozenset[str] = frozenset()  # the `drift` modes to check this time
    # Costly facts, which are gathered only when the planner asks for them.
    inspection: Inspection | None = None
    preview: Preview | None = None
    drifted: tuple[Ref, ...] | None = None

    def of(self, key: Key) -> "Situation":
        return Situation(key, self.snapshot, self.view.observed(key), self.view, self.now)

    @property
    def cluster(self) -> Cluster:
        return self.snapshot.clusters[self.key.cluster]

    @property
    def entry(self) -> LedgerEntry:
        return self.observed.entry

    @property
    def record(self) -> Record | None:
        return self.observed.history[-1] if self.observed.history else None

    @property
    def installed(self) -> bool:
        return self.record is not None and self.record.status != "uninstalled"

    @lazy
    def owners(self) -> list[str]:
        """As `fleet/profile`. The annotations overrule the labels; with none, the labels decide."""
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
        """Best first: by priority, then the present owner, then by name."""
        claims = () if self.cluster.deleting else self.snapshot.claims(self.key)
        return sorted(claims, key=lambda claim: (-claim.priority, claim.profile != self.owner, claim.profile))

    @property
    def wanted(self) -> Wanted | None:
        return self.claims[0] if self.claims else None

    @lazy
    def digest(self) -> str | Trouble | None:
        return self.view.digest(self.key, self.wanted) if self.wanted and not self.wanted.problem else None

    @property
    def options(self) -> Options:
        if self.wanted:
            return self.wanted.options
        remembered = {"timeout": self.entry.timeout, "wait": self.entry.wait}
        return self.snapshot.fleet.defaults.model_copy(update={k: v for k, v in remembered.items() if v is not None})

    @property
    def has_secrets(self) -> bool:
        """Earlier revisions count: they are the other side of a diff, and what a rollback goes back to."""
        return any(side.has_secrets for side in self.claims) or any(r.has_secrets for r in self.observed.history)

    @property
    def suspended(self) -> bool:
        owner = self.snapshot.profiles.get(self.owner or "")
        return self.cluster.suspend or self.options.suspend or bool(owner and owner.suspend)

    @property
    def up_to_date(self) -> bool:
        """Helm has nothing to do, though the marks may need mending."""
        record = self.record
        if not (record and record.status == "deployed" and record.digest == self.digest):
            return False
        failure = self.entry.failure
        if failure and self.entry.rollback == record.version:  # as true as the revision that it copies
            copied = (old for old in self.observed.history if old.version == failure.good)
            return any(old.by_gitsync and old.digest == self.digest for old in copied)
        return record.by_gitsync

    @property
    def in_sync(self) -> bool:
        record, wanted = self.record, self.wanted
        if not (record and wanted and self.digest and self.up_to_date):
            return False
        owner = f"{self.snapshot.fleet.name}/{wanted.profile}"
        finished = record.marked == record.revision == record.version
        return finished and f"{record.fleet}/{record.profile}" == owner and self.owners == [owner]

    @property
    def attempt(self) -> str:
        """Names what is being tried, so that a change to any of it ends a back-off."""
        if not self.wanted:
            return UNINSTALL
        options = self.options
        return f"{self.digest} {options.timeout:g} {options.wait:d}{options.test:d}{options.take_ownership:d}"

    @property
    def failure(self) -> Failure | None:
        """The last failure, if it is of what is wanted now."""
        failure = self.entry.failure
        return failure if failure and failure.attempt == self.attempt else None
