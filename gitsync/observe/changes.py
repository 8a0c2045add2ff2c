"""What a step changes, given the release before and after it. Pure."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from gitsync.model.manifests import Json, Ref, Rendered
from gitsync.objects import diff, drift, merge, other_tools
from gitsync.objects.parsing import install_rank
from gitsync.observe.updates import Update
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


def changes(
    s: Situation,
    step: Step,
    before: Rendered,
    after: Rendered,
    updates: Mapping[Ref, Update] | None = None,
    again: Callable[[], Rendered] | None = None,
) -> list[diff.Change]:
    """An object among `updates` is compared with what is live, and any other with its last manifest.

    `again` renders once more, to tell which fields differ on every render.
    """
    after = _what_is_applied(s, step, before, after)
    found = diff.of_release(_as_if_kept(s, before, after), after, frozenset(step.keep))
    if updates:
        found = list(_against_live(found, after, updates))
        managers = {ref: update.obj.manager for ref, update in updates.items()}
        found = [_without_marks(change, managers.get(change.ref)) for change in found]
        is_new = {ref for ref, update in updates.items() if not update.earlier}
        found = [c for c in found if c.fields or c.op is not diff.Op.UPDATE or c.ref in is_new]
    recreated = {obj.ref for obj in step.recreates}
    found = [replace(c, rolls=True) if _rolls(c, after.objects.get(c.ref), c.ref in recreated) else c for c in found]
    return _without_chance(found, after, again()) if again and found else found


def _without_marks(change: diff.Change, manager: other_tools.Manager | None) -> diff.Change:
    return replace(change, fields=tuple(field for field in change.fields if not other_tools.is_a_mark(field, manager)))


def _what_is_applied(s: Situation, step: Step, before: Rendered, after: Rendered) -> Rendered:
    crds = {} if s.options.crds == "skip" else after.crds
    left_alone = {*step.spared_crds, *(() if s.options.crds == "upgrade" else (*before.crds, *before.objects))}
    idle = {ref for ref, verbs in after.runs_on.items() if verbs == {"test"} and not s.options.test}
    return replace(
        after,
        objects=dict(sorted(after.objects.items(), key=lambda item: _place_in_order(item[0]))),
        crds={ref: crd for ref, crd in crds.items() if ref not in left_alone},
        hooks={ref: hook for ref, hook in after.hooks.items() if ref not in idle and not step.no_hooks},
    )


def _place_in_order(ref: Ref) -> tuple[int, str]:
    """Helm sorts by kind only after its post-renderer has seen the objects."""
    return install_rank(ref.kind), ref.kind


def _as_if_kept(s: Situation, before: Rendered, after: Rendered) -> Rendered:
    """Hides Git's changes to the fields whose live value an upgrade keeps."""
    same = {}
    for ref in before.objects.keys() & after.objects.keys():
        old, new = before.objects[ref], after.objects[ref]
        if not ref.is_secret:  # their paths are those of the stored form, and their values are hidden anyway
            same[ref] = merge.with_values_of(ref, old, new, drift.kept_paths(ref, new, s.options.drift_ignore))
    return replace(before, objects=before.objects | same)


def _against_live(found: list[diff.Change], after: Rendered, updates: Mapping[Ref, Update]) -> Iterator[diff.Change]:
    in_git = {change.ref: change for change in found if not change.source and change.op is not diff.Op.DELETE}
    yield from (change for change in found if change.op is diff.Op.DELETE or change.source is diff.Source.CRDS)
    for ref in after.objects:
        change, update = in_git.get(ref), updates.get(ref)
        if not update:
            yield from [change] if change else []
            continue
        # The live object shows neither of these.
        written = change.fields if change and change.op is diff.Op.UPDATE else ()
        unseen = (field for field in written if field.path == "apiVersion" or field.path.endswith(diff.ORDER))
        fields = {field.path: field for field in (*unseen, *(update.fields() if update.is_needed else ()))}
        as_written = dict.fromkeys(path for path in (*(field.path for field in written), *fields) if path in fields)
        if fields or not update.earlier:
            yield diff.Change(diff.Op.UPDATE, ref, diff.without_secret_data(ref, map(fields.__getitem__, as_written)))
    yield from (change for change in found if change.source is diff.Source.HOOK)


def _rolls(change: diff.Change, wanted: Json | None, is_recreated: bool) -> bool:
    ref, spec = change.ref, (wanted or {}).get("spec")
    is_workload = ref.group == "apps" and ref.kind in ("Deployment", "StatefulSet", "DaemonSet")
    if not (is_workload and change.op is diff.Op.UPDATE and isinstance(spec, dict)) or spec.get("replicas") == 0:
        return False
    if is_recreated and not ref.is_stateful_set:
        return True
    waits = spec.get("paused") or (spec.get("updateStrategy") or {}).get("type") == "OnDelete"
    return not waits and any(diff.overlap(field.path, "spec.template") for field in change.fields)


def _without_chance(found: list[diff.Change], first: Rendered, second: Rendered) -> list[diff.Change]:
    """Labels what differs between two renders of the same input."""
    between = diff.of_release(first, second)
    unsteady = {(change.ref, field.path) for change in between for field in change.fields}
    named_again = second.objects.keys() | second.hooks.keys() | second.crds.keys()
    labelled = []
    for change in found:
        if change.op is diff.Op.CREATE and change.ref not in named_again:
            name = change.ref.name.rpartition("-")[0] + "-*"
            fields = (diff.Field("metadata.name", None, None, volatile=True),)
            labelled.append(replace(change, ref=change.ref._replace(name=name), fields=fields))
        else:
            marked = (replace(field, volatile=(change.ref, field.path) in unsteady) for field in change.fields)
            labelled.append(replace(change, fields=tuple(marked)))
    return labelled


def crd_as_written(live: Json, written: Json) -> Json:
    """The live CRD without what the server and others have added, which an apply leaves alone."""
    spec = live.get("spec")
    if not isinstance(spec, dict) or not isinstance(new := written.get("spec"), dict):
        return written
    defaulted = {"conversion", "preserveUnknownFields"}
    spec = {name: value for name, value in spec.items() if name not in defaulted}
    spec |= {name: new[name] for name in defaulted & new.keys()}
    spec["names"] = {name: value for name, value in spec.get("names", {}).items() if name in new.get("names", {})}
    return written | {"spec": drift.with_empty_values_of(spec, new)}
