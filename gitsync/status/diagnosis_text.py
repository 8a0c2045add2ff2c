"""The JSON of `why` as text for a terminal. A log is a container's own text, so none of it may steer the terminal."""

from collections.abc import Iterator

from click import style

from gitsync.base.text import printable
from gitsync.model.manifests import Json
from gitsync.objects.health import HealthState
from gitsync.status import terminal
from gitsync.status.plan import key_in
from gitsync.status.rows import State, StatusRow, blame_of, has_a_problem


def why_text(found: Json, width: int | None) -> str:
    rows, release = terminal.problem_rows(found, width), found["release"]
    if release:
        health = "" if release["health"] == HealthState.UNKNOWN else f", {release['health']}"
        rows.append(style(f"{key_in(found)}: {release['state']}{health}", bold=True))
        rows += _prose(release["reason"], width, 1) if release["reason"] else []
        rows += (
            _prose(f"wanted by {blame}", width, 1) if has_a_problem(release) and (blame := blame_of(release)) else []
        )
    told = release["reason"] or "" if release else ""
    if now := found["now"]:
        rows += ["", style(f"Revision {now['revision']}, now", bold=True), *_evidence(now, told, width)]
    for failure in found["failures"]:
        title = f"Revision {failure['revision']}, when it failed at {failure['time']}"
        rows += ["", style(title, bold=True), *_evidence(failure, told, width)]
    if release:
        rows += ["", *_prose(_cure(release), width, 0)]
    return "\n".join(rows)


def _evidence(evidence: Json, told: str, width: int | None) -> Iterator[str]:
    if evidence["cause"] not in told:
        yield from _prose(evidence["cause"], width, 1)
    for log in evidence["logs"]:
        container = f", container {log['container']}" if log["container"] else ""
        yield from _prose(f"pod {log['pod']}{container}: {log['symptom']}", width, 1)
        yield from (f"        {style('|', dim=True)} {printable(line.expandtabs(4))}" for line in log["lines"])
        yield from _prose(f"its log cannot be read: {log['unread']}", width, 2) if log["unread"] else ()
    if evidence["events"]:
        yield "    events"
    for event in evidence["events"]:
        times = f" ({event['count']} times)" if event["count"] > 1 else ""
        said = f"{event['time'][11:]} {event['about']} {event['reason']}{times}: {event['message']}"
        lines = terminal.wrapped(printable(said), width, " " * 8, " " * 12)
        yield from (style(line, fg="yellow") if event["type"] == "Warning" else line for line in lines)


def _cure(release: StatusRow) -> str:
    key = key_in(release)
    if not has_a_problem(release):
        return "Nothing is wrong with it."
    if release["state"] == State.FAILED and release["command"]:
        return f"To go on, fix or revert it in Git. If the cause was elsewhere and is gone: {release['command']}"
    if release["command"]:
        return f"To go on: {release['command']}"
    if release["state"] == State.SYNCED:
        return f"To go on, fix or revert it in Git. To go back at once: gitsync rollback {key}"
    return "If the lines above name no cure, it needs only time."


def _prose(text: str, width: int | None, depth: int) -> list[str]:
    return terminal.wrapped(printable(text), width, "    " * depth, "    " * depth)
