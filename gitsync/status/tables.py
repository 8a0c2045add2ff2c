"""The JSON of `status` as text for a terminal, and as Markdown."""

import re
from collections import Counter

from click import style, unstyle

from gitsync.base.text import count, listing, printable
from gitsync.model.codes import Code
from gitsync.model.manifests import Json
from gitsync.objects.health import HealthState
from gitsync.status import markdown, progression, terminal
from gitsync.status.plan import release_in
from gitsync.status.rows import RANK, State, blame_of, has_a_problem

_COLOURS = {
    State.SYNCED: "green",
    State.PROGRESSING: "cyan",
    State.WAITING: "cyan",
    State.DRIFTED: "yellow",
    State.SUSPENDED: "yellow",
}


def status_text(status: Json, width: int | None, *, only_problems: bool = False) -> str:
    rows = terminal.problem_rows(status, width)
    for control in status["controls"]:
        rows += terminal.wrapped(printable(control_text(control)), width)
    if rows:
        rows.append("")
    releases = sorted(status["releases"], key=lambda release: RANK[release["state"]])
    cells = [
        [
            r["cluster"],
            release_in(r),
            r["chartVersion"] or "-",
            r["candidate"] or "-",
            r["state"],
            short_images(r["images"]),
        ]
        for r in releases
    ]
    last = "IMAGES" if any(release["images"] for release in releases) else ""
    heading, *lines = terminal.table([["CLUSTER", "RELEASE", "VERSION", "COMMIT", "STATE", last], *cells])
    if lines:
        rows.append(style(heading, bold=True))
    for release, line in zip(releases, lines, strict=True):
        state = release["state"]
        at = heading.index("STATE")
        rows.append(line[:at] + style(state, fg=_COLOURS.get(state, "red")) + line[at + len(state) :])
        if release["reason"] and state != State.UNKNOWN:  # the error above has said it
            rows += terminal.wrapped(printable(release["reason"]), width, "    ")
        if (
            release["healthReason"]
            and state != State.FAILED
            and release["healthReason"] not in (release["reason"] or "")
        ):
            rows += terminal.wrapped(printable(f"{release['health']}: {release['healthReason']}"), width, "    ")
        if len(release["waiting"]) > 1:
            rows += terminal.wrapped(f"candidates that wait: {_waiting(release['waiting'])}", width, "    ")
        if release["why"]:
            rows += terminal.wrapped(f"its events and last log lines: {release['why']}", width, "    ")
        if release["code"] in (Code.PAUSED, Code.ROLLED_BACK) and release["command"]:
            rows += terminal.wrapped(f"to follow Git again: {release['command']}", width, "    ")
        if has_a_problem(release) and state != State.UNKNOWN and (blame := blame_of(release)):
            rows += terminal.wrapped(f"wanted by {blame}", width, "    ")
    if lines:
        rows.append("")
    for r in status["rollouts"]:
        where = f"wave {r['wave']} of {r['waves']}, {r['done']} of {count(r['total'], 'cluster')} done"
        why = r["reason"] if r["state"] == State.WAITING else f"{r['state']} on {r['cluster']}"
        rows += terminal.wrapped(printable(f"Rollout of {release_in(r)}: {where}; {why}"), width)
        rows += terminal.wrapped(progression.in_words(r["candidates"]), width, "    ")
    return "\n".join([*rows, style(_total(status, only_problems), bold=True)])


def short_images(images: list[str]) -> str:
    """Without their registries, and with only the start of a digest."""
    return listing((re.sub(r"(@sha\d+:.{7}).*", r"\1", image.rpartition("/")[2]) for image in images), 2)


def _waiting(candidates: list[Json]) -> str:
    return listing(one["candidate"] + (" (passed)" if one["passed"] else "") for one in candidates)


def control_text(control: Json) -> str:
    but = f" (but for {listing(control['resumed'])})" if control["resumed"] else ""
    return f"{control['cluster']}/{control['release']}{but} is {control['message']}"


def status_markdown(status: Json, *, only_problems: bool = False) -> str:
    body = unstyle(status_text(status, None)).splitlines()[:-1]
    return f"### {_total(status, only_problems)}\n\n{markdown.fenced(body)}"


def _total(status: Json, only_problems: bool) -> str:
    tally = Counter(release["state"] for release in status["releases"])
    parts = [count(len(status["errors"]), "error")] if status["errors"] else []
    parts += [f"{tally[state]} {state}" for state in State if tally[state]]
    unhealthy = sum(release["health"] == HealthState.UNHEALTHY for release in status["releases"])
    parts += [f"{unhealthy} of them unhealthy"] if unhealthy else []
    nothing = "no problems" if only_problems else "no releases"
    return f"At {(status['commit'] or '')[:7] or 'no commit'}: {', '.join(parts) or nothing}."
