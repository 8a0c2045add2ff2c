"""Hears of a push to a repository on this machine at once, by watching its refs."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from watchdog.events import (
    DirCreatedEvent,
    FileCreatedEvent,
    FileDeletedEvent,
    FileMovedEvent,
    FileSystemEvent,
    FileSystemEventHandler,
)
from watchdog.observers import Observer

# Not open and close events: our own fetch raises those, and would trigger itself for ever.
_WRITES: list[type[FileSystemEvent]] = [FileMovedEvent, FileCreatedEvent, FileDeletedEvent, DirCreatedEvent]


class PushWatch(FileSystemEventHandler):
    def __init__(self, git_dir: Path, on_push: Callable[[], None]) -> None:
        self._on_push = on_push
        self._observer = Observer()
        with contextlib.suppress(OSError):  # out of inotify watches, say
            self._observer.schedule(self, str(git_dir / "refs"), recursive=True, event_filter=_WRITES)
            self._observer.schedule(self, str(git_dir), event_filter=[FileMovedEvent])  # packed-refs, HEAD
            self._observer.start()

    def on_any_event(self, event: FileSystemEvent) -> None:
        if not str(event.dest_path or event.src_path).endswith((".lock", "/index")):
            self._on_push()

    def stop(self) -> None:
        self._observer.stop()
