"""Finds the objects of one release that were changed or deleted outside Git. It changes nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gitsync.kube.objects import LiveObjects, Refused
from gitsync.model import manifests
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.objects import diff, drift, merge
from gitsync.rules.situation import Situation


@dataclass(frozen=True, slots=True)
class Drifted:
    live: Json | None
    restored: Json
    change: diff.Change
    refusal: Refused | None = None  # of a dry run of the repair


def find(s: Situation, stored: Objects, read: Callable[[Objects], Objects], objects: LiveObjects) -> dict[Ref, Drifted]:
    """Compares the `stored` manifest with the cluster. `read` returns the live form of those objects that exist."""
    ignored = {ref: drift.ignored_paths(ref, s.options.drift_ignore) for ref in stored}
    watched = {ref: obj for ref, obj in stored.items() if ignored[ref] is not None and not drift.removes_itself(obj)}
    found, existing = {}, read(watched)
    for ref, rendered in watched.items():
        if (live := existing.get(ref)) is None:
            found[ref] = Drifted(None, rendered, diff.Change(diff.Op.CREATE, ref))
        # If its version is no longer served, another may have other fields.
        elif live["apiVersion"] == rendered.get("apiVersion") and manifests.holder(live) in (None, s.key.release):
            restored = drift.restored(ref, live, rendered, ignored[ref] or ())
            if not diff.same(live, restored) and (drifted := _edited(objects, ref, live, restored)).change.fields:
                found[ref] = drifted
    return found


def _edited(objects: LiveObjects, ref: Ref, live: Json, restored: Json) -> Drifted:
    """Finds the fields that a repair would really change, by a dry run.

    The server drops unknown fields and webhooks rewrite others, so not every difference is drift.
    """
    try:
        stored, refusal = objects.update(ref, live, restored, dry_run=True), None
    except Refused as error:
        stored, refusal = restored, error
    change = diff.of_object(ref, merge.content(live), merge.content(stored))
    edits = tuple(replace(field, reset=True) for field in change.fields)
    return Drifted(live, restored, replace(change, fields=edits), refusal)
