"""Turns a step's change set into the diffs that people read, in the order in which helm applies them. Pure."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gitsync.model.manifests import Json, Rendered
from gitsync.objects import diff, drift
from gitsync.objects.diff import ObjectDiff, Op, Source
from gitsync.objects.parsing import install_rank
from gitsync.rules.changes import Change, ChangeSet, Fate
from gitsync.rules.situation import Situation


def of_a_step(
    s: Situation, changes: ChangeSet, before: Rendered, after: Rendered, again: Callable[[], Rendered] | None = None
) -> list[ObjectDiff]:
    """`before` is the revision that the step starts from. `again` renders once more, to tell what comes from chance."""
    found = [ObjectDiff(Op.DELETE, ref) for ref in changes.deleted]
    for change in (
        *changes.crds,
        *sorted(changes.objects.values(), key=lambda one: (install_rank(one.ref.kind), one.ref.kind)),
    ):
        found += _of_object(s, change, before, (after.crds if change.source else after.objects)[change.ref])
    was = before.hooks | {ref: obj for ref, obj in before.objects.items() if ref in after.objects}
    idle = {ref for ref, verbs in after.runs_on.items() if verbs == {"test"} and not s.options.test}
    hooks = (
        diff.of_object(ref, was.get(ref), hook, Source.HOOK) for ref, hook in after.hooks.items() if ref not in idle
    )
    found += (one for one in hooks if one.fields or one.op is Op.CREATE)
    return _without_chance(found, after, again()) if again and found else found


def _of_object(s: Situation, change: Change, before: Rendered, wanted: Json) -> Iterator[ObjectDiff]:
    ref, old = change.ref, (before.crds if change.source else before.objects).get(change.ref)
    if change.fate is Fate.KEPT:
        return
    if change.fate is Fate.MADE and not (old and s.record and s.record.copy_of):
        yield diff.of_object(ref, None, wanted, change.source)
        return
    if old and not ref.is_secret:  # Git's change to a field whose live value is kept is none
        old = drift.with_values_of(ref, old, wanted, change.left_alone)
    in_git = diff.of_object(ref, old, wanted).fields if old else ()
    # What is live is not what the step starts from, if a commit stands in for the cluster or a rollback comes first.
    if old and (s.mode.offline or (s.record and s.record.copy_of)):
        fields = in_git
    else:
        unseen = (field for field in in_git if field.path == "apiVersion" or field.path.endswith(diff.ORDER))
        by_path = {field.path: field for field in (*unseen, *change.fields)}
        fields = tuple(
            by_path[path] for path in dict.fromkeys((*(field.path for field in in_git), *by_path)) if path in by_path
        )
    if fields or (change.live and not old and not change.source):
        found = ObjectDiff(Op.UPDATE, ref, fields, change.source)
        yield replace(found, rolls=_rolls(found, wanted, change.fate is Fate.MADE_AGAIN))


def _rolls(change: ObjectDiff, wanted: Json, is_recreated: bool) -> bool:
    ref, spec = change.ref, wanted.get("spec")
    is_workload = ref.group == "apps" and ref.kind in ("Deployment", "StatefulSet", "DaemonSet")
    if not (is_workload and isinstance(spec, dict)) or spec.get("replicas") == 0:
        return False
    if is_recreated and not ref.is_stateful_set:
        return True
    waits = spec.get("paused") or (spec.get("updateStrategy") or {}).get("type") == "OnDelete"
    return not waits and any(diff.overlap(field.path, "spec.template") for field in change.fields)


def _without_chance(found: list[ObjectDiff], first: Rendered, second: Rendered) -> list[ObjectDiff]:
    """Labels what differs between two renders of the same input."""
    between = diff.of_release(first, second)
    unsteady = {(change.ref, field.path) for change in between for field in change.fields}
    named_again = second.everything
    labelled = []
    for change in found:
        if change.op is Op.CREATE and change.ref not in named_again:
            name = change.ref.name.rpartition("-")[0] + "-*"
            fields = (diff.Field("metadata.name", None, None, volatile=True),)
            labelled.append(replace(change, ref=change.ref._replace(name=name), fields=fields))
        else:
            marked = (replace(field, volatile=(change.ref, field.path) in unsteady) for field in change.fields)
            labelled.append(replace(change, fields=tuple(marked)))
    return labelled
