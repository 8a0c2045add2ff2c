"""What a cluster's daemon tells those that cannot reach it. A stored format: add fields, never change one.

It is the cluster's state and no verdict: the reader runs its own rules on it, as it would with credentials.
"""

from collections.abc import Container
from typing import Any, Self

from pydantic import Field

from gitsync.model.cluster_state import Access, ClusterState, Record, RecordStatus
from gitsync.model.control import AllControls, Control, Moment
from gitsync.model.hubs import Discovered
from gitsync.model.ledger_entry import LedgerEntry
from gitsync.model.snapshot import ReleaseId
from gitsync.model.stored import Stored
from gitsync.model.tenants import Identity

VERSION = 1
BEAT_FILE, STATE_FILE = "heartbeat.json", "state.json"  # apart, so that Git stores the large one only if it changes


def branch_of(fleet: str, cluster: str) -> str:
    """No fleet's name has a dot, so this is never a branch of entries."""
    return f"heartbeat.{fleet}/{cluster}"


class Beat(Stored):
    version: int = VERSION
    holder: str
    at: Moment
    until: Moment  # after which it is too old to trust


class Revision(Stored):
    """A `Record`, as far as another cluster's rules read it."""

    version: int
    status: RecordStatus
    created: float = 0
    since: float = 0
    fleet: str | None = None
    profile: str | None = None
    digest: str | None = None
    git_digest: str | None = None
    revision: int | None = None
    marked: int | None = None
    chart_id: str | None = None
    chart_version: str | None = None
    commit: str | None = None
    previous: str | None = None
    tenant: tuple[str, str] | None = None

    @classmethod
    def of(cls, record: Record) -> Self:
        fields = {name: getattr(record, name) for name in cls.model_fields if name != "tenant"}
        return cls(tenant=record.identity, **fields)

    def as_a_record(self) -> Record:
        return Record(identity=self.tenant and Identity(*self.tenant), **self.model_dump(exclude={"tenant"}))


class ToldRelease(Stored):
    revisions: tuple[Revision, ...] = ()
    entry: str | None = None  # the ledger's, as that has it
    busy: bool = False


class ToldState(Stored):
    """The fleet's own releases on one cluster, and what its daemon has found of them."""

    releases: dict[str, ToldRelease] = Field(default_factory=dict)  # by namespace/name
    controls: tuple[Control, ...] = ()
    report: dict[str, Any] = Field(default_factory=dict)  # see `status.shared_rows`
    hub_lists: dict[str, tuple[Discovered, ...]] = Field(default_factory=dict)  # by source, if this cluster is a hub

    @classmethod
    def of(cls, state: ClusterState, fleet: str, staged: Container[ReleaseId], **more: Any) -> Self:
        """Only a release that is `staged` needs more of its history than what runs and what came since."""

        def told(release: ReleaseId) -> ToldRelease:
            history, entry = state.histories.get(release, ()), state.entries.get(release)
            since = max((record.version for record in history if record.was_in_sync), default=0)
            revisions = (Revision.of(record) for record in history if release in staged or record.version >= since)
            return ToldRelease(revisions=tuple(revisions), entry=entry and entry.encode(), busy=release in state.busy)

        releases = {"/".join(one): told(one) for one in sorted({*state.marked_by(fleet), *state.entries, *state.busy})}
        return cls(releases=releases, controls=state.controls, **more)

    def as_a_state(self, holder: str) -> ClusterState:
        releases = {(name.partition("/")[0], name.partition("/")[2]): told for name, told in self.releases.items()}
        return ClusterState(
            {one: tuple(map(Revision.as_a_record, told.revisions)) for one, told in releases.items() if told.revisions},
            {one: LedgerEntry.decode(told.entry) for one, told in releases.items() if told.entry},
            access=Access(other_holder=holder),
            busy=frozenset(one for one, told in releases.items() if told.busy),
            controls=AllControls(self.controls),
            is_second_hand=True,
        )

    def encode(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)
