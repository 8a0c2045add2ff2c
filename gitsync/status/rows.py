"""What is where, at which commit, and why not: the JSON of `status` and of /api/v1/status, version 1."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum, auto
from operator import itemgetter
from typing import TypedDict

from gitsync.base.errors import Problem
from gitsync.base.sharing import shared
from gitsync.base.text import timestamp
from gitsync.model import marks
from gitsync.model.approval_yaml import approval_text
from gitsync.model.cluster_state import Record
from gitsync.model.codes import Action, Code
from gitsync.model.control import Control
from gitsync.model.gates import Gate, opening
from gitsync.model.manifests import Json
from gitsync.model.release_input import NO_CHART_ID
from gitsync.model.snapshot import Snapshot, why_command
from gitsync.objects.health import HealthState
from gitsync.rules import rollout, trials
from gitsync.rules.candidates import NO_OUTLOOK, Outlook
from gitsync.rules.facts import Health
from gitsync.rules.needs import Missing
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step
from gitsync.sources.git_history import Commit
from gitsync.status import progression
from gitsync.status.plan import ERROR, NOT_CONVERGED, OK
from gitsync.status.progression import WaitingCandidate


class State(StrEnum):
    """Worst first."""

    FAILED = auto()
    UNKNOWN = auto()
    HELD = auto()
    CONFLICT = auto()
    SUSPENDED = auto()
    WAITING = auto()
    PROGRESSING = auto()
    DRIFTED = auto()
    SYNCED = auto()


RANK = {state: rank for rank, state in enumerate(State)}
ARRIVED = {State.SYNCED, State.DRIFTED}
_BY_CODE = {
    Code.BACKOFF: State.FAILED,
    Code.NOT_READY: State.PROGRESSING,
    Code.SUSPENDED: State.SUSPENDED,
    Code.PAUSED: State.SUSPENDED,
    Code.ROLLED_BACK: State.SUSPENDED,
    Code.ROLLBACK_FAILED: State.FAILED,
    Code.CONNECTING: State.UNKNOWN,
    Code.CLUSTER_UNREACHABLE: State.UNKNOWN,
    Code.DUPLICATE_CLUSTER: State.UNKNOWN,
    Code.HEARTBEAT_STALE: State.UNKNOWN,
}
_BY_ACTION = {
    Action.ERROR: State.FAILED,
    Action.HOLD: State.HELD,
    Action.CONFLICT: State.CONFLICT,
    Action.WAIT: State.WAITING,
}
_OF_TROUBLE_AHEAD = (Code.UNHEALTHY, Code.ROLLOUT_STOPPED, Code.CHECK_FAILED)
_CURES: dict[Code | None, str] = {
    **dict.fromkeys(
        (Code.BACKOFF, Code.FAILED, Code.RETRIES_EXHAUSTED, Code.VALUES_FROM, Code.TENANT_ACCOUNT), "retry"
    ),
    **dict.fromkeys((Code.PAUSED, Code.ROLLED_BACK, Code.ROLLBACK_FAILED), "resume"),
    **dict.fromkeys((Code.NEEDS_PROMOTION, Code.SOAK, *_OF_TROUBLE_AHEAD), "promote"),
    **dict.fromkeys((Code.OLDER_COMMIT, Code.ADOPTION_DIFFERS, Code.QUEUED), "promote"),
    Code.WINDOW_CLOSED: "promote --reason WHY",
}


@dataclass(frozen=True, slots=True)
class LastLook:
    """What the last look at a key has found."""

    steps: Sequence[Step] = ()
    drift: Problem | None = None
    health: Health | None = None
    checked_at: float | None = None  # when its objects were last checked for drift and health
    is_due: bool = False  # what is wanted has changed since
    outlook: Outlook = NO_OUTLOOK


class Stage(TypedDict):
    """How far a release has come."""

    state: State
    code: Code | None
    until: str | None
    wave: int | None


class StatusRow(Stage):
    """One release on one cluster. A dict, since it is published as JSON under these names."""

    cluster: str
    namespace: str
    name: str
    profile: str | None
    tenant: str | None
    reason: str | None
    revision: int | None
    chartVersion: str | None
    commit: str | None
    images: list[str]
    candidate: str | None
    follows: str | None
    waiting: list[WaitingCandidate]
    health: HealthState
    healthReason: str | None
    checkedAt: str | None
    wantedCommit: str | None
    wantedAuthor: str | None
    wantedSubject: str | None
    pause: str | None
    allowDelete: str | None
    command: str | None
    why: str | None


def status_row(s: Situation, found: LastLook, wanted_by: Commit | None) -> StatusRow | None:
    """One release's line of the status. None for a key that is neither wanted nor ours."""
    if not (found.steps or s.wanted or (found.is_due and s.record)):
        return None
    step = found.steps[0] if found.steps and (s.observed.trouble or not found.is_due) else None
    try:
        state, code, reason = _state(s, step, found.drift)
    except Missing:  # its valuesFrom has not been read yet
        state, code, reason = State.PROGRESSING, None, "queued"
    running = s.observed.deployed
    # A revision made by hand has inherited labels, which may describe anything.
    labelled = running if running and (running.by_gitsync or s.memory.rollback == running.version) else None
    health, health_reason = _health(s, step, found.health)
    has_gone_wrong = bool(health_reason and found.health and found.health.state is HealthState.UNHEALTHY)
    if has_gone_wrong and state is State.PROGRESSING and health is HealthState.PROGRESSING:
        reason = f"{reason}; {health_reason}"
    return {
        "cluster": s.key.cluster,
        "namespace": s.key.namespace,
        "name": s.key.name,
        "profile": s.wanted.profile if s.wanted else s.observed.owner,
        "tenant": s.desired.tenant_name,
        "state": state,
        "code": code,
        "reason": reason,
        "until": timestamp(step.until) if step and step.until else None,
        "revision": running.version if running else None,
        "chartVersion": _chart_version(labelled),
        "commit": labelled.commit if labelled else None,
        "images": list(found.health.images) if found.health and s.installed else [],
        **progression.place(s, found.outlook),
        "health": health,
        "healthReason": health_reason,
        "checkedAt": timestamp(found.checked_at) if found.checked_at and not s.observed.trouble else None,
        "wantedCommit": wanted_by.id if wanted_by else None,
        "wantedAuthor": wanted_by.author if wanted_by else None,
        "wantedSubject": wanted_by.subject if wanted_by else None,
        "pause": shared(str(s.controls.pause)) if s.controls.pause else None,
        "allowDelete": approval_text(step.approval) if step and step.approval else None,
        "command": _command(s, state, code, found.outlook),
        "why": why_command(s.key) if has_gone_wrong or (state is State.FAILED and s.failure) else None,
    }


def _command(s: Situation, state: State, code: Code | None, outlook: Outlook) -> str | None:
    """The command that ends its wait or hold. If several candidates wait, it names the newest that has passed."""
    verb = _CURES.get(code) or ("retry" if state == State.FAILED and s.failure else None)
    if state == State.DRIFTED:
        verb = "retry --force"
    if code in _OF_TROUBLE_AHEAD and rollout.needs_approval(s):
        verb = "promote --reason WHY"
    if s.controls.pause:  # also of a release that is in sync; no other command would get past it
        verb = "resume"
    if verb and verb.startswith("promote") and len(outlook.waiting) > 1:
        best, _ = max(outlook.waiting, key=itemgetter(1))
        verb += f" --commit {outlook.followed.name if outlook.followed else best}"
    return f"gitsync {verb} {s.key}" if verb else None


def control_row(cluster: str, control: Control) -> Json:
    return {
        "cluster": cluster,
        "release": control.release,
        "kind": control.kind,
        "by": control.by,
        "reason": control.reason or None,
        "at": timestamp(control.at),
        "until": timestamp(control.until) if control.until else None,
        "resumed": list(control.resumed),
        "candidate": control.candidate.name if control.candidate else None,
        "message": str(control),
    }


def blame_of(release: StatusRow) -> str | None:
    """The commit that last changed what is wanted of it, in words."""
    if not release["wantedCommit"]:
        return None
    return f'{release["wantedCommit"][:7]} "{release["wantedSubject"]}" by {release["wantedAuthor"]}'


def has_a_problem(release: StatusRow) -> bool:
    return release["state"] != State.SYNCED or release["health"] == HealthState.UNHEALTHY


def _health(s: Situation, step: Step | None, health: Health | None) -> tuple[HealthState, str | None]:
    if not (health and s.record and health.version == s.record.version):
        return HealthState.UNKNOWN, None
    has_time_left = health.unready and (s.observed.busy or (step and step.code is Code.NOT_READY))
    return HealthState.PROGRESSING if has_time_left else health.state, health.reason or None


def _chart_version(record: Record | None) -> str | None:
    has_a_chart = record and record.chart_id != NO_CHART_ID
    return marks.version_in(record.chart_version) if record and record.chart_version and has_a_chart else None


def _state(s: Situation, step: Step | None, drift: Problem | None) -> tuple[State, Code | None, str | None]:
    if s.failure and (s.observed.busy or (step and step.code is Code.PENDING)):  # or each retry would silence an alert
        return State.FAILED, Code.PENDING, f"helm is running again, after: {s.failure.message}"
    if s.failure and step and step.code is Code.NOT_READY:
        return State.FAILED, step.code, f"{step.reason}; the last try failed: {s.failure.message}"
    if s.observed.busy:
        return State.PROGRESSING, None, "being applied"
    if step and step.acts and s.failure:
        return State.FAILED, step.code, f"to be tried again: {s.failure.message}"
    if step and step.acts:
        return State.PROGRESSING, step.code, f"{step.action} is due: {step.message}"
    if step:
        return _BY_CODE.get(step.code) or _BY_ACTION[step.action], step.code, step.message
    if not s.in_sync:
        return State.PROGRESSING, None, "queued"
    return (State.DRIFTED, Code.DRIFT, drift.message) if drift else (State.SYNCED, None, _of_its_checks(s))


def _of_its_checks(s: Situation) -> str | None:
    soak = trials.soak_noted(s)
    return (soak.breach or soak.unanswered) if soak else None


def status_document(
    snapshot: Snapshot | None,
    rows: Iterable[StatusRow | None],
    errors: Iterable[Problem],
    warnings: Iterable[Problem] = (),
    controls: Iterable[Json] = (),
    now: float = 0,
) -> Json:
    releases = sorted(filter(None, rows), key=itemgetter("cluster", "namespace", "name"))
    sources = snapshot.sources if snapshot else {}
    return {
        "version": 1,
        "fleet": snapshot.fleet.name if snapshot else None,
        "commit": snapshot.commit if snapshot else None,
        "errors": [asdict(problem) for problem in errors],
        "warnings": [asdict(problem) for problem in (*(snapshot.warnings if snapshot else ()), *warnings)],
        "sources": [
            {
                "name": name,
                "fetchedAt": timestamp(state.fetched_at) if state.fetched_at else None,
                "stale": bool(state.error),
            }
            for name, state in sorted(sources.items())
        ],
        "clusters": {name: _cluster(snapshot, name) for name in sorted(snapshot.clusters)} if snapshot else {},
        "unreadableClusters": list(snapshot.unreadable_clusters) if snapshot else [],
        "controls": list(controls),
        "gates": [_gate(gate, now) for gate in snapshot.fleet.gates] if snapshot else [],
        "rollouts": rollouts(releases),
        "releases": releases,
    }


def _cluster(snapshot: Snapshot, name: str) -> Json:
    found = snapshot.discovered.get(name)
    return {"labels": snapshot.clusters[name].labels, "origin": found and found.origin, "state": snapshot.phase(name)}


def _gate(gate: Gate, now: float) -> Json:
    is_closed = bool(gate.closed and gate.closed.closed_until(now))
    until, opens = opening([gate.closed] if gate.closed else [], now)
    closes = gate.closed.next_closing(now) if gate.closed and not is_closed else None
    return {
        "name": gate.name,
        "clusters": str(gate.clusters),
        "releases": gate.releases,
        "approve": gate.approve,
        "closed": is_closed,
        "opensAt": timestamp(until) if is_closed and opens else None,
        "closesAt": timestamp(closes) if closes else None,
    }


def rollouts(releases: list[StatusRow]) -> list[Json]:
    """Those under way: the wave that each has reached, and what it waits for."""
    staged: dict[tuple[str, str, str], list[StatusRow]] = {}
    for release in releases:
        if release["wave"]:
            staged.setdefault((release["profile"] or "", release["namespace"], release["name"]), []).append(release)
    found = []
    for (profile, namespace, name), members in sorted(staged.items()):
        behind = [member for member in members if member["state"] not in ARRIVED]
        if not behind:
            continue
        front = min(behind, key=lambda member: (member["wave"], RANK[member["state"]]))
        found.append(
            {"profile": profile, "namespace": namespace, "name": name}
            | {
                "waves": max(member["wave"] or 0 for member in members),
                "done": len(members) - len(behind),
                "total": len(members),
                "candidates": progression.by_wave(members),
            }
            | {part: front[part] for part in ("wave", "cluster", "state", "code", "reason", "until")}
        )
    return found


def exit_code(status: Json) -> int:
    states = {release["state"] for release in status["releases"]}
    if status["errors"] or states & {State.FAILED, State.UNKNOWN}:
        return ERROR
    return OK if states <= ARRIVED else NOT_CONVERGED
