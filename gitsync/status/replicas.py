"""What the replicas of a shard tell each other, through the clusters: they have no other way to meet."""

import contextlib
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from gitsync.base.errors import GitsyncError
from gitsync.base.logs import log
from gitsync.engine.cluster_watch import CONNECTING, ClusterWatch
from gitsync.engine.engine import Engine
from gitsync.kube.api import KubeError
from gitsync.model.manifests import Json
from gitsync.status import shared_rows
from gitsync.status.follower import Follower
from gitsync.status.overview import Overview, View
from gitsync.status.rows import StatusRow

_BETWEEN_WRITES = 1.0  # seconds, to one cluster
_AFTER_A_REFUSAL = 60.0
_AT_THE_END = 2.0
_LONGEST_REST = 30.0  # after a round in which the rows of hundreds of clusters have changed


class Replicas:
    """Writes a report to each cluster whose Lease this process holds. Safe across threads.

    One replica speaks for the shard: the one that holds its first cluster. That cluster's report also has what the
    forge and the chat have been told, so that neither a restart nor another replica says it again.
    """

    def __init__(self, engine: Callable[[], Engine], overview: Overview) -> None:
        self._engine = engine
        self._overview = overview
        self._pool = ThreadPoolExecutor(8, "report")
        self._lock = threading.Lock()  # guards the fields below; nothing is sent under it
        self._told: Json = {"at": 0}
        self._spoke, self._is_closed = True, False
        self._their_news: object = None
        self._drafts: dict[str, tuple[object, Json]] = {}
        self._writes: dict[str, Future[None]] = {}
        self._not_before: dict[str, float] = {}
        self._refused: set[str] = set()
        self.follower = Follower("replicas", self._share, _LONGEST_REST)

    def speaks(self, view: View) -> bool:
        """Whether this replica is the one that tells the forge and the chats.

        While no cluster has a holder, as when all are down, the replica that spoke last goes on.
        """
        with self._lock:
            if first := self._first_with_a_holder(view):
                self._spoke = bool(first.access.writing_since)
            return self._spoke and CONNECTING not in view.troubles.values()

    def told(self, whom: str) -> Json:
        with self._lock:
            self._learn_what_was_told()
            return dict(self._told.get(whom, {}))

    def note_told(self, whom: str, what: Json) -> None:
        with self._lock:
            if what != self._told.get(whom, {}):
                self._told = self._told | {whom: dict(what), "at": max(time.time(), self._told["at"] + 0.001)}
                self._not_before = {name: at for name, at in self._not_before.items() if name in self._refused}
                self.follower.wake()

    def pass_on_a_webhook(self) -> None:
        """Has each other holder fetch. It need not know of the push, if a Service chose this replica."""
        watches = self._engine().clusters.connected
        holders = {
            w.access.other_holder: w for name, w in watches.items() if name in self._engine().shard and not w.trouble
        }
        for holder, watch in holders.items():
            if holder:
                self._pool.submit(_ask_to_fetch, watch)

    def close(self) -> None:
        """Writes what is due, while the Leases are still ours."""
        self.follower.stop()
        with self._lock:
            under_way = list(self._writes.values())
        wait(under_way, _AT_THE_END)
        if self._told["at"]:
            self._not_before = {}
            self._share()
            wait(list(self._writes.values()), _AT_THE_END)
        with self._lock:  # the follower may still be in its last round
            self._is_closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _share(self) -> float | None:
        if not (view := self._overview.view()):
            return None
        engine, events, pauses = self._engine(), defaultdict(list), []
        for event in self._overview.events(view):
            events[event["cluster"]].append(event)
        with self._lock:
            self._learn_what_was_told()
            first = self._first_with_a_holder(view)
            self._keep_up_with(first)
            for name, rows in view.by_cluster.items():
                watch = engine.clusters.connected.get(name)
                if watch and watch.access.writing_since and not watch.trouble:
                    report = self._draft(name, rows, events[name]) | {"holder": watch.fleet_state.lease.identity}
                    if watch is first:
                        report |= {"told": self._told, "news": [view.snapshot.commit, view.snapshot.serial]}
                    if report != watch.fleet_state.report.content:
                        pauses.append(self._write_soon(name, watch, report))
        return min(pauses, default=None)

    def _draft(self, cluster: str, rows: list[StatusRow], events: list[Json]) -> Json:
        if self._drafts.get(cluster, (None,))[0] != (rows, events):
            self._drafts[cluster] = (rows, events), shared_rows.report_of(rows, events)
        return self._drafts[cluster][1]

    def _write_soon(self, cluster: str, watch: ClusterWatch, report: Json) -> float:
        """Returns the seconds after which to see whether it has been written."""
        now, last = time.monotonic(), self._writes.get(cluster)
        if now >= self._not_before.get(cluster, 0) and (last is None or last.done()) and not self._is_closed:
            self._not_before[cluster] = now + _BETWEEN_WRITES
            self._writes[cluster] = self._pool.submit(self._write, cluster, watch, report)
        return max(self._not_before.get(cluster, 0) - now, _BETWEEN_WRITES / 2)

    def _write(self, cluster: str, watch: ClusterWatch, report: Json) -> None:
        try:
            watch.fleet_state.report.store(report)
        except KubeError as error:
            if error.status in (403, 413, 422):
                with self._lock:
                    is_news, self._refused = cluster not in self._refused, self._refused | {cluster}
                    self._not_before[cluster] = time.monotonic() + _AFTER_A_REFUSAL
                if is_news:
                    log(logging.WARNING, f"other replicas are not told what this one knows: {error}", cluster=cluster)

    def _first_with_a_holder(self, view: View) -> ClusterWatch | None:
        watches = self._engine().clusters.connected
        seen = (watches[name] for name, trouble in view.troubles.items() if not trouble and name in watches)
        return next((watch for watch in seen if watch.access.writing_since or watch.access.other_holder), None)

    def _learn_what_was_told(self) -> None:
        engine = self._engine()
        for name, watch in engine.clusters.connected.items():
            told = watch.fleet_state.report.content.get("told")
            if told and name in engine.shard and told["at"] > self._told["at"]:
                self._told = told

    def _keep_up_with(self, first: ClusterWatch | None) -> None:
        """Fetches when the speaker has seen a push, so that this page does not lag by a poll."""
        news = shared_rows.of_the_holder(self._engine().clusters, first.cluster.name).get("news") if first else None
        if news and news != self._their_news:
            self._their_news = news
            self._engine().sources.refresh_repositories()


def _ask_to_fetch(watch: ClusterWatch) -> None:
    with contextlib.suppress(GitsyncError):  # then the poll finds it
        watch.fleet_state.controls.ask_to_fetch()
