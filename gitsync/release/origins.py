"""Tells from a live object where it comes from: a good revision, a failed one, an old run of a hook, or elsewhere."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from gitsync.model import manifests, marks
from gitsync.model.cluster_state import Record
from gitsync.model.manifests import Json, Objects, Ref, Rendered
from gitsync.objects import diff, kinds, other_tools
from gitsync.objects.kstatus import condition, status_of
from gitsync.objects.pods import made_at
from gitsync.rules.facts import LiveObject
from gitsync.rules.situation import Situation

Stored: TypeAlias = list[tuple[Record, Rendered]]  # oldest first


def described(s: Situation, ref: Ref, rendered: Json, live: Json) -> LiveObject:
    metadata, holder = live["metadata"], manifests.holder(live)
    return LiveObject(
        ref,
        owner=manifests.annotations(live).get(marks.OWNER),
        holder=holder,
        taken=holder not in (None, s.key.release),
        kept_live=manifests.is_kept_live(live),
        api_version=str(rendered.get("apiVersion")),
        defines=manifests.defined_kind(rendered) if ref.is_crd else None,
        uid=metadata.get("uid", ""),
        stamp=manifests.stamp_of(live) if ref.is_crd else "",
        is_hook=manifests.is_hook(live) and not holder,
        made_by_kubernetes=kinds.is_made_by_kubernetes(ref, live),
        made_for_records=ref.is_namespace and not holder and (metadata.get("labels") or {}).get("name") == ref.name,
        deleted_at=manifests.seconds(metadata.get("deletionTimestamp")),
        finalizers=tuple(metadata.get("finalizers") or ()),
        manager=other_tools.manager_of(live),
    )


def objects_of(s: Situation, stored: Stored, read: Callable[[Objects], Objects]) -> dict[Ref, LiveObject]:
    """The objects of these revisions that exist, as the last of them has each."""
    having: dict[Ref, Stored] = {}
    for record, rendered in stored:
        for ref in rendered.objects:
            having.setdefault(ref, []).append((record, rendered))
    found, existing = {}, read({ref: revisions[-1][1].objects[ref] for ref, revisions in having.items()})
    for ref, revisions in having.items():
        (first, _), (last_record, last) = revisions[0], revisions[-1]
        if live := existing.get(ref):
            obj = described(s, ref, last.objects[ref], live)
            in_last_good = any(record.was_in_sync for record, _ in revisions)
            # gitsync marks an object only when it takes it over, or once its revision has succeeded.
            adopted = not in_last_good and (bool(obj.owner) or _is_older(live, first))
            adopted |= any(_is_newer(live, record) for record in s.history if record.version == last_record.version + 1)
            is_unproven = not (in_last_good or adopted) and all(record.by_gitsync for record, _ in revisions)
            found[ref] = replace(
                obj, kept_stored=ref in last.kept, in_last_good=in_last_good, adopted=adopted, is_unproven=is_unproven
            )
    return found


def is_stale_hook(ref: Ref, hook: Json, live: Json, stored: Stored, *, reinstall: bool) -> bool:
    """Whether an earlier run has left this hook, which helm does not replace, and it was not meant to last.

    One that makes a password is meant to last, unless it comes from an install that is now tried again.
    """
    runs = [(record, rendered.hooks[ref]) for record, rendered in stored if ref in rendered.hooks]
    is_transient = ref.runs_once or manifests.is_transient_hook(hook)
    if (
        ref.is_crd
        or not (is_transient or (reinstall and runs))
        or not manifests.is_hook(live)
        or manifests.holder(live)
    ):
        return False
    is_unchanged = not runs or diff.same(hook, runs[-1][1])
    return not (is_unchanged and _is_running(ref, live)) and (is_transient or not _is_older(live, runs[0][0]))


def _is_older(live: Json, record: Record) -> bool:
    return made_at(live) < record.created


def _is_newer(live: Json, record: Record) -> bool:
    return bool(record.created) and made_at(live) > record.created


def _is_running(ref: Ref, live: Json) -> bool:
    has_ended = (
        status_of(live).get("phase") in ("Succeeded", "Failed")
        or condition(live, "Complete")
        or condition(live, "Failed")
    )
    return ref.runs_once and not has_ended
