"""Where events go: the log, the clusters' own Events, and the page. Metrics are in `web`."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gitsync.base.logs import log
from gitsync.base.text import timestamp
from gitsync.engine.clusters import Clusters
from gitsync.engine.events import DriftFound, Event, HealthChanged, Notice, StepStopped, StepTaken
from gitsync.kube import events
from gitsync.model.codes import Action, Code
from gitsync.model.snapshot import Key, why_command
from gitsync.sources.blame import Blame
from gitsync.sources.git_history import Commit

_LEVELS = {Action.ERROR: logging.ERROR, Action.HOLD: logging.WARNING, Action.CONFLICT: logging.WARNING}
_AFTER_A_FAILURE = (Code.BACKOFF, Code.RETRIES_EXHAUSTED)
_LONG_WAITS = (
    Code.SOAK,
    Code.UNHEALTHY,
    Code.FINALIZER,
    Code.UNINSTALL_DELAY,
    Code.PROFILE_UNREADABLE,
    Code.NEIGHBOUR_UNKNOWN,
)


def to_log(blame: Blame, event: Event) -> None:
    def fields_of(key: Key, commit: str, code: Code) -> dict[str, str]:
        where = {"cluster": key.cluster, "release": key.release_name, "commit": commit, "code": code}
        return where | _named(blame.of_one(key, commit))

    match event:
        case StepTaken(step=step):
            level, fields = logging.ERROR if event.error else logging.INFO, fields_of(step.key, event.commit, step.code)
            message = f"{event.error}; see `{why_command(step.key)}`" if event.has_evidence else event.error
            log(level, message or step.message, action=step.action, result=event.result, exc_info=False, **fields)
            for warning in step.warnings:
                log(logging.WARNING, warning, exc_info=False, **fields)
        case StepStopped(step=step):
            level, fields = _LEVELS.get(step.action, logging.INFO), fields_of(step.key, event.commit, step.code)
            log(level, step.message, action=step.action, exc_info=False, **fields)
        case DriftFound():
            log(logging.WARNING, event.message, exc_info=False, **fields_of(event.key, event.commit, Code.DRIFT))
        case HealthChanged(key=key, health=health):
            level, news = (logging.WARNING, health.reason) if health.unready else (logging.INFO, "healthy again")
            log(level, news, cluster=key.cluster, release=key.release_name)
        case Notice():
            log(event.level, event.message, cluster=event.cluster, commit=event.commit, code=event.code)


def to_the_log_of_a_sync(blame: Blame, has_a_summary: bool, event: Event) -> None:
    """Says each failure once. With `has_a_summary` it says no more than that there is one."""
    if isinstance(event, HealthChanged) or (isinstance(event, StepStopped) and event.step.code in _AFTER_A_FAILURE):
        return
    if isinstance(event, StepTaken) and event.error and has_a_summary:
        event = replace(event, error="the summary says why", has_evidence=False)
    to_log(blame, event)


def to_cluster(blame: Blame, clusters: Clusters, event: Event) -> None:
    """Makes each step taken, and each new hold, conflict or error, an Event in its release's namespace."""
    if not isinstance(event, StepTaken | StepStopped):
        return
    step, watch = event.step, clusters.connected.get(event.step.key.cluster)
    if not watch or watch.trouble or not watch.access.writing_since:
        return
    if isinstance(event, StepStopped) and (step.action is Action.WAIT and step.code not in _LONG_WAITS):
        return
    if isinstance(event, StepStopped) and step.code is Code.SOAK and event.is_as_found:
        return  # it began before this process did, and each start would tell a whole fleet again
    error = event.error if isinstance(event, StepTaken) else None
    history = watch.fleet_state.records.history(step.key.release)
    revision = (isinstance(event, StepTaken) and event.revision) or (history[-1].version if history else 1)
    commit = blame.of_one(step.key, event.commit)
    at = f'{commit.id[:12]} ("{commit.subject}" by {commit.author})' if commit else event.commit[:12]
    reason = step.action.title() + ("Failed" if error and step.acts else "")
    message = f"{step.key.name} at {at}: {error or step.message}"
    events.announce(
        watch.client.api, step.key, revision, reason, message, warning=bool(error) or step.action in _LEVELS
    )


class RecentSteps:
    """The last steps, as the page's JSON has them. Safe across threads."""

    def __init__(self, blame: Blame, on_change: Callable[[], None]) -> None:
        self._blame = blame
        self._on_change = on_change
        self._lock = threading.Lock()
        self._events: deque[dict[str, Any]] = deque(maxlen=500)

    def add(self, event: Event) -> None:
        if not isinstance(event, StepTaken | StepStopped):
            return
        result, error = (event.result, event.error) if isinstance(event, StepTaken) else (None, None)
        wanted_by = self._blame.of_one(event.step.key, event.commit)
        shown = {
            "time": timestamp(event.time),
            **event.step.key._asdict(),
            "commit": event.commit,
            "wantedCommit": wanted_by and wanted_by.id,
            "wantedAuthor": wanted_by and wanted_by.author,
            "wantedSubject": wanted_by and wanted_by.subject,
            "action": event.step.action,
            "code": event.step.code,
            "result": result,
            "reason": error or event.step.message,
        }
        with self._lock:
            self._events.appendleft(shown)
        self._on_change()

    def newest_first(self) -> list[dict[str, Any]]:
        with self._lock:
            return list(self._events)


def _named(commit: Commit | None) -> dict[str, str]:
    return {"commit": commit.id, "author": commit.author, "subject": commit.subject} if commit else {}
