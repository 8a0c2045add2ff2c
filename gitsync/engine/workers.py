"""The threads that take jobs from the queue, and the limit on the helm processes that may run besides them."""

import contextlib
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterable

from gitsync.engine.queue import QueueClosed
from gitsync.engine.scheduler import Scheduler
from gitsync.model.snapshot import Key


class Workers:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._numbers = itertools.count()
        self._own = threading.local()

    def start(self, count: int) -> None:
        for number in itertools.islice(self._numbers, count):
            threading.Thread(target=self._work, name=f"worker-{number}", daemon=True).start()

    def step_aside(self, key: Key) -> None:
        """Starts a worker in place of the calling one, which is about to wait long and ends with its job."""
        if not self._own.is_replaced:
            self._own.is_replaced = True
            self._scheduler.queue.set_aside(key)
            self.start(1)

    def _work(self) -> None:
        self._own.is_replaced = False
        with contextlib.suppress(QueueClosed):
            while not self._own.is_replaced:
                self._scheduler.work_one()


class WaitingRoom:
    """One tenant gets at most its `share`. `wake` gets the keys that were turned away, oldest first, once they fit."""

    def __init__(self, size: int, wake: Callable[[Iterable[Key]], None], share: int | None = None) -> None:
        self.share = share or size
        self._size = size
        self._wake = wake
        self._lock = threading.Lock()  # guards the two fields below, which have each key's tenant
        self._inside: dict[Key, str | None] = {}
        self._turned_away: dict[Key, str | None] = {}

    def enter(self, key: Key, tenant: str | None = None) -> bool:
        with self._lock:
            if key in self._inside or self._has_room(Counter(self._inside.values()), tenant):
                self._inside[key] = tenant
                self._turned_away.pop(key, None)
                return True
            self._turned_away[key] = tenant
            return False

    def leave(self, key: Key, *, keep_its_turn: bool) -> None:
        next_ones = []
        with self._lock:
            self._inside.pop(key, None)
            if not keep_its_turn:
                self._turned_away.pop(key, None)
            taken = Counter(self._inside.values())
            for waiting, tenant in self._turned_away.items() if taken.total() < self._size else ():
                if self._has_room(taken, tenant):
                    next_ones.append(waiting)
                    taken[tenant] += 1
        if next_ones:
            self._wake(next_ones)

    def _has_room(self, taken: Counter[str | None], tenant: str | None) -> bool:
        return taken.total() < self._size and taken[tenant] < self.share
