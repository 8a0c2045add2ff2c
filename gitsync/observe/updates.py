"""What an install, an upgrade or a rollback makes of an object that exists. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gitsync.model import manifests
from gitsync.model.manifests import Json, Ref
from gitsync.objects import diff, drift, merge
from gitsync.rules.facts import LiveObject
from gitsync.rules.situation import Situation

# The lists of built-in kinds that helm's patch merges item by item. It replaces any other whole.
_MERGED_LISTS = {
    "containers", "initContainers", "env", "ports", "volumes", "volumeMounts", "volumeDevices", "imagePullSecrets",
    "hostAliases", "topologySpreadConstraints", "resourceClaims", "schedulingGates", "finalizers", "ownerReferences",
    "secrets", "webhooks", "matchConditions", "variables",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Update:
    obj: LiveObject
    live: Json
    wanted: Json
    target: Json
    least: Json  # what the step settles for if the server refuses the target
    earlier: Sequence[Json] = ()  # its manifests so far; none if it is taken over
    stored: Json | None = None  # the target as the server would store it, if a dry run has told

    @classmethod
    def of_own(cls, s: Situation, obj: LiveObject, live: Json, earlier: Sequence[Json], wanted: Json) -> "Update":
        ref, rules = obj.ref, s.options.drift_ignore
        target = _with_whole_lists(ref, merge.merged(ref, live, earlier, wanted), earlier[-1], wanted)
        target = manifests.with_marks_of(target, live)
        if obj.taken:  # helm asks whose an object is only if it is new to the release
            target = manifests.with_marks(target, s.key.release, obj.owner or s.mark)
        target = least = merge.with_values_of(ref, target, live, drift.kept_paths(ref, wanted, rules), or_own=True)
        if ref.is_custom:  # helm compares these only with their last manifest, and gitsync then sets the rest right
            least, ignored = merge.only_changes(ref, live, target, earlier, wanted), drift.ignored_paths(ref, rules)
            target = least if ignored is None else merge.with_values_of(ref, target, least, ignored)
        return cls(obj, live, wanted, target, least, earlier)

    @classmethod
    def of_takeover(cls, s: Situation, obj: LiveObject, live: Json, as_held: Json | None, wanted: Json) -> "Update":
        """The update of an object that the release takes over. `live` gets the new marks too, so no diff shows them."""
        forms = (merge.taken_over(obj.ref, live, as_held, wanted, drop=drop) for drop in (True, False))
        target, least = (manifests.with_marks(form, s.key.release, s.mark) for form in forms)
        return cls(obj, manifests.with_marks(live, s.key.release, s.mark), wanted, target, least)

    @property
    def ref(self) -> Ref:
        return self.obj.ref

    @property
    def is_needed(self) -> bool:
        return not self.earlier or bool(merge.patch(self.live, self.target))

    @property
    def is_more_than_labels(self) -> bool:
        """Whether more than metadata changes, or for a Namespace anything at all.

        A new version of a chart changes the labels of every object, and only a Namespace's mean anything.
        """
        return bool(merge.patch(self.live, self.target).keys() - ({} if self.ref.is_namespace else {"metadata"}))

    def fields(self) -> Iterator[diff.Field]:
        """The fields that change, with the paths that its manifest gives them."""
        live = merge.content(self.live)
        found = list(diff.fields(live, merge.content(self.target)))
        if self.stored and found:  # it may default, rewrite or drop a field
            real = {field.path for field in diff.fields(live, merge.content(self.stored))}
            found = [field for field in found if _touches(field.path, real)]
        edits = self._edits() if found else set()
        for field in found:
            yield self._as_written(replace(field, reset=_touches(field.path, edits)))

    def _edits(self) -> set[str]:
        """Where the live object is as none of its manifests has it."""
        differing = []
        for before in self.earlier:
            put_back = _with_whole_lists(self.ref, drift.restored(self.ref, self.live, before, ()), before, before)
            differing.append({field.path for field in diff.fields(self.live, put_back)})
        return set.intersection(*differing) if differing else set()

    def _as_written(self, field: diff.Field) -> diff.Field:
        if self.ref.is_secret and field.steps[0] == "data":
            forms = (form.get("stringData") or () for form in (*self.earlier, self.wanted))
            if any(diff.deeper(("data",), key) == field.steps for keys in forms for key in keys):
                return field.moved(("stringData", *field.steps[1:]))
        return field


def _touches(path: str, others: set[str]) -> bool:
    return path in others or any(diff.overlap(path, other) for other in others)


def _with_whole_lists(ref: Ref, target: Json, before: Json, wanted: Json) -> Json:
    """The target without the items that others have added to lists that helm's patch replaces."""

    def walk(own: Any, old: Any, new: Any, name: str) -> Any:
        if isinstance(own, dict) and isinstance(new, dict):
            old = old if isinstance(old, dict) else {}
            return {key: walk(value, old.get(key), new.get(key), key) for key, value in own.items()}
        if not (isinstance(own, list) and isinstance(new, list) and new):
            return own
        if not diff.same(old, new) if ref.is_custom else name not in _MERGED_LISTS:
            return own if len(own) == len(new) else new
        if ref.is_custom or not (key := diff.list_key(name, own, new)):
            return own
        by_name = {item[key]: item for item in new}
        return [walk(item, None, by_name.get(item[key]), name) for item in own]

    result: Json = walk(target, before, wanted | {"status": None}, "")
    return result
