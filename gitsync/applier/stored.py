"""Edits to Helm's records, for where what they say would mislead helm."""

from collections.abc import Callable, Collection

from gitsync.applier.work import Work
from gitsync.model.cluster_state import Record, RecordStatus
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.objects import parsing
from gitsync.rules import revisions


def set_status(work: Work, record: Record, status: RecordStatus, **more: str) -> None:
    """Changes a record's status: in the payload, where helm reads it, and in the label, by which helm selects."""
    work.records.rewrite(work.s.key.release, record, lambda payload: payload["info"].update(more, status=status))


def put_objects(work: Work, version: int, objects: Objects, without: Collection[Ref] = ()) -> None:
    """Has a revision's manifest hold these objects, in place of those of the same identity or beside the rest."""

    def edit(payload: Json) -> None:
        missing = dict(objects)

        def replaced(ref: Ref, obj: Json) -> Json | None:
            missing.pop(ref, None)
            if ref in without:
                return None
            return objects.get(ref, obj)  # each copy: a chart may render an object twice, and helm acts on both

        manifest = _edited(work, payload.get("manifest") or "", replaced)
        payload["manifest"] = parsing.extended(manifest, missing.values())

    if objects or without:
        _rewrite(work, version, edit)


def update_api_versions(work: Work, version: int) -> bool:
    """Rewrites a revision to name only API versions that are served. Returns whether it had to.

    Helm cannot go on from it otherwise. An object whose kind is gone altogether is taken out.
    """
    stored = work.inspector.stored(work.s, version)
    kinds = {(str(obj.get("apiVersion")), ref.kind) for ref, obj in (stored.objects | stored.hooks).items()}
    served = {kind: work.objects.discovery.served_version(*kind) for kind in kinds}

    def updated(ref: Ref, obj: Json) -> Json | None:
        new = served.get((str(obj.get("apiVersion")), ref.kind), obj.get("apiVersion"))
        return obj if new == obj.get("apiVersion") else obj | {"apiVersion": new} if new else None

    def edit(payload: Json) -> None:
        for holder in (payload, *(payload.get("hooks") or ())):
            holder["manifest"] = _edited(work, holder.get("manifest") or "", updated)
        payload["hooks"] = [hook for hook in payload.get("hooks") or () if parsing.parse(hook["manifest"], "")]

    if outdated := any(new != old for (old, _), new in served.items()):
        _rewrite(work, version, edit)
    return outdated


def prune(work: Work) -> None:
    for record in revisions.to_prune(work.s.history, work.s.options.max_history, work.s.rollback_target):
        work.require_lease()
        work.records.delete(work.s.key.release, record)


def _edited(work: Work, manifest: str, edit: Callable[[Ref, Json], Json | None]) -> str:
    return parsing.edited(manifest, edit, work.s.key.namespace, work.objects.is_namespaced)


def _rewrite(work: Work, version: int, edit: Callable[[Json], None]) -> None:
    work.require_lease()
    for record in work.records.reread(work.s.key.release):
        if record.version == version:
            work.records.rewrite(work.s.key.release, record, edit)
