"""`sync`: runs the engine until all that it can bring about itself has happened."""

import time
from collections.abc import Callable

from gitsync.base.errors import Problem
from gitsync.engine.engine import Engine, Hooks
from gitsync.engine.results import Event
from gitsync.kube.config import Kubeconfig
from gitsync.report.plan import Entry, Plan, cluster_problems
from gitsync.rules.steps import Code
from gitsync.settings import Settings


def sync_once(settings: Settings, progress: Callable[[str], None]) -> Plan:
    events: list[Event] = []
    engine = Engine(settings, Kubeconfig(settings.kubeconfig), Hooks(on_event=events.append), once=True)
    _ = settings.repository, engine.helm.path  # say now what is missing
    engine.start()
    try:
        while True:
            _wait_until_quiet(engine, events, progress)
            seen = len(events)
            engine.queue.add(engine.board.unsettled())  # one more look, now that all else is done
            _wait_until_quiet(engine, events, progress)
            if not any(event.result for event in events[seen:]):
                return _outcome(engine, [event for event in events if event.result])
    except KeyboardInterrupt:
        progress(f"stopping; running helm gets {settings.grace_period:g}s")
        raise
    finally:
        engine.stop(settings.grace_period)


def _wait_until_quiet(engine: Engine, events: list[Event], progress: Callable[[str], None]) -> None:
    pause = 0.002
    while not engine.quiet():
        done = sum(event.result is not None for event in events)
        running = ", ".join(map(str, list(engine.clusters.busy)[:2]))
        progress(f"{done} done, {len(engine.queue)} queued  {running}" if engine.snapshot else "fetching")
        time.sleep(pause := min(pause * 1.1, 0.05))


def _outcome(engine: Engine, taken: list[Event]) -> Plan:
    snapshot = engine.snapshot
    if snapshot is None:
        return Plan(None, errors=list(engine.problems), applied=True)
    failed = {event.step.key for event in taken if event.error}
    entries = [Entry(event.step, event.changes, result=event.result, error=event.error) for event in taken]
    entries += [
        Entry(step, result="skipped")
        for key, steps in engine.board.unsettled().items()
        for step in steps
        if not (key in failed and step.code in (Code.FAILED, Code.BACKOFF))
    ]
    troubles = {name: engine.clusters.trouble(name) for name in engine.clusters.shard}
    errors: list[Problem] = [*engine.problems, *cluster_problems(snapshot, troubles)]
    errors += [snapshot.place(e.step.key, e.step.profile, f"{e.step.key}: {e.error}") for e in taken if e.error]
    wanted = {
        key for name in engine.clusters.shard if not snapshot.clusters[name].deleting for key in snapshot.keys(name)
    }
    return Plan(snapshot, entries, errors, unchanged=len(wanted - {e.step.key for e in entries}), applied=True)
