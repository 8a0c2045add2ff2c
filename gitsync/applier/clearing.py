"""Removes what is in helm's way, as the step lists it."""

import time
from functools import partial

from gitsync.applier.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.model import manifests
from gitsync.model.manifests import Objects
from gitsync.objects import merge
from gitsync.rules.facts import LiveObject


def clear_the_way(work: Work, wanted: Objects) -> None:
    """Removes the fields, the old hooks and the immutable objects at which helm would stop."""
    for ref, paths in work.step.makes_way:
        work.require_lease()
        work.objects.change(ref, wanted[ref], partial(merge.with_values_of, ref, source=wanted[ref], paths=paths))
    if work.step.recreates:
        work.objects.require_served(wanted)  # helm would find that out only afterwards
    for obj in work.step.recreates:
        work.deleted_by_us[obj.ref] = work.objects.get(obj.ref, {"apiVersion": obj.api_version}) or {}
    going = (*work.step.clears, *work.step.recreates)
    for obj in going:
        work.require_lease()
        work.objects.delete(obj.ref, {"apiVersion": obj.api_version}, obj.uid, orphan=obj.ref.is_stateful_set)
    give_up = time.monotonic() + work.s.options.timeout
    for obj in going:
        _wait_until_gone(work, obj, give_up)


def put_back(work: Work) -> None:
    """Makes the deleted objects again as they were, for when helm has stopped before it made a revision."""
    for ref, was in work.deleted_by_us.items():
        if was and not work.objects.get(ref, was, metadata_only=True):
            work.require_lease()
            holder = manifests.holder(was)
            like = work.inspector.as_held(work.s, ref, holder) or next(iter(work.inspector.earlier(work.s, ref)), was)
            marked = manifests.annotated(manifests.with_marks_of(like, was), manifests.annotations(was))
            work.objects.create(ref, marked | {"metadata": marked["metadata"] | {"resourceVersion": None}})


def _wait_until_gone(work: Work, obj: LiveObject, give_up: float) -> None:
    pause = 0.02
    while live := work.objects.get(obj.ref, {"apiVersion": obj.api_version}, metadata_only=True):
        if live["metadata"]["uid"] != obj.uid:
            return
        if time.monotonic() > give_up:
            finalizers = ", ".join(live["metadata"].get("finalizers") or ()) or "none"
            raise GitsyncError(f"{obj.ref} is deleted, and still there (finalizer {finalizers}); see to its controller")
        work.require_lease()
        time.sleep(pause := min(pause * 1.5, 2))
