"""Deletes what a release drops, by UID. Helm's own deletions never reach the cluster."""

from itertools import groupby

from gitsync.actions import preparation
from gitsync.actions.work import Work
from gitsync.base.threads import side_by_side
from gitsync.objects.parsing import install_rank
from gitsync.rules.changes import Change, ChangeSet, Fate


def run(work: Work) -> None:
    work.replanner.confirm()
    preparation.pass_on(work)
    delete(work, work.step.changes)
    if work.s.memory.pruning:
        work.remember(lambda entry: entry.but(pruning=None))


def delete(work: Work, changes: ChangeSet) -> None:
    """Deletes kind by kind, in the reverse of the order of an install."""

    def delete_one(change: Change) -> None:
        assert change.live
        work.live_objects.delete(change.ref, {"apiVersion": change.api_version}, change.live.uid)

    def rank(change: Change) -> tuple[bool, int]:
        is_a_webhook = change.ref.kind.endswith(
            "WebhookConfiguration"
        )  # first, or it could refuse the others' deletion
        return not is_a_webhook, -install_rank(change.ref.kind)

    for _, of_one_kind in groupby(sorted(changes.having(Fate.DELETED), key=rank), rank):
        side_by_side(delete_one, of_one_kind)
