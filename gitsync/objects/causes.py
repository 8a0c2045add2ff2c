"""Says why an object is not ready. Messages can hold values, so without `quote` only fixed reasons are given. Pure."""

import re
from collections.abc import Iterable

from gitsync.base.text import one_line
from gitsync.objects.manifests import Json, Ref, seconds
from gitsync.objects.status import condition, is_observed, new_and_ready, replicas, status_of, wanted_replicas

_BAD_CONDITIONS = (
    ("Stalled", "True"), ("ReplicaFailure", "True"), ("Failed", "True"), ("Progressing", "False"),
    ("NamesAccepted", "False"), ("PodScheduled", "False"), ("Ready", "False"), ("Ready", "Unknown"),
    ("Reconciling", "True"),
)  # fmt: skip
_ON_THE_WAY_UP = (None, "ContainerCreating", "PodInitializing")


def why_not_ready(ref: Ref, obj: Json, pods: Iterable[Json], *, quote: bool) -> str | None:
    """None if its status shows nothing wrong."""
    if counts := _ready_of_wanted(ref, obj):
        cause = next(filter(None, (_of_pod(pod, quote) for pod in pods)), None) or _of_conditions(obj, quote)
        lack = f"{counts[0]} of {counts[1]} pods" if counts[0] < counts[1] else None
        return ", ".join(filter(None, (lack, cause))) or None
    match ref.group, ref.kind:
        case "", "Pod":
            return _of_pod(obj, quote)
        case "", "PersistentVolumeClaim":
            return None if status_of(obj).get("phase") == "Bound" else "no volume is bound to it"
        case _:
            return _of_conditions(obj, quote)


def pod_labels(ref: Ref, obj: Json) -> Json | None:
    """The labels by which a workload selects its pods. None for any other object."""
    return (obj["spec"].get("selector") or {}).get("matchLabels") if _ready_of_wanted(ref, obj) else None


def are_only_starting(pods: Iterable[Json], since: float) -> bool:
    """Whether all pods that are not ready are newer than `since` and show no fault, as in a scale-up."""
    for pod in pods:
        if condition(pod, "Ready") or pod["metadata"].get("deletionTimestamp"):
            continue
        is_old = (seconds(pod["metadata"]["creationTimestamp"]) or 0) < since
        if is_old or status_of(pod).get("phase") == "Failed" or any(map(_has_gone_wrong, _containers(pod))):
            return False
    return True


def cannot_make_pods(ref: Ref, obj: Json, pods: list[Json]) -> bool:
    """Whether its pods are refused, as by a quota. Only a Deployment says so; the others just go on lacking them."""
    if ref.kind == "Deployment":
        return bool(condition(obj, "ReplicaFailure"))
    _, wanted = _ready_of_wanted(ref, obj) or (0, 0)
    return is_observed(obj) and len(pods) < wanted and all(condition(pod, "Ready") for pod in pods)


def _has_gone_wrong(container: Json) -> bool:
    waiting = (container.get("state") or {}).get("waiting") or {}
    return bool(container.get("restartCount")) or waiting.get("reason") not in _ON_THE_WAY_UP


def _ready_of_wanted(ref: Ref, obj: Json) -> tuple[int, int] | None:
    match ref.group, ref.kind:
        case "apps", "Deployment" | "StatefulSet":
            return new_and_ready(obj), wanted_replicas(obj)
        case "apps", "ReplicaSet":
            return replicas(obj, "readyReplicas"), wanted_replicas(obj)
        case "apps", "DaemonSet":
            return replicas(obj, "numberReady"), replicas(obj, "desiredNumberScheduled")
        case "batch", "Job":
            return replicas(obj, "succeeded"), obj["spec"].get("completions") or 1
        case _:
            return None


def _containers(pod: Json) -> list[Json]:
    return [*status_of(pod).get("initContainerStatuses", ()), *status_of(pod).get("containerStatuses", ())]


def _of_pod(pod: Json, quote: bool) -> str | None:
    if status_of(pod).get("phase") == "Succeeded":
        return None
    for container in _containers(pod):
        state = container.get("state") or {}
        if stuck := state.get("waiting") or (state.get("terminated", {}).get("exitCode") and state["terminated"]):
            return f"container {container['name']}: {_reason(stuck, quote)}"
    return _of_conditions(pod, quote)


def _of_conditions(obj: Json, quote: bool) -> str | None:
    bad = next(filter(None, (condition(obj, *which) for which in _BAD_CONDITIONS)), None)
    return _reason(bad, quote) if bad else None


def _reason(state: Json, quote: bool) -> str:
    reason = one_line(str(state.get("reason") or ""), 100)
    if not (quote or re.fullmatch("[A-Z][a-z][A-Za-z]*", reason)):  # an operator may put anything there
        reason = ""
    message = f" ({one_line(str(state['message']), 200)})" if quote and state.get("message") else ""
    return f"{reason or 'no reason given'}{message}"
