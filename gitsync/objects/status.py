"""Reads an object's status, which for a custom resource can hold anything. Pure."""

from enum import Enum, auto

from gitsync.objects.manifests import Json


class Verdict(Enum):
    READY = auto()
    UNDER_WAY = auto()
    FAILED = auto()  # it will not become ready unless something is changed

    @classmethod
    def ready_if(cls, is_ready: object) -> "Verdict":
        return cls.READY if is_ready else cls.UNDER_WAY


def status_of(obj: Json) -> Json:
    status = obj.get("status")
    return status if isinstance(status, dict) else {}


def condition(obj: Json, name: str, *statuses: str) -> Json | None:
    """The condition of this type, if it has one of these statuses. By default that is "True"."""
    listed = status_of(obj).get("conditions")
    for found in listed if isinstance(listed, list) else ():
        if isinstance(found, dict) and found.get("type") == name and found.get("status") in (statuses or ("True",)):
            return found
    return None


def is_observed(obj: Json) -> bool:
    """Whether the status describes the present spec."""
    return bool(status_of(obj).get("observedGeneration") == obj["metadata"].get("generation"))


def replicas(obj: Json, which: str = "replicas") -> int:
    """One of the counts in a workload's status, which omits those that are 0."""
    return int(status_of(obj).get(which, 0))


def wanted_replicas(obj: Json) -> int:
    return int(obj["spec"].get("replicas", 1))


def new_and_ready(obj: Json) -> int:
    """How many pods of a Deployment or StatefulSet are certainly both updated and ready."""
    updated = replicas(obj, "updatedReplicas")
    return max(min(updated, replicas(obj, "readyReplicas") - (replicas(obj) - updated)), 0)
