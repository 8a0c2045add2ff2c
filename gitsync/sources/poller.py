"""Fetches one source on a thread of its own: at its interval, and whenever it is poked."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from gitsync.base.logs import describe

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Reading(Generic[T]):
    """The last good value. Times are when a fetch *began*: it holds all that was pushed before then."""

    value: T | None = None
    fetched_at: float = 0
    tried_at: float = 0
    error: str | None = None


class Poller(Generic[T]):
    """Safe across threads. Pokes that arrive during a fetch fold into one more.

    With no `interval`, its thread ends at each success, and only a poke starts another.
    """

    def __init__(
        self, fetch: Callable[[], T], interval: float | None, retry: float, notify: Callable[[], None]
    ) -> None:
        self.reading: Reading[T] = Reading()  # replaced by the polling thread
        self._fetch = fetch
        self._interval = interval
        self._retry = retry
        self._notify = notify
        self._wake = threading.Condition()  # guards the fields below
        self._poked = self._has_thread = self._stopped = False
        self._fetching_since: float | None = None
        self.poke()

    @property
    def busy(self) -> bool:
        with self._wake:
            return not self._stopped and (self._poked or self._fetching_since is not None)

    def poke(self, unless_tried_since: float = float("inf")) -> None:
        with self._wake:
            if (self._fetching_since or self.reading.tried_at) >= unless_tried_since:
                return
            self._poked = True
            self._wake.notify()
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._poll, name="poller", daemon=True).start()

    def stop(self) -> None:
        with self._wake:
            self._stopped = True
            self._wake.notify()

    def _poll(self) -> None:
        while True:
            with self._wake:
                self._fetching_since = None
                pause = self._retry if self.reading.error else self._interval
                if pause is not None:
                    self._wake.wait_for(lambda: self._poked or self._stopped, pause)
                if self._stopped or (pause is None and not self._poked):
                    self._has_thread = False
                    return
                self._poked = False
                began = self._fetching_since = time.time()
            try:
                self.reading = Reading(self._fetch(), began, began)
            except Exception as error:
                self.reading = Reading(self.reading.value, self.reading.fetched_at, began, describe(error))
            self._notify()
