"""Lifts the lock of a helm that is gone."""

from gitsync.actions import record_edits
from gitsync.actions.work import Work
from gitsync.model.cluster_state import RecordStatus


def run(work: Work) -> None:
    work.replanner.confirm()
    record_edits.set_status(work, work.record, RecordStatus.FAILED, description="Interrupted; unlocked by gitsync")
