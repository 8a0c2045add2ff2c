"""The repairs that need no helm."""

from gitsync.applier import stored, verify
from gitsync.applier.work import Work
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import RecordStatus, last_deployed


def unlock(work: Work) -> None:
    work.confirm()
    stored.set_status(work, work.record, RecordStatus.FAILED, description="Interrupted; unlocked by gitsync")


def move_records(work: Work, source: str) -> None:
    """Moves the records into the release's namespace.

    The originals are deleted, or deleting the HelmRelease that made them would uninstall the release.
    """
    key, moving = work.s.key, [record for record in work.s.history if record.kept_in]
    work.confirm()
    for record in moving:
        work.require_lease()
        work.records.copy(key.release, record.version, source)
    for record in moving:
        work.require_lease()
        work.records.delete((source, key.name), record)
    for namespace in (source, key.namespace):
        work.records.reread((namespace, key.name))


def correct_drift(work: Work) -> None:
    s = work.s
    work.confirm()
    for ref, drifted in work.inspector.drifted.items():
        work.require_lease()
        if drifted.live:
            work.objects.update(ref, drifted.live, drifted.restored, warn=work.pass_on)
        else:
            work.objects.create(ref, manifests.with_marks(drifted.restored, s.key.release, s.mark))


def orphan(work: Work) -> None:
    """Takes the marks off. The newest record comes last, so a crash leaves it ours, to be tried again."""
    s = work.s
    work.confirm()
    for record in {last_deployed(s.history), work.record} if s.inspection else ():
        verify.mark(work, work.inspector.stored(s, record.version).objects, None)
    for record in s.history:
        if record.fleet:
            work.require_lease()
            work.records.label(s.key.release, record.version, dict.fromkeys(marks.LABELS))
