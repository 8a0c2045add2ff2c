"""Limits how many helm processes may sit and wait for pods. Safe across threads."""

import threading
from collections.abc import Callable, Iterable
from itertools import islice

from gitsync.fleet.snapshot import Key


class WaitingRoom:
    """`wake` gets the keys that were turned away, oldest first, when there is room for them."""

    def __init__(self, size: int, wake: Callable[[Iterable[Key]], None]) -> None:
        self.size = size
        self._wake = wake
        self._lock = threading.Lock()  # guards the two fields below
        self._inside: set[Key] = set()
        self._turned_away: dict[Key, None] = {}

    def enter(self, key: Key) -> bool:
        with self._lock:
            if key in self._inside or len(self._inside) < self.size:
                self._inside.add(key)
                self._turned_away.pop(key, None)
                return True
            self._turned_away[key] = None
            return False

    def leave(self, key: Key, *, keep_its_turn: bool) -> None:
        with self._lock:
            self._inside.discard(key)
            if not keep_its_turn:
                self._turned_away.pop(key, None)
            next_ones = list(islice(self._turned_away, self.size - len(self._inside)))
        if next_ones:
            self._wake(next_ones)
