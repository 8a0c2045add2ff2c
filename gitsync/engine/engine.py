"""Pushes, resyncs, watch events and retries only put keys in the queue; workers take them out."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from gitsync.base.errors import GitsyncError, NotFetchedYet, Problem, problems_of
from gitsync.base.logs import log
from gitsync.engine.clusters import Clusters
from gitsync.engine.queue import Backoff, Closed, WorkQueue
from gitsync.engine.reconciler import Reconciler
from gitsync.engine.results import Board, Event
from gitsync.fleet.snapshot import Key, ReleaseId, Snapshot, changed_keys
from gitsync.helm.program import Helm, deadline
from gitsync.kube.config import Kubeconfig
from gitsync.observe.renderer import Renderer
from gitsync.rules.steps import Action, Code, Step
from gitsync.settings import Settings
from gitsync.sources.sources import Sources

LOOK_AGAIN = 5.0  # seconds, for waits
_STALLED = 300.0
# The link announces when these end, so there is nothing to look at until then.
_ANNOUNCED = (Code.CONNECTING, Code.LEASE_HELD, Code.CLUSTER_UNREACHABLE, Code.DUPLICATE_CLUSTER)


@dataclass(frozen=True)
class Hooks:
    on_event: Callable[[Event], None] = lambda _: None
    on_helm: Callable[[str, float, bool], None] = lambda *_: None
    on_applied: Callable[[float], None] = lambda _: None  # seconds since the fetch that brought the change


class Engine:
    def __init__(self, settings: Settings, kubeconfig: Kubeconfig, hooks: Hooks, *, once: bool = False) -> None:
        self.settings = settings
        self.helm = Helm(settings.helm, hooks.on_helm)
        self.sources = Sources(settings, self.helm, lasting=not once)
        self.queue: WorkQueue[Key] = WorkQueue(settings.workers, lambda key: key.cluster)
        self.clusters = Clusters(settings.clusters, live=True, on_change=self._cluster_changed)
        self.board = Board(self._happened)
        self.snapshot: Snapshot | None = None
        self.problems: tuple[Problem, ...] = ()
        self.kubeconfig = self._kubeconfig_in_use = kubeconfig
        self._hooks = hooks
        self._once = once
        renderer = Renderer(self.helm, self.sources.cache)
        self.reconciler = Reconciler(
            self._newest, self.clusters, self.helm, renderer, self.board, settings.pending_timeout, once
        )
        self._backoff: Backoff[Key] = Backoff(2, 300)
        self._given_up: set[Key] = set()  # `once` tries a failing key once
        self._drift_modes = frozenset({"correct"} if once else {"correct", "warn"})
        self._drift_due: set[Key] = set()
        self._pushed_at: dict[Key, float] = {}
        self._loading = True
        self._last_round = time.monotonic()
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._follow, name="snapshots", daemon=True).start()
        for number in range(self.settings.workers):
            threading.Thread(target=self._work, name=f"worker-{number}", daemon=True).start()

    def drain(self) -> None:
        """Takes no new work."""
        self.reconciler.stopping = True
        self.queue.close()

    def stop(self, grace: float = 0) -> None:
        """Lets running steps finish for so long, then kills their helm and frees the Leases."""
        self.drain()
        give_up = time.monotonic() + grace
        while self.clusters.busy and time.monotonic() < give_up:
            time.sleep(0.02)
        self._stopped.set()
        self.sources.changed.set()
        with self.reconciler.lock:
            self.clusters.close()
        self.sources.close()

    def use(self, kubeconfig: Kubeconfig) -> None:
        self.kubeconfig = kubeconfig
        self.sources.changed.set()

    def quiet(self) -> bool:
        """Nothing is under way. Each stage tells the next before it rests, and the workers can tell the first."""
        finished = self.queue.finished
        busy = self.sources.busy or self._loading or not all(link.settled for link in self.clusters.started())
        return not busy and self.queue.idle() and finished == self.queue.finished

    def stalled(self) -> str | None:
        """Why it makes no progress, if so. Every call has a deadline, so this means a fault in gitsync."""
        if time.monotonic() - self._last_round > _STALLED:
            return "no snapshot has been loaded for five minutes"
        for key, seconds in self.queue.working().items():
            s = self.reconciler.situation(key) if seconds > _STALLED else None
            if s and seconds > _STALLED + 4 * deadline(s.options):
                return f"a worker has been on {key} for {seconds:.0f} seconds"
        return None

    def _newest(self) -> Snapshot:
        assert self.snapshot
        return self.snapshot

    def _follow(self) -> None:
        next_resync = time.monotonic() + self.settings.resync
        while not self._stopped.is_set():
            if self._loading:
                self._load()
                self._loading = False
            self._last_round = time.monotonic()
            if not self._once and self._last_round >= next_resync:
                next_resync = self._last_round + self.settings.resync
                self._resync()
            pause = 30 if self._once else min(next_resync - time.monotonic(), 30)
            if self.sources.changed.is_set() or self.sources.changed.wait(pause):
                self._loading = True

    def _load(self) -> None:
        try:
            snapshot = self.sources.load()
        except NotFetchedYet:
            return
        except (GitsyncError, OSError) as error:
            self._keep_last_good(error)
        else:
            self._report(snapshot.problems, snapshot.commit)
            self._publish(snapshot)
            self.sources.prune(snapshot)

    def _keep_last_good(self, error: Exception) -> None:
        """The old snapshot goes on, with its repository marked as failing, which stops every uninstall."""
        self._report(tuple(problems_of(error)), None)
        if old := self.snapshot:
            root = old.profile_sources[0]
            self._publish(replace(old, sources={**old.sources, root: replace(old.sources[root], error=str(error))}))

    def _report(self, problems: tuple[Problem, ...], commit: str | None) -> None:
        if not self._once:  # `sync` prints them with its result
            for problem in problems:
                if problem not in self.problems:
                    log(logging.ERROR, str(problem), commit=commit)
            if self.problems and not problems:
                log(logging.INFO, "the fleet's sources are sound again", commit=commit)
        self.problems = problems

    def _publish(self, new: Snapshot) -> None:
        old, kubeconfig = self.snapshot, self.kubeconfig
        changed = changed_keys(old, new) if old else set()
        differs = (
            old is None or bool(changed) or _policy(old) != _policy(new) or kubeconfig is not self._kubeconfig_in_use
        )
        new = replace(new, serial=old.serial + differs if old else 0)
        if old is None:
            self._drift_due = {key for name in new.clusters for key in new.keys(name)}
        with self.reconciler.lock:
            if self._stopped.is_set():
                return
            self.snapshot = new
            if differs:
                self.clusters.update(new, kubeconfig)
                self.queue.groups = len(self.clusters.shard)
        if old:
            self._note_push(old, new, changed)
        waiting = self.board.unsettled()
        if not differs:
            self._enqueue(key for key, steps in waiting.items() if steps[0].fetch_since)
            return
        for key in changed:
            self._backoff.forget(key)
        self._given_up -= changed
        self._drift_due.update(key for key in changed if key.cluster in self.clusters.shard)  # as a late include's are
        self._enqueue(changed)
        self._enqueue(Key(key.cluster, *other) for key in changed for other in new.dependants.get(key.release, ()))
        self.queue.add(key for key in waiting if key not in self._backoff or key.cluster not in self.clusters.shard)
        everything = old is None or old.fleet != new.fleet or kubeconfig is not self._kubeconfig_in_use
        self._kubeconfig_in_use = kubeconfig
        for name in self.clusters.shard:
            if everything or (old and old.clusters.get(name) != new.clusters[name]):
                self._cluster_changed(name, None)

    def _note_push(self, old: Snapshot, new: Snapshot, changed: set[Key]) -> None:
        fetches = [state.fetched_at for name, state in new.sources.items() if state != old.sources.get(name)]
        for key in changed:
            if key.cluster in self.clusters.shard:
                self._pushed_at[key] = max(fetches, default=time.time())

    def _resync(self) -> None:
        self.reconciler.forget()
        if snapshot := self.snapshot:
            self._drift_due = {key for name in self.clusters.shard for key in snapshot.keys(name)}
        for link in self.clusters.started():
            link.resync()

    def _cluster_changed(self, cluster: str, release: ReleaseId | None) -> None:
        if release:
            key = Key(cluster, *release)
            self._enqueue([key, *self.board.waiting_for(key)])
            return
        if cluster in self.clusters.shard:
            self.queue.add(sorted(self.clusters.keys(self._newest(), cluster)), background=True)
        self._enqueue(
            key
            for key, steps in self.board.unsettled().items()
            if steps[0].code is Code.COUNTING or (steps[0].blocker and steps[0].blocker.cluster == cluster)
        )

    def _enqueue(self, keys: Iterable[Key]) -> None:
        self.queue.add([key for key in keys if key.cluster in self.clusters.shard])

    def _work(self) -> None:
        with contextlib.suppress(Closed):
            while True:
                with self.queue.take() as key:
                    if key not in self._given_up:
                        self._work_on(key)

    def _work_on(self, key: Key) -> None:
        step = self.reconciler.reconcile(key, self._drift_modes if key in self._drift_due else frozenset())
        if step is None:
            self._drift_due.discard(key)
            self._pushed_at.pop(key, None)
        if self._once and step and step.code in (Code.FAILED, Code.BACKOFF):
            self._given_up.add(key)
        self._schedule(key, step)
        if step is None:
            self._enqueue(other for other in self.board.waiting_for(key) if other != key)

    def _schedule(self, key: Key, step: Step | None) -> None:
        if step and step.code in (Code.FAILED, Code.VALUES_FROM):
            self.queue.add_after(key, self._backoff.next(key))
            return
        self._backoff.forget(key)
        if step is None or step.code in _ANNOUNCED:
            return
        if step.fetch_since:
            self.sources.refresh(step.fetch_from, step.fetch_since)
        if step.action is Action.WAIT and not self.reconciler.still_stands(step):
            self.queue.add([key])
        elif step.action is Action.WAIT or step.until:
            left = step.until - time.time() if step.until else LOOK_AGAIN
            self.queue.add_after(key, max(min(left, LOOK_AGAIN) if step.action is Action.WAIT else left, 0.01))

    def _happened(self, event: Event) -> None:
        self._enqueue(self.board.waiting_for(event.step.key) if event.result else ())
        if event.result == "done" and (pushed := self._pushed_at.pop(event.step.key, None)):
            self._hooks.on_applied(event.time - pushed)
        self._hooks.on_event(event)


def _policy(snapshot: Snapshot) -> tuple[object, ...]:
    """All that bears on decisions, apart from the claims."""
    profiles = {name: (profile.suspend, profile.rollout) for name, profile in snapshot.profiles.items()}
    return (snapshot.fleet, snapshot.clusters, profiles, snapshot.unreadable_profiles, snapshot.unreadable_clusters)
