"""What is known of one cluster from a list of Helm's records, the ledger, the controls and the Lease."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TypeAlias

from gitsync.model import marks
from gitsync.model.candidate import short_digest
from gitsync.model.codes import Code
from gitsync.model.control import AllControls
from gitsync.model.hubs import Description
from gitsync.model.ledger_entry import LedgerEntry
from gitsync.model.snapshot import ReleaseId
from gitsync.model.tenants import Identity


class RecordStatus(StrEnum):
    """Helm's own words."""

    UNKNOWN = "unknown"
    DEPLOYED = "deployed"
    SUPERSEDED = "superseded"
    FAILED = "failed"
    UNINSTALLING = "uninstalling"
    UNINSTALLED = "uninstalled"
    PENDING_INSTALL = "pending-install"
    PENDING_UPGRADE = "pending-upgrade"
    PENDING_ROLLBACK = "pending-rollback"

    @classmethod
    def _missing_(cls, value: object) -> "RecordStatus":
        return cls.UNKNOWN

    @property
    def is_pending(self) -> bool:
        return self.startswith("pending")


@dataclass(frozen=True, slots=True)
class Record:
    """The metadata of one Helm revision."""

    version: int  # Helm's number for the revision
    status: RecordStatus
    changed: float = 0  # when it was last written
    since: float = 0  # when it was first in sync
    resource_version: int = 0
    fleet: str | None = None
    profile: str | None = None
    digest: str | None = None
    git_digest: str | None = None  # the same without valuesFrom, if it has any
    revision: int | None = None  # the number that gitsync meant to make; a revision made by hand inherits an older one
    marked: int | None = None  # the same, written last, once the revision is in sync
    chart_id: str | None = None
    values_id: str | None = None
    has_secrets: bool = False
    chart_version: str | None = None
    commit: str | None = None
    other_commits: tuple[tuple[str, str], ...] = ()  # by `marks.branch_id`
    created: float = 0
    previous: str | None = None  # see `marks.PREVIOUS`; a gitsync that left the waiting to helm wrote none
    identity: Identity | None = None
    moved_from: str | None = None  # the namespace in which another tool had kept it
    kept_in: str | None = None  # that namespace, while it is still there
    copy_of: int | None = None  # only for a rollback that a plan foresees: the revision whose content it will have

    @property
    def by_gitsync(self) -> bool:
        """Whether gitsync made it. One made by hand inherits the labels, and with them another revision's number."""
        return self.revision == self.version

    @property
    def commits(self) -> dict[str, str]:
        """The commit of each branch that asked for it, by `marks.branch_id`. A stored one may name only the fleet's."""
        return ({marks.branch_id(None): self.commit} if self.commit else {}) | dict(self.other_commits)

    @property
    def candidate_digest(self) -> str | None:
        """As the trial of its candidate has it."""
        digest = self.git_digest or self.digest
        return digest and short_digest(digest)

    @property
    def was_in_sync(self) -> bool:
        return self.marked == self.version

    @property
    def succeeded(self) -> bool:
        return self.was_in_sync or self.status in (RecordStatus.DEPLOYED, RecordStatus.SUPERSEDED)


History: TypeAlias = tuple[Record, ...]  # oldest first


@dataclass(frozen=True, slots=True)
class Trouble:
    """Why a cluster, or a value that lives in it, is not known."""

    code: Code
    reason: str
    may_pass: bool = True  # with nothing mended

    @property
    def is_an_outage(self) -> bool:
        """Whether someone has to see to the cluster, or to the way to it."""
        return self.code in (Code.CLUSTER_UNREACHABLE, Code.DUPLICATE_CLUSTER, Code.HEARTBEAT_STALE)


@dataclass(frozen=True, slots=True)
class Access:
    """This process's right to write to a cluster."""

    writing_since: float | None = None  # since when it has held the cluster's Lease
    other_holder: str | None = None
    took_over: bool = False  # another may have held the Lease since this process started


@dataclass(frozen=True, slots=True)
class LastCommit:
    """The newest commit of the fleet's repository that a cluster has got."""

    commit: str
    unrelated_to: str | None = None  # the one before, if this one is not known to follow it


@dataclass(frozen=True, slots=True)
class ClusterState:
    """With a `trouble`, the rest is what was last seen. That serves to count uninstalls, and to decide nothing."""

    histories: Mapping[ReleaseId, History] = field(default_factory=dict)
    entries: Mapping[ReleaseId, LedgerEntry] = field(default_factory=dict)
    trouble: Trouble | None = None
    access: Access = field(default_factory=Access)
    busy: frozenset[ReleaseId] = frozenset()  # this process is carrying out a step on these
    last_commit: LastCommit | None = None
    stood_by: bool = False  # this process has waited behind another holder, and has not caught up with it since
    controls: AllControls = field(default_factory=AllControls)
    controls_unreadable: str | None = None  # why there may be others, and the cure
    was_read: bool = True  # by this process, at any time
    descriptions: Mapping[str, Description] = field(default_factory=dict)  # those that its entries name
    is_second_hand: bool = False  # it is as its own daemon has told the journal, and nothing more can be read

    def with_history(self, release: ReleaseId, history: History) -> "ClusterState":
        if history == self.histories.get(release, ()):
            return self
        return replace(self, histories={**self.histories, release: history})

    def with_entry(self, release: ReleaseId, entry: LedgerEntry) -> "ClusterState":
        return replace(self, entries={**self.entries, release: entry})

    def marked_by(self, fleet: str) -> list[ReleaseId]:
        """The releases of which any revision has this fleet's label."""
        return [name for name, history in self.histories.items() if any(old.fleet == fleet for old in history)]


def last_deployed(history: History) -> Record:
    """The revision that helm compares an upgrade with."""
    return next((record for record in reversed(history) if record.status is RecordStatus.DEPLOYED), history[-1])
