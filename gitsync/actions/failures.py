"""Says why helm has failed, since helm often says only that time ran out, and notes the back-off."""

import contextlib
from collections.abc import Iterator

from gitsync.actions import evidence, preparation
from gitsync.actions.work import FailedRevision, Work
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.base.text import listing
from gitsync.kube.objects import Refused
from gitsync.rules import backoff, deletion_order, deploy, revisions


@contextlib.contextmanager
def of_revision(work: Work, version: int) -> Iterator[None]:
    """Around an install or upgrade. If helm had made the revision when it failed, the ledger gets its back-off."""
    s = work.s
    try:
        yield
    except GitsyncError as error:
        if not any(record.version == version and record.by_gitsync for record in work.records.reread(s.key.release)):
            raise _without_a_revision(work, _of_a_render(work, error), version) from None
        message = explained(work, error, version, "upgrade" if s.observed.upgrades else "install")
        if cure := deletion_order.if_in_the_way(deletion_order.staying_for_now(work.step.changes)):
            message += f"; {cure}"
        facts = {
            "good": revisions.good_before(s.history, version) if s.observed.upgrades else None,
            "took_ownership": deploy.may_have_older_objects(s, work.step),
        }
        work.remember(
            lambda entry: backoff.after_failure(entry, s.desired.attempt, message, work.clock.time(), version, **facts)
        )
        raise FailedRevision(message) from None


def explained(work: Work, error: GitsyncError, version: int | None = None, verb: str = "") -> str:
    """The error as it may be shown. With a `version`, the evidence is kept too."""
    message = error.explained(work.s.has_secrets) if isinstance(error, HelmError | Refused) else str(error)
    if version and isinstance(error, HelmError) and (hook := failed_hook(work, version, verb)):
        has_the_cause = any(symptom.is_a_fault for unready in work.unready for symptom in unready.symptoms)
        message = hook if has_the_cause else f"{hook}; helm: {message}"
    if version:
        evidence.keep(work, version, message)
    return message


def _of_a_render(work: Work, error: GitsyncError) -> str:
    reader, upgrade = work.reader, work.s.observed.upgrades
    if isinstance(error, HelmError) and reader.renderer.may_quote_a_lookup(
        reader.prepared(work.s), error, upgrade=upgrade
    ):
        return error.explained(has_secrets=True)
    return explained(work, error)


def failed_hook(work: Work, version: int, verb: str) -> str | None:
    """Names the hook of an install, upgrade, rollback, delete or test that began and did not pass."""
    with contextlib.suppress(GitsyncError):
        revision = work.reader.read_revision(work.s.key, version)
        for run in revision.hook_runs:
            events = sorted(event for event in run.events if event.endswith(verb))
            if events and run.started and not run.passed:
                why = next((unready.reason for unready in work.unready if unready.ref.kind == run.ref.kind), None)
                return f"{run.ref}, a {events[-1]} hook, did not pass" + (f": {why}" if why else "")
    return None


def _without_a_revision(work: Work, message: str, version: int) -> GitsyncError:
    """The error for a helm that made no revision. It backs off only if objects were deleted, which are restored."""
    if not work.deleted_by_us:
        return GitsyncError(message)
    message = f"{listing(work.deleted_by_us)} was deleted for this change, and is made again as it was, since {message}"
    work.remember(
        lambda entry: backoff.after_failure(entry, work.s.desired.attempt, message, work.clock.time(), version)
    )
    preparation.restore_deleted(work)
    return FailedRevision(message)
