"""A release's history: the JSON of `log` and of /api/v1/log, version 1, and its text."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict

from click import style

from gitsync.base.errors import Problem
from gitsync.base.text import printable, timestamp
from gitsync.fleet.release_input import NO_CHART
from gitsync.fleet.snapshot import Key
from gitsync.observe.revision_log import LoggedRevision
from gitsync.report import terminal
from gitsync.report.blocks import blocks
from gitsync.report.plan import Json, change_json, key_in

_MOST_LINES = 25  # for one revision, unless it is verbose


def document(logs: Mapping[Key, list[LoggedRevision]], errors: Iterable[Problem] = ()) -> Json:
    return {
        "version": 1,
        "kind": "log",
        "errors": [asdict(problem) for problem in errors],
        "warnings": [],
        "releases": [{**key._asdict(), "revisions": list(map(_revision, log))} for key, log in logs.items()],
    }


def _revision(revision: LoggedRevision) -> Json:
    record, commit = revision.record, revision.commit
    if revision.is_a_rollback:
        what = "rollback" + (f" to revision {revision.rolled_back_to}" if revision.rolled_back_to else "")
    else:
        what = ("install" if record.version == 1 else "upgrade") + (" by hand" if revision.by_hand else "")
    return {
        "revision": record.version,
        "time": timestamp(record.created),
        "result": record.status,
        "action": what,
        "chart": None if revision.chart.startswith(NO_CHART) else revision.chart or None,
        "commit": commit.id if commit else None if revision.by_hand else record.commit,
        "author": commit and commit.author,
        "subject": commit and commit.subject,
        "error": revision.failure,
        "changes": None if revision.changes is None else list(map(change_json, revision.changes)),
    }


def change_lines(revision: Json, *, verbose: bool = False) -> list[str]:
    if not revision["changes"]:
        return ["what it changed is not known" if revision["changes"] is None else "no object changed"]
    lines = [
        "    " * (line.depth - 1) + (f"{line.symbol} {line.text}" if line.symbol else line.text)
        for block in blocks(revision["changes"], verbose=verbose)
        for line in block.lines
    ]
    if len(lines) > _MOST_LINES and not verbose:
        return [*lines[:_MOST_LINES], f"... {len(lines) - _MOST_LINES} more lines; see `gitsync log --verbose`"]
    return lines


def log_text(log: Json, width: int | None, *, verbose: bool) -> str:
    rows = terminal.problem_rows(log, width)
    for release in log["releases"]:
        if rows:
            rows.append("")
        rows.append(style(str(key_in(release)), bold=True))
        for revision in release["revisions"]:
            colour = {"deployed": "green", "failed": "red"}.get(revision["result"])
            what = ", ".join(filter(None, (revision["action"], revision["chart"])))
            result = style(revision["result"], fg=colour)
            rows.append(f"{revision['revision']:>4}  {revision['time']}  {result}  {printable(what)}")
            by = f' "{revision["subject"]}" by {revision["author"]}' if revision["author"] is not None else ""
            details = [revision["commit"] and f"{revision['commit'][:7]}{by}", revision["error"]]
            rows += [
                row for text in details if text for row in terminal.wrapped(printable(text), width, " " * 6, " " * 6)
            ]
            rows += [" " * 6 + line for line in change_lines(revision, verbose=verbose)]
        if not release["revisions"]:
            rows.append("      not installed yet")
    return "\n".join(rows)
