"""What a workload's own fields say about the pods that it should have. Pure."""

from gitsync.model.manifests import Json, Ref
from gitsync.objects import pods
from gitsync.objects.kstatus import (
    condition,
    is_observed,
    is_updated_by_hand,
    new_and_ready,
    replicas,
    status_of,
    wanted_replicas,
)


def ready_of_wanted(ref: Ref, obj: Json) -> tuple[int, int] | None:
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


def cannot_make_pods(ref: Ref, obj: Json, own: list[Json]) -> bool:
    """Whether its pods are refused, as by a quota. Only a Deployment says so; the others just go on lacking them."""
    if ref.kind == "Deployment":
        return bool(condition(obj, "ReplicaFailure"))
    _, wanted = ready_of_wanted(ref, obj) or (0, 0)
    made = max(len(own), replicas(obj), replicas(obj, "currentNumberScheduled"))  # the status lags as one is replaced
    return is_observed(obj) and made < wanted and all(condition(pod, "Ready") for pod in own)


def keeps_pods_running(ref: Ref, live: Json) -> bool:
    """Not one whose pods are for a person to replace, since those are not waited for."""
    if (ref.group, ref.kind) == ("", "Pod"):
        return not pods.runs_once(live)
    if not pods.has_pods(ref) or ref.runs_once:
        return False
    return not (live["spec"].get("paused") or is_updated_by_hand(live))


def is_left_to_a_person(live: Json, own: list[Json]) -> bool:
    """For pods that are replaced by hand: whether all new ones run. Vault's are not ready until it is unsealed."""
    if not (own and is_observed(live)):
        return False
    new = (pod for pod in own if pods.template_of(pod) in newest_templates(live, own))
    states = [[one.get("state") or {} for one in status_of(pod).get("containerStatuses") or [{}]] for pod in new]
    return all("running" in state for of_one_pod in states for state in of_one_pod)


def newest_templates(workload: Json, own: list[Json]) -> set[str | None]:
    """The hash of its newest template. Only a StatefulSet names it; of others, two may have pods of the same second."""
    if named := status_of(workload).get("updateRevision"):
        return {named}
    last = max(map(pods.made_at, own), default=0)
    return {pods.template_of(pod) for pod in own if pods.made_at(pod) == last}


def waits_for_old_pods(ref: Ref, live: Json) -> bool:
    """Whether it is a StatefulSet that waits even for a pod of a template that it has left, as after a rollback."""
    return ref.is_stateful_set and is_observed(live) and live["spec"].get("podManagementPolicy") != "Parallel"


def is_stopped(ref: Ref, live: Json) -> bool:
    """Whether it is paused, suspended, or scaled to zero. It then counts as ready, whatever its pods would do."""
    spec = live["spec"] if pods.has_pods(ref) else {}
    return bool(spec.get("paused") or spec.get("suspend") or spec.get("replicas") == 0)


def tries_of_each(job: Json, failed_pods: int) -> int:
    """How often a Job's pods have failed, for each of those that run side by side."""
    at_once = min(job["spec"].get("parallelism") or 1, job["spec"].get("completions") or failed_pods)
    return max(failed_pods // int(at_once), 1)
