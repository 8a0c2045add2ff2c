"""Gathers the costly facts that the planner asks for, for one key. Only reads."""

from dataclasses import dataclass, replace
from functools import partial

from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.text import listing
from gitsync.kube.api import KubeError
from gitsync.kube.client import Client
from gitsync.kube.records import Records
from gitsync.objects import diff, drift, manifests, marks
from gitsync.objects.manifests import Json, Objects, Ref, Rendered
from gitsync.observe.changes import changes, crd_as_written
from gitsync.observe.renderer import Prepared, Renderer
from gitsync.rules.cluster_state import History, RecordStatus, last_deployed
from gitsync.rules.codes import Action, Code
from gitsync.rules.needs import CheckDrift, Costly, Inspection, LiveObject, Preview, Render
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


@dataclass(frozen=True, slots=True)
class Drifted:
    restored: Json
    change: diff.Change


class Inspector:
    """Lives for one decision, and keeps what it read for whoever acts on it or reports it."""

    def __init__(self, client: Client, records: Records, renderer: Renderer) -> None:
        self.client = client
        self.drifted: dict[Ref, Drifted] = {}
        self._records = records
        self._renderer = renderer
        self._has_reread = False
        self._revisions: dict[int, tuple[str, Rendered]] = {}
        self._prepared: Prepared | None = None
        self._rendered: Rendered | None = None

    def gather(self, s: Situation, need: Costly) -> Situation:
        if isinstance(need, Render):
            return s.knowing(need, self._preview(s))
        if isinstance(need, CheckDrift):
            self.drifted = self._drift(s)
            return s.knowing(need, tuple(self.drifted))
        if not self._has_reread:  # later, the history is one that a plan foresees
            self._has_reread = True
            history = self._records.reread(s.key.release)
            s = replace(s, cluster_state=s.cluster_state.with_history(s.key.release, history))
        return s.knowing(need, self._inspect(s)) if s.record else s

    def stored(self, s: Situation, version: int) -> Rendered:
        """The objects of one revision."""
        return self._revision(s, version)[1]

    def note_stored(self, s: Situation, version: int, payload: Json) -> None:
        chart = ((payload.get("chart") or {}).get("metadata") or {}).get("name", "")
        rendered = manifests.of_release(payload, s.key.namespace, self.client.objects.is_namespaced)
        self._revisions[version] = chart, rendered

    def prepared(self, s: Situation) -> Prepared:
        assert s.input
        if self._prepared is None or self._prepared.input != s.input:
            self._prepared, self._rendered = self._renderer.prepare(s.key, s.input, self.client), None
        return self._prepared

    def rendered(self, s: Situation) -> Rendered:
        self.prepared(s)
        self._rendered = self._rendered or self._render(s)
        return self._rendered

    def changes_made(self, s: Situation, step: Step, history: History) -> list[diff.Change]:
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
        assert s.input
        before, after = self.before(s, step), self.rendered(s)
        if step.action is Action.UPGRADE and s.options.drift != "ignore":
            edited = self._drift(s).items()
            self.drifted = {ref: found for ref, found in edited if found.change.fields and ref in after.objects}
        live = {ref: found for ref, crd in after.crds.items() if (found := self.client.objects.get(ref, crd))}
        before = replace(before, crds={ref: crd_as_written(live[ref], after.crds[ref]) for ref in live})
        again = partial(self._render, s) if self._renderer.is_volatile(s.input) else None
        return changes(s, step, before, after, again)

    def before(self, s: Situation, step: Step) -> Rendered:
        """The revision that the step starts from, less the objects that are gone already."""
        if not (s.record and s.inspection and s.installed):
            return Rendered()
        uninstall = step.action is Action.UNINSTALL
        stored = self.stored(s, (s.record if uninstall else last_deployed(s.history)).version)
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

    def _render(self, s: Situation) -> Rendered:
        return self._renderer.render(s.key, self.prepared(s), s.options, self.client, exists=s.record is not None)

    def _revision(self, s: Situation, version: int) -> tuple[str, Rendered]:
        """The chart's name and the objects of one revision."""
        version = next((record.copy_of for record in s.history if record.version == version), None) or version
        if version not in self._revisions:
            self.note_stored(s, version, self._records.payload(s.key.release, version))
        return self._revisions[version]

    def _inspect(self, s: Situation) -> Inspection:
        assert s.record
        base = last_deployed(s.history).version
        newest, deployed = self.stored(s, s.record.version), self.stored(s, base)
        live = {obj.ref: obj for obj in self._live(s, deployed.objects | newest.objects)}
        good = Rendered()
        target = s.entry.failure.good if s.entry.failure and s.status is RecordStatus.FAILED else None
        if target and any(record.version == target for record in s.history):
            good = self.stored(s, target)
        return Inspection(
            chart=self._revision(s, base)[0],
            newest=tuple(live[ref] for ref in newest.objects if ref in live),
            deployed=tuple(live[ref] for ref in deployed.objects if ref in live),
            good=frozenset(good.objects),
            uninstall_hooks=self._existing_hooks(s, newest, "delete"),
            rollback_hooks=self._existing_hooks(s, good, "rollback"),
            may_have_upgrade_hooks=self._may_have_protected_hooks(s),
        )

    def _may_have_protected_hooks(self, s: Situation) -> bool:
        return bool(s.input and not s.up_to_date and self._renderer.may_have_protected_hooks(s.input))

    def _existing_hooks(self, s: Situation, rendered: Rendered, verb: str) -> tuple[Ref, ...]:
        return tuple(obj.ref for obj in self._live(s, manifests.protected_hooks(rendered, verb)))

    def _live(self, s: Situation, objects: Objects) -> list[LiveObject]:
        found = []
        for ref, rendered in objects.items():
            if live := self.client.objects.get(ref, rendered, metadata_only=True):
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
        for ref, rendered in self.stored(s, last_deployed(s.history).version).objects.items():
            ignored = drift.ignored_paths(ref, s.options.drift_ignore)
            # A Job that removes itself would otherwise be run again at each resync.
            if ignored is None or "ttlSecondsAfterFinished" in (rendered.get("spec") or ()):
                continue
            live = self.client.objects.get(ref, rendered)
            if live is None:
                found[ref] = Drifted(rendered, diff.Change(diff.Op.CREATE, ref))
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
            return self.client.objects.replace(ref, obj, dry_run=True)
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
