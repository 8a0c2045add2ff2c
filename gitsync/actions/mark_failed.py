"""Marks a revision as failed that has not become ready, as `helm --wait` would have left it."""

from gitsync.actions import evidence, record_edits
from gitsync.actions.work import FailedRevision, Work
from gitsync.model.cluster_state import History
from gitsync.model.codes import Code
from gitsync.rules import readiness


def run(work: Work) -> None:
    work.replanner.confirm()
    is_a_failure = work.step.code is Code.NEVER_READY
    description = f"Never ready: {work.step.reason}" if is_a_failure else "Not ready when a newer change came"
    if is_a_failure:
        work.unready = readiness.last_health(work.s).worst_first
        evidence.keep(work, work.record.version, work.step.reason)
    rewrite_statuses(work, readiness.failed_history(work.s), description)
    if is_a_failure:
        raise FailedRevision(work.step.reason)


def rewrite_statuses(work: Work, history: History, description: str) -> None:
    """Gives the records the statuses of this history. The one that counts as deployed is one that helm never prunes."""
    record_edits.set_status(work, history[-1], history[-1].status, description=description)
    statuses = {record.version: record.status for record in history[:-1]}
    for record in work.records.history(work.s.key.release):
        if statuses.get(record.version, record.status) is not record.status:
            record_edits.set_status(work, record, statuses[record.version])
