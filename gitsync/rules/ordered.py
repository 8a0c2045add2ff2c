"""What the controls make of a release: the rollback that a person has ordered, and which controls are spent."""

from dataclasses import replace

from gitsync.model.cluster_state import RecordStatus
from gitsync.model.codes import Action, Code
from gitsync.model.control import Control, ControlKind
from gitsync.model.ledger_entry import Failure, LedgerEntry
from gitsync.rules import backoff, deploy
from gitsync.rules.facts import Ancestry
from gitsync.rules.needs import CompareCommits
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step

_HOW_IT_ENDS = "it stays so until Git wants something new, or `gitsync resume`"


def roll_back(s: Situation, order: Control) -> Step:
    """The rollback, or else the hold that keeps the release where the rollback has left it."""
    if (failure := s.failure_of(order)) and failure.good is None:
        reason = f"not {order}; {failure.message}; try `gitsync rollback` again, or `gitsync resume`"
        return s.step(Action.HOLD, Code.ROLLBACK_FAILED, reason)
    if s.has_gone_back(order):
        return s.step(Action.HOLD, Code.ROLLED_BACK, f"{order}; {_HOW_IT_ENDS}")
    if s.rollback_target is None:
        reason = f"not {order}; that revision is gone; choose another with `gitsync rollback --to`, or `gitsync resume`"
        return s.step(Action.HOLD, Code.ROLLBACK_FAILED, reason)
    return deploy.check_ordered_rollback(s, s.step(Action.REPAIR, Code.ROLLBACK, str(order)))


def noted(s: Situation, entry: LedgerEntry, step: Step | None) -> LedgerEntry:
    """The entry with what the controls add to it.

    An ordered rollback is noted as a failure of the revision that it leaves. So it is finished after a crash as any
    other rollback is, and a revert in Git finds the release up to date.
    """
    failure = entry.failure
    if (order := s.rollback) and s.record and step and step.code is Code.ROLLBACK:
        facts = {"revision": s.record.version, "good": order.revision, "ordered": order.at}
        errors = begun.rollback_errors if (begun := s.failure_of(order)) else 0
        failure = Failure(attempt=s.attempt, message=str(order), rollback_errors=errors).model_copy(update=facts)
    elif failure and failure.ordered and step and step.action is Action.UPGRADE:
        failure = None
    elif failure and s.retry:
        failure = backoff.ended(failure)
    retry = s.control(ControlKind.RETRY)
    retried = retry.at if retry else None
    return (
        entry if (failure, retried) == (entry.failure, entry.retried) else entry.but(failure=failure, retried=retried)
    )


def spent(s: Situation) -> list[Control]:
    """The controls that can never apply again. One that came with a commit that we lack may yet."""
    return [control for control in s.controls if _is_spent(s, control)]


def last_good(s: Situation, bad_digest: str | None) -> int | None:
    """The revision to roll back to: the newest that was in sync, and does not have the bad digest.

    A revision that a rollback made stands for the one that it copies, whose labels it has.
    """
    versions = {record.version for record in s.history}
    for record in reversed(s.history):
        is_sound = record.marked == record.revision and record.digest != bad_digest if record.fleet else True
        if is_sound and record.status in (RecordStatus.DEPLOYED, RecordStatus.SUPERSEDED):
            return record.revision if record.revision in versions else record.version
    return None


def with_control(s: Situation, control: Control) -> Situation:
    """The situation as it will be once the control is stored."""
    others = (old for old in s.cluster_state.controls if (old.kind, old.release) != (control.kind, control.release))
    return Situation(s.key, s.snapshot, replace(s.cluster_state, controls=(*others, control)), s.now, s.mode)


def _is_spent(s: Situation, control: Control) -> bool:
    if control.kind is ControlKind.PAUSE:
        return False
    if control.kind is ControlKind.RETRY:
        return s.entry.retried == control.at and not s.is_forced
    if s.is_overtaken(control):
        return True
    is_known = s.input or not (s.wanted or s.unreadable_profiles)
    if not is_known or s.is_for_what_is_wanted(control) or s.snapshot.commit == control.commit:
        return False
    return s.need(CompareCommits(s.snapshot.commit, control.commit)) is Ancestry.FOLLOWS
