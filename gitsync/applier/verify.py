"""Compares the live objects with a revision that helm has applied, and sets right what its patches missed.

Helm keeps a key that is dropped from stringData, and a dropped serviceAccountName. It compares a custom resource only
with its last manifest.
"""

import os
from collections.abc import Callable
from functools import partial
from itertools import chain

from gitsync.applier.work import Work
from gitsync.base.text import listing
from gitsync.base.threads import side_by_side
from gitsync.kube.objects import Refused
from gitsync.model import manifests, marks
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.objects import diff, drift, merge


def objects(work: Work, wanted: Objects, version: int, *, marked: bool) -> None:
    """Sets right what helm missed in these objects, and with `marked` marks them.

    An object that helm has just created is not compared, and one that is as it should be costs one read.
    """
    s = work.s
    existing = {obj.ref: obj for obj in s.inspection.besides(())} if s.inspection else {}
    to_compare = set() if work.verified else existing.keys() - {obj.ref for obj in work.step.recreates}

    def see_to(ref: Ref) -> list[str]:
        work.require_lease()
        obj, warnings = wanted[ref], list[str]()
        if ref in to_compare and drift.ignored_paths(ref, s.options.drift_ignore) is not None:
            is_there = _set_right(work, ref, obj, version, marked, warnings.append)
        elif not marked or (work.verified and ref in existing and existing[ref].owner == s.mark):
            is_there = True
        else:
            is_there = work.objects.annotate(ref, obj, {marks.OWNER: s.mark})
        if not (is_there or drift.removes_itself(obj)):
            warnings.append(f"{ref} is gone already; see what deletes it")
        return warnings

    work.warn(*chain.from_iterable(side_by_side(see_to, wanted)))


def deletions(work: Work) -> None:
    """Deletes what should be gone, if it is still there and still this release's."""
    for ref in work.step.deletes:
        work.require_lease()
        live = work.objects.get(ref, like := work.like(ref), metadata_only=True)
        is_ours = live and manifests.holder(live) == work.s.key.release and not manifests.is_kept_live(live)
        if live and is_ours and not live["metadata"].get("deletionTimestamp"):
            work.objects.delete(ref, like, live["metadata"]["uid"])


def mark(work: Work, stored: Objects, owner: str | None) -> None:
    """Writes or removes the owner's annotation, on the objects that no other release has taken."""

    def annotate(ref: Ref) -> None:
        work.require_lease()
        work.objects.annotate(ref, stored[ref], {marks.OWNER: owner})

    side_by_side(annotate, stored.keys() - work.taken)


def _set_right(work: Work, ref: Ref, wanted: Json, version: int, marked: bool, warn: Callable[[str], None]) -> bool:
    """False if the object is gone."""
    change = partial(work.objects.change, ref, wanted, warn=lambda said: work.pass_on(said, warn))
    try:
        changed = change(partial(_target, work, ref, wanted, version, marked, False))
    except Refused as error:
        # What no change of Git's accounts for may be admission's doing, and must not keep Git's change out.
        changed = change(partial(_target, work, ref, wanted, version, marked, True))
        warn(f"it differs from its manifest, and {error.cause(work.s.has_secrets)}; add that to driftIgnore")
    if changed:
        before, after = (merge.content(manifests.with_marks(obj, ("", ""), "")) for obj in changed)
        if paths := [work.inspector.shown_path(work.s, field.path) for field in diff.fields(before, after)]:
            warn(f"helm's patch missed {listing(paths, 3)} of {ref}; gitsync has set that right")
    return changed is not None


def _target(work: Work, ref: Ref, wanted: Json, version: int, marked: bool, only_changes: bool, live: Json) -> Json:
    s, earlier = work.s, work.inspector.earlier(work.s, ref)
    target = manifests.with_marks_of(merge.merged(ref, live, earlier, wanted, as_set=True), live)
    target = merge.with_values_of(ref, target, live, drift.ignored_paths(ref, s.options.drift_ignore) or ())
    if only_changes:
        target = merge.only_changes(ref, live, target, earlier, wanted)
    if merge.patch(live, target):
        began = max(record.created for record in work.records.reread(s.key.release) if record.version <= version)
        ours = ("helm", "gitsync", os.path.basename(work.helm.path))
        target = merge.with_values_of(ref, target, live, merge.written_by_others(live, began, ours))
    return manifests.with_marks(target, s.key.release, s.mark) if marked else target
