"""From a revision that helm calls deployed to one that is in sync, or has failed after all."""

from dataclasses import replace

from gitsync.applier import failures, preparation, stored, verify
from gitsync.applier.work import FailedRevision, Work
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.model import marks
from gitsync.model.cluster_state import History
from gitsync.model.codes import Code
from gitsync.model.manifests import Ref
from gitsync.model.snapshot import as_marked
from gitsync.rules import readiness
from gitsync.rules.deploy import may_have_older_objects


def after_helm(work: Work, version: int) -> None:
    """Finishes the revision, or gets it as far as the wait for its objects."""
    if not work.step.awaits:
        return _complete(work, version, leave=set())
    work.records.reread(work.s.key.release)  # so that it counts toward maxParallel from the moment that this step ends
    verify.deletions(work)
    return verify.objects(work, work.inspector.stored(work.s, version).objects, version, marked=False)


def without_helm(work: Work) -> None:
    """A hand-off, or the rest of a step that has waited or was cut short."""
    s, version = work.s, work.record.version
    work.confirm()
    preparation.give_away(work)
    if work.record.was_in_sync:
        verify.mark(work, work.inspector.stored(s, version).objects, s.mark)
        _label(work, version, {})
    else:
        _complete(work, version, leave=work.taken)


def never_ready(work: Work) -> None:
    work.confirm()
    is_a_failure = work.step.code is Code.NEVER_READY
    description = f"Never ready: {work.step.reason}" if is_a_failure else "Not ready when a newer change came"
    _rewrite_statuses(work, readiness.failed_history(work.s), description)
    if is_a_failure:
        raise FailedRevision(work.step.reason)


def _complete(work: Work, version: int, leave: set[Ref]) -> None:
    """Runs the tests, verifies and marks the objects, and then writes the label that says that all is done."""
    objects = work.inspector.stored(work.s, version).objects
    ours = {ref: obj for ref, obj in objects.items() if ref not in leave}
    if work.s.options.test:  # on the objects as they are meant to be, and before a mark says that they succeeded
        verify.objects(work, ours, version, marked=False)
        _test(work, version)
    verify.deletions(work)
    verify.objects(work, ours, version, marked=True)
    _label(work, version, {marks.SINCE: str(int(work.clock.time()) + 1)})  # rounded up: a soak is never short


def _label(work: Work, version: int, annotations: dict[str, str]) -> None:
    s = work.s
    assert s.wanted
    labels = {marks.FLEET: s.snapshot.fleet.name, marks.PROFILE: as_marked(s.wanted.profile)}
    labels |= dict.fromkeys((marks.REVISION, marks.MARKED), str(version))
    work.records.label(s.key.release, version, labels, annotations)


def _test(work: Work, version: int) -> None:
    s = work.s
    work.before_helm_acts()
    try:
        work.helm.test(work.target, s.options, len(work.inspector.stored(s, version).hooks))
    except HelmError as error:
        work.require_lease()  # helm may only have been killed for that
        message = f"the chart's tests failed: {failures.explained(work, error, version, 'test')}"
        history = work.records.reread(s.key.release)
        if not history or history[-1].version != version:
            raise GitsyncError(message) from None
        now = replace(s, cluster_state=s.cluster_state.with_history(s.key.release, history))
        took_over = {"took_over": version} if _took_over(work, version) else {}
        work.remember(lambda entry: readiness.with_failure(now, entry.but(**took_over), message, work.clock.time()))
        _rewrite_statuses(work, readiness.failed_history(now), "The chart's tests failed")
        raise FailedRevision(message) from None
    work.records.reread(s.key.release)  # helm has written the results into the record


def _took_over(work: Work, version: int) -> bool:
    """Whether this very step made the revision, and may have given it older objects."""
    made_it = all(record.version != version for record in work.s.history)
    return made_it and may_have_older_objects(work.s, work.step)


def _rewrite_statuses(work: Work, history: History, description: str) -> None:
    """Gives the records the statuses of this history. The one that counts as deployed is one that helm never prunes."""
    stored.set_status(work, history[-1], history[-1].status, description=description)
    statuses = {record.version: record.status for record in history[:-1]}
    for record in work.records.history(work.s.key.release):
        if statuses.get(record.version, record.status) is not record.status:
            stored.set_status(work, record, statuses[record.version])
