"""The facts that a rule can ask for. Each `Need` is a question, and its type parameter is the answer."""

from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from gitsync.fleet.release_input import ClusterValues
from gitsync.fleet.schema import ValuesFrom
from gitsync.fleet.snapshot import Key, ReleaseId
from gitsync.objects.manifests import Ref
from gitsync.rules.cluster_state import ClusterState, Trouble

Fact = TypeVar("Fact")


class Need(Generic[Fact]):
    """A question. Equal needs have the same answer, so a need is the key under which its answer is kept."""

    __slots__ = ()


class Missing(Exception):
    """Raised by a rule that cannot go on without a fact. The caller gathers it, and runs the rule again."""

    def __init__(self, need: Need[Any]) -> None:
        self.need = need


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


@dataclass(frozen=True, slots=True)
class Progress:
    """How far one release has come on the clusters of one wave."""

    stopped: tuple[str, bool] | None = None  # a cluster where it cannot go on; True if suspended, False if failed
    behind: tuple[str, Trouble | None] | None = None  # a cluster that is not there yet, and why it cannot be seen
    done_since: float = 0  # since when all are there


@dataclass(frozen=True, slots=True)
class Activity:
    """Whether one more cluster of a wave may start on a release."""

    failed_on: str | None = None
    full: bool = False


@dataclass(frozen=True, slots=True)
class Inspect(Need[Inspection]):
    key: Key


@dataclass(frozen=True, slots=True)
class Render(Need[Preview]):
    key: Key


@dataclass(frozen=True, slots=True)
class CheckDrift(Need[tuple[Ref, ...]]):
    """The objects that were changed outside Git."""

    key: Key


@dataclass(frozen=True, slots=True)
class ReadValues(Need[ClusterValues | Trouble]):
    key: Key
    sources: tuple[ValuesFrom, ...]


@dataclass(frozen=True, slots=True)
class ReadCluster(Need[ClusterState]):
    cluster: str


@dataclass(frozen=True, slots=True)
class CountUninstalls(Need[frozenset[Key] | None]):
    """The keys of the whole fleet that face an uninstall, or None until every cluster has been tried."""


@dataclass(frozen=True, slots=True)
class WaveProgress(Need[Progress]):
    release: ReleaseId
    clusters: tuple[str, ...]
    leaving: bool  # the rollout is an uninstall


@dataclass(frozen=True, slots=True)
class WaveActivity(Need[Activity]):
    release: ReleaseId
    clusters: tuple[str, ...]
    limit: int | None  # of clusters that change at one time


# Facts about one release that cost requests or a run of helm.
Costly: TypeAlias = Inspect | Render | CheckDrift
# Facts about many clusters, worked out once for all the keys that ask.
Summary: TypeAlias = CountUninstalls | WaveProgress | WaveActivity
