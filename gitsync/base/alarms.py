"""Runs actions at set times, on threads that they all share. So a thousand clusters that wait cost no thread.

An action may block, on a server that hangs. It then keeps its thread, and delays no other by more than `_LATEST`.
"""

import heapq
import itertools
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

_USUALLY_BUSY = 24  # threads; many more would starve each other, whenever all of them want the interpreter
_LATEST = 1.0  # seconds; an action that has waited so long for one of those gets another
_MOST_IDLE = 4

_Entry: TypeAlias = "tuple[float, int, Alarm]"  # when it is due, and a number that breaks ties


class Alarm:
    """Runs its action once for each time that it is set. Safe across threads."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action
        # The timetable's lock guards these two.
        self.entry: _Entry | None = None
        self._is_hurried = False

    def set(self, seconds: float) -> None:
        with _timetable.lock:
            _timetable.enter(self, 0 if self._is_hurried else seconds)
            self._is_hurried = False

    def hurry(self) -> None:
        """Has it go off now; or, if it is not set, as soon as it is."""
        with _timetable.lock:
            if self.entry is None:
                self._is_hurried = True
            elif self.entry[0] > time.monotonic():
                _timetable.enter(self, 0)


def soon(action: Callable[[], None]) -> None:
    Alarm(action).set(0)


class _Timetable:
    """Its idle threads wait for the next alarm. The last one to take an alarm first starts another thread."""

    def __init__(self) -> None:
        self.lock = threading.Condition(threading.Lock())  # guards the fields below
        self._entries: list[_Entry] = []  # a heap; one that is no longer its alarm's `entry` is void
        self._numbers = itertools.count()
        self._idle = self._busy = 0

    def enter(self, alarm: Alarm, seconds: float) -> None:
        """The caller holds the lock."""
        alarm.entry = time.monotonic() + seconds, next(self._numbers), alarm
        heapq.heappush(self._entries, alarm.entry)
        if not self._idle:
            self._idle = 1
            self._start_a_thread()
        elif self._entries[0] is alarm.entry:
            self.lock.notify()

    def _start_a_thread(self) -> None:
        threading.Thread(target=self._work, name="alarms", daemon=True).start()

    def _work(self) -> None:
        while True:
            with self.lock:
                action, was_the_last = self._wait_for_the_next().action, self._idle == 1
                self._idle, self._busy = max(self._idle - 1, 1), self._busy + 1
                self.lock.notify()  # another may have been waiting for a later entry
            if was_the_last:
                self._start_a_thread()
            action()
            del action  # or an idle thread would keep a cluster that has left
            with self.lock:
                self._busy -= 1
                if self._idle == _MOST_IDLE:
                    self.lock.notify()
                    return
                self._idle += 1

    def _wait_for_the_next(self) -> Alarm:
        while True:
            while self._entries and self._entries[0] is not self._entries[0][2].entry:
                heapq.heappop(self._entries)
            patience = _LATEST if self._busy >= _USUALLY_BUSY else 0
            left = self._entries[0][0] + patience - time.monotonic() if self._entries else None
            if left is not None and left <= 0:
                alarm = heapq.heappop(self._entries)[2]
                alarm.entry = None
                return alarm
            self.lock.wait(left)


_timetable = _Timetable()
