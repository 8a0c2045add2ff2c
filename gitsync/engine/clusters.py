"""The links to all clusters, and the planner's view of the fleet through them. Safe across threads."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gitsync.base.errors import GitsyncError
from gitsync.engine.cluster_watch import Link
from gitsync.fleet import digest
from gitsync.fleet.selectors import Selector
from gitsync.fleet.snapshot import Key, ReleaseId, Snapshot, Wanted
from gitsync.kube.config import Kubeconfig
from gitsync.kube.connection import Connection
from gitsync.rules.approvals import left_running
from gitsync.rules.situation import Observed, Trouble
from gitsync.rules.steps import Code


class Clusters:
    """Connects to the clusters of this shard at once, and to others only when a gate or a count needs them."""

    def __init__(
        self, shard: Selector, *, live: bool, on_change: Callable[[str, ReleaseId | None], None] = lambda *_: None
    ) -> None:
        self.changed = on_change
        self.shard: frozenset[str] = frozenset()
        self.busy: dict[Key, Link] = {}  # the keys on which a step is being carried out
        self._selector = shard
        self._live = live
        self._lock = threading.RLock()
        self._links: dict[str, Link] = {}
        self._addresses: dict[str, object] = {}
        self._unreachable: dict[str, Trouble] = {}  # the kubeconfig has no way to them
        self._started: set[Link] = set()
        self._by_uid: dict[str | None, list[Link]] = {}
        self._counted: tuple[int, dict[Link, int], set[Key]] = (-1, {}, set())

    def update(self, snapshot: Snapshot, kubeconfig: Kubeconfig) -> None:
        with self._lock:
            links, unreachable = {}, {}
            for name, cluster in snapshot.clusters.items():
                try:
                    context = kubeconfig.context(cluster)
                except GitsyncError as error:
                    unreachable[name] = Trouble(Code.CLUSTER_UNREACHABLE, str(error))
                    continue
                address = (context, snapshot.fleet.name, snapshot.fleet.state_namespace)
                if name in self._links and self._addresses[name] == address:
                    links[name] = self._links[name]
                    links[name].cluster = cluster
                else:
                    links[name] = Link(cluster, Connection(context, snapshot.fleet), self, live=self._live)
                    self._addresses[name] = address
            retired = self._started - set(links.values())
            self._links, self._unreachable = links, unreachable
            self._started -= retired
            self._index()
            self.shard = frozenset(n for n, c in snapshot.clusters.items() if self._selector.matches(c.labels))
            for name, link in links.items():
                link.wants_lease = self._live and name in self.shard and not link.cluster.suspend
            self._start(self.shard)
        for link in retired:
            threading.Thread(target=self._retire, args=(link,), name="retire", daemon=True).start()

    def link(self, name: str) -> Link | None:
        link = self._links.get(name)
        if link and link not in self._started:
            self._start([name])
        if link and not self._live:
            link.wait_until_tried()
        return link

    def trouble(self, name: str) -> Trouble | None:
        if link := self.link(name):
            return link.trouble
        return self._unreachable.get(name) or Trouble(Code.CONNECTING, "the cluster's entry has just changed")

    def started(self) -> list[Link]:
        with self._lock:
            return list(self._started)

    def keys(self, snapshot: Snapshot, cluster: str) -> set[Key]:
        """Every key that may need a decision: wanted, marked or remembered."""
        keys = set(snapshot.keys(cluster))
        if link := self.link(cluster):
            known = (*link.connection.records.marked_by(snapshot.fleet.name), *link.connection.ledger.entries)
            keys.update(Key(cluster, *release) for release in known)
        return keys

    def uninstalls(self, snapshot: Snapshot, key: Key) -> int | None:
        """A count only grows while the snapshot stands, so it does not matter which uninstall goes first."""
        self._start(snapshot.clusters)
        links = [link for name in snapshot.clusters if (link := self.link(name))]
        if not all(link.tried for link in links):
            return None
        with self._lock:
            if self._counted[0] != snapshot.serial:
                self._counted = snapshot.serial, {}, set()
            _, listings, leaving = self._counted
            for link in links:
                if listings.get(link) != link.listings and not link.cluster.deleting:
                    listings[link] = link.listings
                    leaving.update(_leaving(snapshot, link))
            leaving.add(key)
            return len(leaving)

    def close(self) -> None:
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(Link.stop, self.started()))

    def identified(self, link: Link) -> None:
        for other in self.started():
            if other.connection.api.server == link.connection.api.server:
                other.asked_for_identity.wait()
        with self._lock:
            self._index()
        for twin in self._by_uid.get(link.connection.uid, ()):
            twin.announce()

    def in_use(self, link: Link) -> bool:
        return link in list(self.busy.values())

    def twin_of(self, link: Link) -> str | None:
        twins = self._by_uid.get(link.connection.uid, ())
        return next((twin.cluster.name for twin in twins if twin is not link), None)

    def _index(self) -> None:
        by_uid: dict[str | None, list[Link]] = {}
        for link in self._links.values():
            if link.connection.uid:
                by_uid.setdefault(link.connection.uid, []).append(link)
        self._by_uid = by_uid

    def _start(self, names: Iterable[str]) -> None:
        with self._lock:
            new = [link for name in names if (link := self._links.get(name)) and link not in self._started]
            self._started.update(new)
            for link in new:
                link.start()

    def _retire(self, link: Link) -> None:
        """A helm that is running there may finish; its successor waits for the Lease."""
        while self.in_use(link):
            time.sleep(0.1)
        link.stop()


def _leaving(snapshot: Snapshot, link: Link) -> Iterable[Key]:
    records = link.connection.records
    for release in records.marked_by(snapshot.fleet.name):
        key, history = Key(link.cluster.name, *release), records.history(release)
        ours = bool(history) and history[-1].fleet in (snapshot.fleet.name, None)
        if ours and not snapshot.claims(key) and not left_running(snapshot, key, history):
            yield key


@dataclass(frozen=True, slots=True)
class View:
    """A `FleetView`, answered from memory."""

    clusters: Clusters
    snapshot: Snapshot

    def observed(self, key: Key) -> Observed:
        link, trouble = self.clusters.link(key.cluster), self.clusters.trouble(key.cluster)
        if trouble or not link:
            return Observed(trouble=trouble)
        history = link.connection.records.history(key.release)
        return Observed(history, link.connection.ledger.get(key.release), busy=key in self.clusters.busy)

    def digest(self, key: Key, wanted: Wanted) -> str | Trouble:
        if not wanted.values_from:
            return wanted.digest
        link, trouble = self.clusters.link(key.cluster), self.clusters.trouble(key.cluster)
        if trouble or not link:
            return trouble or Trouble(Code.CONNECTING, "")
        try:
            contents = [link.connection.values_from(key.namespace, source) for source in wanted.values_from]
        except GitsyncError as error:
            return Trouble(Code.VALUES_FROM, str(error))
        return digest.with_values_from(wanted.digest, contents)

    def installed_dependants(self, key: Key) -> Iterable[Key]:
        link, name = self.clusters.link(key.cluster), "/".join(key.release)
        entries = link.connection.ledger.entries if link else {}
        return [Key(key.cluster, *release) for release, entry in entries.items() if name in entry.depends_on]

    def uninstalls(self, key: Key) -> int | None:
        return self.clusters.uninstalls(self.snapshot, key)
