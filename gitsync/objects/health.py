"""The one judge of readiness: kstatus, finished Jobs and the `health` option, with the reason from the pods. Pure."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum, auto

from gitsync.base import cel
from gitsync.base.text import one_line
from gitsync.model import manifests
from gitsync.model.manifests import Json, Ref, seconds
from gitsync.model.schema import HealthRule, Options
from gitsync.objects import kstatus
from gitsync.objects.kstatus import Verdict, condition, is_observed, new_and_ready, replicas, status_of, wanted_replicas

_BAD_CONDITIONS = (
    ("Stalled", "True"), ("ReplicaFailure", "True"), ("Failed", "True"), ("Progressing", "False"),
    ("NamesAccepted", "False"), ("PodScheduled", "False"), ("Ready", "False"), ("Ready", "Unknown"),
    ("Reconciling", "True"),
)  # fmt: skip
_ON_THE_WAY_UP = (None, "ContainerCreating", "PodInitializing")
_GROUPS_WITHOUT_STATUS = {"rbac.authorization.k8s.io", "admissionregistration.k8s.io", "scheduling.k8s.io"}
_KINDS_WITHOUT_STATUS = {
    "ConfigMap", "Secret", "ServiceAccount", "Namespace", "LimitRange", "ResourceQuota", "Endpoints", "NetworkPolicy",
    "Ingress", "IngressClass", "StorageClass", "CronJob", "Service",
}  # fmt: skip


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


class HealthState(StrEnum):
    HEALTHY = auto()
    PROGRESSING = auto()
    UNHEALTHY = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Unready:
    ref: Ref
    reason: str
    failed: bool = False
    starting: bool = False  # it lacks only new pods, which are on their way up

    def __str__(self) -> str:
        return f"{self.ref} {'has failed' if self.failed else 'is not ready'}: {self.reason}"


def can_be_unready(ref: Ref, options: Options) -> bool:
    has_no_status = ref.group in _GROUPS_WITHOUT_STATUS or (ref.kind in _KINDS_WITHOUT_STATUS and not ref.is_custom)
    return not has_no_status or any(rule.covers(ref.group, ref.kind) for rule in options.health)


@dataclass(frozen=True, slots=True)
class Standard:
    options: Options
    began: float = 0  # when the revision was made
    pods_new_since: float = 0  # a pod that was made earlier has had its time to start
    quote: bool = False  # the messages of controllers may be passed on

    def judges(self, ref: Ref) -> bool:
        return can_be_unready(ref, self.options)

    def unready(
        self, ref: Ref, live: Json | None, read_pods: Callable[[Ref, Json], list[Json] | None] = lambda *_: None
    ) -> Unready | None:
        """What is wrong with an object, if anything. Its pods are asked for only then."""
        if live is None:
            return Unready(ref, "it is gone")
        verdict, by_rule = self._by_its_status(ref, live), None
        if verdict is not Verdict.FAILED and (found := self._by_the_rules(ref, live)):
            verdict, by_rule = found
        if verdict is Verdict.READY:
            return None
        pods, is_going = read_pods(ref, live), live["metadata"].get("deletionTimestamp")
        cause = why_not_ready(ref, live, pods or (), quote=self.quote)
        reason = ", ".join(filter(None, (by_rule, cause, "it is being deleted" if is_going else None)))
        is_stuck = verdict is Verdict.FAILED or by_rule or is_going or cannot_make_pods(ref, live, pods or [])
        starting = not is_stuck and pods is not None and are_only_starting(pods, self.pods_new_since)
        return Unready(ref, reason or "its controller has not finished", verdict is Verdict.FAILED, starting)

    def _by_its_status(self, ref: Ref, live: Json) -> Verdict:
        if (ref.group, ref.kind) == ("batch", "Job") and self.options.wait_for_jobs:
            is_done = condition(live, "Complete") or live["spec"].get("suspend")  # that one is someone else's to start
            return Verdict.FAILED if condition(live, "Failed") else Verdict.ready_if(is_done)
        verdict = kstatus.verdict(ref, live)
        # A Deployment goes on saying so for a moment after its mend, and for ever after a retry that changes nothing.
        stuck = kstatus.past_its_deadline(live) if (ref.group, ref.kind) == ("apps", "Deployment") else None
        is_old_news = stuck and (manifests.seconds(stuck.get("lastUpdateTime")) or 0) <= self.began
        return Verdict.UNDER_WAY if is_old_news and verdict is Verdict.FAILED else verdict

    def _by_the_rules(self, ref: Ref, live: Json) -> tuple[Verdict, str] | None:
        variables, rules = live | {"self": live, "object": live}, self._rules_for(ref)
        if kstatus.is_behind(live):
            return None  # the status is of an earlier spec, so the object is not ready, and has not failed
        if any(rule.failed and _doubt(rule.failed, variables) is None for rule in rules):
            return Verdict.FAILED, "health's `failed` is true"
        doubts = (_doubt(rule.ready, variables) for rule in rules if rule.ready)
        doubt = next(filter(None, doubts), None)
        return (Verdict.UNDER_WAY, f"health's `ready` {doubt}") if doubt else None

    def _rules_for(self, ref: Ref) -> list[HealthRule]:
        return [rule for rule in self.options.health if rule.covers(ref.group, ref.kind)]


def _doubt(expression: str, variables: Json) -> str | None:
    """Says how an expression falls short of true, or None if it is true.

    One that cannot be worked out is no error, since a new object has no status yet.
    """
    try:
        return None if cel.holds(expression, variables) else "is false"
    except cel.Undecided as error:
        return f"cannot be worked out, as {error}"
