"""What the controls add to the ledger, and when a control is spent."""

from dataclasses import replace

from gitsync.model.codes import Action, Code
from gitsync.model.control import AllControls, Control, ControlKind
from gitsync.model.edits import Ancestry
from gitsync.model.ledger_entry import Failure, LedgerEntry
from gitsync.rules import backoff, candidates, successors
from gitsync.rules.needs import CompareCommits
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


def noted(s: Situation, entry: LedgerEntry, step: Step | None) -> LedgerEntry:
    """The entry with what the controls add to it.

    An ordered rollback is noted as a failure of the revision that it leaves. So it is finished after a crash as any
    other rollback is, and a revert in Git finds the release up to date.
    """
    failure = entry.failure
    if (order := s.controls.rollback) and s.record and step and step.code is Code.ROLLBACK:
        facts = {"revision": s.record.version, "good": order.revision, "ordered": order.at}
        errors = begun.rollback_errors if (begun := s.controls.failure_of(order)) else 0
        failure = Failure(attempt=s.desired.attempt, message=str(order), rollback_errors=errors).model_copy(
            update=facts
        )
    elif failure and failure.ordered and step and step.action is Action.UPGRADE:
        failure = None
    elif failure and failure.ordered and failure.attempt and not failure.attempt.startswith(s.desired.digest or ""):
        failure = failure.model_copy(update={"attempt": ""})  # Git has moved on from what was rolled back
    elif failure and s.controls.retry:
        failure = backoff.ended(failure)
    retry = s.controls.newest(ControlKind.RETRY)
    retried = retry.at if retry else None
    return (
        entry if (failure, retried) == (entry.failure, entry.retried) else entry.but(failure=failure, retried=retried)
    )


def spent(s: Situation) -> list[Control]:
    """The controls that can never apply again. One that came with a commit that we lack may yet."""
    return [control for control in s.controls.given if _is_spent(s, control)]


def with_control(s: Situation, control: Control) -> Situation:
    """The situation as it will be once the control is stored."""
    others = (old for old in s.cluster_state.controls if old.slot != control.slot)
    state = replace(s.cluster_state, controls=AllControls((*others, control)))
    return Situation(s.key, s.snapshot, state, s.now, s.mode)


def _is_spent(s: Situation, control: Control) -> bool:
    if control.kind is ControlKind.PAUSE:
        return False
    if control.kind is ControlKind.RETRY:
        return s.memory.retried == control.at and not s.controls.is_forced
    if s.controls.is_overtaken(control):
        return True
    if control.candidate and s.wanted and _may_yet_be_followed(s, control):
        return False
    if not s.wanted and any(successors.is_covered_by(new, control) for new in successors.possible_successors(s)):
        return False
    is_known = s.input or not (s.wanted or s.desired.unreadable_profiles)
    if not is_known or s.controls.is_for_what_is_wanted(control) or s.snapshot.commit == control.commit:
        return False
    return s.need(CompareCommits(s.snapshot.commit, control.commit)) is Ancestry.FOLLOWS


def _may_yet_be_followed(s: Situation, promotion: Control) -> bool:
    s = s.at_the_newest
    if candidates.standing_promotion(s) == promotion:
        return True
    return bool(promotion.candidate and not s.in_sync and candidates.is_on_its_way(s, promotion.candidate))
