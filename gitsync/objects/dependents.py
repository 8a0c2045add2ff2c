"""What Kubernetes deletes along with an object: by an owner reference, a Namespace, a CRD, or a scale-down. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gitsync.base.lazy import lazy
from gitsync.model import marks
from gitsync.model.manifests import Json, Ref
from gitsync.objects import kinds


@dataclass(frozen=True)
class Surroundings:
    """Objects that may depend on others, each with its `apiVersion` and `metadata` alone."""

    objects: Mapping[Ref, Json] = field(default_factory=dict)
    crd_names: Mapping[tuple[str, str], str] = field(default_factory=dict)  # by group and kind
    forbidden: tuple[str, ...] = ()  # the kinds that gitsync may not list,
    failures: Mapping[str, str] = field(default_factory=dict)  # and those that it could not, with the reason

    def dependents(self, ref: Ref, uid: str) -> list[Ref]:
        """All that goes with it, directly or not, and that would not go anyway."""
        found: dict[Ref, None] = {}
        pending = self._going_with(ref, uid)
        while pending:
            if (other := pending.pop()) != ref and other not in found:
                found[other] = None
                pending += self._going_with(other, self.objects[other]["metadata"]["uid"])
        return sorted(other for other in found if not _goes_anyway(other, self.objects[other]))

    def _going_with(self, ref: Ref, uid: str) -> list[Ref]:
        owned = self._by_owner.get(uid, [])
        if ref.is_namespace:
            return [*owned, *(other for other in self.objects if other.namespace == ref.name)]
        if ref.is_crd:
            return [*owned, *(one for one in self.objects if self.crd_names.get((one.group, one.kind)) == ref.name)]
        return list(owned)

    @lazy
    def _by_owner(self) -> dict[str, list[Ref]]:
        """An object with several owners stays until the last goes. It counts for each, as they may all go at once."""
        found: dict[str, list[Ref]] = {}
        for ref, obj in self.objects.items():
            for owner in obj["metadata"].get("ownerReferences") or ():
                found.setdefault(owner["uid"], []).append(ref)
        return found


def _goes_anyway(ref: Ref, obj: Json) -> bool:
    """Whether it is being deleted, is Kubernetes's, Helm's or gitsync's own, or lasts only as long as a pod."""
    metadata = obj["metadata"]
    if metadata.get("deletionTimestamp") or kinds.is_made_by_kubernetes(ref, obj):
        return True
    for owner in metadata.get("ownerReferences") or ():
        is_ephemeral = owner["kind"] == "Pod" and ref.name.startswith(f"{owner['name']}-")  # a generic ephemeral volume
        if is_ephemeral or (owner["kind"] in ("Pod", "ReplicaSet") and ref.is_custom):
            return True
    return ref.is_secret and ref.name.startswith((marks.HELM_RECORD, marks.EVIDENCE))


def claims_lost(ref: Ref, before: Json, after: Json | None) -> list[Ref]:
    """The claims that a StatefulSet's own retention policy deletes as it is changed, or with no `after` deleted."""
    if not ref.is_stateful_set:
        return []
    policy = ((after or before).get("spec") or {}).get("persistentVolumeClaimRetentionPolicy")
    if not isinstance(policy, dict) or policy.get("whenScaled" if after else "whenDeleted") != "Delete":
        return []
    kept = _ordinals(after) if after else ()
    templates = before["spec"].get("volumeClaimTemplates") or ()
    return [
        Ref("", "PersistentVolumeClaim", ref.namespace, f"{template['metadata']['name']}-{ref.name}-{ordinal}")
        for ordinal in _ordinals(before)
        if ordinal not in kept
        for template in templates
    ]


def _ordinals(stateful_set: Json) -> range:
    spec = stateful_set["spec"]
    first, replicas = (spec.get("ordinals") or {}).get("start"), spec.get("replicas")
    first = first if isinstance(first, int) else 0
    return range(first, first + (replicas if isinstance(replicas, int) else 1))
