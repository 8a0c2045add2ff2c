"""Asks the API server, by dry runs, whether objects can be changed in place. It changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gitsync.base.text import listing
from gitsync.helm import messages
from gitsync.kube.objects import LiveObjects, Refused
from gitsync.objects import diff, drift, manifests, merge, refusals
from gitsync.objects.manifests import Json, Ref, Rendered
from gitsync.observe.facts import Trial
from gitsync.rules.needs import LiveObject, Refusal
from gitsync.rules.situation import Situation


@dataclass
class Trier:
    """Tries the objects of one revision. Without the right to a dry run, nothing is known against a change."""

    s: Situation
    objects: LiveObjects
    after: Rendered
    changed_crds: set[tuple[str, str]]  # the group and kind of each
    _refusals: list[Refusal] = field(default_factory=list)
    _resets: list[str] = field(default_factory=list)
    _warnings: list[str] = field(default_factory=list)

    def result(self) -> Trial:
        return Trial(tuple(self._refusals), tuple(self._resets), tuple(self._warnings))

    def change(self, obj: LiveObject, earlier: Sequence[Json]) -> None:
        """Tries what helm would do to one of the release's own objects."""
        ref, wanted, rules = obj.ref, self.after.objects[obj.ref], self.s.options.drift_ignore
        changed = any(not diff.same(_below_metadata(before), _below_metadata(wanted)) for before in earlier)
        ignored = drift.ignored_paths(ref, rules)
        live = self.objects.get(ref, wanted) if changed or ignored != [] else None
        if not live or live["apiVersion"] != wanted.get("apiVersion"):
            return
        target = merge.merged(ref, live, earlier, wanted)
        if ref.is_custom:  # helm compares these only with their last manifest
            target = merge.only_changes(ref, live, target, earlier, wanted)
        target = merge.with_values_of(ref, target, live, drift.kept_paths(ref, wanted, rules), or_own=True)
        self._note_resets(ref, target, live, ignored, earlier)
        if refusals.stays_headless(ref, live, earlier, wanted):
            reason = f"{ref} is headless, and spec.clusterIP is immutable"
            self._refusals.append(Refusal(obj, reason, immutable=True, obstacle=self._obstacle(ref)))
        elif changed and (error := self._refused(ref, live, target)):
            self._judge(obj, live, target, error)

    def take(self, obj: LiveObject, before: Json | None) -> None:
        """Tries to take an object over. `before` is how its release has it."""
        s, wanted = self.s, self.after.objects[obj.ref]
        try:
            self.objects.hand_over(obj.ref, wanted, before, s.key.release, s.mark, dry_run=True)
        except Refused as error:
            if error.status == 422:
                self._refusals.append(self._refusal(obj, error))

    def _note_resets(
        self, ref: Ref, target: Json, live: Json, ignored: list[str] | None, earlier: Sequence[Json]
    ) -> None:
        left_alone = merge.with_values_of(ref, target, live, ignored or ()) if ignored is not None else live
        from_git = {f.path for before in earlier[-1:] for f in diff.fields(before, self.after.objects[ref])}
        change = diff.of_object(ref, left_alone, target, hide=self.s.has_secrets)
        reset = [
            diff.shown(f.path, hide=True) if f.hidden else f"{f.path} from {f.before} to {f.after}"
            for f in change.fields
            if f.path not in from_git
        ]
        if reset:
            self._resets.append(f"the upgrade resets {ref} ({listing(reset, 3)})")

    def _refused(self, ref: Ref, live: Json, target: Json) -> Refused | None:
        try:
            self.objects.update(ref, live, target, dry_run=True, warn=self._warnings.append)
        except Refused as error:
            return error if error.status in (400, 403, 422) else None
        return None

    def _judge(self, obj: LiveObject, live: Json, target: Json, error: Refused) -> None:
        """Notes an immutable field, or a field that is in the way. Any other refusal is for helm to meet."""
        ref, wanted = obj.ref, self.after.objects[obj.ref]
        if paths := refusals.in_the_way(target, error.causes):
            cleared = merge.with_values_of(ref, target, wanted, paths)
            if not self._refused(ref, live, cleared):
                self._refusals.append(Refusal(obj, self._reason(error), in_the_way=tuple(paths)))
                return
        if (refusal := self._refusal(obj, error)).immutable:
            hooks = (hook for ref, hook in self.after.hooks.items() if ref.runs_once)
            has_hook = any(manifests.is_hook(hook, "pre-upgrade") for hook in hooks)
            self._refusals.append(replace(refusal, may_pass=has_hook or (ref.group, ref.kind) in self.changed_crds))

    def _refusal(self, obj: LiveObject, error: Refused) -> Refusal:
        # An object's name or a value can hold the word, too.
        said = " ".join(message for _, message in error.causes) or error.said.partition("denied")[2]
        if not refusals.IMMUTABLE.search(messages.without_values(said)):
            return Refusal(obj, self._reason(error))
        return Refusal(obj, self._reason(error), immutable=True, obstacle=self._obstacle(obj.ref))

    def _reason(self, error: Refused) -> str:
        return error.cause(self.s.has_secrets)

    def _obstacle(self, ref: Ref) -> str | None:
        wanted = self.after.objects[ref]
        try:
            self.objects.create(ref, wanted, dry_run=True)
        except Refused as error:
            # It is validated before it is found to exist. A quota still counts the old one.
            read_only = self.s.mode.forecast and "cannot create resource" in error.said
            if error.status in (400, 403, 422) and not (read_only or "exceeded quota" in error.said):
                return f"a new one is refused too ({self._reason(error)})"
        if (ref.group, ref.kind) == ("", "PersistentVolumeClaim") and (users := self._pods_with_claim(ref)):
            return f"it cannot go while {listing(users)} has it mounted"
        if ref.is_stateful_set and (live := self.objects.get(ref, wanted)):
            pods = self.objects.pods(ref.namespace, live["spec"]["selector"].get("matchLabels") or {})
            labelled = [live["spec"]["template"], *(p for p in pods if refusals.selects(live, _labels(p)))]
            if not all(refusals.selects(wanted, _labels(pod)) for pod in labelled):
                return "its new selector would not match the pods that it leaves running"
        return None

    def _pods_with_claim(self, claim: Ref) -> list[str]:
        return [
            f"Pod/{pod['metadata']['name']}"
            for pod in self.objects.pods(claim.namespace, {})
            for volume in pod["spec"].get("volumes") or ()
            if (volume.get("persistentVolumeClaim") or {}).get("claimName") == claim.name
        ]


def _below_metadata(obj: Json) -> Json:
    """Labels and annotations are never immutable, and a new version of a chart changes them on every object."""
    return obj | {"metadata": None}


def _labels(obj: Json) -> Json:
    return obj["metadata"].get("labels") or {}
