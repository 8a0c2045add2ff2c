"""Reads a pod's status: whose it is, and since when it has been ready. Pure."""

import contextlib
from collections.abc import Iterable

from gitsync.model.manifests import Json, Ref, seconds
from gitsync.objects.kstatus import condition, status_of

_WITH_PODS = {("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")} | {("batch", "Job")}
_LONGEST_PREFIX = 240  # a ReplicaSet's name has the Deployment's cut to about so many characters


def has_pods(ref: Ref) -> bool:
    return (ref.group, ref.kind) in _WITH_PODS


def labels_of_pods(workload: Json) -> Json:
    """Labels that all of its pods have. So may others, such as those of a chart's hooks."""
    return dict((workload["spec"].get("selector") or {}).get("matchLabels") or {})


def made_by(ref: Ref, workload: Json, pods: Iterable[Json]) -> list[Json]:
    def is_its_owner(owner: Json, pod: Json) -> bool:
        if ref.kind != "Deployment":
            return bool(owner["uid"] == workload["metadata"]["uid"])
        prefix = owner["name"].removesuffix(f"-{template_of(pod)}")
        is_cut = len(prefix) >= _LONGEST_PREFIX and ref.name.startswith(prefix)
        return bool(owner["kind"] == "ReplicaSet" and (prefix == ref.name or is_cut))

    return [pod for pod in pods if any(is_its_owner(o, pod) for o in pod["metadata"].get("ownerReferences") or ())]


def template_of(pod: Json) -> str | None:
    """The hash of the template from which a controller has made it."""
    labels = pod["metadata"].get("labels") or {}
    return labels.get("pod-template-hash") or labels.get("controller-revision-hash")


def made_at(obj: Json) -> float:
    return seconds(obj["metadata"].get("creationTimestamp")) or 0


def runs_once(pod: Json) -> bool:
    return bool(pod["spec"].get("restartPolicy", "Always") != "Always")


def is_leaving(pod: Json) -> bool:
    """Whether it is being deleted, or was evicted or turned away by its node. That says nothing about its version.

    But a Job deletes its pods when it fails, and then they tell why.
    """
    if runs_once(pod):
        return bool(condition(pod, "DisruptionTarget"))
    return bool(pod["metadata"].get("deletionTimestamp") or status_of(pod).get("phase") in ("Failed", "Succeeded"))


def is_up(pod: Json) -> bool:
    """Whether it does its job: it is ready, or for one that runs once, it has succeeded."""
    return status_of(pod).get("phase") == "Succeeded" if runs_once(pod) else bool(condition(pod, "Ready"))


def containers(pod: Json) -> list[Json]:
    """The status of each, in the order in which they start."""
    return [*status_of(pod).get("initContainerStatuses", ()), *status_of(pod).get("containerStatuses", ())]


def changed_at(obj: Json, name: str) -> float:
    """When one of its conditions got its present status. An operator may write anything there."""
    with contextlib.suppress(ValueError, TypeError):
        return seconds((condition(obj, name, "True", "False") or {}).get("lastTransitionTime")) or 0
    return 0


def last_restart(pod: Json) -> tuple[float, Json] | None:
    """When, and which container. A restart for a liveness probe leaves the pod ready throughout."""
    restarted = (one for one in containers(pod) if one.get("restartCount") and "running" in (one.get("state") or {}))
    times = ((seconds(one["state"]["running"].get("startedAt")) or 0, one) for one in restarted)
    return max(times, key=lambda pair: pair[0], default=None)


def up_since(pod: Json) -> float:
    restart = last_restart(pod)
    return max(changed_at(pod, "Ready"), restart[0] if restart else 0)


def has_been_ready(pod: Json) -> bool:
    """For one that is not ready. If it never was, that condition is as old as its first status, to the second."""
    started = seconds(status_of(pod).get("startTime"))
    return bool(started and not runs_once(pod) and changed_at(pod, "Ready") > started + 1)
