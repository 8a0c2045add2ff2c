"""Gathers the costly facts that the planner asks for, for one key. Only reads."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from gitsync import planner
from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.text import listing
from gitsync.kube.api import KubeError
from gitsync.kube.connection import Connection
from gitsync.objects import diff, drift, manifests, marks
from gitsync.objects.manifests import Json, Objects, Ref, Rendered
from gitsync.observe.changes import changes, crd_as_written
from gitsync.observe.renderer import Renderer
from gitsync.rules.approvals import pending_takeover
from gitsync.rules.situation import Inspection, LiveObject, Preview, Record, Situation
from gitsync.rules.steps import Action, Code, Need, Step


class Gatherer(Protocol):
    def gather(self, s: Situation, need: Need) -> Situation: ...


def decide(s: Situation, gatherer: Gatherer) -> tuple[Situation, Step | None]:
    """Asks the planner until it has all that it needs."""
    while isinstance(answer := planner.plan(s), Need):
        s = gatherer.gather(s, answer)
    return s, answer


def last_deployed(history: tuple[Record, ...]) -> Record:
    """The revision that helm compares an upgrade with."""
    return next((record for record in reversed(history) if record.status == "deployed"), history[-1])


@dataclass(frozen=True, slots=True)
class Drifted:
    restored: Json
    change: diff.Change


class Inspector:
    """Lives for one decision, and keeps what it read for whoever acts on it or reports it."""

    def __init__(self, cluster: Connection, renderer: Renderer) -> None:
        self.cluster = cluster
        self.drifted: dict[Ref, Drifted] = {}
        self._renderer = renderer
        self._revisions: dict[int, tuple[str, Rendered]] = {}
        self._rendered: Rendered | None = None

    def gather(self, s: Situation, need: Need) -> Situation:
        if need is Need.PREVIEW:
            return replace(s, preview=self._preview(s))
        if need is Need.DRIFT:
            self.drifted = self._drift(s)
            return replace(s, drifted=tuple(self.drifted))
        history = self.cluster.records.reread(s.key.release)
        s = replace(s, observed=replace(s.observed, history=history))
        return replace(s, inspection=self._inspect(s)) if history else s

    def stored(self, s: Situation, version: int) -> Rendered:
        if version not in self._revisions:
            self.note_stored(s, version, self.cluster.records.payload(s.key.release, version))
        return self._revisions[version][1]

    def note_stored(self, s: Situation, version: int, payload: Json) -> None:
        chart = ((payload.get("chart") or {}).get("metadata") or {}).get("name", "")
        rendered = manifests.of_release(payload, s.key.namespace, self.cluster.objects.is_namespaced)
        self._revisions[version] = chart, rendered

    def rendered(self, s: Situation, *, again: bool = False) -> Rendered:
        assert s.wanted
        if again or self._rendered is None:
            rendered = self._renderer.render(s.key, s.wanted, self.cluster, exists=s.record is not None)
            if again:
                return rendered
            self._rendered = rendered
        return self._rendered

    def changes_made(self, s: Situation, step: Step, history: tuple[Record, ...]) -> list[diff.Change]:
        """What a finished step changed, from the records that it has read anyway."""
        if step.action in (Action.INSTALL, Action.UPGRADE):
            return changes(s, step, self.before(s, step), self.stored(s, history[-1].version))
        return self.changes_planned(s, step)

    def changes_planned(self, s: Situation, step: Step) -> list[diff.Change]:
        if step.code is Code.DRIFT:
            return [drifted.change for drifted in self.drifted.values()]
        if step.action is Action.UNINSTALL:
            return changes(s, step, self.before(s, step), Rendered())
        if step.action not in (Action.INSTALL, Action.UPGRADE):
            return []
        assert s.wanted
        before, after = self.before(s, step), self.rendered(s)
        if step.action is Action.UPGRADE and s.options.drift != "ignore":
            edited = self._drift(s).items()
            self.drifted = {ref: found for ref, found in edited if found.change.fields and ref in after.objects}
        live = {ref: found for ref, crd in after.crds.items() if (found := self.cluster.objects.get(ref, crd))}
        before = replace(before, crds={ref: crd_as_written(live[ref], after.crds[ref]) for ref in live})
        again = partial(self.rendered, s, again=True) if self._renderer.is_volatile(s.wanted) else None
        return changes(s, step, before, after, again)

    def before(self, s: Situation, step: Step) -> Rendered:
        """The revision that the step starts from, less the objects that are gone already."""
        if not (s.record and s.inspection and s.installed):
            return Rendered()
        uninstall = step.action is Action.UNINSTALL
        stored = self.stored(s, (s.record if uninstall else last_deployed(s.observed.history)).version)
        existing = {obj.ref for obj in (s.inspection.newest if uninstall else s.inspection.deployed)}
        return replace(stored, objects={ref: obj for ref, obj in stored.objects.items() if ref in existing})

    def drift_warning(self, s: Situation) -> Problem | None:
        if not self.drifted or (s.in_sync and s.options.drift != "warn"):
            return None
        what = listing(
            f"{ref} ({listing((field.path for field in found.change.fields), 3) or 'deleted'})"
            for ref, found in self.drifted.items()
        )
        then = "set drift: correct, or add it to driftIgnore" if s.in_sync else "the upgrade may overwrite that too"
        return s.snapshot.place(s.key, s.owner, f"{s.key} has drifted: {what}; {then}")

    def _inspect(self, s: Situation) -> Inspection:
        assert s.record
        base = last_deployed(s.observed.history).version
        newest, deployed = self.stored(s, s.record.version), self.stored(s, base)
        taker = pending_takeover(s)
        live = {obj.ref: obj for obj in self._live(s, deployed.objects | newest.objects)}
        if taker and taker != pending_takeover(s):  # it finished meanwhile, perhaps after we had read its objects
            return self._inspect(s)
        good = Rendered()
        target = s.entry.failure.good if s.entry.failure and s.record.status == "failed" else None
        if target and any(record.version == target for record in s.observed.history):
            good = self.stored(s, target)
        return Inspection(
            chart=self._revisions[base][0],
            newest=tuple(live[ref] for ref in newest.objects if ref in live),
            deployed=tuple(live[ref] for ref in deployed.objects if ref in live),
            good=frozenset(good.objects),
            uninstall_hooks=self._existing_hooks(s, newest, "delete"),
            rollback_hooks=self._existing_hooks(s, good, "rollback"),
            may_have_upgrade_hooks=self._may_have_protected_hooks(s),
        )

    def _may_have_protected_hooks(self, s: Situation) -> bool:
        return bool(
            s.wanted and s.wanted.chart and not s.up_to_date and self._renderer.may_have_protected_hooks(s.wanted)
        )

    def _existing_hooks(self, s: Situation, rendered: Rendered, verb: str) -> tuple[Ref, ...]:
        return tuple(obj.ref for obj in self._live(s, manifests.protected_hooks(rendered, verb)))

    def _live(self, s: Situation, objects: Objects) -> list[LiveObject]:
        found = []
        for ref, rendered in objects.items():
            if live := self.cluster.objects.get(ref, rendered, metadata_only=True):
                owner = manifests.annotations(live).get(marks.OWNER)
                found.append(LiveObject(ref, owner, _is_taken(s, live), *map(manifests.is_kept, (live, rendered))))
        return found

    def _preview(self, s: Situation) -> Preview:
        if not (s.installed or s.options.take_ownership or self._may_have_protected_hooks(s)):
            return Preview()  # this install can touch nothing that exists
        rendered = self.rendered(s)
        return Preview(
            objects=frozenset(rendered.objects),
            crds=frozenset(rendered.crds),
            recreated=self._existing_hooks(s, rendered, "upgrade" if s.installed else "install"),
            adopted=tuple(self._live(s, rendered.objects)) if s.options.take_ownership else (),
        )

    def _drift(self, s: Situation) -> dict[Ref, Drifted]:
        found = {}
        for ref, rendered in self.stored(s, last_deployed(s.observed.history).version).objects.items():
            ignored = drift.ignored_paths(ref, s.options.drift_ignore)
            # A Job that removes itself would otherwise be run again at each resync.
            if ignored is None or "ttlSecondsAfterFinished" in (rendered.get("spec") or ()):
                continue
            live = self.cluster.objects.get(ref, rendered)
            if live is None:
                found[ref] = Drifted(rendered, diff.Change("create", ref))
            elif not _is_taken(s, live) and not diff.same(
                live, restored := drift.restored(ref, live, rendered, ignored)
            ):
                stored = self._as_it_would_be_stored(ref, restored)
                change = diff.of_object(ref, _content(live), _content(stored), hide=s.has_secrets)
                if change.fields:
                    found[ref] = Drifted(restored, change)
        return found

    def _as_it_would_be_stored(self, ref: Ref, obj: Json) -> Json:
        """The server drops unknown fields and webhooks rewrite others; a dry run tells those from real drift."""
        try:
            return self.cluster.objects.replace(ref, obj, dry_run=True)
        except KubeError as error:
            if error.status in (0, 429):
                raise GitsyncError(str(error)) from None
            return obj


def _is_taken(s: Situation, live: Json) -> bool:
    notes = manifests.annotations(live)
    return marks.HELM_NAME in notes and (notes.get(marks.HELM_NAMESPACE), notes[marks.HELM_NAME]) != s.key.release


def _content(obj: Json) -> Json:
    metadata = {name: obj["metadata"].get(name) for name in ("labels", "annotations", "finalizers")}
    return obj | {"metadata": metadata, "status": None}
