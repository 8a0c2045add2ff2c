"""Says why helm failed, from the objects and the record, since helm often says only that time ran out."""

import contextlib

from gitsync.applier import clearing
from gitsync.applier.work import FailedRevision, Work
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.base.text import listing
from gitsync.kube import readiness
from gitsync.rules import backoff, deploy, revisions


def of_revision(work: Work, error: HelmError, version: int) -> GitsyncError:
    """The error to raise. If helm had made the revision, the ledger gets its back-off."""
    s = work.s
    work.require_lease()  # helm may only have been killed for that
    if not any(record.version == version and record.by_gitsync for record in work.records.reread(s.key.release)):
        return _without_a_revision(work, error.explained(s.has_secrets), version)
    message = explained(work, error, version, "upgrade" if s.upgrades else "install")
    facts = {
        "good": revisions.good_before(s.history, version) if s.upgrades else None,
        "took_ownership": deploy.may_have_older_objects(s, work.step),
    }
    work.remember(lambda entry: backoff.after_failure(entry, s.attempt, message, work.clock.time(), version, **facts))
    return FailedRevision(message)


def _without_a_revision(work: Work, message: str, version: int) -> GitsyncError:
    """Such an error is tried again soon, unless each try costs an object its life."""
    if not work.deleted_by_us:
        return GitsyncError(message)
    message = f"{listing(work.deleted_by_us)} was deleted for this change, and is made again as it was, since {message}"
    work.remember(lambda entry: backoff.after_failure(entry, work.s.attempt, message, work.clock.time(), version))
    clearing.put_back(work)
    return FailedRevision(message)


def explained(work: Work, error: HelmError, version: int, verb: str) -> str:
    """Helm's error, after the hook that failed, or else the objects that it waited for in vain."""
    s, found = work.s, failed_hook(work, version, verb)
    if not found and error.timed_out:
        with contextlib.suppress(GitsyncError):
            objects = work.inspector.read_again(version).rendered.objects
            found = listing(readiness.not_ready(work.objects, objects, s.options, quote=not s.has_secrets), 3)
    said = error.explained(s.has_secrets)
    return f"{found}; helm: {said}" if found else said


def failed_hook(work: Work, version: int, verb: str) -> str | None:
    """Names the hook of an install, upgrade, rollback, delete or test that began and did not pass."""
    with contextlib.suppress(GitsyncError):
        revision = work.inspector.read_again(version)
        for run in revision.hook_runs:
            events = sorted(event for event in run.events if event.endswith(verb))
            if events and run.started and not run.passed:
                hook = revision.rendered.hooks[run.ref]
                why = readiness.why_not(work.objects, run.ref, hook, quote=not work.s.has_secrets)
                return f"{run.ref}, a {events[-1]} hook, did not pass" + (f": {why}" if why else "")
    return None
