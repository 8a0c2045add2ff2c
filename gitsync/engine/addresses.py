"""Says how each cluster is reached: with the kubeconfig, with its hub's credentials, or only through the journal."""

from collections.abc import Mapping
from dataclasses import dataclass

from gitsync.base.errors import GitsyncError
from gitsync.base.logs import describe
from gitsync.kube.config import Context, Kubeconfig, NoCredentials
from gitsync.model.cluster_state import Trouble
from gitsync.model.codes import Code
from gitsync.model.hubs import Phase
from gitsync.model.schema import Cluster
from gitsync.model.snapshot import Snapshot
from gitsync.settings import Settings


@dataclass(frozen=True, slots=True)
class Address:
    """Where a fleet's state is. A change to any part needs a new watch."""

    context: Context
    fleet: str
    namespace: str


@dataclass(frozen=True, slots=True)
class InTheJournal:
    """A cluster that is known only by its own daemon's heartbeat."""

    why: str  # there are no credentials for it


Addresses = Mapping[str, Address | InTheJournal | Trouble]


class Contexts:
    """Finds the contexts of the clusters that have files."""

    def __init__(self, settings: Settings, kubeconfig: Kubeconfig, clusters: Mapping[str, Cluster]) -> None:
        self._kubeconfig = kubeconfig
        self._shard = settings.clusters
        ours = (one for one in clusters.values() if settings.journal and self._shard.matches(one.all_labels))
        self._taken = {_way_in(one): one.name for one in ours}

    def of(self, cluster: Cluster) -> Context:
        """The cluster's context. Raises for another shard's cluster whose credentials lead to one of ours.

        Where each cluster runs a gitsync of its own, all files may say `inCluster`. That means ours alone.
        """
        if not self._shard.matches(cluster.all_labels) and (ours := self._taken.get(_way_in(cluster))):
            raise NoCredentials(f"its file names the credentials that lead to {ours} here")
        return self._kubeconfig.context(cluster)


def addresses_of(snapshot: Snapshot, kubeconfig: Kubeconfig, settings: Settings) -> Addresses:
    contexts, fleet = Contexts(settings, kubeconfig, snapshot.clusters), snapshot.fleet

    def context(cluster: Cluster) -> Context:
        if snapshot.has_own_credentials(cluster.name):
            return contexts.of(cluster)
        if (found := snapshot.discovered[cluster.name]).unusable:
            is_ours = settings.clusters.matches(cluster.all_labels)
            raise GitsyncError(found.unusable) if is_ours else NoCredentials(found.unusable)
        return found.context or contexts.of(cluster)  # the journal's list of a hub has no credentials

    def address(cluster: Cluster) -> Address | InTheJournal | Trouble:
        try:
            return Address(context(cluster), fleet.name, fleet.state_namespace)
        except Exception as error:
            why = describe(error, cluster=cluster.name)
            if isinstance(error, NoCredentials) and _may_only_add(cluster, snapshot):
                why = f"no hub lists it, and {why}"
            is_told_of = isinstance(error, NoCredentials) and settings.journal
            return InTheJournal(why) if is_told_of else Trouble(Code.CLUSTER_UNREACHABLE, why)

    return {name: address(cluster) for name, cluster in snapshot.clusters.items()}


def expected_absence(snapshot: Snapshot, name: str, *, was_read: bool) -> Trouble | None:
    """What stands in for the error of a cluster that has never been up, or is being torn down."""
    found = snapshot.discovered.get(name)
    if found and found.phase is Phase.DELETING:
        return Trouble(Code.CLUSTER_DELETING, f"{found.origin} is being deleted, and answers no more")
    if found and found.phase is Phase.PROVISIONING and not was_read:
        return Trouble(Code.PROVISIONING, f"{found.origin} is being provisioned; it gets its releases once it answers")
    return None


def _may_only_add(cluster: Cluster, snapshot: Snapshot) -> bool:
    """Whether its file may be meant to add to what a hub says."""
    is_listed = cluster.name in snapshot.discovered
    return bool(snapshot.fleet.clusters_from) and not (is_listed or snapshot.names_its_credentials(cluster.name))


def _way_in(cluster: Cluster) -> str | None:
    return None if cluster.in_cluster else cluster.context or cluster.name
