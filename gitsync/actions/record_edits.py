"""Edits to Helm's records, for where what they say would mislead or stop helm."""

from gitsync.actions.work import Work
from gitsync.model.cluster_state import Record, RecordStatus
from gitsync.model.manifests import Json, Ref
from gitsync.objects import parsing


def set_status(work: Work, record: Record, status: RecordStatus, **more: str) -> None:
    """Changes a record's status: in the payload, where helm reads it, and in the label, by which helm selects."""
    work.records.rewrite(work.s.key.release, record, lambda payload: payload["info"].update(more, status=status))


def update_api_versions(work: Work, version: int) -> bool:
    """Rewrites a revision to name only API versions that are served. Returns whether it had to.

    Helm cannot go on from it otherwise. An object whose kind is gone altogether is taken out.
    """
    stored = work.stored(version)
    kinds = {(str(obj.get("apiVersion")), ref.kind) for ref, obj in (stored.objects | stored.hooks).items()}
    served = {kind: work.live_objects.discovery.served_version(*kind) for kind in kinds}

    def updated(ref: Ref, obj: Json) -> Json | None:
        new = served.get((str(obj.get("apiVersion")), ref.kind), obj.get("apiVersion"))
        return obj if new == obj.get("apiVersion") else obj | {"apiVersion": new} if new else None

    def edit(payload: Json) -> None:
        for holder in (payload, *(payload.get("hooks") or ())):
            holder["manifest"] = parsing.edited(
                holder.get("manifest") or "", updated, work.s.key.namespace, work.live_objects.is_namespaced
            )
        payload["hooks"] = [hook for hook in payload.get("hooks") or () if parsing.parse(hook["manifest"], "")]

    if outdated := any(new != old for (old, _), new in served.items()):
        for record in work.records.reread(work.s.key.release):
            if record.version == version:
                work.records.rewrite(work.s.key.release, record, edit)
    return outdated
