"""Deletes what a release drops, by UID. Helm's own deletions never reach the cluster."""

from itertools import groupby

from gitsync.actions import preparation
from gitsync.actions.work import Work
from gitsync.base.threads import side_by_side
from gitsync.objects.parsing import install_rank
from gitsync.rules.changes import Change, Fate


def run(work: Work) -> None:
    work.replanner.confirm()
    preparation.pass_on(work)
    delete(work)
    if work.s.memory.pruning:
        work.remember(lambda entry: entry.but(pruning=None))


def delete(work: Work) -> None:
    """Deletes what the change set says, kind by kind, in the reverse of the order of an install."""

    def delete_one(change: Change) -> None:
        assert change.live
        work.live_objects.delete(change.ref, {"apiVersion": change.api_version}, change.live.uid)

    def rank(change: Change) -> int:
        return -install_rank(change.ref.kind)

    for _, of_one_kind in groupby(sorted(work.step.changes.having(Fate.DELETED), key=rank), rank):
        side_by_side(delete_one, of_one_kind)
