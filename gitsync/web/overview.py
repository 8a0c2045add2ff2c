"""The daemon's status, from its memory alone."""

from gitsync.base.text import timestamp
from gitsync.engine.engine import Engine
from gitsync.report import status
from gitsync.report.plan import Json, cluster_problems


def overview(engine: Engine) -> Json:
    with engine.reconciler.lock:  # the two are published together
        snapshot, shard = engine.snapshot, engine.clusters.shard
    if snapshot is None:
        return status.document(None, [], engine.problems) | {"events": []}
    unsettled, drift = engine.board.unsettled(), engine.board.drift()
    keys = {key for name in shard for key in snapshot.keys(name)} | unsettled.keys()
    rows = (
        status.row(s, unsettled.get(key, ()), drift.get(key)) for key in keys if (s := engine.reconciler.situation(key))
    )
    troubles = {name: engine.clusters.trouble(name) for name in shard}
    events = [
        {
            "time": timestamp(event.time),
            **event.step.key._asdict(),
            "commit": event.commit,
            "action": event.step.action.value,
            "code": event.step.code.value,
            "result": event.result,
            "reason": event.error or event.step.message,
        }
        for event in reversed(engine.board.events())
    ]
    return status.document(snapshot, rows, [*engine.problems, *cluster_problems(snapshot, troubles)]) | {
        "events": events
    }
