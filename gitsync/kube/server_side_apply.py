"""Applies one object server-side. Plans, drift repairs and helm itself, through the relay, all write by this.

Nearly always that is one request, and the API server does the merging. But server-side apply refuses some things that
charts really render and that a plain write takes: a variable or a port that is listed twice, or `type: Recreate`
beside a defaulted `rollingUpdate`. Then the server merges all the rest in a dry run, the parts that it could not take
are put into its answer, and that is stored in one write.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gitsync.base import messages
from gitsync.kube.objects import LiveObjects, Refused
from gitsync.model.manifests import Json, Ref
from gitsync.objects import comparison, diff, drift, field_owners, other_writers, refusals
from gitsync.objects.field_owners import CRD_MANAGER, HELM

_TRIES = 8  # each deals with one more refusal, or with another writer
# Exported manifests have these.
_THE_SERVERS = ("managedFields", "resourceVersion", "uid", "creationTimestamp", "generation")
# An apply overwrites what exists, so a new object is applied with this resourceVersion, which no object has. The server
# then makes it if it is missing, and refuses if it is not.
_OF_NO_OBJECT = "1"
_POD_SPECS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"), ("spec", "template", "spec")),
    "CronJob": ("spec", "jobTemplate", "spec", "template", "spec"),
}


class Applied(NamedTuple):
    stored: Json
    replaced: tuple[str, ...] = ()  # the paths that have lost what no manifest sets,
    refusal: Refused | None = None  # and why they had to


class HasChanged(Exception):
    """Nothing was written, since the object is no longer as it was read. `live` is what it is now."""

    def __init__(self, live: Json | None) -> None:
        self.live = live


@dataclass(frozen=True)
class ServerSideApply:
    objects: LiveObjects
    ref: Ref
    earlier: Sequence[Json] = ()  # the object's manifests so far, oldest first
    left_alone: Sequence[str] = ()  # the paths that keep their live value,
    fills_gaps: bool = True  # and whether they get the manifest's where they have none
    manager: str = HELM
    removes_additions: bool = False  # those that a person has made to its `spec`
    dry_run: bool = False
    warn: Callable[[str], None] = lambda _: None

    def run(self, manifest: Json, live: Json | None = None, *, unless_changed: bool = False) -> Applied:
        """Applies the manifest, or raises `Refused`. Without `live`, the object is read only if that is needed.

        Call `take_fields` before a real run. A dry run that is given `live` allows for that. With `unless_changed`, it
        raises `HasChanged` if the object is not exactly `live`, where None says that there is none.
        """
        body, if_still = _in_applied_form(self.ref, manifest), _version(live) if unless_changed else None
        if self.left_alone and (live := live or self.objects.get(self.ref, body)):
            body = drift.with_values_of(self.ref, body, live, self.left_alone, or_own=self.fills_gaps)
        lists: list[str] = []
        in_the_way: Refused | None = None
        for tries_left in reversed(range(_TRIES)):
            try:
                if in_the_way:
                    return self._making_way(body, live, lists, in_the_way)
                return Applied(self._write(body, live, lists, if_still=if_still))
            except Refused as refusal:
                if not tries_left or (in_the_way and refusal.status != 409):
                    raise
                live = (self.dry_run and live) or self.objects.get(self.ref, body)
                if if_still and _version(live) != if_still:
                    raise HasChanged(live) from None
                if if_still and "resourceVersion" in refusal.said:  # an aggregated API may take no such condition
                    if_still = None
                elif more := [path for path in refusals.unmergeable_lists(refusal.said) if path not in lists]:
                    lists += more
                elif refusals.is_about_stray_fields(refusal.said) and (tidy := self._without_strays(body)) != body:
                    body = tidy
                elif refusal.status != 409:
                    in_the_way = refusal
        raise AssertionError("the last try returns or raises")

    def take_fields(self, manifest: Json, live: Json, *, forgetting: bool = False) -> Json:
        """Makes helm the only owner of what the earlier manifests set, so that an apply removes what is dropped.

        With `forgetting` helm owns nothing afterwards, so the apply removes nothing. Returns the object as last seen.
        """
        for tries_left in reversed(range(_TRIES)):
            entries, moved = self._owners(live), self._owners_once_taken(manifest, live)
            if forgetting:  # to the server, an empty list means "no change"
                moved = [entry for entry in entries if entry["manager"] != HELM] or [{}]
            if all(entry in entries for entry in moved) and len(moved) == len(entries):
                break
            try:
                return self.objects.update(self.ref, live, _with_metadata(live, managedFields=moved))
            except Refused as refusal:
                if not (tries_left and refusal.status in (404, 409)):
                    raise
            if not (found := self.objects.get(self.ref, live)):
                break
            live = found
        return live

    def _write(
        self,
        body: Json,
        live: Json | None,
        lists: Sequence[str],
        places: Sequence[str] = (),
        source: Json | None = None,
        if_still: str | None = None,
    ) -> Json:
        """Applies the body, but for its `lists` and `places`. Those are set whole: the places as `source` has them."""
        ref, how = self.ref, self._how
        if not (lists or places):
            sent = _with_metadata(body, resourceVersion=if_still) if if_still else body
            stored = self.objects.apply(ref, sent, **how)
            if not (self.dry_run and live) or (target := self._pruned(stored, body, live)) == stored:
                return stored
        elif not live:
            return self._counted_as_applied(body, self.objects.create(ref, body, **how))
        else:
            target = self._merged_but_for(body, live, lists, places)
            target = drift.with_values_of(ref, target, source or {}, places)
        servers = {name: live["metadata"].get(name) for name in ("managedFields", "generation", "resourceVersion")}
        return self._counted_as_applied(body, self.objects.update(ref, live, _with_metadata(target, **servers), **how))

    def _merged_but_for(self, body: Json, live: Json, lists: Sequence[str], places: Sequence[str]) -> Json:
        """Has the server merge all but these parts, in a dry run. The `lists` are then filled in by a comparison."""
        ref, expected = self.ref, comparison.expected(self.ref, live, self.earlier, body)
        rest = drift.with_values_of(ref, drift.with_values_of(ref, body, live, places), {}, lists)
        try:
            merged = self.objects.apply(ref, rest, manager=self.manager, dry_run=True)
        except Refused as refusal:
            if not (lists and refusal.status == 422):
                raise
            return expected  # the object cannot be without them, as a Job cannot
        return drift.with_values_of(ref, self._pruned(merged, body, live), expected, lists)

    def _is_at_fault_itself(self, body: Json, refusal: Refused) -> bool:
        """Whether the same fields are refused in a new object too."""

        def fields(error: Refused) -> set[str]:
            return {re.sub(r"\[\d+]", "", field) for field, _ in error.causes}

        try:
            self.objects.create(self.ref, body, dry_run=True)  # it is validated before it is found to exist
        except Refused as as_new:
            return as_new.status == 422 and bool(fields(as_new) & fields(refusal))
        return False

    def _making_way(self, body: Json, live: Json | None, lists: Sequence[str], refusal: Refused) -> Applied:
        """Tries again with the places that the server names set whole, from the gentlest way to the roughest."""
        if not live or refusal.status != 422 or messages.IMMUTABLE.search(messages.without_values(refusal.said)):
            raise refusal
        if self._is_at_fault_itself(body, refusal):
            raise refusal
        expected = comparison.expected(self.ref, live, self.earlier, body)
        near, wide = (refusals.places_of(body, refusal.causes, whole_lists=whole) for whole in (False, True))
        # In a dry run, the cause may only be a field that the real run will have removed. So `expected` comes first.
        ways = [(tuple(wide), expected)]
        # A path with no dot, such as all of `spec`, is too much to set as it is written.
        ways += ((places, body) for places in dict.fromkeys(tuple(p for p in ps if "." in p) for ps in (near, wide)))
        for places, source in (way for way in ways if way[0]):
            try:
                stored = self._write(body, live, lists, places, source)
            except Refused as error:
                if error.status == 409:
                    raise
                continue
            lost = [found.path for found in diff.fields(expected, stored)] if source is body else []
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
        """Its `managedFields`. An object from before server-side apply has none, so a dry-run apply makes them."""
        if not live["metadata"].get("managedFields"):
            bare = {"apiVersion": live["apiVersion"], "kind": self.ref.kind, "metadata": {"name": self.ref.name}}
            live = self.objects.apply(self.ref, bare, dry_run=True)
        return list(live["metadata"].get("managedFields") or ())

    def _owners_once_taken(self, manifest: Json, live: Json) -> list[Json]:
        tracked = _with_metadata(live, managedFields=self._owners(live))
        earlier = [drift.with_values_of(self.ref, before, {}, self.left_alone) for before in self.earlier]
        entries = field_owners.moved_to_helm(self.ref, tracked, earlier, manifest)
        # A repair moves what kubectl has added to helm's entry too, so that the apply removes it.
        added = other_writers.added_by_hand(self.ref, live, manifest, self.left_alone) if self.removes_additions else {}
        return field_owners.with_more_for_helm(entries, added)

    def _without_strays(self, body: Json) -> Json:
        """Drops nulls and unknown fields. The planner refuses new ones, but a stored manifest may have some."""
        if self.manager == CRD_MANAGER:  # these come straight from Git
            return body
        schema = self.objects.schema(body["apiVersion"], self.ref.kind)
        tidy: Json = _without_nulls(body)
        return drift.with_values_of(self.ref, tidy, {}, schema.unknown_fields(tidy) if schema else ())


def _version(live: Json | None) -> str:
    return str(live["metadata"]["resourceVersion"]) if live else _OF_NO_OBJECT


def _with_metadata(obj: Json, **fields: object) -> Json:
    return obj | {"metadata": obj["metadata"] | fields}


def _in_applied_form(ref: Ref, manifest: Json) -> Json:
    """The manifest with the fields that the server stores, since an apply can later remove only those.

    A Secret's stringData is stored as data, where its keys would have no owner. A pod's serviceAccountName is also
    stored under an older name, from which it would come back.
    """

    def with_both_names(value: Any, path: Sequence[str]) -> Any:
        if not isinstance(value, dict) or (path and path[0] not in value):
            return value
        if path:
            return value | {path[0]: with_both_names(value[path[0]], path[1:])}
        name = value.get("serviceAccountName") or value.get("serviceAccount")
        return value | ({"serviceAccount": name, "serviceAccountName": name} if name else {"serviceAccount": ""})

    body = drift.as_stored(ref, manifest if ref.is_custom or ref.is_crd else _without_blank_protocols(manifest))
    body = body | {"metadata": {name: value for name, value in body["metadata"].items() if name not in _THE_SERVERS}}
    has_pods = ref.group in ("apps", "batch") and ref.kind in _POD_SPECS
    return with_both_names(body, _POD_SPECS[ref.kind]) if has_pods else body


def _without_blank_protocols(value: Any) -> Any:
    """To the server, a port with a blank protocol is another than the TCP port that it has made of it."""
    if isinstance(value, list):
        return list(map(_without_blank_protocols, value))
    if not isinstance(value, dict):
        return value
    is_a_port = isinstance(value.get("containerPort", value.get("port")), int)
    items = ((key, item) for key, item in value.items() if item or not (is_a_port and key == "protocol"))
    return {key: _without_blank_protocols(item) for key, item in items}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
