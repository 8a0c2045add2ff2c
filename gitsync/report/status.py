"""What is where, at which commit, and why not: the JSON of `status` and of /api/v1/status, version 1."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from enum import StrEnum, auto
from operator import itemgetter

from click import style, unstyle

from gitsync.base.errors import Problem
from gitsync.base.text import count, printable, timestamp
from gitsync.charts.empty import EMPTY_CHART
from gitsync.fleet.snapshot import Snapshot, wave_of
from gitsync.objects import marks
from gitsync.objects.health import HealthState
from gitsync.report import markdown, outline, terminal
from gitsync.report.plan import ERROR, NOT_CONVERGED, OK, Json
from gitsync.rules import gates
from gitsync.rules.cluster_state import Record, RecordStatus
from gitsync.rules.codes import Action, Code
from gitsync.rules.needs import Health, Missing
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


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


_RANK = {state: rank for rank, state in enumerate(State)}
_ARRIVED = {State.SYNCED, State.DRIFTED}
_BY_CODE = {
    Code.BACKOFF: State.FAILED,
    Code.NOT_READY: State.PROGRESSING,
    Code.SUSPENDED: State.SUSPENDED,
    Code.CONNECTING: State.UNKNOWN,
    Code.CLUSTER_UNREACHABLE: State.UNKNOWN,
    Code.DUPLICATE_CLUSTER: State.UNKNOWN,
}
_BY_ACTION = {
    Action.ERROR: State.FAILED,
    Action.HOLD: State.HELD,
    Action.CONFLICT: State.CONFLICT,
    Action.WAIT: State.WAITING,
}
_COLOURS = {
    State.SYNCED: "green",
    State.PROGRESSING: "cyan",
    State.WAITING: "cyan",
    State.DRIFTED: "yellow",
    State.SUSPENDED: "yellow",
}


def row(s: Situation, steps: Sequence[Step], drift: Problem | None, health: Health | None) -> Json | None:
    """One release's line of the status. None for a key that is neither wanted nor ours."""
    if not (steps or s.wanted):
        return None
    step = steps[0] if steps else None
    try:
        state, code, reason = _state(s, step, drift)
    except Missing:  # its valuesFrom has not been read yet
        state, code, reason = State.PROGRESSING, None, "queued"
    running = next((record for record in reversed(s.history) if record.status is RecordStatus.DEPLOYED), None)
    # A revision made by hand has inherited labels, which may describe anything.
    labelled = running if running and (running.by_gitsync or s.entry.rollback == running.version) else None
    rollout = gates.rollout_of(s)
    return {
        **s.key._asdict(),
        "profile": s.wanted.profile if s.wanted else s.owner,
        "state": state,
        "code": code,
        "reason": reason,
        "until": timestamp(step.until) if step and step.until else None,
        "revision": running.version if running else None,
        "chartVersion": _chart_version(labelled),
        "commit": labelled.commit if labelled else None,
        "wave": wave_of(rollout, s.cluster) + 1 if rollout else None,
        **_health(s, step, health),
    }


def _health(s: Situation, step: Step | None, health: Health | None) -> Json:
    if not (health and s.record and health.version == s.record.version):
        return {"health": HealthState.UNKNOWN, "healthReason": None}
    has_time_left = health.unready and step and step.code is Code.NOT_READY
    return {"health": HealthState.PROGRESSING if has_time_left else health.state, "healthReason": health.reason or None}


def _chart_version(record: Record | None) -> str | None:
    has_a_chart = record and record.chart_id != EMPTY_CHART.id
    return marks.version_in(record.chart_version) if record and record.chart_version and has_a_chart else None


def _state(s: Situation, step: Step | None, drift: Problem | None) -> tuple[State, Code | None, str | None]:
    if s.failure and (s.busy or (step and step.code is Code.PENDING)):  # or each retry would silence an alert
        return State.FAILED, Code.PENDING, f"helm is running again, after: {s.failure.message}"
    if s.failure and step and step.code is Code.NOT_READY:
        return State.FAILED, step.code, f"{step.reason}; the last try failed: {s.failure.message}"
    if s.busy:
        return State.PROGRESSING, None, "being applied"
    if step and step.acts and s.failure:
        return State.FAILED, step.code, f"to be tried again: {s.failure.message}"
    if step and step.acts:
        return State.PROGRESSING, step.code, f"{step.action} is due: {step.message}"
    if step:
        return _BY_CODE.get(step.code) or _BY_ACTION[step.action], step.code, step.message
    if not s.in_sync:
        return State.PROGRESSING, None, "queued"
    return (State.DRIFTED, Code.DRIFT, drift.message) if drift else (State.SYNCED, None, None)


def document(
    snapshot: Snapshot | None, rows: Iterable[Json | None], errors: Iterable[Problem], warnings: Iterable[Problem] = ()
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
        "rollouts": rollouts(releases),
        "releases": releases,
    }


def rollouts(releases: list[Json]) -> list[Json]:
    """Those under way: the wave that each has reached, and what it waits for."""
    staged: dict[tuple[str, str, str], list[Json]] = {}
    for release in releases:
        if release["wave"]:
            staged.setdefault((release["profile"], release["namespace"], release["name"]), []).append(release)
    found = []
    for (profile, namespace, name), members in sorted(staged.items()):
        behind = [member for member in members if member["state"] not in _ARRIVED]
        if not behind:
            continue
        front = min(behind, key=lambda member: (member["wave"], _RANK[member["state"]]))
        found.append(
            {"profile": profile, "namespace": namespace, "name": name}
            | {
                "waves": max(member["wave"] for member in members),
                "done": len(members) - len(behind),
                "total": len(members),
            }
            | {field: front[field] for field in ("wave", "cluster", "state", "code", "reason", "until")}
        )
    return found


def exit_code(status: Json) -> int:
    states = {release["state"] for release in status["releases"]}
    if status["errors"] or states & {State.FAILED, State.UNKNOWN}:
        return ERROR
    return OK if states <= _ARRIVED else NOT_CONVERGED


def status_text(status: Json, width: int | None) -> str:
    rows = terminal.problem_rows(status, width)
    if rows:
        rows.append("")
    releases = sorted(status["releases"], key=lambda release: _RANK[release["state"]])
    cells = [
        [r["cluster"], f"{r['namespace']}/{r['name']}", r["chartVersion"] or "-", (r["commit"] or "-")[:7], r["state"]]
        for r in releases
    ]
    heading, *lines = terminal.table([["CLUSTER", "RELEASE", "VERSION", "COMMIT", "STATE"], *cells])
    if lines:
        rows.append(style(heading, bold=True))
    for release, line in zip(releases, lines, strict=True):
        state = release["state"]
        rows.append(line.removesuffix(state) + style(state, fg=_COLOURS.get(state, "red")))
        if release["reason"] and state is not State.UNKNOWN:  # the error above has said it
            rows += terminal.wrapped(printable(release["reason"]), width, "    ")
        if release["healthReason"] and state is not State.FAILED:  # its reason has said it
            rows += terminal.wrapped(printable(f"{release['health']}: {release['healthReason']}"), width, "    ")
    if lines:
        rows.append("")
    for r in status["rollouts"]:
        where = f"wave {r['wave']} of {r['waves']}, {r['done']} of {count(r['total'], 'cluster')} done"
        why = r["reason"] if r["state"] is State.WAITING else f"{r['state']} on {r['cluster']}"
        rows += terminal.wrapped(printable(f"Rollout of {r['namespace']}/{r['name']}: {where}; {why}"), width)
    return "\n".join([*rows, style(_total(status), bold=True)])


def status_markdown(status: Json) -> str:
    return f"### {_total(status)}\n\n{markdown.fenced(unstyle(status_text(status, None)).splitlines()[:-1])}"


def _total(status: Json) -> str:
    tally = Counter(release["state"] for release in status["releases"])
    parts = [count(len(outline.problems(status)), "error")] if status["errors"] else []
    parts += [f"{tally[state]} {state}" for state in State if tally[state]]
    unhealthy = sum(release["health"] == HealthState.UNHEALTHY for release in status["releases"])
    parts += [f"{unhealthy} of them unhealthy"] if unhealthy else []
    return f"At {(status['commit'] or '')[:7] or 'no commit'}: {', '.join(parts) or 'no releases'}."
