"""Where each key stands, for `sync` and the page. Safe across threads."""

import threading
from collections import Counter
from collections.abc import Callable, Container, Iterable
from typing import Any

from gitsync.base.clock import Clock
from gitsync.base.errors import Problem
from gitsync.engine.events import DriftFound, HealthChanged, Sink, StepStopped, StepTaken
from gitsync.model.codes import Code
from gitsync.model.snapshot import Key, Snapshot
from gitsync.rules.candidates import NO_OUTLOOK, Outlook
from gitsync.rules.facts import Health
from gitsync.rules.steps import Step

# Said once for the whole cluster, said by the step that failed, or over in a moment.
_NOT_NEWS = {
    Code.CONNECTING, Code.CLUSTER_UNREACHABLE, Code.DUPLICATE_CLUSTER, Code.WRONG_CLUSTER, Code.LEASE_HELD,
    Code.FETCHING, Code.COUNTING, Code.FAILED, Code.PROVISIONING, Code.HEARTBEAT_STALE,
}  # fmt: skip


class Results:
    """Keeps the latest result of each key, and publishes those that are new. `on_change` hears of all that is noted."""

    def __init__(self, publish: Sink, on_change: Callable[[], None], clock: Clock) -> None:
        self._publish = publish
        self._on_change = on_change
        self._clock = clock
        self._lock = threading.Lock()  # guards the fields below
        self._steps: dict[Key, tuple[Step, ...]] = {}
        self._drift: dict[Key, Problem] = {}
        self._health: dict[Key, Health] = {}
        self._outlooks: dict[Key, Outlook] = {}
        self._troubles_told: dict[Key, set[object]] = {}
        self._outdated: dict[Key, int] = {}  # the serial of the snapshot that changed each, until it is looked at
        self._checked: dict[Key | str, float] = {}  # when the objects of a key, or of a cluster, were last checked
        self._changes: Counter[str] = Counter()  # by cluster
        self.steps_done = 0

    def outdate(self, keys: Iterable[Key], serial: int) -> None:
        """Says that what has been noted for these keys is about what was wanted before."""
        with self._lock:
            for key in keys:
                self._outdated[key] = serial
                self._changes[key.cluster] += 1
        self._on_change()

    def settle(self, key: Key, steps: tuple[Step, ...], snapshot: Snapshot, now: float) -> None:
        """Notes what remains to be done for a key."""
        with self._lock:
            before = self._steps.pop(key, ())
            self._changed(key.cluster)
            is_as_found = key not in self._outdated and all(step.code in _NOT_NEWS for step in before)
            if self._outdated.get(key, 0) <= snapshot.serial:
                self._outdated.pop(key, None)
            if steps:
                self._steps[key] = steps
        said = {(step.code, step.reason, step.profile) for step in before}
        for step in steps:
            if step.code not in _NOT_NEWS and (step.code, step.reason, step.profile) not in said:
                self._publish(StepStopped(now, snapshot.commit, step, is_as_found))

    def forget(self, clusters: Container[str]) -> set[Key]:
        """For clusters that have left the fleet, or have become others. Returns their keys that were not at rest."""
        with self._lock:
            restless = {key for key in self._steps if key.cluster in clusters}
            by_key = self._steps, self._drift, self._health, self._outlooks, self._troubles_told, self._outdated
            tables: tuple[dict[Any, Any], ...] = (*by_key, self._checked)
            for table in tables:
                for key in [key for key in table if (key if isinstance(key, str) else key.cluster) in clusters]:
                    del table[key]
        return restless

    def taken(self, event: StepTaken) -> None:
        with self._lock:
            self.steps_done += not event.error
        self._publish(event)

    def note_drift(self, key: Key, drift: Problem | None, commit: str = "") -> None:
        if not drift and key not in self._drift:  # as nearly always; all workers would queue up for the lock
            return
        with self._lock:
            before = self._drift.pop(key, None)
            self._changed(key.cluster)
            if drift:
                self._drift[key] = drift
        if drift and drift != before:
            self._publish(DriftFound(key, commit, drift.message.removeprefix(f"{key} ")))

    def note_health(self, key: Key, health: Health | None) -> None:
        """Publishes each thing that has gone wrong once, and then that all is well again."""
        if health == self._health.get(key):
            return
        with self._lock:
            self._changed(key.cluster)
            told = self._troubles_told.pop(key, set())
            if not health:
                self._health.pop(key, None)
                return
            self._health[key] = health
            if health.unready and (troubles := told | _troubles_in(health)):
                self._troubles_told[key] = troubles
            is_news = told != self._troubles_told.get(key, set())
        if is_news:
            self._publish(HealthChanged(self._clock.time(), key, health))

    def note_outlook(self, key: Key, outlook: Outlook) -> None:
        if outlook != self.outlook(key):
            with self._lock:
                self._changed(key.cluster)
                self._outlooks[key] = outlook
                if outlook == NO_OUTLOOK:
                    del self._outlooks[key]

    def outlook(self, key: Key) -> Outlook:
        return self._outlooks.get(key, NO_OUTLOOK)  # an entry is replaced in one write, so this needs no lock

    def note_checked(self, what: Key | str) -> None:
        """Says that the objects of a key, or of all keys of a cluster, have just been checked."""
        with self._lock:
            self._checked[what] = self._clock.time()
            self._changed(what if isinstance(what, str) else what.cluster)

    def checked_at(self, key: Key) -> float | None:
        with self._lock:
            return max(self._checked.get(key, 0), self._checked.get(key.cluster, 0)) or None

    def outdated(self) -> set[Key]:
        with self._lock:
            return set(self._outdated)

    def health(self, key: Key) -> Health | None:
        return self._health.get(key)  # an entry is replaced in one write, so this needs no lock

    def changes(self, cluster: str) -> int:
        """Grows whenever anything is noted for one of its keys."""
        with self._lock:
            return self._changes[cluster]

    def any_awaited(self) -> bool:
        with self._lock:
            return any(steps[0].code is Code.NOT_READY for steps in self._steps.values())

    def remaining(self) -> dict[Key, tuple[Step, ...]]:
        """The keys that are not at rest, each with what blocks it."""
        with self._lock:
            return dict(self._steps)

    def drift(self) -> dict[Key, Problem]:
        with self._lock:
            return dict(self._drift)

    def _changed(self, cluster: str) -> None:
        self._changes[cluster] += 1
        self._on_change()


def _troubles_in(health: Health) -> set[object]:
    """What has gone wrong, without the details that change as a pod is tried again and again."""
    ill = (found for found in health.unready if not found.starting)
    return {(found.ref, found.is_gone, *(symptom.cause for symptom in found.symptoms[:1])) for found in ill}
