"""The JSON of `why` as text for a terminal. A log is a container's own text, so none of it may steer the terminal."""

from collections.abc import Iterator

from click import style

from gitsync.base.text import printable
from gitsync.model.codes import Code
from gitsync.model.manifests import Json
from gitsync.objects.health import HealthState
from gitsync.status import terminal
from gitsync.status.plan import key_in, release_in
from gitsync.status.rows import State, StatusRow, blame_of, has_a_problem


def why_text(found: Json, width: int | None) -> str:
    rows, release = terminal.problem_rows(found, width), found["release"]
    reason = (release and release["reason"]) or ""
    if release:
        is_news = release["health"] not in (HealthState.UNKNOWN, release["state"])
        health = f"; what runs there is {release['health']}" if is_news else ""
        rows.append(style(f"{key_in(found)}: {release['state']}{health}", bold=True))
        rows += _prose(reason, width, 1) if reason else []
        if has_a_problem(release) and (blame := blame_of(release)):
            rows += _prose(f"wanted by {blame}", width, 1)
    titled = [(f"Revision {now['revision']}, now", now)] if (now := found["now"]) else []
    titled += [(f"Revision {one['revision']}, when it failed at {one['time']}", one) for one in found["failures"]]
    told: set[object] = set()
    for title, evidence in titled:
        cause = [] if evidence["cause"] in reason else _prose(evidence["cause"], width, 1)
        if lines := [*cause, *_logs(evidence, told, width), *_events(evidence, told, width)]:
            rows += ["", style(title, bold=True), *lines]
    if release and (cure := _cure(release)):
        rows += ["", *_prose(cure, width, 0)]
    return "\n".join(rows)


def _logs(evidence: Json, told: set[object], width: int | None) -> Iterator[str]:
    """The lines of the logs that are not in `told` yet. It adds those to `told`."""
    for log in evidence["logs"]:
        if (gist := (log["pod"], log["container"], *log["lines"])) in told:
            continue
        told.add(gist)
        container = f", container {log['container']}" if log["container"] else ""
        yield from _prose(f"pod {log['pod']}{container}: {log['symptom']}", width, 1)
        yield from (f"        {style('|', dim=True)} {printable(line.expandtabs(4))}" for line in log["lines"])
        yield from _prose(f"no log: {log['unread']}", width, 2) if log["unread"] else ()


def _events(evidence: Json, told: set[object], width: int | None) -> Iterator[str]:
    events = [event for event in evidence["events"] if (event["about"], event["message"]) not in told]
    told.update((event["about"], event["message"]) for event in events)
    if events:
        yield "    events"
    for event in events:
        times = f" ({event['count']} times)" if event["count"] > 1 else ""
        said = f"{event['time'][11:]} {event['about']} {event['reason']}{times}: {event['message']}"
        lines = terminal.wrapped(printable(said), width, " " * 8, " " * 12)
        yield from (style(line, fg="yellow") if event["type"] == "Warning" else line for line in lines)


def _cure(release: StatusRow) -> str | None:
    """What to do next. None where the reason has said it."""
    command, fix = release["command"], "To go on, fix or revert it in Git."
    if release["pause"]:
        return f"It is {release['pause']}. To go on: {command}"
    if not has_a_problem(release):
        return "Nothing is wrong with it."
    if release["code"] in (Code.UNHEALTHY, Code.ROLLOUT_STOPPED):
        return f"The cause is on the cluster named above: see `gitsync why CLUSTER/{release_in(release)}`."
    if release["state"] == State.FAILED and command:
        return f"{fix} If the cause was elsewhere and is gone: {command}"
    if command:
        return f"To go on: {command}"
    if release["state"] == State.SYNCED:
        return f"{fix} To go back at once: gitsync rollback {key_in(release)}"
    return f"{fix} That need not wait until this has failed." if release["why"] else None


def _prose(text: str, width: int | None, depth: int) -> list[str]:
    return terminal.wrapped(printable(text), width, "    " * depth, "    " * depth)
