"""What the metadata of a release's history says: what may still be in the cluster, and what may be forgotten.

Helm compares with one revision only. gitsync reads all that are unsettled, so it overlooks nothing of a failed one.
"""

from dataclasses import replace
from itertools import groupby, takewhile

from gitsync.model.cluster_state import History, Record, RecordStatus, last_deployed


def unsettled(history: History) -> History:
    """The revisions that may have a part in the live objects: the last that was in sync, and all after it.

    Of a release that has never been in sync, they begin with the last deployed one, or with the one that gitsync's
    first revision replaced.
    """
    verified = [record.version for record in history if record.was_in_sync]
    ours = [_replaced_by(record) for record in history if record.fleet]
    first = min(
        [*(verified[-1:] or ours[:1]), *(r.version for r in failed_in_a_row(history)), last_deployed(history).version]
    )
    taken_back = {record.version - 1 for record in history if record.copy_of}
    return tuple(record for record in history if record.version >= first and record.version not in taken_back)


def _replaced_by(record: Record) -> int:
    """The revision that was deployed until this one, or else its own number."""
    version, _, status = (record.previous or "").partition(".")
    return int(version) if status == RecordStatus.DEPLOYED and version.isdecimal() else record.version


def failed_in_a_row(history: History) -> History:
    """The revisions at the end that failed without ever having been in sync."""
    failed = takewhile(lambda record: record.status is RecordStatus.FAILED and not record.succeeded, reversed(history))
    return tuple(failed)[::-1]


def good_before(history: History, failed: int) -> int | None:
    """The revision that was deployed before the failed one. By now helm may call it superseded."""
    earlier = [record for record in history if record.version < failed]
    deployed = [record.version for record in earlier if record.status is RecordStatus.DEPLOYED]
    finished = [record.version for record in earlier if record.status is RecordStatus.SUPERSEDED and record.was_in_sync]
    return max(deployed or finished, default=None)


def made_by_gitsync(history: History, record: Record) -> Record | None:
    """The revision of gitsync's whose labels this one has: itself, or one that a rollback or a person has followed."""
    return next((old for old in (record, *history[::-1]) if old.by_gitsync and old.digest == record.digest), None)


def is_a_revert(history: History, digest: str | None) -> bool:
    """Whether this digest is the one that was last ready, before what runs now, and was not itself reverted from."""
    ready = [found for found, _ in groupby(record.digest for record in history if record.was_in_sync)]
    came_by_revert = False
    for earlier, later in zip(ready, ready[2:], strict=False):
        came_by_revert = earlier == later and not came_by_revert
    return digest is not None and (digest in ready[-1:] or (digest in ready[-2:] and not came_by_revert))


def previous_label(history: History, *, upgrade: bool) -> str:
    """Names the revision that helm is about to call superseded, with its present status."""
    return f"{last_deployed(history).version}.{last_deployed(history).status}" if upgrade else "none"


def as_if_failed(history: History, restored: str) -> History:
    """The history that helm would have left, had its newest revision failed. `restored` is a `previous_label`."""
    version, _, status = restored.partition(".")
    earlier = (replace(r, status=RecordStatus(status)) if str(r.version) == version else r for r in history[:-1])
    return (*earlier, replace(history[-1], status=RecordStatus.FAILED))


def records_to_delete(history: History, max_history: int, going_back_to: int | None = None) -> list[Record]:
    """The records to delete before one more revision is made.

    Helm would take the oldest. That can be the last good one, the only one that knows of a failed attempt's objects, or
    the proof that the release was never installed.
    """
    if not (history and max_history):
        return []
    distinct = {record.digest: record.version for record in unsettled(history)}
    first_failure = [record.version for record in failed_in_a_row(history)[:1]]
    needed = {*distinct.values(), *first_failure, last_deployed(history).version, history[-1].version}
    needed.add(going_back_to or 0)
    if not history[-1].was_in_sync:
        needed.add(good_before(history, history[-1].version) or 0)
    return [record for record in history if record.version not in needed][: max(len(history) + 1 - max_history, 0)]


def unproven_since(history: History) -> float:
    """When gitsync made the first revision after the last that was in sync. No pod since has proved itself."""
    later = takewhile(lambda record: record.fleet and not record.was_in_sync, reversed(history))
    return min((record.created for record in later), default=history[-1].created)
