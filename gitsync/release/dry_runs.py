"""Asks the API server what it makes of each write, by dry runs. Where it cannot be asked, a comparison stands in.

The answers are only collected here. What a refusal means for the step is decided in `rules`.
"""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gitsync.base import messages
from gitsync.base.text import listing
from gitsync.base.threads import side_by_side
from gitsync.kube.api import KubeError
from gitsync.kube.objects import LiveObjects, Refused
from gitsync.kube.records import secret_name
from gitsync.kube.server_side_apply import ServerSideApply
from gitsync.model import marks
from gitsync.model.codes import Code
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.objects import immutables, quotas, refusals
from gitsync.objects.field_owners import HELM
from gitsync.objects.hiding import masked_path
from gitsync.objects.refusals import Ground
from gitsync.rules.changes import TryWrites
from gitsync.rules.findings import Finding
from gitsync.rules.situation import Situation

_EVERY_CLUSTERS_NAMESPACE = "default"
_STRANDS_ITS_PODS = "its new selector would not match the pods that it leaves running"


@dataclass(frozen=True, slots=True)
class Answer:
    """To one write."""

    stored: Json | None = None  # what the object becomes, if the server has said
    refusal: Finding | None = None
    obstacle: str | None = None  # for an immutable field: why the object cannot be deleted and made again, either
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class DryRuns:
    """For one step. `coming` are the objects that it makes."""

    s: Situation
    live_objects: LiveObjects
    coming: Collection[Ref] = ()
    _missing: dict[str, bool] = field(default_factory=dict)  # by namespace

    def of_changing(self, apply: ServerSideApply, wanted: Json, live: Json, *, is_taken_over: bool = False) -> Answer:
        ref, warnings = apply.ref, list[str]()
        try:
            applied = replace(apply, dry_run=True, warn=warnings.append).run(wanted, live)
        except Refused as error:
            refusal = self._refusal(ref, error)
            # An object's name or a value can hold the word, too.
            said = " ".join(message for _, message in error.causes) or error.said.partition("denied")[2]
            was_judged = refusal.ground not in (Ground.NO_ANSWER, Ground.NO_RIGHT)
            if was_judged and messages.IMMUTABLE.search(messages.without_values(said)):
                return Answer(
                    refusal=replace(refusal, ground=Ground.IMMUTABLE), obstacle=self.obstacle(ref, wanted, live)
                )
            is_in_place = (
                is_taken_over and refusal.ground is Ground.INVALID and not self._is_invalid_when_new(ref, wanted)
            )
            return Answer(refusal=replace(refusal, ground=Ground.IN_PLACE) if is_in_place else refusal)
        findings = self._warnings(warnings)
        if applied.refusal and applied.replaced:
            where = listing(masked_path(path) if self.s.has_secrets else path for path in applied.replaced)
            cause = applied.refusal.cause(self.s.has_secrets)
            findings.append(Finding.warning(f"{ref} loses what no manifest sets in {where}, since {cause}"))
        return Answer(applied.stored, findings=findings)

    def of_making(self, ref: Ref, obj: Json, *, may_exist: bool = False, manager: str = HELM) -> Answer:
        """With `may_exist`, the step deletes the old one first."""
        if not obj["metadata"].get("name"):
            return Answer(refusal=refused(ref, Ground.INVALID, f"a {ref.kind} has no name", "give it one"))
        if ref.namespace and self.lacks_namespace(ref.namespace):
            return self._of_making_elsewhere(ref, obj)
        warnings: list[str] = []
        try:
            if manager == HELM:
                self.live_objects.create(ref, _as_new(obj), dry_run=True, warn=warnings.append)
            else:
                ServerSideApply(self.live_objects, ref, manager=manager, dry_run=True).run(obj)
        except Refused as error:
            refusal = self._refusal(ref, error)
            if refusal.ground is Ground.SURROUNDINGS and refusals.misses_one_of(self.coming, ref, error.said):
                return Answer(findings=[Finding.unverified("an object needs another that it has yet to make")])
            if not (may_exist and (error.status == 409 or "exceeded quota" in error.said)):
                return Answer(refusal=refusal)
        is_a_service = (ref.group, ref.kind) == ("", "Service")
        has_address = is_a_service and obj["spec"].get("clusterIP") not in (None, "", "None")
        unasked = [Finding.unverified("a dry run does not tell whether a Service's clusterIP is free")] * has_address
        return Answer(findings=self._warnings(warnings) + unasked)

    def of_the_record(self) -> tuple[Ref, Json]:
        """Helm's next record, without its content. A quota or a policy can refuse that too."""
        key, name = self.s.key, secret_name(self.s.key.name, self.s.observed.next_version)
        metadata = {"name": name, "labels": {"owner": "helm", "name": key.name}}
        record = {"apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1", "metadata": metadata}
        return Ref("", "Secret", key.namespace, name), record

    def of_other_writes(self, need: TryWrites) -> tuple[Finding, ...]:
        s = self.s
        writes: list[tuple[Ref, Callable[..., object]]] = [
            (o.ref, partial(self.live_objects.delete, o.ref, {"apiVersion": o.api_version}, o.uid))
            for o in need.deletions
        ]
        if need.marks is not None:
            record = Ref("", "Secret", s.key.namespace, secret_name(s.key.name, s.observed.newest_version))
            mark = {"annotations": {marks.OWNER: s.desired.mark}}
            for ref, version in ((record, "v1"), *((obj.ref, obj.api_version) for obj in need.marks)):
                writes.append((ref, partial(self.live_objects.mark, ref, {"apiVersion": version}, mark)))

        def refusal_of(write: tuple[Ref, Callable[..., object]]) -> Finding | None:
            try:
                write[1](dry_run=True)
            except Refused as error:
                return self._refusal(write[0], error)
            return None

        return tuple(filter(None, side_by_side(refusal_of, writes)))

    def of_quotas(self, namespace: str, objects: Objects) -> list[Finding] | None:
        """Sums up the new objects, of which each dry run has tried only one. None if the namespace has no quota."""
        found: list[Json] = []
        with contextlib.suppress(KubeError):
            found = [] if self.lacks_namespace(namespace) else self.live_objects.quotas(namespace)
        new = {ref: obj for ref, obj in objects.items() if ref.namespace == namespace}
        uses, findings = [(self._resource(ref, obj), obj) for ref, obj in new.items() if found], []
        for quota in found:
            if limits := listing(quotas.exceeded(quota, uses)):
                cause = f"together, its new objects would exceed ResourceQuota/{quota['metadata']['name']} in {limits}"
                findings.append(refused(next(iter(new)), Ground.SURROUNDINGS, cause, messages.cure("exceeded quota")))
        return findings if found else None

    def lacks_namespace(self, name: str) -> bool:
        if name not in self._missing:
            is_missing = False
            with contextlib.suppress(KubeError):  # without the right to ask, the dry run tells
                is_missing = not self.live_objects.get(
                    Ref("", "Namespace", "", name), {"apiVersion": "v1"}, metadata_only=True
                )
            self._missing[name] = is_missing
        return self._missing[name]

    def obstacle(self, ref: Ref, wanted: Json, live: Json) -> str | None:
        """Why the object cannot be deleted and made again."""
        try:  # it is validated before it is found to exist
            self.live_objects.create(ref, _as_new(wanted), dry_run=True)
        except Refused as error:
            read_only = self.s.mode.forecast and "cannot create resource" in error.said
            counts_the_old_one = "exceeded quota" in error.said
            if error.status in (400, 403, 422) and not (read_only or counts_the_old_one):
                return f"a new one is refused too ({error.cause(self.s.has_secrets)})"
        if (ref.group, ref.kind) == ("", "PersistentVolumeClaim") and (users := self._pods_with_claim(ref)):
            return f"it cannot go while {listing(users)} has it mounted"
        if not ref.is_stateful_set:
            return None
        pods = self.live_objects.pods(ref.namespace, live["spec"]["selector"].get("matchLabels") or {})
        return _strands(ref, wanted, live, pods)

    def _of_making_elsewhere(self, ref: Ref, obj: Json) -> Answer:
        """Tries an object whose namespace is missing in another. What is invalid there is invalid anywhere."""
        moved = _as_new(obj | {"metadata": obj["metadata"] | {"namespace": _EVERY_CLUSTERS_NAMESPACE}})
        try:
            self.live_objects.create(ref._replace(namespace=_EVERY_CLUSTERS_NAMESPACE), moved, dry_run=True)
        except Refused as error:
            if (refusal := self._refusal(ref, error)).ground is Ground.INVALID:
                return Answer(refusal=refusal)
        return Answer(findings=[Finding.unverified("its namespace does not exist yet")])

    def _refusal(self, ref: Ref, error: Refused) -> Finding:
        ground = refusals.ground_of(error.status, error.said)
        if ground is Ground.NO_RIGHT and self.s.desired.identity and refusals.is_by_rbac(error.said):
            ground = Ground.SURROUNDINGS  # the step is taken as the same account, so it would meet this too
        return refused(ref, ground, error.cause(self.s.has_secrets), messages.cure(error.said))

    def _warnings(self, said: list[str]) -> list[Finding]:
        return [Finding.warning(messages.redacted_warning(text, self.s.has_secrets)) for text in dict.fromkeys(said)]

    def _is_invalid_when_new(self, ref: Ref, wanted: Json) -> bool:
        refusal = self.of_making(ref, wanted, may_exist=True).refusal
        return bool(refusal and refusal.ground is Ground.INVALID)

    def _resource(self, ref: Ref, obj: Json) -> str:
        resource = self.live_objects.discovery.resource(obj["apiVersion"], ref.kind) or {}
        return f"{resource.get('name')}.{ref.group}".rstrip(".")

    def _pods_with_claim(self, claim: Ref) -> list[str]:
        return [
            f"Pod/{pod['metadata']['name']}"
            for pod in self.live_objects.pods(claim.namespace, {})
            for volume in pod["spec"].get("volumes") or ()
            if (volume.get("persistentVolumeClaim") or {}).get("claimName") == claim.name
        ]


def known_to_be_immutable(ref: Ref, live: Json, earlier: Sequence[Json], wanted: Json, expected: Json) -> Answer:
    """What any server would refuse, for when none can be asked."""
    if refusal := headless(ref, live, earlier, wanted):
        return Answer(refusal=refusal)
    if paths := immutables.changed(ref, live, expected):
        refusal = refused(ref, Ground.IMMUTABLE, f"{ref} cannot be changed: {listing(paths)} is immutable")
        return Answer(refusal=refusal, obstacle=_strands(ref, wanted, live, []))
    return Answer()


def headless(ref: Ref, live: Json, earlier: Sequence[Json], wanted: Json) -> Finding | None:
    """The one change to an immutable field that the server does not refuse, but ignores."""
    if refusals.stays_headless(ref, live, earlier, wanted):
        return refused(ref, Ground.IMMUTABLE, f"{ref} is headless, and spec.clusterIP is immutable")
    return None


def refused(ref: Ref, ground: Ground, cause: str, cure: str = "") -> Finding:
    return Finding.error(Code.FAILED, cause, cure, objects=(ref,), ground=ground)


def _strands(ref: Ref, wanted: Json, live: Json, pods: list[Json]) -> str | None:
    """A StatefulSet that is made again must adopt the pods of the old one."""
    if not ref.is_stateful_set:
        return None
    labels = [(pod.get("metadata") or {}).get("labels") or {} for pod in (live["spec"]["template"], *pods)]
    is_stranded = any(refusals.selects(live, found) and not refusals.selects(wanted, found) for found in labels)
    return _STRANDS_ITS_PODS if is_stranded else None


def _as_new(obj: Json) -> Json:
    return obj | {"metadata": obj["metadata"] | {"resourceVersion": None}}
