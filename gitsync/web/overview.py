"""The daemon's status, from its memory alone."""

import contextlib

from gitsync.base.text import timestamp
from gitsync.engine.engine import Engine
from gitsync.engine.events import StepStopped, StepTaken
from gitsync.fleet.snapshot import Key, Snapshot
from gitsync.report import status
from gitsync.report.plan import Json, cluster_problems
from gitsync.rules.needs import Missing
from gitsync.rules.situation import Situation


def overview(engine: Engine) -> Json:
    problems = engine.publisher.problems
    if engine.publisher.snapshot is None:
        return status.document(None, [], problems) | {"events": []}
    with engine.reconciler.lock:  # the two are published together
        snapshot, troubles = engine.observer.snapshot, engine.clusters.troubles()
    unsettled, drift = engine.results.unsettled(), engine.results.drift()
    keys = {key for name in troubles for key in snapshot.keys(name)} | {k for k in unsettled if k.cluster in troubles}
    rows = (status.row(_situation(engine, snapshot, key), unsettled.get(key, ()), drift.get(key)) for key in keys)
    errors = [*problems, *cluster_problems(snapshot, troubles)]
    document = status.document(snapshot, rows, errors, engine.clusters.warnings(snapshot))
    return document | {"events": [_event(event) for event in engine.recent_steps.newest_first()]}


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
