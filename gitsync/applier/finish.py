"""From a revision that helm calls deployed to one that is in sync."""

from gitsync.applier import failures, preparation, stored, verify
from gitsync.applier.work import Work
from gitsync.helm.program import HelmError
from gitsync.objects import marks
from gitsync.objects.manifests import Ref
from gitsync.rules import revisions
from gitsync.rules.cluster_state import RecordStatus


def after_helm(work: Work, version: int) -> None:
    _complete(work, version, leave=set())


def without_helm(work: Work) -> None:
    """A hand-off, or the rest of a step that was cut short."""
    s, version = work.s, work.record.version
    work.confirm()
    preparation.give_away(work)
    if work.record.was_in_sync:
        verify.mark(work, work.inspector.stored(s, version).objects, s.mark)
        _label(work, version, {})
    else:
        _complete(work, version, leave=work.taken)


def _complete(work: Work, version: int, leave: set[Ref]) -> None:
    """The label that says that all of it was done is written last."""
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
    labels = {marks.FLEET: s.snapshot.fleet.name, marks.PROFILE: s.wanted.profile}
    labels |= dict.fromkeys((marks.REVISION, marks.MARKED), str(version))
    work.records.label(s.key.release, version, labels, annotations)


def _test(work: Work, version: int) -> None:
    s = work.s
    try:
        work.helm.test(work.target, s.options, len(work.inspector.stored(s, version).hooks))
    except HelmError as error:
        failure = failures.of_revision(work, error, version, "the chart's tests failed: ")
        _leave_as_a_failed_upgrade(work, version)
        raise failure from None
    work.records.reread(s.key.release)  # helm has written the results into the record


def _leave_as_a_failed_upgrade(work: Work, version: int) -> None:
    """Its predecessor counts as deployed again, as that is the one revision that helm never prunes."""
    history = work.records.history(work.s.key.release)
    if history and history[-1].version == version:
        stored.set_status(work, history[-1], RecordStatus.FAILED, description="The chart's tests failed")
        good = revisions.good_before(work.s.history, version) if work.s.upgrades else None
        for record in (record for record in history if record.version == good):
            stored.set_status(work, record, RecordStatus.DEPLOYED)
