"""Time and chance, behind one object, so that a test can supply its own."""

import random
import time
from collections.abc import Callable

from gitsync.base.alarms import Alarm


class Clock:
    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def call_later(self, seconds: float, action: Callable[[], None]) -> None:
        Alarm(action).set(seconds)

    def jitter(self, seconds: float, least: float = 0.8) -> float:
        """A random part of `seconds`, so that many clusters or replicas do not act in step. Never more than all."""
        return seconds * random.uniform(least, 1)
