"""Three helpers for work across threads: parallel requests, a queue with its own thread, and a shared cache."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 16  # the connections that are kept to each cluster


def side_by_side(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results in the order of the items. After an error no more are begun, and the first is raised."""
    if len(items := list(items)) <= 1:
        return list(map(request, items))
    with ThreadPoolExecutor(_AT_ONCE, "request") as pool:
        context = contextvars.copy_context()  # it says under which Lease they write
        return list(pool.map(lambda item: context.copy().run(request, item), items))


class Mailbox(Generic[T]):
    """Passes each item to `receive`, in order. Beyond `backlog` items, the oldest are dropped. Safe across threads."""

    def __init__(self, name: str, receive: Callable[[T], None], backlog: int) -> None:
        self._receive = receive
        self._changed = threading.Condition()  # guards the two fields below
        self._items: deque[T] = deque(maxlen=backlog)
        self._closed = False
        self._thread = threading.Thread(target=self._deliver, name=name, daemon=True)
        self._thread.start()

    def put(self, item: T) -> None:
        """Never blocks."""
        with self._changed:
            self._items.append(item)
            self._changed.notify()

    def close(self) -> None:
        """Has the thread end once it has delivered what is queued."""
        with self._changed:
            self._closed = True
            self._changed.notify()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _deliver(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items or self._closed)
                if not self._items:
                    return
                item = self._items.popleft()
            self._receive(item)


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
