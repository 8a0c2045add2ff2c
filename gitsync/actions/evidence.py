"""Keeps the evidence of a failure before a rollback can remove it, and deletes it once it is of no more use."""

import contextlib
from itertools import takewhile

from gitsync.actions.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.kube import evidence
from gitsync.model.cluster_state import RecordStatus
from gitsync.rules.steps import Rollback


def keep(work: Work, revision: int, cause: str) -> None:
    """Stores what is known of `work.unready`. If that fails, it is a warning: the rollback matters more."""
    if not work.unready:
        return
    api, release = work.reader.clients.own.api, work.s.key.release
    found = work.witness.evidence(work.reader.client, work.unready, revision, work.clock.time(), cause)
    earlier = []
    with contextlib.suppress(GitsyncError):
        earlier = evidence.load(api, release)[:1] if isinstance(work.step, Rollback) else []
    try:
        evidence.store(api, release, [*earlier, found])
    except GitsyncError as error:
        work.warn(f"the logs and events of this failure are not kept: {error}")


def discard(work: Work) -> None:
    """Deletes the evidence. That costs no request for a release that has not failed since it was last in sync."""
    s = work.s
    since = takewhile(lambda record: not record.was_in_sync, reversed(s.history))
    if s.memory.failure or any(record.status is RecordStatus.FAILED for record in since):
        evidence.delete(work.reader.clients.own.api, s.key.release)
