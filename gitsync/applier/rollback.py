"""A rollback: to the last good revision, or to one that a person has named."""

import contextlib

from gitsync.applier import clearing, failures, preparation, stored, verify
from gitsync.applier.work import FailedRevision, Work
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.kube.api import KubeError
from gitsync.objects import merge
from gitsync.rules import backoff


def run(work: Work) -> None:
    s, target, version = work.s, work.s.rollback_target, work.record.version + 1
    assert target
    good = work.inspector.stored(s, target)
    work.confirm_with_helm_history()
    try:
        with preparation.ending_the_keeping(work):
            _roll_back(work, target)
    except GitsyncError as error:
        raise _failure(work, error, version) from None
    with contextlib.suppress(KubeError):
        work.records.reread(s.key.release)
    verify.deletions(work)
    verify.objects(
        work, {ref: obj for ref, obj in good.objects.items() if ref not in work.taken}, version, marked=False
    )


def _failure(work: Work, error: GitsyncError, version: int) -> GitsyncError:
    """The error to raise. The ledger gets what decides whether the rollback is tried again."""
    work.require_lease()  # helm may only have been killed for that
    has_begun = any(record.version == version for record in work.records.reread(work.s.key.release))
    said = failures.explained(work, error, version, "rollback") if isinstance(error, HelmError) else error
    message = f"the rollback failed: {said}"
    work.remember(lambda entry: backoff.after_failed_rollback(entry, message, has_begun=has_begun))
    if has_begun:
        return FailedRevision(message)
    clearing.put_back(work)
    return GitsyncError(message)


def _roll_back(work: Work, to: int) -> None:
    s, failed = work.s, work.record.version
    good = work.inspector.stored(s, to)
    stored.prune(work)
    # Helm stops at an object that the failed revision dropped, and did not get as far as deleting.
    tried = work.inspector.stored(s, failed).objects
    not_dropped_yet = {ref: obj for ref, obj in good.objects.items() if ref not in tried}
    twins = preparation.set_twins(work, tried, good.objects).items()
    as_they_are = {ref: merge.with_values_of(ref, tried[ref], good.objects[ref], paths) for ref, paths in twins}
    stored.put_objects(work, failed, not_dropped_yet | as_they_are)
    for version in (failed, to):
        stored.update_api_versions(work, version)
    preparation.give_away(work)
    preparation.keep_live(work)
    with_live_values = preparation.with_live_values(work, good.objects)
    clearing.clear_the_way(work, good.objects)
    stored.put_objects(work, to, with_live_values)
    work.before_helm_acts()
    try:
        work.helm.rollback(work.target, to, s.options, len(good.hooks), wait=work.step.waits_in_helm)
    finally:
        if work.record.succeeded:  # someone may go back to it, and must get what it had
            stored.put_objects(work, failed, {ref: tried[ref] for ref in as_they_are}, without=not_dropped_yet)
        for version in (to, failed + 1):
            stored.put_objects(work, version, {ref: good.objects[ref] for ref in with_live_values})
