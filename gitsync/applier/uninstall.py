"""An uninstall. The records go last, once the objects are gone."""

from gitsync.applier import clearing, failures, preparation, stored
from gitsync.applier.work import Superseded, Work
from gitsync.base import messages
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.kube.objects import Refused
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import RecordStatus
from gitsync.model.ledger_entry import LedgerEntry
from gitsync.model.schema import Approval
from gitsync.rules.approval_yaml import HOW_TO_APPROVE, approval_text


def run(work: Work) -> None:
    s = work.s
    work.confirm_with_helm_history()
    if s.installed:
        _have_helm_delete(work)
    for record in work.records.history(s.key.release):  # the newest says that it is uninstalled, so that one is last
        work.require_lease()
        work.records.delete(s.key.release, record)
    work.records.reread(s.key.release)
    if s.entry.rollout:
        work.remember(lambda entry: LedgerEntry(gone_at=work.clock.time(), rollout=entry.rollout))


def _have_helm_delete(work: Work) -> None:
    s, version = work.s, work.record.version
    newest = work.inspector.stored(s, version)
    preparation.give_away(work)
    # An uninstall goes by the newest manifest alone, also for the resource policy.
    keep = {marks.HELM_POLICY: "keep"}
    kept = {ref: manifests.annotated(newest.objects[ref], keep) for ref in work.step.keep if ref in newest.objects}
    stored.put_objects(work, version, kept | {r: work.like(r) for r in work.step.deletes if r not in newest.objects})
    stored.update_api_versions(work, version)
    clearing.clear_the_way(work, {})
    work.before_helm_acts()
    error = None
    try:
        work.helm.uninstall(work.target, s.options, len(newest.hooks), no_hooks=work.step.no_hooks)
    except HelmError as raised:
        error = raised
    work.require_lease()
    history = work.records.reread(s.key.release)
    if history and history[-1].status is not RecordStatus.UNINSTALLED:
        raise GitsyncError(_why_it_is_still_there(work, error or HelmError("helm reported success")))
    if error and history and (hook := failures.failed_hook(work, version, "delete")):
        work.warn(f"{hook}; the objects were deleted all the same")
    if history and s.options.wait and any(work.objects.get(ref, work.like(ref)) for ref in work.step.deletes):
        raise Superseded  # the planner waits for them


def _why_it_is_still_there(work: Work, error: HelmError) -> str:
    s = work.s
    hook = None if work.step.no_hooks else failures.failed_hook(work, work.record.version, "delete")
    if hook:
        entry = approval_text(Approval.model_construct(release=str(s.key), skip_hooks=True))
        cause = messages.cause(error.said, s.has_secrets)
        return f"{hook}; helm: {cause}; mend that, or uninstall without hooks{HOW_TO_APPROVE}{entry}"
    for obj in s.inspection.besides(()) if s.inspection else ():  # helm says only that it failed
        try:
            if obj.ref in work.step.deletes:
                work.objects.delete(obj.ref, work.like(obj.ref), obj.uid, dry_run=True)
        except Refused as refusal:
            return refusal.explained(s.has_secrets)
    return f"the release is still there: {error.explained(s.has_secrets)}"
