"""The daemon's status, from its memory alone."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator

from gitsync.base.text import timestamp
from gitsync.engine.engine import Engine
from gitsync.engine.events import StepStopped, StepTaken
from gitsync.fleet.snapshot import Key, Snapshot
from gitsync.report import status
from gitsync.report.plan import Json, cluster_problems
from gitsync.rules.cluster_state import Trouble
from gitsync.rules.needs import Missing
from gitsync.rules.situation import Situation


class Overview:
    """Keeps each cluster's rows until anything that they rest on changes. Safe across threads."""

    def __init__(self, engine: Callable[[], Engine]) -> None:
        self._engine = engine
        self._lock = threading.Lock()  # guards the field below, and lets readers that come together share the work
        self._rows: dict[str, tuple[object, list[Json]]] = {}
        self._served: tuple[Json, bytes] = {}, b""  # replaced whole, by any thread

    def rows(self) -> list[Json]:
        engine = self._engine()
        return self._current(engine)[2] if engine.publisher.snapshot else []

    def document(self) -> Json:
        engine = self._engine()
        problems = engine.publisher.problems
        if engine.publisher.snapshot is None:
            return status.document(None, [], problems)
        snapshot, troubles, rows = self._current(engine)
        errors = [*problems, *cluster_problems(snapshot, troubles)]
        return status.document(snapshot, rows, errors, engine.clusters.warnings(snapshot))

    def as_json(self) -> bytes:
        """The document with the recent events. Rows that were kept compare at once, which encoding them does not."""
        events = [_event(event) for event in self._engine().recent_steps.newest_first()]
        document, (before, encoded) = self.document() | {"events": events}, self._served
        if document != before:
            encoded = json.dumps(document, separators=(",", ":"), check_circular=False).encode()
            self._served = document, encoded
        return encoded

    def _current(self, engine: Engine) -> tuple[Snapshot, dict[str, Trouble | None], list[Json]]:
        with engine.performer.lock:  # the two are published together
            snapshot, troubles = engine.observer.snapshot, engine.clusters.troubles()
        with self._lock:
            self._rows = dict(self._rows_of(engine, snapshot, list(troubles)))
            return snapshot, troubles, [row for _, of_one in self._rows.values() for row in of_one]

    def _rows_of(
        self, engine: Engine, snapshot: Snapshot, clusters: list[str]
    ) -> Iterator[tuple[str, tuple[object, list[Json]]]]:
        results = engine.results
        # The bases first: what changes while the rows are made then shows as a change next time.
        bases = {
            name: (results, snapshot.serial, results.changes(name), engine.clusters.state(name)) for name in clusters
        }
        unsettled, drift = results.unsettled(), results.drift()
        keys = {name: set(snapshot.keys(name)) for name in clusters if self._rows.get(name, (None,))[0] != bases[name]}
        for key in unsettled if keys else ():
            keys.get(key.cluster, set()).add(key)
        for name in clusters:
            if name not in keys:
                yield name, self._rows[name]
                continue
            rows = (
                status.row(
                    _situation(engine, snapshot, key), unsettled.get(key, ()), drift.get(key), results.health(key)
                )
                for key in sorted(keys[name])
            )
            yield name, (bases[name], list(filter(None, rows)))


def _situation(engine: Engine, snapshot: Snapshot, key: Key) -> Situation:
    """With the key's valuesFrom as last read, if it has been."""
    s = engine.observer.situation(key, snapshot)
    with contextlib.suppress(Missing):
        s, _ = engine.observer.ask_memory(lambda s: s.digest, s)
    return s


def _event(event: StepTaken | StepStopped) -> Json:
    result, error = (event.result, event.error) if isinstance(event, StepTaken) else (None, None)
    return {
        "time": timestamp(event.time),
        **event.step.key._asdict(),
        "commit": event.commit,
        "action": event.step.action,
        "code": event.step.code,
        "result": result,
        "reason": error or event.step.message,
    }
