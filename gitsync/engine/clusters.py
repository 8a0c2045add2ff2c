"""The watches of all clusters. Safe across threads."""

import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError, InputError, Problem
from gitsync.base.logs import describe
from gitsync.engine.addresses import Address, Addresses, InTheJournal, expected_absence
from gitsync.engine.cluster_watch import CONNECTING, ClusterWatch, Role
from gitsync.engine.events import Sink
from gitsync.engine.second_hand import SecondHand
from gitsync.kube.client import Client
from gitsync.model.cluster_state import ClusterState, Trouble
from gitsync.model.codes import Code
from gitsync.model.control import Control
from gitsync.model.release_input import ClusterValues
from gitsync.model.schema import Options, ValuesFrom
from gitsync.model.snapshot import Key, ReleaseId, Snapshot
from gitsync.rules.facts import Health
from gitsync.rules.needs import ReadValues
from gitsync.rules.situation import Situation
from gitsync.settings import Settings

# Hundreds of threads that all want the interpreter at once starve each other, until their Leases run out.
_AT_ONCE = 16
_BETWEEN_STARTS = 0.06  # seconds


class Clusters:
    """Connects to the clusters of this shard at once, and to others only while a gate or a count needs them.

    One for which there are no credentials is followed in the journal instead, if there is one. For a role that does not
    write, asking for a cluster's state waits until it has been tried.
    """

    def __init__(
        self,
        settings: Settings,
        role: Role,
        on_change: Callable[[str, ReleaseId | None], None],
        notify: Sink = lambda _: None,
        clock: Clock | None = None,
        on_object_change: Callable[[Key], None] = lambda _: None,
        on_changes_missed: Callable[[str, float], None] = lambda *_: None,
        fetch_wanted: Callable[[], None] = lambda: None,
    ) -> None:
        self.changed = on_change
        self.object_changed = on_object_change
        self.changes_missed = on_changes_missed
        self.fetch_wanted = fetch_wanted
        self.notify = notify
        self._selector = settings.clusters
        self.second_hand = SecondHand(settings, lambda name: on_change(name, None))
        self._role = role
        self._clock = clock or Clock()
        # The fields below are replaced under this lock and never changed, so they can be read without it.
        self._lock = threading.Condition()
        self.shard: frozenset[str] = frozenset()
        self.connected: Mapping[str, ClusterWatch] = {}
        self.busy: Mapping[Key, ClusterWatch] = {}  # the keys on which a step is being carried out
        self._snapshot: Snapshot | None = None
        self._addresses: Addresses = {}
        self._for_values: Mapping[str, Client] = {}  # of the clusters that a valuesFrom names
        self._retired: tuple[ClusterWatch, ...] = ()
        self._by_uid: Mapping[str | None, list[ClusterWatch]] = {}
        self._closed = False

    def update(self, snapshot: Snapshot, addresses: Addresses) -> None:
        """Follows the snapshot's clusters. It sends no request and waits for nothing."""
        with self._lock:
            self._retire([name for name in self.connected if addresses.get(name) != self._addresses[name]])
            is_the_same = self._snapshot and self._snapshot.fleet.name == snapshot.fleet.name
            same = {name for name, one in addresses.items() if is_the_same and one == self._addresses.get(name)}
            self.second_hand.keep_only(same)
            self._for_values = {name: client for name, client in self._for_values.items() if name in same}
            self._snapshot, self._addresses = snapshot, addresses
            self.shard = frozenset(n for n, c in snapshot.clusters.items() if self._selector.matches(c.all_labels))
            for name, watch in self.connected.items():
                watch.configure(snapshot.clusters[name], wants_lease=self._wants_lease(name))
            self.connect(self.shard)

    def connect(self, names: Iterable[str]) -> None:
        with self._lock:
            new, in_the_journal = {}, {}
            for name in sorted(set(names) - self.connected.keys()):
                address = self._addresses.get(name)
                if self._snapshot and isinstance(address, Address) and not self._closed:
                    cluster, fleet = self._snapshot.clusters[name], self._snapshot.fleet
                    new[name] = ClusterWatch(cluster, address.context, fleet, self, self._role, self._clock)
                    new[name].configure(cluster, wants_lease=self._wants_lease(name))
                elif isinstance(address, InTheJournal):
                    in_the_journal[name] = address.why
            if self._snapshot and in_the_journal and not self._closed:
                self.second_hand.follow(self._snapshot.fleet.name, in_the_journal)
            if new:
                self.connected = {**self.connected, **new}
            for number, watch in enumerate(new.values()):
                watch.start(delay=max(number - _AT_ONCE, 0) * _BETWEEN_STARTS)

    def disconnect_all_but(self, needed: set[str]) -> None:
        """Lets go of other shards' clusters. One that is also a cluster of ours stays, as the proof of that mistake."""
        with self._lock:
            idle = [
                name for name in self.connected.keys() - self.shard - needed if not self.twin_of(self.connected[name])
            ]
            self._retire(idle)
            idle += self.second_hand.keep_only(self.shard | needed)
        for name in idle:
            self.changed(name, None)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.second_hand.keep_only(())
            watches = [*self.connected.values(), *self._retired]
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(ClusterWatch.stop, watches))

    def state(self, name: str) -> ClusterState:
        if name not in self.connected and not self.second_hand.state(name):
            self.connect([name])
        if not self._role.writes:
            self.second_hand.wait_until_tried(name)
        if not self._role.writes and (watch := self.connected.get(name)):
            watch.wait_until_tried()
        return self.state_if_connected(name) or ClusterState(trouble=CONNECTING, was_read=False)

    def state_if_connected(self, name: str) -> ClusterState | None:
        watch = self.connected.get(name)
        if watch is None:
            address = self._addresses.get(name)
            state = ClusterState(trouble=address, was_read=False) if isinstance(address, Trouble) else None
            return self._unless_expected(name, state or self.second_hand.state(name))
        # In this order: the rest is up to date by the time that a trouble ends, or that the Lease becomes ours.
        trouble, access, kept = watch.trouble, watch.access, watch.fleet_state
        busy = frozenset(key.release for key in self.busy if key.cluster == name)
        state = ClusterState(
            kept.records.histories,
            kept.ledger.entries,
            trouble,
            access,
            busy,
            kept.ledger.last_commit,
            kept.lease.stood_by,
            kept.controls.given,
            kept.controls.unreadable,
            kept.records.were_listed,
            kept.ledger.descriptions,
        )
        return self._unless_expected(name, state)

    def expected_absence(self, name: str, *, was_read: bool) -> Trouble | None:
        return expected_absence(self._snapshot, name, was_read=was_read) if self._snapshot else None

    def read_values(self, need: ReadValues) -> ClusterValues | Trouble:
        if need.key.cluster not in self.connected:
            return CONNECTING
        try:
            return self.values(need)
        except Exception as error:
            reason = f"valuesFrom: {describe(error, cluster=need.key.cluster)}"
            return Trouble(Code.VALUES_FROM, reason, may_pass=not isinstance(error, InputError))

    def values(self, need: ReadValues) -> ClusterValues:
        """As `read_values`, but it raises."""
        return tuple(self._client_for(need, source).read_values(need.key.namespace, source) for source in need.sources)

    def read_health(self, s: Situation) -> Health:
        if not (s.record and (watch := self.connected.get(s.key.cluster))):
            raise GitsyncError(CONNECTING.reason)
        return watch.health_reader.plainly(s, s.record)

    def options_of(self, key: Key) -> Options | None:
        claims = self._snapshot.claims(key) if self._snapshot and key.cluster in self.shard else ()
        return max(claims, key=lambda claim: len(claim.options.health)).options if claims else None

    def keys(self, snapshot: Snapshot, cluster: str) -> set[Key]:
        """Every key of a cluster that may need a decision: wanted, marked or remembered."""
        state = self.state_if_connected(cluster) or ClusterState()
        known = (*state.marked_by(snapshot.fleet.name), *state.entries)
        return {*snapshot.keys(cluster), *(Key(cluster, *release) for release in known)}

    def troubles(self) -> dict[str, Trouble | None]:
        """For each cluster of the shard."""
        return {name: self.state(name).trouble for name in sorted(self.shard)}

    def problems(self, snapshot: Snapshot, among: Callable[[str], bool] = lambda _: True) -> list[Problem]:
        """An error for each cluster of the shard that cannot be read, or whose controls cannot."""
        found = []
        for name in filter(among, sorted(self.shard & snapshot.clusters.keys())):
            state = self.state(name)
            if state.trouble and state.trouble.is_an_outage:
                found.append(snapshot.problem_of_cluster(name, state.trouble.reason))
            if state.controls_unreadable:
                found.append(snapshot.problem_of_cluster(name, state.controls_unreadable))
        return found

    def warnings(self, snapshot: Snapshot) -> list[Problem]:
        return [
            snapshot.problem_of_cluster(name, watch.warning)
            for name, watch in sorted(self.connected.items())
            if watch.warning and name in snapshot.clusters
        ]

    def controls(self, snapshot: Snapshot, include: Callable[[Key], bool] | None = None) -> list[tuple[str, Control]]:
        """Those on the shard's clusters, each with its cluster. With `include`, those that bear on such a key."""
        found: list[tuple[str, Control]] = []
        for name in sorted(self.shard):
            state = self.state_if_connected(name)
            if state and state.controls and not state.trouble:
                keys = filter(include, self.keys(snapshot, name)) if include else ()
                bearing = {control for key in keys for control in state.controls.on(key.release)}
                found += ((name, control) for control in state.controls if not include or control in bearing)
        return found

    def begin_step(self, key: Key, watch: ClusterWatch) -> None:
        with self._lock:
            self.busy = {**self.busy, key: watch}
        self.changed(key.cluster, key.release)

    def end_step(self, key: Key) -> None:
        with self._lock:
            if not (watch := self.busy.get(key)):
                return
            self.busy = {other: through for other, through in self.busy.items() if other != key}
            if watch in self._retired:
                watch.retire()
            self._lock.notify_all()
        self.changed(key.cluster, key.release)

    def wait_for_steps(self, seconds: float) -> None:
        """Waits until no step is being carried out, or for so long."""
        with self._lock:
            self._lock.wait_for(lambda: not self.busy, seconds)

    def identified(self, watch: ClusterWatch) -> None:
        for other in self.connected.values():
            if other.client.api.server == watch.client.api.server:
                other.asked_for_identity.wait()
        with self._lock:
            self._index()
        for twin in self._by_uid.get(watch.fleet_state.uid, ()):
            twin.announce()

    def count(self) -> int:
        return len(self.connected)

    def in_use(self, watch: ClusterWatch) -> bool:
        return watch in self.busy.values()

    def twin_of(self, watch: ClusterWatch) -> str | None:
        twins = self._by_uid.get(watch.fleet_state.uid, ())
        return next((twin.cluster.name for twin in twins if twin is not watch), None) if watch in twins else None

    def _client_for(self, need: ReadValues, source: ValuesFrom) -> Client:
        """The client that reads this valuesFrom.

        Another cluster is not connected for this, since a watch of its records would serve nobody.
        """
        name = source.cluster or need.key.cluster
        watch, address = self.connected.get(name), self._addresses.get(name)
        if watch and (name == need.key.cluster or watch.trouble in (None, CONNECTING)):
            return watch.clients.of(need.identity)
        if isinstance(trouble := (watch and watch.trouble) or address, Trouble):
            raise GitsyncError(f"{source} cannot be read: {trouble.reason}")
        if not isinstance(address, Address):
            why = address.why if isinstance(address, InTheJournal) else "the fleet has no such cluster"
            raise GitsyncError(f"{source} cannot be read: {why}")
        with self._lock:
            self._for_values = {name: Client(address.context), **self._for_values}
            return self._for_values[name]

    def _unless_expected(self, name: str, state: ClusterState | None) -> ClusterState | None:
        if state and state.trouble and state.trouble.is_an_outage:
            return replace(state, trouble=self.expected_absence(name, was_read=state.was_read) or state.trouble)
        return state

    def _wants_lease(self, name: str) -> bool:
        assert self._snapshot
        return self._role.writes and name in self.shard and not self._snapshot.clusters[name].suspend

    def _retire(self, names: list[str]) -> None:
        """Drops these watches. A helm that runs through one may finish; its successor waits for the Lease."""
        if not names:
            return
        leaving = [self.connected[name] for name in names]
        self.connected = {name: watch for name, watch in self.connected.items() if name not in names}
        self._retired = tuple(watch for watch in (*self._retired, *leaving) if not watch.stopped)
        self._index()
        for watch in leaving:
            watch.retire()

    def _index(self) -> None:
        by_uid: dict[str | None, list[ClusterWatch]] = {}
        for watch in self.connected.values():
            if watch.fleet_state.uid:
                by_uid.setdefault(watch.fleet_state.uid, []).append(watch)
        self._by_uid = by_uid
