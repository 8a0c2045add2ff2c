"""Where each key stands, for `sync` and the page. Safe across threads."""

import threading
from collections import Counter

from gitsync.base.errors import Problem
from gitsync.engine.events import DriftFound, Sink, StepStopped, StepTaken
from gitsync.fleet.snapshot import Key
from gitsync.rules.codes import Code
from gitsync.rules.needs import Health
from gitsync.rules.steps import Step

# Said once for the whole cluster, said by the step that failed, or over in a moment.
_NOT_NEWS = {
    Code.CONNECTING, Code.CLUSTER_UNREACHABLE, Code.DUPLICATE_CLUSTER, Code.WRONG_CLUSTER, Code.LEASE_HELD,
    Code.FETCHING, Code.COUNTING, Code.FAILED,
}  # fmt: skip


class Results:
    """Keeps the latest result of each key, and publishes those that are new."""

    def __init__(self, publish: Sink) -> None:
        self._publish = publish
        self._lock = threading.Lock()  # guards the fields below
        self._steps: dict[Key, tuple[Step, ...]] = {}
        self._drift: dict[Key, Problem] = {}
        self._health: dict[Key, Health] = {}
        self._changes: Counter[str] = Counter()  # by cluster
        self.steps_done = 0

    def settle(self, key: Key, steps: tuple[Step, ...], now: float = 0, commit: str = "") -> None:
        """Notes what remains to be done for a key."""
        with self._lock:
            before = self._steps.pop(key, ())
            self._changes[key.cluster] += 1
            if steps:
                self._steps[key] = steps
        said = {(step.code, step.reason, step.profile) for step in before}
        for step in steps:
            if step.code not in _NOT_NEWS and (step.code, step.reason, step.profile) not in said:
                self._publish(StepStopped(now, commit, step))

    def taken(self, event: StepTaken) -> None:
        with self._lock:
            self.steps_done += not event.error
        self._publish(event)

    def note_drift(self, key: Key, drift: Problem | None, commit: str = "") -> None:
        with self._lock:
            before = self._drift.pop(key, None)
            self._changes[key.cluster] += 1
            if drift:
                self._drift[key] = drift
        if drift and drift != before:
            self._publish(DriftFound(key, commit, drift.message.removeprefix(f"{key} ")))

    def note_health(self, key: Key, health: Health | None) -> None:
        with self._lock:
            self._health.pop(key, None)
            self._changes[key.cluster] += 1
            if health:
                self._health[key] = health

    def health(self, key: Key) -> Health | None:
        with self._lock:
            return self._health.get(key)

    def changes(self, cluster: str) -> int:
        """Grows whenever anything is noted for one of its keys."""
        with self._lock:
            return self._changes[cluster]

    def any_awaited(self) -> bool:
        with self._lock:
            return any(steps[0].code is Code.NOT_READY for steps in self._steps.values())

    def unsettled(self) -> dict[Key, tuple[Step, ...]]:
        with self._lock:
            return dict(self._steps)

    def drift(self) -> dict[Key, Problem]:
        with self._lock:
            return dict(self._drift)
