"""Back-off, for every kind of step. The planner enforces it, so no look at a key can cut it short.

A failure that made a Helm revision has changed the cluster. It is stored in the ledger, and tried again slowly. Any
other error has changed nothing. It is kept in memory, and is tried again soon. Either ends early when what is
being tried changes, or on `gitsync retry`.
"""

from dataclasses import dataclass, replace
from typing import Any

from gitsync.base.text import count, one_line, timestamp
from gitsync.model.cluster_state import History
from gitsync.model.codes import Code
from gitsync.model.ledger_entry import Failure, LedgerEntry
from gitsync.rules.findings import Finding, Wake
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Blocked

_ROLLBACK_TRIES = 4
_MESSAGE_LENGTH = 500  # a thousand failures must fit in one ConfigMap


@dataclass(frozen=True, slots=True)
class Schedule:
    """Delays in seconds that double from `first` up to `longest`."""

    first: float
    longest: float

    def delay(self, earlier_failures: int) -> float:
        return min(self.first * 2.0 ** min(earlier_failures, 30), self.longest)


AFTER_A_REVISION = Schedule(30, 3600)
AFTER_AN_ERROR = Schedule(2, 300)


def after_failure(
    entry: LedgerEntry, attempt: str, message: str, now: float, revision: int | None = None, **of_revision: Any
) -> LedgerEntry:
    """The entry with a failure noted. With no `revision` it gets no time, and only tells later waves to stop."""
    earlier = entry.failure.count if entry.failure and entry.failure.attempt == attempt else 0
    failure = Failure(attempt=attempt, message=one_line(message, _MESSAGE_LENGTH), count=earlier)
    if revision is not None:
        timed = {"count": earlier + 1, "retry_at": now + AFTER_A_REVISION.delay(earlier), "revision": revision}
        failure = failure.model_copy(update=timed | of_revision)
    return entry.but(failure=failure)


def reworded(failure: Failure, message: str, *, may_come_up: bool) -> Failure:
    return failure.model_copy(update={"message": one_line(message, _MESSAGE_LENGTH), "may_come_up": may_come_up})


def after_failed_rollback(entry: LedgerEntry, message: str, *, has_begun: bool) -> LedgerEntry:
    """The entry with the failure noted. Once it has no revision left to go back to, the next retry is an upgrade.

    A rollback that has made a revision is tried once. One that has not gets a few tries, but not for ever, since a
    newer change waits behind it.
    """
    assert entry.failure
    changes: dict[str, Any] = {"rollback_errors": entry.failure.rollback_errors + 1}
    if has_begun or changes["rollback_errors"] >= _ROLLBACK_TRIES:
        changes = {"good": None} | ({"message": one_line(message, _MESSAGE_LENGTH)} if entry.failure.ordered else {})
    return entry.but(failure=entry.failure.model_copy(update=changes), rollback=entry.rollback if has_begun else None)


def after_error(s: Situation, error: Blocked, history: History, now: float) -> Blocked:
    """The error with its back-off. `history` is the release as the attempt left it, so our own writes are in it."""
    last = s.last_error and s.last_error.failure
    earlier = last.count if last and last.attempt == s.desired.attempt else 0
    retry_at, seen = now + AFTER_AN_ERROR.delay(earlier), (_record_version(history), _controlled_at(s))
    failure = Failure(attempt=s.desired.attempt, message=error.reason, count=earlier + 1, retry_at=retry_at, seen=seen)
    return replace(error, finding=replace(error.finding, wake=Wake(at=retry_at)), failure=failure)


def standing_error(s: Situation) -> Blocked | None:
    """The last error again, until it is due to be retried or someone else has changed the release."""
    failure = s.last_error and s.last_error.failure
    if not failure or _is_due(s, failure.retry_at) or _controlled_at(s) > failure.seen[1]:
        return None
    is_as_it_was = (failure.attempt, failure.seen[0]) == (s.desired.attempt, _record_version(s.history))
    return s.last_error if is_as_it_was else None


def wait_after_failure(s: Situation) -> Finding | None:
    if not (failure := s.failure) or s.controls.retry:
        return None
    if s.options.retries is not None and failure.count > s.options.retries:
        ends = "until it changes, retries is raised, or `gitsync retry`"
        tried = f"it is not tried again after {count(failure.count, 'failure')}, {ends}"
        return Finding.hold(Code.RETRIES_EXHAUSTED, f"failed: {failure.message}", tried)
    if _is_due(s, failure.retry_at):
        return None
    undone = "was rolled back, and " if s.record and s.memory.rollback == s.record.version else ""
    again = f"it {undone}will be tried again at {timestamp(failure.retry_at)}, when it changes, or on `gitsync retry`"
    return Finding.wait(Code.BACKOFF, f"failed: {failure.message}", again, wake=Wake(at=failure.retry_at))


def ended(failure: Failure) -> Failure:
    """The failure, due for a retry at once, and with its count of retries reset."""
    return failure.model_copy(update={"retry_at": 0, "count": 0, "may_come_up": False})


def _controlled_at(s: Situation) -> float:
    return max((control.at for control in s.controls.given), default=0)


def _is_due(s: Situation, retry_at: float) -> bool:
    return retry_at <= min(s.now, s.mode.retries_until)


def _record_version(history: History) -> int | None:
    return history[-1].resource_version if history else None
