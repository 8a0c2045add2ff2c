"""Deletes what a release drops, by UID. Helm's own deletions never reach the cluster."""

import threading
from collections.abc import Iterable
from itertools import groupby

from gitsync.actions import preparation, waiting
from gitsync.actions.work import Superseded, Work
from gitsync.base.errors import GitsyncError
from gitsync.base.text import listing
from gitsync.base.threads import side_by_side
from gitsync.kube.objects import Propagation
from gitsync.objects import kinds
from gitsync.objects.parsing import install_rank
from gitsync.rules import deletion_order
from gitsync.rules.changes import Change, ChangeSet, Fate, to_read


def run(work: Work) -> None:
    work.replanner.confirm()
    carry_out(work)
    if not work.s.awaited:  # or else the rest goes once the revision is ready
        forget(work)


def carry_out(work: Work) -> None:
    preparation.pass_on(work)
    if not delete(work, work.step.changes):
        raise Superseded


def forget(work: Work) -> None:
    if work.s.memory.pruning:
        work.remember(lambda entry: entry.but(pruning=None))


def delete(work: Work, changes: ChangeSet, called_off: threading.Event | None = None) -> bool:
    """Deletes the dropped objects. False if it had to wait for custom resources, and left the rest to be judged."""
    going = changes.having(Fate.DELETED)
    first = [change for change in going if change.ref.has_webhooks or not kinds.is_built_in(change.ref)]
    _kind_by_kind(work, first)
    awaited = {obj.ref: {"apiVersion": obj.api_version} for obj in deletion_order.awaited(work.s, changes)}
    if lingering := waiting.terminating(work, awaited):
        waiting.until_gone(work, lingering, called_off)
        return False
    _kind_by_kind(work, (change for change in going if change not in first))
    return True


def those_in_the_way(work: Work, called_off: threading.Event) -> None:
    """Deletes them, and waits until their pods have ended. Two of those must never write to one volume."""
    going = work.replanner.judge_the_deletions().going_first
    if spared := {change.ref for change in work.step.changes.going_first} - {change.ref for change in going}:
        raise GitsyncError(f"{listing(spared)} had to go first, but what is wanted has changed meanwhile; it stays")
    _kind_by_kind(work, (change for change in going if not kinds.is_workload(change.ref)))
    _kind_by_kind(work, (change for change in going if kinds.is_workload(change.ref)), "Foreground")
    if lingering := waiting.until_gone(work, to_read(going), called_off):
        cure = "see what holds it or its pods up, or raise timeout"
        raise GitsyncError(f"{listing(lingering)} had to go first, and is deleted but still there; {cure}")


def _kind_by_kind(work: Work, going: Iterable[Change], owned: Propagation = "Background") -> None:
    """Deletes in the reverse of an install's order. But webhooks go first, or they could refuse the other deletions."""

    def delete_one(change: Change) -> None:
        assert change.live
        work.live_objects.delete(change.ref, {"apiVersion": change.api_version}, change.live.uid, owned)

    def rank(change: Change) -> tuple[bool, int]:
        return not change.ref.has_webhooks, -install_rank(change.ref.kind)

    for _, of_one_kind in groupby(sorted(going, key=rank), rank):
        side_by_side(delete_one, of_one_kind)
