"""Says which object of a release is not ready, and why. Helm itself often says only that time ran out."""

import contextlib

from gitsync.base.text import one_line
from gitsync.kube.api import Json, KubeError
from gitsync.kube.objects import LiveObjects
from gitsync.objects.manifests import Objects, Ref

_NEVER_UNREADY = {"ConfigMap", "Secret", "ServiceAccount", "CustomResourceDefinition"}


def not_ready(live: LiveObjects, objects: Objects, *, quote: bool) -> list[str]:
    """Messages can hold values, so without `quote` only the fixed reasons are given."""
    candidates = (ref for ref in objects if ref.kind not in _NEVER_UNREADY and ref.group != "rbac.authorization.k8s.io")
    return [
        f"{ref} is not ready: {why}" for ref in candidates if (why := why_not(live, ref, objects[ref], quote=quote))
    ]


def why_not(live: LiveObjects, ref: Ref, rendered: Json, *, quote: bool) -> str | None:
    with contextlib.suppress(KubeError):
        if obj := live.get(ref, rendered):
            return _why(live, ref, obj, quote)
    return None


def _why(live: LiveObjects, ref: Ref, obj: Json, quote: bool) -> str | None:
    spec, status = obj.get("spec") or {}, obj.get("status") or {}
    match ref.group, ref.kind:
        case "apps", "Deployment" | "StatefulSet":
            wanted, have = spec.get("replicas", 1), status.get("replicas", 0)
            updated = status.get("updatedReplicas", 0)
            ready = max(min(updated, status.get("readyReplicas", 0) - (have - updated)), 0)
        case "apps", "DaemonSet":
            wanted, ready = status.get("desiredNumberScheduled", 0), status.get("numberReady", 0)
        case "batch", "Job":
            wanted, ready = spec.get("completions") or 1, status.get("succeeded", 0)
        case "", "Pod":
            return _pod(obj, quote)
        case "", "PersistentVolumeClaim":
            return None if status.get("phase") == "Bound" else "no volume is bound to it"
        case "", "Service":
            unassigned = spec.get("type") == "LoadBalancer" and not status.get("loadBalancer", {}).get("ingress")
            return "its load balancer has no address" if unassigned else None
        case _:
            return _condition(obj, {"Ready": "False"}, quote)
    if ready >= wanted:
        return None
    labels = spec.get("selector", {}).get("matchLabels")
    causes = (_pod(pod, quote) for pod in (live.pods(ref.namespace, labels) if labels else ()))
    cause = next(filter(None, causes), None) or _condition(obj, {"ReplicaFailure": "True", "Failed": "True"}, quote)
    return f"{ready} of {wanted} pods" + (f", {cause}" if cause else "")


def _pod(pod: Json, quote: bool) -> str | None:
    status = pod.get("status") or {}
    if status.get("phase") == "Succeeded":
        return None
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state = container.get("state") or {}
        stuck = state.get("waiting") or (state.get("terminated", {}).get("exitCode") and state["terminated"])
        if stuck:
            return f"container {container['name']}: {_reason(stuck, quote)}"
    return _condition(pod, {"PodScheduled": "False", "Ready": "False"}, quote)


def _condition(obj: Json, bad: dict[str, str], quote: bool) -> str | None:
    status = obj.get("status")
    conditions = status.get("conditions") if isinstance(status, dict) else None
    for condition in conditions if isinstance(conditions, list) else ():
        if isinstance(condition, dict) and bad.get(condition.get("type", ""), "") == condition.get("status"):
            return _reason(condition, quote)
    return None


def _reason(state: Json, quote: bool) -> str:
    message = f" ({one_line(state['message'], 200)})" if quote and state.get("message") else ""
    return f"{state.get('reason', 'no reason given')}{message}"
