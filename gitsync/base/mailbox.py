"""A queue with a thread of its own, so that a slow receiver delays no sender."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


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
