"""The fields of built-in kinds that are known to be immutable, for when no server can be asked. Pure."""

import re

from gitsync.model.manifests import RBAC_GROUP, Json, Ref
from gitsync.objects import comparison, diff

_FIELDS = {
    ("apps", "Deployment"): "spec.selector",
    ("apps", "DaemonSet"): "spec.selector",
    ("apps", "ReplicaSet"): "spec.selector",
    ("apps", "StatefulSet"): "spec.selector spec.serviceName spec.volumeClaimTemplates spec.podManagementPolicy",
    ("batch", "Job"): "spec.selector spec.template spec.completionMode spec.podFailurePolicy",
    ("", "Secret"): "type",
    ("", "PersistentVolumeClaim"): "spec.accessModes spec.storageClassName spec.volumeMode spec.selector",
    (RBAC_GROUP, "RoleBinding"): "roleRef",
    (RBAC_GROUP, "ClusterRoleBinding"): "roleRef",
    ("storage.k8s.io", "StorageClass"): "provisioner parameters reclaimPolicy volumeBindingMode",
    ("scheduling.k8s.io", "PriorityClass"): "value preemptionPolicy",
    ("networking.k8s.io", "IngressClass"): "spec.controller",
    ("node.k8s.io", "RuntimeClass"): "handler",
    ("apiextensions.k8s.io", "CustomResourceDefinition"): "spec.scope",
}
# To write one of these out, or to stop doing so, changes nothing.
_DEFAULTS = {
    "type": "Opaque",
    "podManagementPolicy": "OrderedReady",
    "completionMode": "NonIndexed",
    "volumeMode": "Filesystem",
    "reclaimPolicy": "Delete",
    "volumeBindingMode": "Immediate",
    "preemptionPolicy": "PreemptLowerPriority",
    "imagePullPolicy": "IfNotPresent",
    "protocol": "TCP",
    "apiGroup": RBAC_GROUP,
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "status": {"phase": "Pending"},
    "phase": "Pending",
}


def changed(ref: Ref, before: Json, after: Json) -> list[str]:
    """The immutable fields that differ between two forms of an object."""
    fixed = _FIELDS.get((ref.group, ref.kind), "").split()
    if not ref.group and ref.kind in ("ConfigMap", "Secret") and before.get("immutable"):
        fixed += ["data", "binaryData", "immutable"]
    if ref.kind == "Job" and (before.get("spec") or {}).get("suspend"):  # much of its template may still change
        fixed = []
    paths = [field.path for field in diff.fields(before, after) if not _is_only_a_default(field)] if fixed else []
    found = [name for name in fixed if any(re.match(rf"{re.escape(name)}\b", path) for path in paths)]
    return found + _by_value(ref, before.get("spec") or {}, after.get("spec") or {})


def _is_only_a_default(field: diff.Field) -> bool:
    default = _DEFAULTS.get(field.path.rpartition(".")[2])
    return default is not None and [field.before, field.after] in ([default, None], [None, default])


def _by_value(ref: Ref, before: Json, after: Json) -> list[str]:
    """Fields that may change in some ways, and not in others."""
    if (ref.group, ref.kind) == ("", "Service"):
        has_addresses = "ExternalName" not in (before.get("type"), after.get("type"))
        moves = after.get("clusterIP") and after["clusterIP"] != before.get("clusterIP")
        could_be_the_same = not before.get("clusterIP") and after.get("clusterIP") != "None"
        return ["spec.clusterIP"] if has_addresses and moves and not could_be_the_same else []
    if (ref.group, ref.kind) == ("", "PersistentVolumeClaim"):
        old, new = (comparison.quantity(storage_of(spec)) for spec in (before, after))
        return ["spec.resources.requests.storage (it can only grow)"] if old and new and new < old else []
    return []


def storage_of(claim_spec: Json) -> object:
    return ((claim_spec.get("resources") or {}).get("requests") or {}).get("storage")
