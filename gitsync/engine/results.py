"""Where each key stands and what was done lately, for the logs, `sync` and the page. Safe across threads."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from gitsync.base.errors import Problem
from gitsync.base.logs import log
from gitsync.fleet.snapshot import Key
from gitsync.objects.diff import Change
from gitsync.rules.steps import Action, Code, Step

# Said once for the whole cluster, or over in a moment.
_UNLOGGED = {
    Code.CONNECTING, Code.CLUSTER_UNREACHABLE, Code.DUPLICATE_CLUSTER, Code.WRONG_CLUSTER, Code.LEASE_HELD,
    Code.FETCHING, Code.COUNTING, Code.FAILED,
}  # fmt: skip
_LEVELS = {Action.ERROR: logging.ERROR, Action.HOLD: logging.WARNING, Action.CONFLICT: logging.WARNING}


@dataclass(frozen=True, slots=True)
class Event:
    time: float
    commit: str
    step: Step
    result: str | None = None  # done or failed; None for a step that does nothing
    error: str | None = None
    changes: tuple[Change, ...] = ()


class Board:
    def __init__(self, on_event: Callable[[Event], None]) -> None:
        self._on_event = on_event
        self._lock = threading.Lock()
        self._steps: dict[Key, tuple[Step, ...]] = {}
        self._drift: dict[Key, Problem] = {}
        self._blocked: dict[Key, set[Key]] = {}
        self._events: deque[Event] = deque(maxlen=500)

    def settle(self, key: Key, steps: tuple[Step, ...], commit: str) -> None:
        """What remains for a key. Only what is new is logged."""
        with self._lock:
            before = self._steps.pop(key, ())
            for step in before:
                if step.blocker and (blocked := self._blocked.get(step.blocker)) is not None:
                    blocked.discard(key)
                    if not blocked:
                        del self._blocked[step.blocker]
            if steps:
                self._steps[key] = steps
            for step in steps:
                if step.blocker:
                    self._blocked.setdefault(step.blocker, set()).add(key)
        said = {(step.code, step.reason, step.profile) for step in before}
        for step in steps:
            if step.code not in _UNLOGGED and (step.code, step.reason, step.profile) not in said:
                self.record(Event(time.time(), commit, step))

    def record(self, event: Event) -> None:
        step = event.step
        with self._lock:
            self._events.append(Event(event.time, event.commit, step, event.result, event.error))
        log(
            logging.ERROR if event.error else _LEVELS.get(step.action, logging.INFO),
            event.error or step.message,
            action=step.action,
            result=event.result,
            cluster=step.key.cluster,
            release="/".join(step.key.release),
            commit=event.commit,
            code=step.code,
        )
        self._on_event(event)

    def note_drift(self, key: Key, drift: Problem | None, commit: str) -> None:
        with self._lock:
            before = self._drift.pop(key, None)
            if drift:
                self._drift[key] = drift
        if drift and drift != before:
            release = "/".join(key.release)
            message = drift.message.removeprefix(f"{key} ")
            log(logging.WARNING, message, cluster=key.cluster, release=release, commit=commit, code=Code.DRIFT)

    def unsettled(self) -> dict[Key, tuple[Step, ...]]:
        with self._lock:
            return dict(self._steps)

    def drift(self) -> dict[Key, Problem]:
        with self._lock:
            return dict(self._drift)

    def events(self) -> list[Event]:
        with self._lock:
            return list(self._events)

    def waiting_for(self, key: Key) -> list[Key]:
        with self._lock:
            return [*self._blocked.get(key, ()), *self._blocked.get(key.on(""), ())]
