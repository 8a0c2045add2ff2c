"""A release's past, for the page: Helm's revisions from its cluster, and its entries in the journal."""

import contextlib
import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import lru_cache

from gitsync.base.errors import GitsyncError
from gitsync.engine.cluster_watch import ClusterWatch
from gitsync.engine.engine import Engine
from gitsync.model.cluster_state import History
from gitsync.model.filters import Filters
from gitsync.model.manifests import Json
from gitsync.model.snapshot import Key
from gitsync.release.public_values import PublicValues
from gitsync.status.history import change_lines, document, read_log
from gitsync.status.journal.audit import headline, read_audit

_MOST_ENTRIES = 200
_KEPT_FOR = 10  # seconds at most, since a fault that passes leaves an answer with gaps
_NO_GLOB = re.compile(r"[-.a-z0-9]+")


class NoSuchRelease(GitsyncError):
    def __init__(self) -> None:
        super().__init__("this gitsync looks after no such release")


class Histories:
    """Safe across threads."""

    def __init__(self, engine: Callable[[], Engine]) -> None:
        self._engine = engine
        # Three of the server's four threads, so that a cluster or a forge that hangs cannot keep a probe out.
        self._turns_at_clusters = threading.BoundedSemaphore(2)
        self._turns_at_the_journal = threading.BoundedSemaphore(1)
        self._read = lru_cache(maxsize=16)(self._read_afresh)

    def revisions(self, key: Key) -> Json:
        """The document of `gitsync log`, with each revision's changes also as the lines that `--verbose` prints."""
        engine = self._engine()
        watch, snapshot = engine.clusters.connected.get(key.cluster), engine.publisher.snapshot
        if not (watch and snapshot and key.cluster in engine.shard and key in engine.keys(key.cluster)):
            raise NoSuchRelease
        if watch.trouble:
            raise GitsyncError(f"its cluster cannot be seen: {watch.trouble.reason}")
        with _turn(self._turns_at_clusters):
            history = watch.fleet_state.records.history(key.release)
            return self._read(key, history, watch, time.monotonic() // _KEPT_FOR)

    def journal(self, key: Key) -> Json:
        """The document of `gitsync audit`, with only the newest entries. The release may be gone by now."""
        engine = self._engine()
        snapshot = engine.publisher.snapshot
        if not engine.settings.journal:
            raise GitsyncError("this gitsync keeps no journal; name one in its settings")
        if not (snapshot and key.cluster in engine.shard and all(map(_NO_GLOB.fullmatch, key))):
            raise NoSuchRelease
        with _turn(self._turns_at_the_journal):
            found = read_audit(engine.settings, Filters((str(key),)))
        entries = [entry for _, line in found.lines if (entry := json.loads(line)).get("fleet") == snapshot.fleet.name]
        return {
            "version": 1,
            "errors": list(map(asdict, found.errors)),
            "entries": [entry | {"headline": headline(entry)} for entry in entries[-_MOST_ENTRIES:]],
            "older": len(entries[:-_MOST_ENTRIES]),
        }

    def _read_afresh(self, key: Key, history: History, watch: ClusterWatch, _period: float) -> Json:
        engine = self._engine()
        values = PublicValues(engine.observer.snapshot, engine.renderer, engine.sources.past, watch.client)
        revisions = read_log(key, history, watch.fleet_state.records, engine.sources.blame, values)
        found = document({key: revisions})
        for revision in found["releases"][0]["revisions"]:
            revision["lines"] = change_lines(revision, verbose=True)
        return found


@contextlib.contextmanager
def _turn(turns: threading.BoundedSemaphore) -> Iterator[None]:
    if not turns.acquire(blocking=False):
        raise GitsyncError("other histories are being read; try again")
    try:
        yield
    finally:
        turns.release()
