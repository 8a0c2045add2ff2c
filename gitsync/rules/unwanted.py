"""Which releases are on their way out, and since when."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from gitsync.model.cluster_state import ClusterState, History
from gitsync.model.snapshot import Key, Snapshot
from gitsync.rules.needs import CountUninstalls, FileTouched
from gitsync.rules.situation import Situation


def left_running(snapshot: Snapshot, key: Key, history: History) -> str | None:
    """Why an unwanted release only loses its marks, if so."""
    if any(fnmatchcase(str(key), pattern) for pattern in snapshot.fleet.orphan):
        return "listed under orphan"
    if any(not record.fleet for record in history) and not any(record.marked for record in history):
        return "never fully adopted"
    return None


def is_labelled_by(fleet: str, history: History) -> bool:
    """Whether some record names the fleet, and the newest names no other."""
    return any(record.fleet == fleet for record in history) and history[-1].fleet in (fleet, None)


def facing_uninstall(snapshot: Snapshot, cluster: str, state: ClusterState) -> Iterator[Key]:
    """The keys of one cluster that are this fleet's, and that no profile wants."""
    fleet = snapshot.fleet.name
    wanted = frozenset() if snapshot.clusters[cluster].deleting else snapshot.releases_on(cluster)
    for release in sorted(state.histories.keys() - wanted):
        key, history = Key(cluster, *release), state.histories[release]
        if is_labelled_by(fleet, history) and not left_running(snapshot, key, history):
            yield key


def count(s: Situation) -> int | None:
    """How many uninstalls its tenant, or the platform, faces with this one. None until every cluster has been tried."""
    keys = s.need(CountUninstalls(s.desired.tenant_name))
    return None if keys is None else len(keys) + (s.key not in keys)


def too_many(s: Situation) -> bool:
    """Whether its uninstall is one of too many. Once that is true for a key it stays true, however the count falls."""
    return s.memory.held or (count(s) or 0) > s.snapshot.fleet.max_uninstalls


def removed_at(s: Situation) -> float | None:
    """Since when the release has been unwanted, or None if that starts now.

    Nothing is written while a cluster is suspended, so the release may have been wanted again unseen. Any change to the
    cluster's file therefore starts the delay afresh.
    """
    since, commit = s.memory.removed_in, s.snapshot.commit
    may_have_changed = since and since != commit and s.snapshot.fleet.delay
    if since and may_have_changed and s.need(FileTouched(s.snapshot.places[s.key.cluster,][0], since, commit)):
        return None
    return s.memory.removed_at
