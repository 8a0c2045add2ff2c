"""When an object is ready for Helm 3's --wait, which knows only built-in kinds, and never gives up early. Pure."""

import math
from collections.abc import Callable

from gitsync.objects.manifests import Json, Ref
from gitsync.objects.status import condition, is_observed, new_and_ready, replicas, status_of, wanted_replicas


def is_ready(ref: Ref, obj: Json) -> bool:
    rule = BY_KIND.get((ref.group, ref.kind))
    return not rule or bool(rule(obj))


def _deployment(obj: Json) -> bool:
    wanted, rolling = wanted_replicas(obj), (obj["spec"].get("strategy") or {}).get("rollingUpdate")
    may_lack = 0
    if rolling:
        may_lack = math.floor(_of(wanted, rolling.get("maxUnavailable", 0)))
        may_lack = may_lack or int(not _of(wanted, rolling.get("maxSurge", 0)))  # or no pod could ever be replaced
    return bool(obj["spec"].get("paused")) or (is_observed(obj) and new_and_ready(obj) >= wanted - may_lack)


def _stateful_set(obj: Json) -> bool:
    strategy, status, wanted = obj["spec"].get("updateStrategy") or {}, status_of(obj), wanted_replicas(obj)
    if strategy.get("type") != "RollingUpdate":
        return is_observed(obj)
    partition = (strategy.get("rollingUpdate") or {}).get("partition", 0)
    is_updated = replicas(obj, "updatedReplicas") >= wanted - partition
    is_finished = bool(partition) or status.get("currentRevision") == status.get("updateRevision")
    return is_observed(obj) and is_updated and is_finished and replicas(obj, "readyReplicas") == wanted


def _daemon_set(obj: Json) -> bool:
    strategy, wanted = obj["spec"].get("updateStrategy") or {}, replicas(obj, "desiredNumberScheduled")
    if strategy.get("type") != "RollingUpdate":
        return is_observed(obj)
    may_lack = math.ceil(_of(wanted, (strategy.get("rollingUpdate") or {}).get("maxUnavailable", wanted)))
    is_updated = replicas(obj, "updatedNumberScheduled") == wanted
    return is_observed(obj) and is_updated and replicas(obj, "numberReady") >= wanted - may_lack


def _replica_set(obj: Json) -> bool:
    return is_observed(obj) and replicas(obj, "readyReplicas") >= replicas(obj)


def _service(obj: Json) -> bool:
    has_address = obj["spec"].get("externalIPs") or (status_of(obj).get("loadBalancer") or {}).get("ingress")
    return obj["spec"].get("type") != "LoadBalancer" or bool(has_address)


def _of(total: int, amount: int | str) -> float:
    """A number of pods, which may be given as a percentage."""
    return total * int(amount.rstrip("%")) / 100 if isinstance(amount, str) else amount


BY_KIND: dict[tuple[str, str], Callable[[Json], object]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "ReplicationController"): _replica_set,
    ("", "Service"): _service,
    ("", "Pod"): lambda obj: condition(obj, "Ready"),
    ("", "PersistentVolumeClaim"): lambda obj: status_of(obj).get("phase") == "Bound",
    ("apiextensions.k8s.io", "CustomResourceDefinition"): (
        lambda obj: condition(obj, "Established") or condition(obj, "NamesAccepted", "False")
    ),
}
