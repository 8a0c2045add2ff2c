"""A commit's status, given the releases that it has changed. Pure."""

from collections.abc import Mapping

from gitsync.base.text import count
from gitsync.fleet.snapshot import Key
from gitsync.notify.forges import Mark, Status
from gitsync.report.plan import Json
from gitsync.report.status import ARRIVED, RANK, State
from gitsync.rules.codes import Code

_WILL_NOT_ARRIVE = (State.FAILED, State.HELD, State.CONFLICT)
_STARTING = (Code.CONNECTING, Code.FETCHING, Code.LEASE_HELD)


def verdict(rows: Mapping[Key, Json | None], overtaken_by: str | None) -> Status:
    """`rows` are those of its changes that no later commit has replaced; None for a release that is gone.

    It names releases and codes, and never quotes a reason: statuses can be public.
    """
    if not rows:
        if overtaken_by:
            return Status(Mark.OVERTAKEN, f"overtaken by {overtaken_by[:7]}")
        return Status(Mark.SUCCESS, "changes no release")
    behind = {key: row for key, row in rows.items() if row and row["state"] not in ARRIVED}
    if not behind:
        rest = f"; the rest is overtaken by {overtaken_by[:7]}" if overtaken_by else ""
        return Status(Mark.SUCCESS, f"{count(len(rows), 'release')} in sync{rest}")
    progress = f"{len(rows) - len(behind)} of {len(rows)}"
    if stopped := [key for key, row in behind.items() if _has_failed(row)]:
        key = min(stopped, key=lambda key: (_rank(behind[key]), key))
        return Status(Mark.FAILURE, f"{key} {_failure(behind[key])}; {progress} done", str(key))
    key = min(behind, key=lambda key: (behind[key]["wave"] or 0, _rank(behind[key]), key))
    if waves := max((row["wave"] or 0 for row in rows.values() if row), default=0):
        progress = f"wave {behind[key]['wave'] or 1} of {waves}, {progress}"
    return Status(Mark.PENDING, progress + _wait(key, behind[key]), str(key))


def is_undecided(row: Json | None) -> bool:
    """Whether nothing is known yet of how the release fares, as just after a start."""
    if row and row["state"] == State.PROGRESSING:
        return bool(row["code"] != Code.NOT_READY)
    return bool(row and row["code"] in _STARTING)


def _has_failed(row: Json) -> bool:
    return bool(row["code"] == Code.ROLLED_BACK or (row["state"] in _WILL_NOT_ARRIVE and not _is_a_pause(row)))


def _is_a_pause(row: Json) -> bool:
    """Whether people have meant it to stop here. A rollout is also stopped by a canary that is paused."""
    return bool(row["code"] in (Code.NEEDS_PROMOTION, Code.ROLLOUT_STOPPED))


def _rank(row: Json) -> int:
    return RANK[row["state"]]


def _failure(row: Json) -> str:
    if row["state"] == State.FAILED:
        return "failed"
    return "was rolled back" if row["code"] == Code.ROLLED_BACK else f"is held ({row['code']})"


def _wait(key: Key, row: Json) -> str:
    if row["code"] == Code.SOAK and row["until"]:
        return f"; soaks until {row['until']}"
    if row["state"] == State.PROGRESSING or row["code"] in (Code.MAX_PARALLEL, *_STARTING):
        return ""
    return f"; {key} waits ({row['code']})"
