"""A de-duplicating work queue that is fair between groups (clusters). Safe across threads."""

import contextlib
import heapq
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import IntEnum
from typing import Generic, TypeVar

from gitsync.base.clock import Clock

K = TypeVar("K", bound=Hashable)


class QueueClosed(Exception):
    pass


class Lane(IntEnum):
    """A lane is served only when those before it have nothing for a worker."""

    URGENT = 0
    BACKGROUND = 1
    LAST = 2


class WorkQueue(Generic[K]):
    def __init__(self, workers: int, group: Callable[[K], str], clock: Clock) -> None:
        self._workers = workers
        self._group = group
        self._clock = clock
        self._changed = threading.Condition()  # guards all fields below
        # For each lane: group -> its keys in order. A key is in at most one, and never while it is being worked.
        self._lanes: tuple[dict[str, dict[K, None]], ...] = tuple({} for _ in Lane)
        self._working: dict[K, float] = {}  # key -> since when
        self._aside: set[K] = set()  # those of them whose worker has been replaced
        self._again: dict[K, Lane] = {}  # added while being worked
        self._due: dict[K, float] = {}  # at most one timer a key; `_timers` may hold outdated ones
        self._timers: list[tuple[float, int, K]] = []
        self._timers_set = 0
        self._closed = False
        self.groups = 1  # how many groups share the workers
        self.finished = 0

    def add(self, keys: Iterable[K], lane: Lane = Lane.URGENT) -> None:
        if not (keys := list(keys)):  # as after most looks, which then need not queue for the lock
            return
        with self._changed:
            for key in keys:
                self._add(key, lane)

    def set_timer(self, key: K, due: float | None) -> None:
        """Adds the key at that time, instead of at any that was set before. None only cancels."""
        with self._changed:
            if due is None:
                self._due.pop(key, None)
            elif due != self._due.get(key):
                self._due[key] = due
                self._timers_set += 1
                heapq.heappush(self._timers, (due, self._timers_set, key))
                self._changed.notify()

    @contextlib.contextmanager
    def take(self) -> Iterator[K]:
        """Blocks until there is a key, which nobody else gets until the block ends. Raises `QueueClosed`."""
        with self._changed:
            while True:
                if self._closed:
                    raise QueueClosed
                self._fire_timers()
                if (key := self._next()) is not None:
                    break
                self._changed.wait(self._timers[0][0] - self._clock.time() if self._timers else None)
            self._working[key] = self._clock.monotonic()
            if self._timers or any(self._lanes):
                self._changed.notify()  # someone has to keep the timers, and take what is left
        try:
            yield key
        finally:
            with self._changed:
                del self._working[key]
                self._aside.discard(key)
                self.finished += 1
                if key in self._again:
                    self._add(key, self._again.pop(key))

    def set_aside(self, key: K) -> None:
        """The key is still being worked, but no longer takes up one of the workers."""
        with self._changed:
            self._aside.add(key)
            self._changed.notify()

    @property
    def workers_busy(self) -> int:
        with self._changed:
            return len(self._working) - len(self._aside)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def __len__(self) -> int:
        with self._changed:
            return sum(len(keys) for lane in self._lanes for keys in lane.values())

    def idle(self) -> bool:
        """True when no key is ready or being worked. Timers that are not due yet do not count."""
        with self._changed:
            self._fire_timers()
            return not self._working and not any(self._lanes)

    def working(self) -> dict[K, float]:
        """The keys being worked, and for how long."""
        with self._changed:
            return {key: self._clock.monotonic() - since for key, since in self._working.items()}

    def _add(self, key: K, lane: Lane) -> None:
        if key in self._working:
            self._again[key] = min(lane, self._again.get(key, lane))
            return
        group = self._group(key)
        if any(key in sooner.get(group, ()) for sooner in self._lanes[: lane + 1]):
            return
        for later in self._lanes[lane + 1 :]:
            if key in later.get(group, ()):
                del later[group][key]
                if not later[group]:
                    del later[group]
        self._lanes[lane].setdefault(group, {})[key] = None
        self._changed.notify()

    def _fire_timers(self) -> None:
        while self._timers and self._timers[0][0] <= self._clock.time():
            due, _, key = heapq.heappop(self._timers)
            if self._due.get(key) == due:
                del self._due[key]
                self._add(key, Lane.URGENT)

    def _next(self) -> K | None:
        """Groups take turns. One that has a worker gets more only while some stay free for those with none."""
        busy = Counter(map(self._group, self._working.keys() - self._aside))
        reserved = min(self.groups - len(busy), self._workers // 2)
        spare = self._workers - busy.total() > reserved
        for lane in self._lanes:
            for group, keys in lane.items():
                if spare or group not in busy:
                    key = next(iter(keys))
                    del keys[key], lane[group]
                    if keys:
                        lane[group] = keys
                    return key
        return None
