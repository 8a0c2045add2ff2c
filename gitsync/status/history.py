"""A release's history from Helm's records: each revision and what it changed, as JSON (version 1) and as text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace

from click import style

from gitsync.base import messages
from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.text import printable, timestamp
from gitsync.base.threads import side_by_side
from gitsync.kube.records import Records
from gitsync.model.cluster_state import History, Record, RecordStatus
from gitsync.model.manifests import Json, Rendered
from gitsync.model.release_input import NO_CHART
from gitsync.model.snapshot import Key
from gitsync.objects import diff, parsing
from gitsync.release.public_values import PublicValues
from gitsync.sources.blame import Blame
from gitsync.sources.git_history import Commit
from gitsync.status import terminal
from gitsync.status.plan import change_json, key_in
from gitsync.status.plan_blocks import blocks

_CLOCKS_DIFFER = 5  # seconds, at most, between a forge and an API server
_MOST_LINES = 25  # for one revision, unless it is verbose


@dataclass(frozen=True, slots=True)
class LoggedRevision:
    record: Record
    chart: str  # its name and version
    is_a_rollback: bool
    rolled_back_to: int | None  # the record of one that has failed does not say
    failure: str | None
    commit: Commit | None  # that last changed what it was made from
    changes: list[diff.ObjectDiff] | None  # None if the revision before it is gone, or a record cannot be read

    @property
    def by_hand(self) -> bool:
        return not (self.record.by_gitsync or self.is_a_rollback)


def read_log(
    key: Key, history: History, records: Records, blame: Blame, values: PublicValues, *, show_live: bool = False
) -> list[LoggedRevision]:
    """Newest first."""

    def payload_of(record: Record) -> Json:
        try:
            return records.payload(key.release, record.version)
        except GitsyncError:  # pruned meanwhile, or not to be decoded
            return {}

    payloads = side_by_side(payload_of, history)
    renders = [parsing.of_release(payload, key.namespace, values.client.objects.is_namespaced) for payload in payloads]
    revisions = list(_revisions(key, history, payloads, renders, blame))[::-1]
    if show_live:
        return revisions
    for record, payload, rendered in zip(history, payloads, renders, strict=True):
        values.note_kinds(rendered)
        if payload and record.by_gitsync:
            values.add_revision(key, record, rendered, payload.get("config") or {})
    made_from = next((claim.input for claim in values.snapshot.claims(key) if claim.input), None)
    looks_up = made_from and values.renderer.charts.looks_up(made_from)
    if looks_up or any(one.record.has_secrets or one.by_hand for one in revisions):
        values.may_hide_in_keys(made_from)
    return [replace(one, changes=one.changes and list(map(values.public.shown, one.changes))) for one in revisions]


def _revisions(
    key: Key, history: History, payloads: list[Json], renders: list[Rendered], blame: Blame
) -> Iterator[LoggedRevision]:
    ran: Rendered | None = Rendered() if history and history[0].version == 1 else None  # the last that succeeded
    previous = ran
    from_git: set[int] = set()  # the revisions that gitsync made, and the rollbacks that lead to one
    for record, payload, whole in zip(history, payloads, renders, strict=True):
        said = (payload.get("info") or {}).get("description", "")
        metadata = (payload.get("chart") or {}).get("metadata")
        rollback = re.match(r"Rollback (?:to (\d+)$)?", said)
        target = int(rollback[1]) if rollback and rollback[1] else None
        if target in from_git or (not target and record.by_gitsync):
            from_git.add(record.version)
        # What was given by hand may hold anything.
        is_private = record.has_secrets or record.version not in from_git
        rendered = replace(whole, hooks={})
        before = previous if rollback else ran
        changes = diff.of_release(before, rendered, frozenset(before.kept)) if before and payload else None
        is_ours = record.commit and (record.by_gitsync or target)
        yield LoggedRevision(
            record,
            f"{metadata.get('name')} {metadata.get('version')}" if metadata else "",
            bool(rollback),
            target,
            messages.cause(said, is_private) if record.status is RecordStatus.FAILED else None,
            _blamed(key, record, history, blame) if is_ours else None,
            changes,
        )
        previous = rendered if payload else None
        ran = previous if record.succeeded else ran


def _blamed(key: Key, record: Record, history: History, blame: Blame) -> Commit | None:
    """The commit behind a revision. A rollback has the labels of the one that it copies, and so gets its commit."""
    made_at = min(old.created for old in history if (old.commit, old.digest) == (record.commit, record.digest))
    return blame.of_one(key, record.commit or "", before=made_at + _CLOCKS_DIFFER)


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


def change_lines(revision: Json, *, verbose: bool) -> list[str]:
    if not revision["changes"]:
        return ["what it changed is not known" if revision["changes"] is None else "no object changed"]
    return [
        "    " * (line.depth - 1) + (f"{line.symbol} {line.text}" if line.symbol else line.text)
        for block in blocks(revision["changes"], verbose=verbose)
        for line in block.lines
    ]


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
            lines = change_lines(revision, verbose=verbose)
            if len(lines) > _MOST_LINES and not verbose:
                lines[_MOST_LINES:] = [f"... {len(lines) - _MOST_LINES} more lines; see `gitsync log --verbose`"]
            rows += [" " * 6 + line for line in lines]
        if not release["revisions"]:
            rows.append("      not installed yet")
    return "\n".join(rows)
