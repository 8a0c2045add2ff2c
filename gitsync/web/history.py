"""A release's history for the page. It is the one answer that needs a cluster."""

import threading
from collections.abc import Callable
from functools import lru_cache

from gitsync.base.errors import GitsyncError
from gitsync.engine.cluster_watch import ClusterWatch
from gitsync.engine.engine import Engine
from gitsync.fleet.snapshot import Key
from gitsync.observe.revision_log import read_log
from gitsync.report import log
from gitsync.report.plan import Json
from gitsync.rules.cluster_state import History

_AT_ONCE = 2  # of the server's four threads, so that a cluster that hangs cannot keep a probe out


class NoSuchRelease(GitsyncError):
    pass


class Histories:
    """Safe across threads."""

    def __init__(self, engine: Callable[[], Engine]) -> None:
        self._engine = engine
        self._places = threading.BoundedSemaphore(_AT_ONCE)
        self._read = lru_cache(maxsize=16)(self._read_afresh)

    def of(self, key: Key) -> Json:
        """The document of `gitsync log`, with each revision's changes also as the lines that it prints."""
        engine = self._engine()
        watch, snapshot = engine.clusters.connected.get(key.cluster), engine.publisher.snapshot
        if not (watch and snapshot and key.cluster in engine.shard and key in engine.keys(key.cluster)):
            raise NoSuchRelease("this gitsync looks after no such release")
        if watch.trouble:
            raise GitsyncError(f"its cluster cannot be seen: {watch.trouble.reason}")
        if not self._places.acquire(blocking=False):
            raise GitsyncError("other histories are being read; try again")
        try:
            return self._read(key, watch.fleet_state.records.history(key.release), watch)
        finally:
            self._places.release()

    def _read_afresh(self, key: Key, history: History, watch: ClusterWatch) -> Json:
        revisions = read_log(key, history, watch.client, watch.fleet_state.records, self._engine().sources.blame)
        document = log.document({key: revisions})
        for revision in document["releases"][0]["revisions"]:
            revision["lines"] = log.change_lines(revision)
        return document
