"""Carries out one step. This is the only way in which a release is changed, and it decides nothing.

Each type of step has its file in `actions/`. All their writes, and those of the helm that they run, are sent only
while the cluster's Lease is ours.
"""

from collections.abc import Callable

from gitsync.actions import (
    deploy,
    finish,
    mark_deployed,
    mark_failed,
    move_records,
    orphan,
    prune,
    repair_drift,
    rollback,
    uninstall,
    unlock,
)
from gitsync.actions.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.kube.api import writing_under
from gitsync.kube.objects import Refused
from gitsync.rules import steps

_ACTIONS: dict[type[steps.Step], Callable[[Work], None]] = {
    steps.Deploy: deploy.run,
    steps.Prune: prune.run,
    steps.Finish: finish.run,
    steps.MarkFailed: mark_failed.run,
    steps.MarkDeployed: mark_deployed.run,
    steps.Rollback: rollback.run,
    steps.Unlock: unlock.run,
    steps.RepairDrift: repair_drift.run,
    steps.Orphan: orphan.run,
    steps.Uninstall: uninstall.run,
}


def apply(work: Work) -> None:
    has_records_elsewhere = work.s.record and work.s.record.kept_in
    try:
        with writing_under(work.require_lease):
            (move_records.run if has_records_elsewhere else _ACTIONS[type(work.step)])(work)
    except GitsyncError as error:
        work.require_lease()  # whatever went wrong may only follow from its loss
        if isinstance(error, Refused):
            raise GitsyncError(error.explained(work.s.has_secrets)) from None
        raise
