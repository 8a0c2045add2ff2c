"""Where events go: the log, the clusters' own Events, and the page. Metrics are in `web`."""

import logging
import threading
from collections import deque
from dataclasses import replace

from gitsync.base.logs import log
from gitsync.engine.clusters import Clusters
from gitsync.engine.events import DriftFound, Event, Notice, StepStopped, StepTaken
from gitsync.fleet.snapshot import Key
from gitsync.kube import events
from gitsync.rules.codes import Action, Code

_LEVELS = {Action.ERROR: logging.ERROR, Action.HOLD: logging.WARNING, Action.CONFLICT: logging.WARNING}


def to_log(event: Event) -> None:
    match event:
        case StepTaken(step=step):
            level, fields = logging.ERROR if event.error else logging.INFO, _fields(step.key, event.commit, step.code)
            log(level, event.error or step.message, action=step.action, result=event.result, exc_info=False, **fields)
            for warning in step.warnings:
                log(logging.WARNING, warning, exc_info=False, **fields)
        case StepStopped(step=step):
            level, fields = _LEVELS.get(step.action, logging.INFO), _fields(step.key, event.commit, step.code)
            log(level, step.message, action=step.action, exc_info=False, **fields)
        case DriftFound():
            log(logging.WARNING, event.message, exc_info=False, **_fields(event.key, event.commit, Code.DRIFT))
        case Notice():
            log(event.level, event.message, cluster=event.cluster, commit=event.commit, code=event.code)


def _fields(key: Key, commit: str, code: Code) -> dict[str, str]:
    return {"cluster": key.cluster, "release": "/".join(key.release), "commit": commit, "code": code}


def to_cluster(clusters: Clusters, event: Event) -> None:
    """Makes each step taken an Event in its release's namespace."""
    if isinstance(event, StepTaken) and event.revision:
        watch = clusters.connected.get(event.step.key.cluster)
        if watch and not watch.trouble:
            events.announce(watch.client.api, event.step, event.revision, event.commit, event.error)


class RecentSteps:
    """The last steps, for the page. Safe across threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._events: deque[StepTaken | StepStopped] = deque(maxlen=500)

    def add(self, event: Event) -> None:
        if isinstance(event, StepTaken | StepStopped):
            with self._lock:
                self._events.appendleft(replace(event, changes=()) if isinstance(event, StepTaken) else event)

    def newest_first(self) -> list[StepTaken | StepStopped]:
        with self._lock:
            return list(self._events)
