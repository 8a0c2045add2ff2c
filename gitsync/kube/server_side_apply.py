"""Applies one object server-side. Plans, drift repairs and helm itself, through the relay, all write by this.

Nearly always that is one request, and the API server does the merging. But server-side apply refuses some things that
charts really render and that a plain write takes: a variable that is set twice, or `type: Recreate` beside a defaulted
`rollingUpdate`. Then the server merges all the rest in a dry run, the parts that it could not take are put into its
answer, and that is stored in one write.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gitsync.base import messages
from gitsync.kube.objects import LiveObjects, Refused
from gitsync.model.manifests import Json, Ref
from gitsync.objects import comparison, diff, drift, field_owners, refusals
from gitsync.objects.field_owners import CRD_MANAGER, HELM

_TRIES = 8  # each deals with one more refusal, or with another writer
# Exported manifests have these.
_THE_SERVERS = ("managedFields", "resourceVersion", "uid", "creationTimestamp", "generation")
_POD_SPECS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"), ("spec", "template", "spec")),
    "CronJob": ("spec", "jobTemplate", "spec", "template", "spec"),
}


class Applied(NamedTuple):
    stored: Json
    replaced: tuple[str, ...] = ()  # the paths that have lost what no manifest sets,
    refusal: Refused | None = None  # and why they had to


@dataclass(frozen=True)
class ServerSideApply:
    objects: LiveObjects
    ref: Ref
    earlier: Sequence[Json] = ()  # the object's manifests so far, oldest first
    left_alone: Sequence[str] = ()  # the paths that keep their live value,
    fills_gaps: bool = True  # and whether they get the manifest's where they have none
    manager: str = HELM
    dry_run: bool = False
    warn: Callable[[str], None] = lambda _: None

    def run(self, manifest: Json, live: Json | None = None) -> Applied:
        """Applies the manifest, or raises `Refused`. Without `live`, the object is read only if that is needed.

        Call `take_fields` before a real run. A dry run that is given `live` allows for that.
        """
        body = _in_applied_form(self.ref, manifest)
        if self.left_alone and (live := live or self.objects.get(self.ref, body)):
            body = drift.with_values_of(self.ref, body, live, self.left_alone, or_own=self.fills_gaps)
        lists: list[str] = []
        for tries_left in reversed(range(_TRIES)):
            try:
                return Applied(self._write(body, live, lists))
            except Refused as refusal:
                live = (self.dry_run and live) or self.objects.get(self.ref, body)
                if not tries_left:
                    raise
                if more := [path for path in refusals.unmergeable_lists(refusal.said) if path not in lists]:
                    lists += more
                elif refusals.is_about_stray_fields(refusal.said) and (tidy := self._without_strays(body)) != body:
                    body = tidy
                elif refusal.status != 409:
                    return self._making_way(body, live, lists, refusal)
        raise AssertionError("the last try returns or raises")

    def take_fields(self, manifest: Json, live: Json, *, forgetting: bool = False) -> None:
        """Makes helm the only owner of what the earlier manifests set, so that an apply removes what is dropped.

        With `forgetting` helm owns nothing afterwards, so that the apply removes nothing.
        """
        for tries_left in reversed(range(_TRIES)):
            entries, moved = self._owners(live), self._owners_once_taken(manifest, live)
            if forgetting:  # to the server, an empty list means "no change"
                moved = [entry for entry in entries if entry["manager"] != HELM] or [{}]
            if all(entry in entries for entry in moved) and len(moved) == len(entries):
                return
            try:
                self.objects.update(self.ref, live, live | {"metadata": live["metadata"] | {"managedFields": moved}})
                return
            except Refused as refusal:
                if not (tries_left and refusal.status in (404, 409)):
                    raise
            if not (live := self.objects.get(self.ref, live) or {}):
                return

    def _write(
        self,
        body: Json,
        live: Json | None,
        lists: Sequence[str],
        places: Sequence[str] = (),
        source: Json | None = None,
    ) -> Json:
        """Applies the body, but for its `lists` and `places`. Those are set whole: the places as `source` has them."""
        ref, how = self.ref, self._how
        if not (lists or places):
            stored = self.objects.apply(ref, body, **how)
            if not (self.dry_run and live) or (target := self._pruned(stored, body, live)) == stored:
                return stored
        elif not live:
            return self._counted_as_applied(body, self.objects.create(ref, body, **how))
        else:
            rest = drift.with_values_of(ref, drift.with_values_of(ref, body, live, places), {}, lists)
            target = self._pruned(self.objects.apply(ref, rest, manager=self.manager, dry_run=True), body, live)
            target = drift.with_values_of(ref, target, comparison.expected(ref, live, self.earlier, body), lists)
            target = drift.with_values_of(ref, target, source or {}, places)
        servers = {name: live["metadata"].get(name) for name in ("managedFields", "generation", "resourceVersion")}
        return self._counted_as_applied(
            body, self.objects.update(ref, live, target | {"metadata": target["metadata"] | servers}, **how)
        )

    def _making_way(self, body: Json, live: Json | None, lists: Sequence[str], refusal: Refused) -> Applied:
        """Tries again with the places that the server names set whole, from the gentlest way to the roughest."""
        if not live or refusal.status != 422 or messages.IMMUTABLE.search(messages.without_values(refusal.said)):
            raise refusal
        expected = comparison.expected(self.ref, live, self.earlier, body)
        near, wide = (refusals.places_of(body, refusal.causes, whole_lists=whole) for whole in (False, True))
        # A path with no dot, such as all of `spec`, is too much to set as it is written.
        as_written = dict.fromkeys(tuple(path for path in paths if "." in path) for paths in (near, wide))
        with contextlib.suppress(Refused):
            if wide:  # in a dry run, the cause may only be a field that the real run will have removed
                return Applied(self._write(body, live, lists, wide, expected))
        for places in filter(None, as_written):
            with contextlib.suppress(Refused):
                stored = self._write(body, live, lists, places, body)
                lost = [found.path for found in diff.fields(expected, stored)]
                return Applied(stored, tuple(p for p in places if any(diff.overlap(p, path) for path in lost)), refusal)
        raise refusal

    @property
    def _how(self) -> dict[str, Any]:
        return {"manager": self.manager, "dry_run": self.dry_run, "warn": self.warn}

    def _pruned(self, stored: Json, body: Json, live: Json) -> Json:
        is_to_be_taken = self.dry_run and self.earlier and self.manager == HELM
        return field_owners.pruned(stored, self._owners_once_taken(body, live)) if is_to_be_taken else stored

    def _counted_as_applied(self, body: Json, stored: Json) -> Json:
        """After a write that was no apply, has the fields count as applied all the same."""
        if not self.dry_run and self.manager == HELM:
            ServerSideApply(self.objects, self.ref, [body]).take_fields(body, stored)
        return stored

    def _owners(self, live: Json) -> list[Json]:
        """An object from before server-side apply has no entries. Its first apply makes one for all that it has."""
        if not live["metadata"].get("managedFields"):
            bare = {"apiVersion": live["apiVersion"], "kind": self.ref.kind, "metadata": {"name": self.ref.name}}
            live = self.objects.apply(self.ref, bare, dry_run=True)
        return list(live["metadata"].get("managedFields") or ())

    def _owners_once_taken(self, manifest: Json, live: Json) -> list[Json]:
        tracked = live | {"metadata": live["metadata"] | {"managedFields": self._owners(live)}}
        return field_owners.moved_to_helm(self.ref, tracked, self.earlier, manifest)

    def _without_strays(self, body: Json) -> Json:
        """Drops nulls and unknown fields. The planner refuses new ones, but a stored manifest may have some."""
        if self.manager == CRD_MANAGER:  # these come straight from Git
            return body
        schema = self.objects.schema(body["apiVersion"], self.ref.kind)
        tidy: Json = _without_nulls(body)
        return drift.with_values_of(self.ref, tidy, {}, schema.unknown_fields(tidy) if schema else ())


def _in_applied_form(ref: Ref, manifest: Json) -> Json:
    """The manifest with the fields that the server stores, since an apply can later remove only those.

    A Secret's stringData is stored as data. A pod's serviceAccountName is also stored under an older name, from which
    it would come back.
    """

    def with_both_names(value: Any, path: Sequence[str]) -> Any:
        if not isinstance(value, dict) or (path and path[0] not in value):
            return value
        if path:
            return value | {path[0]: with_both_names(value[path[0]], path[1:])}
        return value | {"serviceAccount": value.get("serviceAccountName") or value.get("serviceAccount") or ""}

    body = drift.as_stored(ref, manifest)
    body = body | {"metadata": {name: value for name, value in body["metadata"].items() if name not in _THE_SERVERS}}
    has_pods = ref.group in ("apps", "batch") and ref.kind in _POD_SPECS
    return with_both_names(body, _POD_SPECS[ref.kind]) if has_pods else body


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
