"""The threads that take jobs from the queue."""

import contextlib
import itertools
import threading

from gitsync.engine.queue import QueueClosed
from gitsync.engine.scheduler import Scheduler
from gitsync.fleet.snapshot import Key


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
