"""Puts the engine's parts together, starts their threads, and stops them.

The parts hear of each other through the callbacks that are wired here:

- The publisher's thread calls `_publish` with each snapshot, which has the scheduler queue the keys that changed.
- A `ClusterWatch` calls `_cluster_changed` for its records, ledger, controls and Lease. The observer then forgets
  what rested on those, and has the scheduler queue the key and whatever waits for it.
- A watch of objects has the scheduler queue the key that waits for them, or whose health they may have changed.
- The workers call `look`, `sweep` and `resync`, through the scheduler.
- Any of them calls `_notify` with an event, which each sink gets on its own thread.
"""

import threading
from collections.abc import Callable, Collection, Container, Iterable
from functools import partial
from typing import Protocol

from gitsync.base.clock import Clock
from gitsync.base.logs import describe
from gitsync.engine import sinks
from gitsync.engine.addresses import addresses_of
from gitsync.engine.cluster_watch import Role
from gitsync.engine.clusters import Clusters
from gitsync.engine.events import Event, Events, HelmRan, Sink, StepTaken
from gitsync.engine.hubs import HubConnection
from gitsync.engine.observer import Observer
from gitsync.engine.performer import Performer
from gitsync.engine.prometheus import Prometheus
from gitsync.engine.publisher import Publisher, SnapshotChange
from gitsync.engine.reconciler import Reconciler
from gitsync.engine.results import Results
from gitsync.engine.scheduler import Afresh, Scheduler
from gitsync.engine.step_events import StepEvents
from gitsync.engine.sweep import Sweep
from gitsync.engine.workers import WaitingRoom, Workers
from gitsync.kube.config import Kubeconfig
from gitsync.kube.object_watches import ObjectWatches
from gitsync.model.schema import ANY_DRIFT, DriftMode
from gitsync.model.snapshot import Key, ReleaseId
from gitsync.release.helm import Helm, deadline
from gitsync.release.render import Renderer
from gitsync.rules.facts import Health
from gitsync.rules.findings import Wake
from gitsync.rules.needs import Summary
from gitsync.rules.situation import Mode, Situation
from gitsync.settings import Settings
from gitsync.sources.sources import Sources

_STALLED = 300.0
_FOR_THE_SINKS = 3.0  # seconds that they get to catch up at the end


class Companion(Protocol):
    """What follows all of an engine's work, and misses none of it: the journal."""

    @property
    def backlog(self) -> int:
        """How many entries wait."""

    def hear(self, event: Event) -> None:
        """Called before the key's step counts as over. It must not block."""

    def wake(self) -> None:
        """Anything may have changed. It must not block."""

    def close(self) -> None:
        """Called after the last step, while the clusters are still connected."""


class Engine:
    """Runs the publisher, the scheduler and the workers, for `run` and `sync`.

    With `once` it tries each thing one time, and has no resync. With `only` it leaves every other key alone.
    With `has_a_summary` the log leaves the cause of a failure to that. `on_change` hears that the status may have
    changed; it must not block.
    """

    def __init__(
        self,
        settings: Settings,
        kubeconfig: Kubeconfig,
        more_sinks: Iterable[Sink] = (),
        *,
        once: bool = False,
        only: Container[Key] | None = None,
        show_live: bool = False,
        has_a_summary: bool = False,
        clock: Clock | None = None,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.settings = settings
        self.companion: Companion | None = None  # to be set before `start`
        self._changed = on_change
        self._clock = clock = clock or Clock()
        self.helm = Helm(settings.helm, lambda *run: self._notify(HelmRan(*run)))
        open_hub = partial(HubConnection, settings, lambda: self.publisher.kubeconfig, not once)
        self.sources = Sources(settings, self.helm.run, open_hub, lasting=not once)
        self.clusters = Clusters(
            settings,
            Role.SYNC if once else Role.DAEMON,
            on_change=self._cluster_changed,
            notify=self._notify,
            clock=clock,
            on_object_change=lambda key: self.scheduler.object_changed(key),
            on_changes_missed=lambda cluster, pause: self.scheduler.sweep_after(cluster, pause),
            fetch_wanted=self._another_has_written,
        )
        self.scheduler: Scheduler = Scheduler(self, settings.workers, None if once else settings.resync, clock)
        drift: frozenset[DriftMode] = frozenset({"correct"}) if once else ANY_DRIFT
        retries_until = clock.time() if once else float("inf")
        mode = Mode(
            settings.pending_timeout, check_drift=drift, repairs_while_waiting=once, retries_until=retries_until
        )
        self.results = Results(self._notify, self._on_change, clock)
        past, changed = self.sources.past, self.scheduler.cluster_changed
        prometheus = Prometheus(settings.prometheus_tokens, clock).answer
        self.observer = Observer(
            self.clusters,
            past,
            self.sources.candidates,
            mode,
            clock,
            changed,
            self.results.health,
            self._is_followed,
            prometheus,
        )
        self.renderer = renderer = Renderer(self.helm, self.sources.cache, settings.tenant_keys)
        self._workers = Workers(self.scheduler)
        room = WaitingRoom(settings.max_waiting, self.scheduler.wake)
        of_tenants = WaitingRoom(settings.max_waiting, self.scheduler.wake, share=max(settings.max_waiting // 4, 1))
        events, step_aside = StepEvents(self.results, clock, once, show_live), self._workers.step_aside
        self.performer = Performer(
            self.observer, self.clusters, renderer, events, clock, step_aside, room, of_tenants, only
        )
        self._reconciler = Reconciler(self.observer, self.clusters, renderer, self.results, clock, self.performer)
        notify = (lambda _: None) if once else self._notify  # `sync` prints the fleet's problems with its result
        self.publisher: Publisher = Publisher(self.sources, kubeconfig, self._publish, notify, clock)
        blame = self.sources.blame
        self.recent_steps = sinks.RecentSteps(blame, on_change)
        to_log = partial(sinks.to_the_log_of_a_sync, blame, has_a_summary) if once else partial(sinks.to_log, blame)
        to_cluster = partial(sinks.to_cluster, blame, self.clusters)
        self._events = Events([to_log, to_cluster, self.recent_steps.add, *more_sinks])

    def start(self) -> None:
        threading.Thread(target=self.publisher.run, name="publisher", daemon=True).start()
        self._workers.start(self.settings.workers)

    def drain(self) -> None:
        """Takes no new work."""
        with self.performer.lock:
            self.performer.stopping = True
        self.scheduler.queue.close()

    def stop(self, grace: float = 0) -> None:
        """Lets running steps finish for so many seconds, then kills their helm and frees the Leases."""
        self.drain()
        self.publisher.stop()
        self.clusters.wait_for_steps(grace)
        self._events.close(_FOR_THE_SINKS)
        if self.companion:
            self.companion.close()
        self.clusters.close()
        self.sources.close()

    def quiet(self) -> bool:
        """True when no fetch, load, step or wait for readiness is under way.

        Each stage queues work for the next before it goes idle, so checking them in order misses nothing. A worker or
        a load can start a fetch or a connection, so none of them may have finished meanwhile.
        """
        queue = self.scheduler.queue
        finished = queue.finished, self.publisher.loads
        if self.sources.busy or self.publisher.loading_since is not None or self.results.any_awaited():
            return False
        settled = all(watch.settled for watch in self.clusters.connected.values())
        settled = settled and self.clusters.second_hand.settled
        return settled and queue.idle() and finished == (queue.finished, self.publisher.loads)

    def stalled(self) -> str | None:
        """Why it makes no progress, if so. Every call has a deadline, so this means a fault in gitsync."""
        since = self.publisher.loading_since
        if since is not None and self._clock.monotonic() - since > _STALLED:
            return "a snapshot has been loading for five minutes"
        for job, seconds in self.scheduler.queue.working().items():
            s = self.performer.situation(job) if isinstance(job, Key) and seconds > _STALLED else None
            if s and seconds > _STALLED + 4 * deadline(s.options):
                return f"a worker has been on {job} for {seconds:.0f} seconds"
        return None

    # The scheduler's `JobRunner`.

    @property
    def shard(self) -> frozenset[str]:
        return self.clusters.shard

    def keys(self, cluster: str) -> set[Key]:
        return self.clusters.keys(self.observer.snapshot, cluster)

    def look(self, key: Key, afresh: Afresh) -> tuple[Situation, Wake] | None:
        return self._reconciler.look(key, afresh)

    def sweep(self, cluster: str, only: Collection[Key] | None) -> list[Key]:
        watch, snapshot = self.clusters.connected.get(cluster), self.observer.snapshot
        if not watch or watch.trouble or cluster not in self.shard or cluster not in snapshot.clusters:
            return []
        keys = (key for key in snapshot.keys(cluster) if only is None or key in only)
        situations = [self.observer.situation(key, snapshot) for key in keys]
        # The cluster's own sweep would forget the releases that it is not given.
        sweep = watch.sweep if only is None else Sweep(watch.client, watch.fleet_state.records)
        try:
            found = sweep.run(situations, with_drift=True)
        except Exception as error:  # each release's own check keeps a fault to that release
            describe(error, cluster=cluster)
            return [s.key for s in situations]
        for key, health in found.health.items():
            self._note_what_a_sweep_found(key, health, watch.watches.objects)
        for kind in found.to_follow & found.listed_at.keys():  # only now, so that what they tell comes later
            watch.watches.objects.follow(kind, found.listed_at[kind])
        if only is None:
            self.results.note_checked(cluster)
        return found.suspects

    def sum_up(self, need: Summary) -> object:
        return self.observer.sum_up(need)

    def resync(self, cluster: str) -> None:
        if watch := self.clusters.connected.get(cluster):
            watch.resync()
            if cluster in self.shard:
                self.observer.forget(cluster)
            else:  # none of our workers reads its valuesFrom again unless a summary is asked for
                self.observer.changed(cluster)

    def fetch(self, sources: Iterable[str], since: float) -> None:
        self.sources.refresh(sources, since)

    def disconnect_all_but(self, clusters: set[str]) -> None:
        self.clusters.disconnect_all_but(clusters)

    def _note_what_a_sweep_found(self, key: Key, health: Health, watches: ObjectWatches) -> None:
        """Notes a release's health from a sweep, and queues the key if that needs a look.

        A look has the last word on a release that is or was ill, since a watch may have newer news of it.
        """
        self.results.note_drift(key, None)
        before, disturbed = self.results.health(key), watches.disturbed(key.release)
        if health.unready and not disturbed:
            watches.judged(key.release, {}, (unready.ref for unready in health.unready))
        is_news = not before or (before.version, before.state) != (health.version, health.state)
        if not (disturbed and is_news):
            self.results.note_health(key, health)
        if is_news and (disturbed or health.unready):
            self.scheduler.object_changed(key)

    def _is_followed(self, key: Key) -> bool:
        """Whether the health that is noted for it has every change so far."""
        if not (watch := self.clusters.connected.get(key.cluster)) or not watch.watches.lasting:
            return False
        return watch.watches.objects.hear_everything and not watch.watches.objects.disturbed(key.release)

    def _publish(self, change: SnapshotChange, kubeconfig: Kubeconfig) -> None:
        snapshot = change.snapshot
        addresses = addresses_of(snapshot, kubeconfig, self.settings) if change.differs else None
        with self.performer.lock:  # no step is confirmed between the two
            self.observer.use(snapshot)
            if addresses is not None:
                self.clusters.update(snapshot, addresses)
            restless = self.results.forget(change.gone) if change.gone else set()
            self.results.outdate((key for key in change.keys if key.cluster in self.shard), snapshot.serial)
        if change.gone:
            self._reconciler.forget(change.gone)
            self.scheduler.let_go(restless)
        # A look may have come between `observer.use` and `clusters.update`, and summed up the old cluster.
        for cluster in change.clusters | change.gone:
            self.observer.forget(cluster)
        fetched_at = max((snapshot.sources[name].fetched_at for name in change.fetched), default=self._clock.time())
        self.performer.events.pushed_at.update((key, fetched_at) for key in change.keys if key.cluster in self.shard)
        self.scheduler.snapshot_changed(change)
        self._on_change()

    def _another_has_written(self) -> None:
        self.sources.refresh_repositories()
        self._on_change()

    def _cluster_changed(self, cluster: str, release: ReleaseId | None) -> None:
        self.observer.changed(cluster, release)
        self._on_change()

    def _notify(self, event: Event) -> None:
        if isinstance(event, StepTaken):
            self.scheduler.sweep_soon(event.step.key)
        self._events.publish(event)
        if self.companion:
            self.companion.hear(event)
        self._on_change()

    def _on_change(self) -> None:
        self._changed()
        if self.companion:
            self.companion.wake()
