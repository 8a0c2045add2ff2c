"""Asks the API server, by dry runs, whether objects can be made, marked and deleted. It changes nothing."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from gitsync.base import messages
from gitsync.base.text import listing
from gitsync.base.threads import side_by_side
from gitsync.kube.api import KubeError
from gitsync.kube.objects import LiveObjects, Refused
from gitsync.model import manifests
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.objects import quotas, refusals
from gitsync.objects.refusals import Ground
from gitsync.rules.certainty import NO_RIGHT
from gitsync.rules.facts import Lack, Objection, Trial
from gitsync.rules.situation import Situation

MAY_NOT_LAST = "what the server refuses now, it may accept when the step is taken"
_TRYING_GROUND = "default"  # a namespace that every cluster has

Warn = Callable[[str], None]


@dataclass(frozen=True)
class DryRuns:
    """Dry runs for one step. The server judges each object alone, so these allow for the rest of the step."""

    s: Situation
    objects: LiveObjects
    created: Collection[Ref] = ()
    changed: Collection[Ref] = ()  # in more than their labels
    pre_hooks: Collection[Ref] = ()

    def attempt(self, ref: Ref, write: Callable[[Warn], object]) -> Trial:
        """Runs one dry run, which passes the server's warnings to its argument."""
        warnings: list[str] = []
        try:
            write(warnings.append)
        except Refused as error:
            return self.judged(ref, error)
        return Trial(warnings=tuple(warnings), doubts=self.doubts_about(ref))

    def doubts_about(self, ref: Ref) -> tuple[str, ...]:
        other = self._bearing_on(ref)
        return (f"its own change to a {other.kind} can alter what the server accepts",) if other else ()

    def judged(self, ref: Ref, error: Refused, unless: str | None = None) -> Trial:
        ground = refusals.ground_of(error.status, error.said)
        if ground is Ground.NO_RIGHT and self.s.identity and refusals.is_by_rbac(error.said):
            ground = Ground.SURROUNDINGS  # the step is taken as the same account, so it would meet this too
        if ground is Ground.NO_RIGHT:
            return Trial(doubts=(NO_RIGHT,))
        if ground is Ground.SURROUNDINGS and self._is_about_one_to_come(ref, error.said):
            return Trial(doubts=("an object needs another that it has yet to make",))
        other, hooks = self._bearing_on(ref), [hook for hook in self.pre_hooks if hook != ref]
        if ground in (Ground.NO_ANSWER, Ground.EXISTS):
            unless = "that has changed by then"
        elif other and (ground is Ground.SURROUNDINGS or other.is_crd):
            unless = f"its change to {other} allows that"
        elif hooks and (ground is Ground.SURROUNDINGS or ref.is_custom):
            unless = "one of its hooks changes that"
        in_itself = ground is Ground.INVALID and not ref.is_custom
        objection = Objection(error.cause(self.s.has_secrets), messages.cure(error.said), in_itself, unless)
        return Trial(objections=(objection,), doubts=(MAY_NOT_LAST,) if unless else ())

    def of_creating(self, objects: Objects, making_way: Collection[Ref] = ()) -> Trial:
        """Tries creating the objects. Those in `making_way` may exist, since the step deletes them first."""
        s, namespaces = self.s, {ref.namespace for ref in objects if ref.namespace}
        missing = {name for name in namespaces if self._is_missing(name)}
        coming = {ref.name for ref in (*self.created, *self.pre_hooks) if ref.is_namespace}
        coming |= {s.key.namespace} if s.options.create_namespace and not s.installed else set()

        def create(ref: Ref) -> Trial:
            if ref.namespace not in missing:
                return self._create(ref, objects[ref], ref in making_way)
            trial = self._create_elsewhere(ref, objects[ref])
            if ref.namespace in coming or any(hook.runs_once for hook in self.pre_hooks) or trial.objections:
                return trial
            first = next(other for other in objects if other.namespace == ref.namespace)
            return Trial(lacks=(Lack(str(first), namespace=ref.namespace),))

        trial = Trial.of_all(side_by_side(create, objects))
        if trial.objections:
            return trial
        lasting = {ref: obj for ref, obj in objects.items() if not manifests.is_hook(obj)}
        return Trial.of_all([trial, *(self._within_quotas(name, lasting) for name in sorted(namespaces - missing))])

    def of_each(self, refs: Iterable[Ref], write: Callable[[Ref], object]) -> Trial:
        return Trial.of_all(side_by_side(lambda ref: self.attempt(ref, lambda _: write(ref)), refs))

    def _create(self, ref: Ref, obj: Json, may_exist: bool) -> Trial:
        if not ref.name:
            return Trial(objections=(Objection(f"a {ref.kind} has no name", "give it one", in_itself=True),))
        warnings: list[str] = []
        try:
            self.objects.create(ref, self._as_sent(obj), dry_run=True, warn=warnings.append)
        except Refused as error:
            if not (may_exist and (error.status == 409 or "exceeded quota" in error.said)):
                return self.judged(ref, error)
        has_address = ref.kind == "Service" and obj["spec"].get("clusterIP") not in (None, "", "None")
        unasked = ("a dry run does not tell whether a Service's clusterIP is free",) if has_address else ()
        return Trial(warnings=tuple(warnings), doubts=self.doubts_about(ref) + unasked)

    def _create_elsewhere(self, ref: Ref, obj: Json) -> Trial:
        """Tries an object whose namespace is missing in `default`. What is invalid there is invalid anywhere."""
        moved = self._as_sent(obj | {"metadata": obj["metadata"] | {"namespace": _TRYING_GROUND}})
        try:
            if ref.name:
                self.objects.create(ref._replace(namespace=_TRYING_GROUND), moved, dry_run=True)
        except Refused as error:
            if refusals.ground_of(error.status, error.said) is Ground.INVALID:
                return self.judged(ref, error)
        return Trial(doubts=("its namespace does not exist yet",))

    def _as_sent(self, obj: Json) -> Json:
        obj = obj | {"metadata": obj["metadata"] | {"resourceVersion": None}}
        can_be_marked = isinstance(obj["metadata"].get("labels") or {}, dict) and not manifests.is_hook(obj)
        return manifests.with_marks(obj, self.s.key.release, self.s.mark) if can_be_marked else obj

    def _within_quotas(self, namespace: str, objects: Objects) -> Trial:
        found: list[Json] = []
        with contextlib.suppress(KubeError):  # each object has been tried alone in any case
            found = self.objects.quotas(namespace)
        new = [(self._resource(ref, obj), obj) for ref, obj in objects.items() if ref.namespace == namespace]
        objections = []
        for quota in found if new else ():
            ref = Ref("", "ResourceQuota", namespace, quota["metadata"]["name"])
            if limits := listing(quotas.exceeded(quota, new)):
                unless = "the step itself makes room" if ref in self.changed or self.pre_hooks else None
                cause = f"together, its new objects would exceed {ref} in {limits}"
                objections.append(Objection(cause, messages.cure("exceeded quota"), unless=unless))
        doubts = (MAY_NOT_LAST,) if any(objection.unless for objection in objections) else ()
        return Trial(objections=tuple(objections), doubts=doubts, under_quota=(namespace,) if found and new else ())

    def _resource(self, ref: Ref, obj: Json) -> str:
        resource = self.objects.discovery.resource(obj["apiVersion"], ref.kind) or {}
        return f"{resource.get('name')}.{ref.group}".rstrip(".")

    def _is_missing(self, namespace: str) -> bool:
        with contextlib.suppress(KubeError):  # without the right to ask, the dry run tells
            return not self.objects.get(Ref("", "Namespace", "", namespace), {"apiVersion": "v1"}, metadata_only=True)
        return False

    def _bearing_on(self, ref: Ref) -> Ref | None:
        return next((other for other in self._influential if refusals.bears_on(other, ref)), None)

    @cached_property
    def _influential(self) -> list[Ref]:
        return [ref for ref in (*self.created, *self.changed) if refusals.is_influential(ref)]

    def _is_about_one_to_come(self, ref: Ref, said: str) -> bool:
        """Whether the refusal names a missing object that the same step creates, such as a Pod's ServiceAccount."""
        named = set(re.findall(r"[-\w.:]*\w", said.replace(f'"{ref.name}"', "", 1)))
        is_missing = re.search("not found|was found|does not exist|no such|missing", said)
        return bool(is_missing) and any(other.name in named for other in self.created if other != ref)
