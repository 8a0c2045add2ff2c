"""Decides when each key is looked at. Pushes, watches, timers and resyncs only put jobs in the queue.

Nothing polls. After a look, a key that is not at rest says what should wake it, and costs nothing until then. The
methods that end in `_changed` may be called from any thread. Workers call `work_one`.
"""

import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Flag, auto
from typing import Protocol, TypeAlias

from gitsync.base.clock import Clock
from gitsync.base.sharing import shared
from gitsync.engine.publisher import SnapshotChange
from gitsync.engine.queue import Lane, WorkQueue
from gitsync.engine.waits import Anything, OnCluster, OnRelease, OnSource, Waits
from gitsync.model.snapshot import Key, ReleaseId
from gitsync.rules import trials
from gitsync.rules.findings import Wake
from gitsync.rules.needs import CountUninstalls, ReadCluster, Summary, WaveSummary
from gitsync.rules.situation import Situation


class Afresh(Flag):
    """What a look is to do again, although nothing about the release itself has changed."""

    DRIFT = auto()  # check for it
    HEALTH = auto()  # check that
    DISTURBED = auto()  # check the health of the objects that a watch has seen not ready
    FACTS = auto()  # gather the costly facts behind a wait or a hold
    RETRY = auto()  # try what met an error, without waiting for its back-off


@dataclass(frozen=True, slots=True)
class Resync:
    cluster: str


@dataclass(frozen=True, slots=True)
class SweepOf:
    cluster: str
    only_after_steps: bool = False  # only the keys that have had a step which no sweep has followed


Job: TypeAlias = Key | Summary | Resync | SweepOf

_SWEEP_AFTER_A_STEP = 10.0  # seconds; each step on the cluster puts it off again


class JobRunner(Protocol):
    """Does the jobs that the scheduler hands out. The engine is one."""

    @property
    def shard(self) -> frozenset[str]:
        """The clusters that this process looks after."""

    def keys(self, cluster: str) -> Iterable[Key]: ...

    def look(self, key: Key, afresh: Afresh) -> tuple[Situation, Wake] | None:
        """Takes what steps it can. Unless the key is at rest then, it says what is to wake it."""

    def sweep(self, cluster: str, only: Collection[Key] | None) -> Iterable[Key]:
        """Checks these keys, or all of the cluster's. Returns those that need a check of their own."""

    def sum_up(self, need: Summary) -> object: ...

    def resync(self, cluster: str) -> None: ...

    def fetch(self, sources: Iterable[str], since: float) -> None: ...

    def disconnect_all_but(self, clusters: set[str]) -> None:
        """Lets go of the clusters of other shards that no waiting key has read."""


class Scheduler:
    """With no `resync` interval, there are no sweeps either: each key is checked once, and when something changes."""

    def __init__(self, runner: JobRunner, workers: int, resync: float | None, clock: Clock) -> None:
        self.queue: WorkQueue[Job] = WorkQueue(workers, _cluster_of, clock)
        self._runner = runner
        self._resync = resync
        self._clock = clock
        self._waits = Waits()
        self._clusters: frozenset[str] = frozenset()  # of the whole fleet; replaced by the publisher's thread
        self._lock = threading.Lock()  # guards the three fields below
        self._afresh: dict[Key, Afresh] = {}
        self._unswept: dict[str, dict[Key, float]] = {}  # by cluster, when each key's last step is due a sweep
        self._reads: dict[Key, list[tuple[str, ...]]] = {}  # the other shards' clusters on which each wait rests

    def snapshot_changed(self, change: SnapshotChange) -> None:
        self.queue.add(self._waits.fire(*map(OnSource, change.fetched)))
        if change.new_commit:
            self.queue.add(self._waits.fire(Anything.COMMITTED))
        if not change.differs:
            return
        snapshot, shard = change.snapshot, self._runner.shard
        self.queue.groups = len(shard)
        self._add(change.keys, Afresh.DRIFT | Afresh.RETRY)
        dependants = (
            Key(key.cluster, *other) for key in change.keys for other in snapshot.dependants.get(key.release, ())
        )
        self._add(dependants, Afresh(0))
        self._add(trials.keys_that_vouch_for(snapshot, change.keys), Afresh(0))
        for cluster in sorted(change.clusters & shard):
            check = Afresh.DRIFT if cluster not in self._clusters and not self._resync else Afresh(0)
            self._add(self._runner.keys(cluster), Afresh.RETRY | check, Lane.BACKGROUND)
            self._sweep(cluster)
        self.queue.add(self._waits.fire(Anything.IN_THE_FLEET), Lane.BACKGROUND)
        known, self._clusters = self._clusters, frozenset(snapshot.clusters)
        for cluster in self._clusters - known:
            self._set_resync(cluster, least=0.5)  # spread out, or every cluster's would fall together

    def cluster_changed(self, cluster: str, release: ReleaseId | None) -> None:
        """A release's records, ledger entry or values have changed; or, for None, the cluster's trouble or Lease."""
        if release:
            key = Key(cluster, *release)
            self._add([key], Afresh(0))
            self.queue.add(self._waits.fire(key, OnRelease(release)))
            return
        if cluster in self._runner.shard:
            self._add(self._runner.keys(cluster), Afresh.RETRY, Lane.BACKGROUND)
            self._sweep(cluster)
        self.queue.add(self._waits.fire(OnCluster(cluster), Anything.ABOUT_A_CLUSTER), Lane.BACKGROUND)

    def wake(self, keys: Iterable[Key]) -> None:
        self._add(keys, Afresh(0))

    def object_changed(self, key: Key) -> None:
        """Queues a key whose health may have changed. In the background, so that changes yet to start go first."""
        self._add([key], Afresh.DISTURBED, Lane.BACKGROUND)

    def sweep_after(self, cluster: str, pause: float) -> None:
        if self._resync:
            self.queue.set_timer(SweepOf(cluster), self._clock.time() + pause)

    def sweep_soon(self, key: Key) -> None:
        """Has the key swept shortly after its step, to learn the health of a revision that nobody has waited for."""
        if self._resync:
            due = self._clock.time() + _SWEEP_AFTER_A_STEP
            with self._lock:
                self._unswept.setdefault(key.cluster, {})[key] = due
            self.queue.set_timer(SweepOf(key.cluster, only_after_steps=True), due)

    def let_go(self, keys: Iterable[Key]) -> None:
        """Has keys looked at once more whose clusters have left the shard, which ends their waits."""
        self.queue.add(sorted(keys), Lane.BACKGROUND)

    def look_again(self, keys: Iterable[Key]) -> None:
        self._add(keys, Afresh.FACTS)

    def work_one(self) -> None:
        """Waits for a job and does it. Raises `QueueClosed`."""
        with self.queue.take() as job:
            if isinstance(job, Key):
                self._look_at(job)
            elif isinstance(job, Resync):
                self._resync_cluster(job.cluster)
            elif isinstance(job, SweepOf):
                self._run_sweep(job)
            else:
                self.queue.add(self._waits.surprised_by(job, self._runner.sum_up(job)))
        if len(self._clusters) > len(self._runner.shard) and self.queue.idle():
            with self._lock:
                groups = {clusters for read in self._reads.values() for clusters in read}
            self._runner.disconnect_all_but(set().union(*groups))

    def _look_at(self, key: Key) -> None:
        with self._lock:
            afresh = self._afresh.pop(key, Afresh(0))
        with self._waits.looking_at(key):
            remaining = self._runner.look(key, afresh)
            if remaining:
                self._wait(*remaining)
            else:
                self._rest(key)

    def _wait(self, s: Situation, wake: Wake) -> None:
        self.queue.add(self._waits.replace(s.key, shared(wake), s.facts))
        # A time that had passed already is a back-off that `sync` does not retry.
        self.queue.set_timer(s.key, wake.at if wake.at and wake.at > s.now else None)
        if wake.sources:
            self._runner.fetch(wake.sources, wake.fetched_since)
        if len(s.snapshot.clusters) > len(self._runner.shard):
            with self._lock:
                self._reads[s.key] = _clusters_read(s)

    def _rest(self, key: Key) -> None:
        self._waits.replace(key, None, {})
        self.queue.set_timer(key, None)
        with self._lock:
            self._reads.pop(key, None)

    def _resync_cluster(self, cluster: str) -> None:
        if cluster not in self._clusters:
            return
        self._set_resync(cluster, least=0.9)
        self._runner.resync(cluster)
        if cluster in self._runner.shard:
            self._add(self._runner.keys(cluster), Afresh.FACTS, Lane.BACKGROUND)
            self._sweep(cluster)

    def _sweep(self, cluster: str) -> None:
        if self._resync:
            self.queue.add([SweepOf(cluster)], Lane.LAST)

    def _run_sweep(self, job: SweepOf) -> None:
        now = self._clock.time()
        with self._lock:
            unswept = self._unswept.pop(job.cluster, {})
            if too_young := {key: due for key, due in unswept.items() if due > now}:
                self._unswept[job.cluster] = too_young
        suspects = self._runner.sweep(job.cluster, unswept if job.only_after_steps else None)
        self._add(suspects, Afresh.DRIFT | Afresh.HEALTH, Lane.BACKGROUND)

    def _set_resync(self, cluster: str, least: float) -> None:
        if self._resync:
            self.queue.set_timer(Resync(cluster), self._clock.time() + self._clock.jitter(self._resync, least))

    def _add(self, keys: Iterable[Key], afresh: Afresh, lane: Lane = Lane.URGENT) -> None:
        shard = self._runner.shard
        ours = sorted(key for key in keys if key.cluster in shard)
        if afresh:
            with self._lock:
                for key in ours:
                    self._afresh[key] = self._afresh.get(key, afresh) | afresh
        self.queue.add(ours, lane)


def _cluster_of(job: Job) -> str:
    return job.cluster if isinstance(job, Key | Resync | SweepOf) else ""


def _clusters_read(s: Situation) -> list[tuple[str, ...]]:
    read = []
    for need, fact in s.facts.items():
        if isinstance(need, WaveSummary):
            read.append(need.clusters)
        elif isinstance(need, ReadCluster):
            read.append((need.cluster,))
        elif isinstance(need, CountUninstalls) and fact is None:  # a finished count lasts as long as its snapshot
            read.append(tuple(s.snapshot.clusters))
    return read
