"""Takes a failure back: the revision has come up after all. A later step marks it as in sync."""

from gitsync.actions import record_edits
from gitsync.actions.work import Work
from gitsync.model.cluster_state import RecordStatus


def run(work: Work) -> None:
    """The newest record comes last, so that after a crash this step is due again."""
    work.confirm_with_helm_history()
    for record in work.s.history[:-1]:
        if record.status is RecordStatus.DEPLOYED:
            record_edits.set_status(work, record, RecordStatus.SUPERSEDED)
    record_edits.set_status(work, work.record, RecordStatus.DEPLOYED, description="Ready, after it had failed")
