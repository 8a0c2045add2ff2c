"""Whether a release's objects are ready, by kstatus and by its own options. Pure."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto

from gitsync.base import cel
from gitsync.fleet.schema import HealthRule, Options
from gitsync.objects import causes, kstatus, manifests
from gitsync.objects.manifests import Json, Ref
from gitsync.objects.status import Verdict, condition

_GROUPS_WITHOUT_STATUS = {"rbac.authorization.k8s.io", "admissionregistration.k8s.io", "scheduling.k8s.io"}
_KINDS_WITHOUT_STATUS = {
    "ConfigMap", "Secret", "ServiceAccount", "Namespace", "LimitRange", "ResourceQuota", "Endpoints", "NetworkPolicy",
    "Ingress", "IngressClass", "StorageClass", "CronJob", "Service",
}  # fmt: skip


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
        cause = causes.why_not_ready(ref, live, pods or (), quote=self.quote)
        reason = ", ".join(filter(None, (by_rule, cause, "it is being deleted" if is_going else None)))
        is_stuck = verdict is Verdict.FAILED or by_rule or is_going or causes.cannot_make_pods(ref, live, pods or [])
        starting = not is_stuck and pods is not None and causes.are_only_starting(pods, self.pods_new_since)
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
