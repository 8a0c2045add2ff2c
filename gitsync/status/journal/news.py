"""Works out a cluster's new entries, from the engine's events and from how the cluster differs from what was noted.

Events have the most to tell. The comparison finds what no event has told: what a process did just before it was killed,
and what people have done by hand.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from gitsync.base.text import listing, one_line
from gitsync.engine.events import Event, HealthChanged, StepStopped, StepTaken
from gitsync.model import marks
from gitsync.model.cluster_state import ClusterState, History, Record, RecordStatus
from gitsync.model.codes import Action, Code, Result
from gitsync.model.control import ControlKind, Given
from gitsync.model.journal import Approved, Entry, EntryKind, Noted, NotedRelease
from gitsync.model.release_input import NO_CHART_ID
from gitsync.model.schema import Approval
from gitsync.model.snapshot import Key
from gitsync.objects.health import HealthState
from gitsync.rules.facts import Health
from gitsync.rules.findings import Severity
from gitsync.rules.steps import Orphan, Uninstall
from gitsync.sources.git_history import Commit

_MOST_HOLDS = 3  # that are remembered for one release; a conflict can stand beside a hold
_MOST_LETTERS = 2000
_SHORT = 12
_BLANK = NotedRelease()


class Authors(Protocol):
    def of_a_change(self, key: Key, commit: str) -> Commit | None: ...

    def of_an_approval(self, approval: Approval) -> Approved: ...


@dataclass(frozen=True)
class Sighting:
    """A cluster at one moment. Each step that had ended by then has been heard of."""

    state: ClusterState
    labels: dict[str, str]
    given: Sequence[Given]
    health: Callable[[Key], Health | None]
    now: float


def news(
    noted: Noted, *, fleet: str, cluster: str, events: Iterable[Event], seen: Sighting | None, authors: Authors
) -> tuple[list[Entry], Noted]:
    page = _Page(fleet, cluster, authors, noted, dict(noted.releases))
    if seen:
        page.labels(seen)
        page.controls(seen)
    for event in events:
        page.event(event)
    if seen:
        page.releases_as(seen)
    releases = {name: one for name, one in page.releases.items() if one != _BLANK}
    return page.entries, page.noted.model_copy(update={"releases": releases})


@dataclass
class _Page:
    fleet: str
    cluster: str
    authors: Authors
    noted: Noted
    releases: dict[str, NotedRelease]
    entries: list[Entry] = field(default_factory=list)
    heard_of: set[Key] = field(default_factory=set)  # their events may be newer than the sighting

    def event(self, event: Event) -> None:
        if isinstance(event, StepTaken):
            self._step(event)
        elif isinstance(event, StepStopped):
            self._hold(event)
        elif isinstance(event, HealthChanged):
            self._health(event.key, event.health, event.time)

    def labels(self, seen: Sighting) -> None:
        was, has = self.noted.labels, seen.labels
        if was == has:
            return
        got = [f"{key}={value}" for key, value in sorted(has.items()) if (was or {}).get(key) != value]
        lost = [f"{key}={value}" for key, value in sorted((was or {}).items()) if key not in has]
        changes = {"has" if was is None else "has got": got, "has lost": lost}
        said = "; ".join(f"{verb} {listing(labels, len(labels))}" for verb, labels in changes.items() if labels)
        self._add(seen.now, EntryKind.LABELS, None, said or "has no labels")
        self.noted = self.noted.model_copy(update={"labels": has})
        self.releases = {name: one.model_copy(update={"holds": ()}) for name, one in self.releases.items()}

    def controls(self, seen: Sighting) -> None:
        """Adds entries for the controls that were given, or have ended.

        One that a command has told of is an entry even if it is gone by now. Its id keeps it from being two.
        """
        standing = {given.id: given for given in map(Given.of, seen.state.controls)}
        before = self.noted.controls
        for given in dict.fromkeys((*seen.given, *(one for name, one in standing.items() if name not in before))):
            more = {"action": given.verb, "by": given.by, "candidate": given.candidate, "revision": given.revision}
            self._add(given.at, EntryKind.CONTROL, given.release, given.message, **more)
        controls = {name: (one.verb, one.release) for name, one in standing.items()}
        was_resumed = any(one.verb == "resume" for one in seen.given)
        for kind, release in () if was_resumed else sorted({*before.values()} - {*controls.values()}):
            if kind in (ControlKind.PAUSE, ControlKind.ROLLBACK):
                self._add(seen.now, EntryKind.CONTROL, release, f"the {kind} is over", action="end")
        self.noted = self.noted.model_copy(update={"controls": controls})

    def releases_as(self, seen: Sighting) -> None:
        state, ours = seen.state, set(seen.state.marked_by(self.fleet))
        for name in sorted(self.releases.keys() | set(map("/".join, ours))):
            key = Key(self.cluster, *name.split("/"))
            if key in self.heard_of or key.release in state.busy:
                continue
            if key.release in ours:
                self._revisions(key, state.histories[key.release])
                self._passes(key, seen)
                self._health(key, seen.health(key), seen.now)
            elif self._of(key).revision:
                self._gone(key, seen.now)

    def _gone(self, key: Key, time: float) -> None:
        if not self._of(key).is_leaving:
            message = "its records are gone, or are this fleet's no more; no step was noted for that"
            self._add(time, EntryKind.STEP, key.release_name, message, action=Action.UNINSTALL, result=Result.DONE)
        self.releases[key.release_name] = _BLANK

    def _step(self, event: StepTaken) -> None:
        step, key, record = event.step, event.step.key, event.history[-1] if event.history else None
        self.heard_of.add(key)
        last = self._of(key).revision, self._of(key).created
        if step.action is Action.INSTALL and last[0] and last not in ((r.version, r.created) for r in event.history):
            self._gone(key, event.history[0].created if record else event.time)
        is_its_own = record and (record.by_gitsync or step.code is Code.ROLLBACK)
        self._revisions(key, event.history[:-1] if is_its_own else event.history)
        noted, version = self._of(key), record.version if record else 0
        failure = _digest(step.action, event.error, version) if event.error else None
        has_deployed = step.action in (Action.INSTALL, Action.UPGRADE) and not event.error
        wanted_by = {} if step.code is Code.DRIFT else self._wanted_by(key, event.commit)
        if not ((failure and failure == noted.failure) or (has_deployed and noted.found == version)):
            approvals = (found.approval for found in step.findings if found.severity is Severity.APPROVED)
            self._add(
                event.time,
                EntryKind.STEP,
                key.release_name,
                event.error or step.message,
                action=step.action,
                code=step.code,
                result=event.result,
                approvals=tuple(map(self.authors.of_an_approval, dict.fromkeys(filter(None, approvals)))) or None,
                **_of_a_record(record),
                **wanted_by,
            )
        is_leaving = isinstance(step, Uninstall | Orphan)
        self._note(key, revision=version, created=record.created if record else 0, found=None, failure=failure)
        self._note(key, is_leaving=is_leaving, holds=noted.holds if failure else ())
        if has_deployed and "commit" in wanted_by:
            self._note(key, blamed=wanted_by["commit"][:_SHORT])

    def _revisions(self, key: Key, history: History) -> None:
        """Notes those that no step has told of. Of a release that is new to the journal, that is only the last."""
        noted = self._of(key)
        is_another = history and history[-1].version < noted.revision and key not in self.heard_of
        since = 0 if is_another else noted.revision
        unseen = [record for record in history if record.version > since and _has_ended(record)]
        for record in unseen if since else unseen[-1:]:
            fields = _of_a_record(record) | {"action": Action.INSTALL if record.version == 1 else Action.UPGRADE}
            fields |= {"result": Result.FAILED if record.status is RecordStatus.FAILED else Result.DONE}
            if record.by_gitsync and record.commit:  # blaming all that a large fleet already runs would take hours
                fields |= self._wanted_by(key, record.commit) if since else {"fleet_commit": record.commit}
            whose = "of gitsync's" if record.by_gitsync else "made by a rollback, or outside gitsync"
            message = f"revision {record.version} was found in Helm's records, {whose}"
            self._add(record.created, EntryKind.STEP, key.release_name, message, **fields)
            found = record.version if record.by_gitsync else None
            self._note(key, revision=record.version, created=record.created, found=found)

    def _hold(self, event: StepStopped) -> None:
        step, key = event.step, event.step.key
        if step.action is Action.WAIT:
            return
        wanted_by, holds = self._wanted_by(key, event.commit), self._of(key).holds
        if (name := _digest(step.code, wanted_by.get("commit"))) not in holds:
            fields = {"action": step.action, "code": step.code} | wanted_by
            self._add(event.time, EntryKind.HOLD, key.release_name, step.message, **fields)
            self._note(key, holds=(*holds, name)[-_MOST_HOLDS:])

    def _passes(self, key: Key, seen: Sighting) -> None:
        entry = seen.state.entries.get(key.release)
        passed = {trial.digest: trial.candidate for trial in (entry.trials if entry else ()) if trial.passed}
        for candidate in (one for digest, one in passed.items() if digest not in self._of(key).passed):
            fields = {"candidate": candidate.name, "fleet_commit": candidate.commit}
            self._add(seen.now, EntryKind.PASS, key.release_name, f"{candidate.name} has passed here", **fields)
        self._note(key, passed=tuple(passed))

    def _health(self, key: Key, health: Health | None, time: float) -> None:
        if not health or health.state is HealthState.PROGRESSING:
            return
        if (is_ill := health.state is HealthState.UNHEALTHY) != self._of(key).is_ill:
            message = health.reason if is_ill else "healthy again"
            self._add(time, EntryKind.HEALTH, key.release_name, message, result=health.state, revision=health.version)
            self._note(key, is_ill=is_ill)

    def _wanted_by(self, key: Key, commit: str) -> dict[str, Any]:
        """An entry's fields for the commit that has caused it.

        A commit that is deployed already is not the cause. That is then on a hub, in valuesFrom or in a registry.
        """
        blamed = self.authors.of_a_change(key, commit)
        if not blamed or blamed.id[:_SHORT] == self._of(key).blamed:
            return {"fleet_commit": commit}
        return {"fleet_commit": commit, "commit": blamed.id, "by": blamed.author, "subject": blamed.subject}

    def _add(self, time: float, kind: EntryKind, release: str | None, message: str, **fields: Any) -> None:
        place = dict(zip(("namespace", "name"), release.split("/", 1), strict=False)) if release else {}
        fields |= place | {"fleet": self.fleet, "cluster": self.cluster, "kind": kind}
        self.entries.append(Entry.at(time, message=one_line(message, _MOST_LETTERS), **fields))

    def _of(self, key: Key) -> NotedRelease:
        return self.releases.get(key.release_name, _BLANK)

    def _note(self, key: Key, **changes: object) -> None:
        if any(getattr(self._of(key), name) != value for name, value in changes.items()):
            self.releases[key.release_name] = self._of(key).model_copy(update=changes)


def _has_ended(record: Record) -> bool:
    return record.status is RecordStatus.FAILED or (record.was_in_sync if record.by_gitsync else record.succeeded)


def _of_a_record(record: Record | None) -> dict[str, Any]:
    if not record:
        return {}
    has_a_chart = record.by_gitsync and record.chart_version and record.chart_id != NO_CHART_ID
    return {
        "revision": record.version,
        "chart_version": marks.version_in(record.chart_version or "") if has_a_chart else None,
    }


def _digest(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:8]
