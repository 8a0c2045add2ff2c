"""Asks the API server, by dry runs, whether it would accept a revision. It changes nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from gitsync.base import messages
from gitsync.base.text import listing
from gitsync.base.threads import side_by_side
from gitsync.kube.objects import LiveObjects, Refused
from gitsync.kube.records import secret_name
from gitsync.model import manifests
from gitsync.model.manifests import Json, Objects, Ref, Rendered
from gitsync.objects import diff, drift, immutables, merge, refusals
from gitsync.objects.hiding import masked_path
from gitsync.objects.refusals import Ground
from gitsync.observe.dry_runs import MAY_NOT_LAST, DryRuns
from gitsync.observe.updates import Update
from gitsync.rules.facts import Lack, Objection, Refusal, Trial
from gitsync.rules.situation import Situation

_LARGEST_RECORD = 2**20
_MARGIN = 0.02
_STRANDS_ITS_PODS = "its new selector would not match the pods that it leaves running"


@dataclass(frozen=True)
class Trier:
    """Tries one revision. `updates` are of its objects that exist, and `crds` are those that are applied before it."""

    s: Situation
    objects: LiveObjects
    after: Rendered
    verb: str  # install, upgrade or rollback
    updates: Sequence[Update]
    crds: Objects

    def run(self) -> tuple[Trial, dict[Ref, Update]]:
        """What the server says, and the updates as it would store them."""
        needed = [update for update in self.updates if update.is_needed]
        tried = side_by_side(self._update, needed)
        updates = {update.ref: update for update in (*self.updates, *(update for _, update in tried))}
        trial = Trial.of_all([*(trial for trial, _ in tried), *map(self._resets, needed)])
        if self.s.mode.tries_all or self.verb == "upgrade":
            return Trial.of_all([trial, *self._the_rest()]), updates
        return replace(trial, objections=()), updates

    @cached_property
    def _new(self) -> Objects:
        existing = {update.ref for update in self.updates}
        return {ref: obj for ref, obj in self.after.objects.items() if ref not in existing}

    @cached_property
    def _dry_runs(self) -> DryRuns:
        changed = [update.ref for update in self.updates if update.is_more_than_labels]
        created = [*self._new, *self.after.hooks_on(self.verb)]
        return DryRuns(self.s, self.objects, created, [*self.crds, *changed], self.after.hooks_before(self.verb))

    def _the_rest(self) -> Iterator[Trial]:
        """The daemon leaves CRDs, hooks and kinds to helm, which stops at them before it changes an object."""
        if not self.s.mode.tries_all:
            yield self._dry_runs.of_creating(self._served(self._new))
            return
        hooks = self.after.hooks_on(self.verb, *(["test"] if self.s.options.test else []))
        yield self._dry_runs.of_each(self.crds, lambda ref: self.objects.apply(ref, self.crds[ref], dry_run=True))
        yield from self._unserved(self.after.objects | hooks)
        making_way = [ref for ref in hooks if ref in self.after.replaced_on or ref.runs_once or ref.is_crd]
        making_way += [ref for ref, hook in hooks.items() if manifests.is_transient_hook(hook)]
        yield self._dry_runs.of_creating(self._served(self._new | hooks) | self._record(), making_way)

    def _served(self, objects: Objects) -> Objects:
        kinds = {_kind(obj) for obj in objects.values()}
        served = {kind for kind in kinds if self.objects.discovery.resource(*kind)}
        return {ref: obj for ref, obj in objects.items() if _kind(obj) in served}

    def _unserved(self, objects: Objects) -> Iterator[Trial]:
        served, in_time = self._served(objects), manifests.served_kinds(self.crds)
        too_late = manifests.served_kinds(self.after.objects | self.after.hooks)
        first = {_kind(obj): ref for ref, obj in reversed(objects.items()) if ref not in served}
        for kind, ref in first.items():
            if kind in in_time or (ref not in self.after.objects and kind in too_late):
                yield Trial(doubts=("one of its kinds is not served yet",))
            elif kind in too_late:
                cause = (
                    f'{ref} cannot be made: no matches for kind "{ref.kind}", as its CRD is among the same templates'
                )
                yield Trial(objections=(Objection(cause, "move the CRD to crds/", in_itself=True),))
            else:
                yield Trial(lacks=(Lack(str(ref), kind),))

    def _record(self) -> Objects:
        """Helm's record without its content. A quota or a policy can refuse that too."""
        key, version = self.s.key, self.s.newest_version + 1
        metadata = {"name": secret_name(key.name, version), "labels": {"owner": "helm", "name": key.name}}
        record = {"apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1", "metadata": metadata}
        return {Ref("", "Secret", key.namespace, secret_name(key.name, version)): record}

    def _update(self, update: Update) -> tuple[Trial, Update]:
        ref, warnings = update.ref, list[str]()
        if refusals.stays_headless(ref, update.live, update.earlier, update.wanted):
            return Trial(refusals=(replace(_headless(update), obstacle=self._obstacle(update)),)), update
        dry_run = partial(self.objects.update, ref, update.live, dry_run=True, warn=warnings.append)
        try:
            stored = dry_run(update.target)
        except Refused as error:
            is_about_rights = refusals.ground_of(error.status, error.said) is Ground.NO_RIGHT
            if update.least != update.target and not is_about_rights:
                return self._update(replace(update, target=update.least))
            return self._judged(update, error), update
        if any(crd.is_crd and refusals.bears_on(crd, ref) for crd in self._dry_runs.changed):
            return Trial(doubts=self._dry_runs.doubts_about(ref)), update  # the old schema drops what the new one adds
        return Trial(warnings=tuple(warnings), doubts=self._dry_runs.doubts_about(ref)), replace(update, stored=stored)

    def _resets(self, update: Update) -> Trial:
        """Names the values under driftIgnore that are overwritten all the same."""
        ref, ignored = update.ref, drift.ignored_paths(update.ref, self.s.options.drift_ignore)
        if not update.earlier or ignored == []:
            return Trial()
        left_alone = update.live if ignored is None else merge.with_values_of(ref, update.least, update.live, ignored)
        from_git = {field.path for field in diff.fields(update.earlier[-1], update.wanted)}
        reset = [
            masked_path(f.path) if f.hidden or self.s.has_secrets else f"{f.path} from {f.before} to {f.after}"
            for f in diff.of_object(ref, left_alone, update.least).fields
            if f.path not in from_git
        ]
        return Trial(resets=(f"the upgrade resets {ref} ({listing(reset, 3)})",) if reset else ())

    def _judged(self, update: Update, error: Refused) -> Trial:
        ref, reason = update.ref, error.cause(self.s.has_secrets)
        ground = refusals.ground_of(error.status, error.said)
        if ground is Ground.NO_RIGHT:
            known = known_refusals(update, may_pass=self._may_pass(update))
            return replace(self._dry_runs.judged(ref, error), refusals=tuple(known))
        if update.earlier and (paths := self._in_the_way(update, error)):
            return Trial(refusals=(Refusal(update.obj, reason, in_the_way=paths),))
        # An object's name or a value can hold the word, too.
        said = " ".join(message for _, message in error.causes) or error.said.partition("denied")[2]
        if ground is not Ground.NO_ANSWER and messages.IMMUTABLE.search(messages.without_values(said)):
            may_pass = self._may_pass(update)
            refusal = Refusal(update.obj, reason, immutable=True, obstacle=self._obstacle(update), may_pass=may_pass)
            return Trial(refusals=(refusal,), doubts=(MAY_NOT_LAST,) if may_pass else ())
        if ground is Ground.INVALID and not self._is_invalid_as_written(update, error):
            if not update.earlier:
                return Trial(refusals=(Refusal(update.obj, reason),))
            return self._dry_runs.judged(ref, error, unless="helm's own patch avoids that")
        return self._dry_runs.judged(ref, error)

    def _in_the_way(self, update: Update, error: Refused) -> tuple[str, ...]:
        if paths := refusals.in_the_way(update.target, error.causes):
            cleared = merge.with_values_of(update.ref, update.target, update.wanted, paths)
            if not self._refusal_of(partial(self.objects.update, update.ref, update.live, cleared)):
                return tuple(paths)
        return ()

    def _is_invalid_as_written(self, update: Update, error: Refused) -> bool:
        """Whether the manifest alone is refused in the same way.

        If not, the fault lies in how it merges with the live object, and there helm's patch may differ from ours.
        """
        as_new = self._refusal_of(partial(self.objects.create, update.ref, update.wanted))
        if not (as_new and refusals.ground_of(as_new.status, as_new.said) is Ground.INVALID):
            return False
        return not as_new.causes or bool({text for _, text in as_new.causes} & {text for _, text in error.causes})

    def _may_pass(self, update: Update) -> bool:
        has_job = any(hook.runs_once for hook in self._dry_runs.pre_hooks)
        new_crds = (ref for ref in self._dry_runs.changed if ref.is_crd)
        return bool(update.earlier) and (has_job or any(refusals.bears_on(crd, update.ref) for crd in new_crds))

    def _refusal_of(self, write: Callable[..., object]) -> Refused | None:
        try:
            write(dry_run=True)
        except Refused as error:
            return error
        return None

    def _obstacle(self, update: Update) -> str | None:
        """Why the object cannot be deleted and made again."""
        ref, live, wanted = update.ref, update.live, update.wanted
        # It is validated before it is found to exist. A quota still counts the old one.
        if error := self._refusal_of(partial(self.objects.create, ref, wanted)):
            read_only = self.s.mode.forecast and "cannot create resource" in error.said
            if error.status in (400, 403, 422) and not (read_only or "exceeded quota" in error.said):
                return f"a new one is refused too ({error.cause(self.s.has_secrets)})"
        if (ref.group, ref.kind) == ("", "PersistentVolumeClaim") and (users := self._pods_with_claim(ref)):
            return f"it cannot go while {listing(users)} has it mounted"
        if ref.is_stateful_set:
            pods = self.objects.pods(ref.namespace, live["spec"]["selector"].get("matchLabels") or {})
            labelled = [live["spec"]["template"], *(p for p in pods if refusals.selects(live, _labels(p)))]
            if not all(refusals.selects(wanted, _labels(pod)) for pod in labelled):
                return _STRANDS_ITS_PODS
        return None

    def _pods_with_claim(self, claim: Ref) -> list[str]:
        return [
            f"Pod/{pod['metadata']['name']}"
            for pod in self.objects.pods(claim.namespace, {})
            for volume in pod["spec"].get("volumes") or ()
            if (volume.get("persistentVolumeClaim") or {}).get("claimName") == claim.name
        ]


def known_refusals(update: Update, *, may_pass: bool) -> Iterator[Refusal]:
    """What any server would refuse as immutable, for when none can be asked."""
    ref, live = update.ref, drift.as_stored(update.ref, update.live)
    if refusals.stays_headless(ref, live, update.earlier, update.wanted):
        yield _headless(update)
    elif paths := immutables.changed(ref, live, update.target):
        strands = ref.is_stateful_set and not refusals.selects(update.wanted, _labels(live["spec"]["template"]))
        reason = f"{ref} cannot be changed: {listing(paths)} is immutable"
        yield Refusal(
            update.obj, reason, immutable=True, obstacle=_STRANDS_ITS_PODS if strands else None, may_pass=may_pass
        )


def of_record_size(size: int) -> Trial:
    """Objects to a record that is too large. The size is an estimate, so close to the limit that is only a warning."""
    if size < _LARGEST_RECORD * (1 - _MARGIN):
        return Trial()
    cause = f"Helm's record would be about {size / 2**20:.2f} MiB, which is too large"
    unless = "it comes out a little smaller" if size < _LARGEST_RECORD * (1 + _MARGIN) else None
    objection = Objection(cause, messages.SHRINK_THE_RECORD, in_itself=True, unless=unless)
    return Trial(objections=(objection,), doubts=("its record is close to the limit",) if unless else ())


def _headless(update: Update) -> Refusal:
    return Refusal(update.obj, f"{update.ref} is headless, and spec.clusterIP is immutable", immutable=True)


def _kind(obj: Json) -> tuple[str, str]:
    return str(obj.get("apiVersion")), str(obj["kind"])


def _labels(obj: Json) -> Json:
    return (obj.get("metadata") or {}).get("labels") or {}
