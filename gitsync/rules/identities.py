"""As whom a release is handled once no profile says so any more."""

from gitsync.model.cluster_state import ClusterState
from gitsync.model.ledger_entry import NO_ENTRY
from gitsync.model.snapshot import Key, Snapshot
from gitsync.model.tenants import Identity


def remembered(snapshot: Snapshot, key: Key, state: ClusterState) -> Identity | None:
    """The tenant's identity for a release that no profile wants, or None for gitsync's own rights.

    The ledger is trusted first. A tenant can write its releases' records, so their labels come last.
    """
    entry = state.entries.get(key.release, NO_ENTRY)
    if entry.of_the_platform:
        return None
    labelled = next((old.identity for old in reversed(state.histories.get(key.release, ())) if old.fleet), None)
    here = [tenant.identity for tenant in snapshot.tenants_at(key)]
    noted = entry.identity or (labelled if labelled in here or not here else here[0])
    return snapshot.tenants[noted.tenant].identity if noted and noted.tenant in snapshot.tenants else noted
