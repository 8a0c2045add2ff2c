"""Folds a burst of calls into few."""

import threading
from collections.abc import Callable

from gitsync.base.clock import Clock


class Throttle:
    """Runs an action at once for the first call of a burst, and once more for all the rest. Safe across threads."""

    def __init__(self, action: Callable[[], None], pause: float, clock: Clock) -> None:
        self._action = action
        self._pause = pause
        self._clock = clock
        self._scheduled = threading.Lock()  # held from a call until its action begins
        self._last_run = -pause

    def call(self) -> None:
        if self._scheduled.acquire(blocking=False):
            self._clock.call_later(max(self._last_run + self._pause - self._clock.monotonic(), 0), self._run)

    def _run(self) -> None:
        self._last_run = self._clock.monotonic()
        self._scheduled.release()
        self._action()
