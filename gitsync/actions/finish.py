"""From a revision that helm calls deployed to one that is in sync: its tests, its deletions, and its marks."""

from dataclasses import replace

from gitsync.actions import evidence, failures, mark_failed, prune
from gitsync.actions.helm_run import behind_the_relay
from gitsync.actions.work import FailedRevision, Superseded, Work
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.base.threads import side_by_side
from gitsync.kube.records import commit_labels
from gitsync.model import marks
from gitsync.model.manifests import Json, Objects, Ref, Rendered
from gitsync.model.snapshot import as_marked
from gitsync.objects import drift
from gitsync.objects.diff import Source
from gitsync.rules import readiness
from gitsync.rules.changes import Change, ChangeSet, Fate
from gitsync.rules.deploy import may_have_older_objects


def run(work: Work) -> None:
    version, rendered = work.record.version, work.stored(work.record.version)
    work.replanner.confirm()
    is_exempt = work.record.was_in_sync or work.s.memory.untested == version
    if work.s.options.test and not (is_exempt or _has_passed_its_tests(work)):
        _test(work, version, rendered)  # first, so that a rollback finds the old objects still there
        if work.step.changes.deleted:
            raise Superseded  # they are judged again, as tests can take long
    prune.carry_out(work)
    prune.forget(work)
    if work.record.was_in_sync:  # a hand-off
        mark_objects(work, rendered.objects, work.s.desired.mark)
        desired = work.s.desired  # its commits name the new profile
        commits = (*desired.other_commits, (marks.branch_id(None), desired.commit[:40]))
        _label(work, version, {}, commit_labels((work.record,), commits))
    else:
        _mark_as_in_sync(work, version, rendered)


def complete(work: Work, version: int, rendered: Rendered, *, tested: bool) -> None:
    """Tests and marks a revision that has nothing to wait for or to delete."""
    if tested:
        _test(work, version, rendered)
    _mark_as_in_sync(work, version, rendered)


def _mark_as_in_sync(work: Work, version: int, rendered: Rendered) -> None:
    """Marks the objects, and then writes the label that says that all is done."""
    for ref in mark_objects(work, rendered.objects, work.s.desired.mark):
        if not drift.removes_itself(rendered.objects[ref]):
            work.warn(f"{ref} is gone already; see what deletes it")
    evidence.discard(work)
    _label(work, version, {marks.SINCE: str(int(work.clock.time()) + 1)})  # rounded up: a soak is never short


def mark_objects(work: Work, objects: Objects, owner: str | None) -> list[Ref]:
    """Writes or removes the owner's annotation, unless another release has the object. Returns those gone."""
    applied = work.step.changes.objects
    known = {obj.ref: obj for obj in work.s.observed.inspection.objects} if work.s.observed.inspection else {}
    done = {ref for ref, obj in known.items() if (obj.taken and ref not in applied) or obj.owner == owner}
    done -= {change.ref for change in (*work.step.changes.recreated, *work.step.changes.hooks)}
    due = [ref for ref in objects if ref not in done]
    marked = side_by_side(
        lambda ref: work.live_objects.mark(ref, objects[ref], {"annotations": {marks.OWNER: owner}}), due
    )
    return [ref for ref, found in zip(due, marked, strict=True) if not found]


def _label(work: Work, version: int, annotations: dict[str, str], more: Json | None = None) -> None:
    s = work.s
    assert s.wanted
    labels = {marks.FLEET: s.snapshot.fleet.name, marks.PROFILE: as_marked(s.wanted.profile)}
    labels |= dict.fromkeys((marks.REVISION, marks.MARKED), str(version))
    work.records.label(s.key.release, version, labels | (more or {}), annotations)


def _has_passed_its_tests(work: Work) -> bool:
    """Whether every test hook has passed, as helm notes in the record."""
    runs = work.reader.revision(work.s, work.record).hook_runs
    return all(run.passed for run in runs if any(event.startswith("test") for event in run.events))


def _test(work: Work, version: int, rendered: Rendered) -> None:
    s, tests = work.s, rendered.hooks_on("test")
    hooks = (Change(ref, Fate.MADE, str(hook.get("apiVersion")), source=Source.HOOK) for ref, hook in tests.items())
    try:
        with behind_the_relay(work) as (target, permit):
            permit.allow(ChangeSet(changes=tuple(hooks)), rendered)
            work.helm.test(target, s.options, len(tests))
    except HelmError as error:
        message = f"the chart's tests failed: {failures.explained(work, error, version, 'test')}"
        history = work.records.reread(s.key.release)
        if not history or history[-1].version != version:
            raise GitsyncError(message) from None
        now = replace(s, cluster_state=s.cluster_state.with_history(s.key.release, history))
        is_new = version > s.observed.newest_version  # this very step has made it
        took_over = {"took_over": version} if is_new and may_have_older_objects(s, work.step) else {}
        work.remember(
            lambda entry: readiness.with_failure(
                now, entry.but(**took_over), message, work.clock.time(), may_come_up=False
            )
        )
        mark_failed.rewrite_statuses(work, readiness.failed_history(now), "The chart's tests failed")
        raise FailedRevision(message) from None
    work.records.reread(s.key.release)  # helm has written the results into the record
