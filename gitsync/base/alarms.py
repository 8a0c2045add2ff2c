"""Runs actions at set times, on threads that they all share. So a thousand clusters that wait cost no thread.

An action may block, on a server that hangs. It then keeps its thread, and delays no other by more than `_LATEST`.
Nothing here takes a lock: on a busy interpreter, threads that queue for one get through only a few times a second.
"""

import contextlib
import heapq
import itertools
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeAlias

_USUALLY_BUSY = 48  # threads; many more would only starve each other
_LATEST = 2.0  # seconds; an action that has waited so long for one of those gets another
_MOST_IDLE = 8

Action: TypeAlias = Callable[[], None]
_Entry: TypeAlias = "tuple[float, int, Alarm]"  # when it is due, and a number that breaks ties


class Alarm:
    """Runs its action once for each time that it is set. Safe across threads."""

    def __init__(self, action: Action) -> None:
        self.action = action
        # The keeper's own.
        self.entry: _Entry | None = None
        self.is_hurried = False

    def set(self, seconds: float) -> None:
        _keeper.tell(partial(_keeper.enter, self, time.monotonic() + seconds))

    def hurry(self) -> None:
        """Has it go off now; or, if it is not set, as soon as it is."""
        _keeper.tell(partial(_keeper.hurry, self))


def soon(action: Action) -> None:
    Alarm(action).set(0)


class _Keeper:
    """One thread that keeps the times, and hands each action to a runner. Other threads only `tell` it."""

    def __init__(self) -> None:
        self._busy = self._idle = 0  # runners
        self._entries: list[_Entry] = []  # a heap; one that is no longer its alarm's `entry` is void
        self._numbers = itertools.count()
        self._told: SimpleQueue[Action] = SimpleQueue()
        self._to_run: SimpleQueue[Action | None] = SimpleQueue()  # None ends a runner
        self._tellings = itertools.count()

    def tell(self, what: Action) -> None:
        self._told.put(what)
        if next(self._tellings) == 0:
            threading.Thread(target=self._keep, name="alarms", daemon=True).start()

    def enter(self, alarm: Alarm, due: float) -> None:
        alarm.entry = time.monotonic() if alarm.is_hurried else due, next(self._numbers), alarm
        alarm.is_hurried = False
        heapq.heappush(self._entries, alarm.entry)

    def hurry(self, alarm: Alarm) -> None:
        if alarm.entry is None:
            alarm.is_hurried = True
        elif alarm.entry[0] > (now := time.monotonic()):
            self.enter(alarm, now)

    def _keep(self) -> None:
        while True:
            pause = self._hand_out_what_is_due()
            with contextlib.suppress(Empty):
                self._told.get(timeout=pause)()

    def _hand_out_what_is_due(self) -> float | None:
        """Returns the seconds until there may be more."""
        while True:
            while not self._told.empty():  # a runner may have come free
                self._told.get()()
            if not self._entries:
                return None
            due, _, alarm = entry = self._entries[0]
            left = due + (_LATEST if self._busy >= _USUALLY_BUSY else 0) - time.monotonic()
            if entry is alarm.entry and left > 0:
                return left
            if heapq.heappop(self._entries) is alarm.entry:
                alarm.entry = None
                self._hand_out(alarm.action)

    def _hand_out(self, action: Action) -> None:
        self._to_run.put(action)
        self._busy += 1
        if self._idle:
            self._idle -= 1
        else:
            threading.Thread(target=self._run, name="alarm", daemon=True).start()

    def _run(self) -> None:
        while action := self._to_run.get():
            action()
            del action  # or an idle thread would keep a cluster that has left
            self.tell(self._one_is_done)

    def _one_is_done(self) -> None:
        self._busy -= 1
        if self._idle < _MOST_IDLE:
            self._idle += 1
        else:
            self._to_run.put(None)


_keeper = _Keeper()
