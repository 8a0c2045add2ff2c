"""Carries out one step. The only code that changes a release, and it decides nothing."""

from gitsync.applier import deploy, finish, repairs, rollback, uninstall
from gitsync.applier.work import FailedRevision, LeaseLost, Superseded, Work
from gitsync.base.errors import GitsyncError
from gitsync.kube.objects import Refused
from gitsync.model.codes import Action, Code

__all__ = ["FailedRevision", "LeaseLost", "Superseded", "Work", "apply"]


def apply(work: Work) -> None:
    try:
        _dispatch(work)
    except Refused as error:
        raise GitsyncError(error.explained(work.s.has_secrets)) from None


def _dispatch(work: Work) -> None:
    if work.s.record and work.s.record.kept_in:
        repairs.move_records(work, work.s.record.kept_in)
        raise Superseded  # the step is planned again, with the records where helm looks
    match work.step.action, work.step.code:
        case Action.INSTALL | Action.UPGRADE, _:
            deploy.run(work)
        case Action.UNINSTALL, _:
            uninstall.run(work)
        case (Action.HANDOFF, _) | (_, Code.MARKS_MISSING):
            finish.without_helm(work)
        case _, Code.NEVER_READY | Code.OVERTAKEN:
            finish.never_ready(work)
        case _, Code.STALE_LOCK:
            repairs.unlock(work)
        case _, Code.ROLLBACK:
            rollback.run(work)
        case _, Code.DRIFT:
            repairs.correct_drift(work)
        case _, Code.ORPHAN:
            repairs.orphan(work)
        case _:
            raise AssertionError(f"{work.step.code} is nothing to carry out")
