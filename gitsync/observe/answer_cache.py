"""A cache for answers that are costly to work out, and that several threads may want at once."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class AnswerCache:
    """Keeps one answer for each name. Safe across threads."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._answers: dict[Hashable, tuple[object, Any]] = {}  # each is guarded by the lock of its name

    def get(self, name: Hashable, basis: object, work_out: Callable[[], T]) -> T:
        """Returns the kept answer, or calls `work_out` if there is none or `basis` has changed.

        Other threads that ask for the same name wait meanwhile, so the work is done once.
        """
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._answers or self._answers[name][0] != basis:
                self._answers[name] = basis, work_out()
            answer: T = self._answers[name][1]
            return answer
