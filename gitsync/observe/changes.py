"""What a step changes, given the release before and after it. Pure."""

from collections.abc import Callable
from dataclasses import replace

from gitsync.objects import diff, drift, merge
from gitsync.objects.manifests import Json, Rendered
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


def changes(
    s: Situation, step: Step, before: Rendered, after: Rendered, again: Callable[[], Rendered] | None = None
) -> list[diff.Change]:
    """`again` renders once more, to tell which fields differ on every render."""
    if s.options.crds != "upgrade":
        created = {} if s.options.crds == "skip" else after.crds
        known = before.crds.keys() | before.objects.keys()
        after = replace(after, crds={ref: crd for ref, crd in created.items() if ref not in known})
    after = replace(after, crds={ref: crd for ref, crd in after.crds.items() if ref not in step.spared_crds})
    before = _as_if_kept(s, before, after)
    found = diff.of_release(before, after, hide=s.has_secrets, kept=frozenset(step.keep))
    return _without_chance(found, after, again()) if again and found else found


def _as_if_kept(s: Situation, before: Rendered, after: Rendered) -> Rendered:
    """Hides Git's changes to the fields whose live value an upgrade keeps."""
    same = {}
    for ref in before.objects.keys() & after.objects.keys():
        old, new = before.objects[ref], after.objects[ref]
        if not ref.is_secret:  # their paths are those of the stored form, and their values are hidden anyway
            same[ref] = merge.with_values_of(ref, old, new, drift.kept_paths(ref, new, s.options.drift_ignore))
    return replace(before, objects=before.objects | same)


def _without_chance(found: list[diff.Change], first: Rendered, second: Rendered) -> list[diff.Change]:
    """Labels what differs between two renders of the same input."""
    between = diff.of_release(first, second, hide=False)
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
