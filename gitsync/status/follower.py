"""A thread that runs a function after each change of the status, with pauses that limit its share of the CPU."""

import threading
import time
from collections.abc import Callable

from gitsync.base.logs import describe

_SETTLE = 0.3  # seconds, so that a burst of changes costs one round
_REST_FOR_EACH_SECOND_OF_CPU = 10
_AFTER_A_FAULT = 30


class Follower:
    """`one_round` returns the seconds after which it wants another although nothing changes, or None."""

    def __init__(self, name: str, one_round: Callable[[], float | None], longest_rest: float = 5) -> None:
        self._one_round = one_round
        self._longest_rest = longest_rest
        self._last_round: Callable[[], object] = lambda: None
        self._changed, self._stopped = threading.Event(), threading.Event()
        self._changed.set()
        self._thread = threading.Thread(target=self._follow, name=name, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """Never blocks."""
        if not self._changed.is_set():
            self._changed.set()

    def stop(self) -> None:
        self._stopped.set()
        self._changed.set()

    def join(self, seconds: float) -> None:
        """After `stop`, waits for a round that is under way."""
        self._thread.join(seconds)

    def finish(self, last_round: Callable[[], object], seconds: float) -> None:
        """Stops, but for one more round on its thread. Waits so long for that."""
        self._last_round = last_round
        self.stop()
        self.join(seconds)

    def _follow(self) -> None:
        patience, rest = None, _SETTLE
        while True:
            self._changed.wait(patience)
            if self._stopped.wait(rest):
                self._last_round()
                return
            self._changed.clear()
            began = time.thread_time()
            try:
                patience = self._one_round()
            except Exception as error:  # what only tells of the work must not end it
                describe(error)
                patience = _AFTER_A_FAULT
            rest = min(max(_SETTLE, (time.thread_time() - began) * _REST_FOR_EACH_SECOND_OF_CPU), self._longest_rest)
