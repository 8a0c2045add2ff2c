"""Tries, for a plan, the writes of a step that are no part of a revision: deletions, marks and repairs."""

from dataclasses import replace

from gitsync.engine.inspector import Inspector
from gitsync.kube.records import secret_name
from gitsync.model import manifests, marks
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref, Rendered
from gitsync.observe.dry_runs import MAY_NOT_LAST, DryRuns
from gitsync.rules.facts import Trial
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


def tried(s: Situation, step: Step, inspector: Inspector) -> Trial:
    dry_runs = DryRuns(s, inspector.client.objects)
    if step.code is Code.DRIFT:
        return _repairs(dry_runs, inspector)
    if not (s.record and s.inspection):
        return Trial()
    if step.action in (Action.INSTALL, Action.UPGRADE):
        after = inspector.rendered(s) if step.deletes or step.recreates else Rendered()
        changed = [ref for ref, update in inspector.updates.items() if update.is_more_than_labels]
        return _deletions(replace(dry_runs, changed=changed, pre_hooks=after.hooks_before(step.action)), step)
    if step.action is Action.UNINSTALL and s.installed and not step.no_hooks:
        dry_runs = replace(dry_runs, pre_hooks=inspector.stored(s, s.record.version).hooks_before("delete"))
    trials = [_marks(dry_runs, step), _deletions(replace(dry_runs, changed=step.deletes), step)]
    if step.code is Code.ROLLBACK:  # the next step follows it, however it ends
        trial = Trial.of_all([*trials, s.inspection.rollback_trial])
        is_refused = trial.objections or trial.lacks or len(trial.refusals) > len(step.recreates)
        return Trial(doubts=(*trial.doubts, *([MAY_NOT_LAST] if is_refused else [])))
    return Trial.of_all(trials)


def _repairs(dry_runs: DryRuns, inspector: Inspector) -> Trial:
    drifted = inspector.drifted.items()
    deleted = {ref: found.restored for ref, found in drifted if not found.live}
    refused = (dry_runs.judged(ref, found.refusal) for ref, found in drifted if found.refusal)
    return Trial.of_all([*refused, replace(dry_runs, created=deleted).of_creating(deleted)])


def _deletions(dry_runs: DryRuns, step: Step) -> Trial:
    assert dry_runs.s.inspection
    going = {obj.ref: obj for obj in dry_runs.s.inspection.besides(()) if obj.ref in step.deletes}
    going |= {obj.ref: obj for obj in step.recreates + step.clears}

    def delete(ref: Ref) -> None:
        dry_runs.objects.delete(ref, {"apiVersion": going[ref].api_version}, going[ref].uid, dry_run=True)

    return dry_runs.of_each(going, delete)


def _marks(dry_runs: DryRuns, step: Step) -> Trial:
    """Each of these steps writes to the newest record, and some to every object."""
    s = dry_runs.s
    assert s.record and s.inspection
    versions = {Ref("", "Secret", s.key.namespace, secret_name(s.key.name, s.record.version)): "v1"}
    if step.action is Action.HANDOFF or step.code in (Code.MARKS_MISSING, Code.ORPHAN):
        versions |= {obj.ref: obj.api_version for obj in s.inspection.newest if not obj.taken}
    mark: manifests.Json = {marks.OWNER: None if step.code is Code.ORPHAN else s.mark}
    return dry_runs.of_each(
        versions, lambda ref: dry_runs.objects.annotate(ref, {"apiVersion": versions[ref]}, mark, dry_run=True)
    )
