"""Reads one key's costly facts from a real cluster. It changes nothing."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.text import listing
from gitsync.fleet.snapshot import Key
from gitsync.kube.api import KubeError
from gitsync.kube.client import Client
from gitsync.kube.objects import Refused
from gitsync.kube.records import Records
from gitsync.objects import diff, drift, manifests, merge, schemas
from gitsync.objects.manifests import Json, Ref, Rendered
from gitsync.observe.changes import changes, crd_as_written
from gitsync.observe.composer import Composed
from gitsync.observe.facts import FactReader, Remembered, Revision, Trial
from gitsync.observe.observer import Observer
from gitsync.observe.renderer import Prepared, Renderer
from gitsync.observe.trial import Trier
from gitsync.rules.cluster_state import Record, last_deployed
from gitsync.rules.codes import Action, Code
from gitsync.rules.needs import Costly, Inspect, LiveObject, Render
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step

_IN_EVERY_NAMESPACE = {"ServiceAccount/default", "ConfigMap/kube-root-ca.crt"}


@dataclass(frozen=True, slots=True)
class Drifted:
    live: Json | None
    restored: Json
    change: diff.Change


class Inspector(FactReader):
    """Lives for one decision about one key, and keeps what it read of that key for whoever acts on it or reports it.

    With `at_the_gate`, a render is left to helm's gate wherever that shows all of it in time.
    """

    def __init__(
        self,
        key: Key,
        client: Client,
        records: Records,
        renderer: Renderer,
        observer: Observer,
        remembered: Remembered,
        *,
        at_the_gate: bool = False,
    ) -> None:
        super().__init__(observer, remembered)
        self.client = client
        self.drifted: dict[Ref, Drifted] = {}
        self._key = key
        self._records = records
        self._renderer = renderer
        self._at_the_gate = at_the_gate
        self._has_reread = False
        self._revisions: dict[int, Revision] = {}
        self._last_other: tuple[tuple[Key, int], Revision] | None = None
        self._prepared: Prepared | None = None
        self._rendered: Rendered | None = None

    def gather(self, s: Situation, need: Costly) -> Situation:
        if isinstance(need, Inspect) and not self._has_reread:  # later, the history is one that a plan foresees
            self._has_reread = True
            history = self._records.reread(s.key.release)
            s = replace(s, cluster_state=s.cluster_state.with_history(s.key.release, history))
            if not history:
                return s
        if isinstance(need, Render) and self._at_the_gate and self._renderer.gate_shows_all(self.prepared(s)):
            return s.knowing(need, None)
        return super().gather(s, need)

    def composed(self, s: Situation, render: str) -> Composed:
        """What helm is to apply, given what it shows at the gate."""
        return self._renderer.compose(self.prepared(s), render)

    def with_real_render(self, s: Situation, composed: Composed) -> Situation:
        """The situation with what helm has rendered, and is about to apply."""
        self._rendered = self._renderer.read_at_the_gate(self.prepared(s), composed, self._rendered)
        return s.knowing(Render(s.key), self.preview(s, self._rendered))

    def revision(self, s: Situation, record: Record) -> Revision:
        version = record.copy_of or record.version
        if s.key == self._key:
            if version not in self._revisions:
                self._revisions[version] = self._parsed(s.key, self._records.payload(s.key.release, version))
            return self._revisions[version]
        if not self._last_other or self._last_other[0] != (s.key, version):  # only one, or a large cluster fills memory
            self._last_other = (s.key, version), self._revision_of_another(s.key, version)
        return self._last_other[1]

    def stored(self, s: Situation, version: int) -> Rendered:
        """The objects of one of this key's revisions, also of one that has just been made."""
        record = next((record for record in s.history if record.version == version), None)
        return (self.revision(s, record) if record else self._revisions[version]).rendered

    def note_deployed(self, version: int) -> Rendered:
        """Takes the render that passed the gate for the new revision, which saves reading and parsing its record."""
        assert self._prepared and self._rendered
        self._revisions[version] = Revision(self._prepared.input.chart.name, replace(self._rendered, crds={}))
        return self._rendered

    def read_again(self, version: int) -> Revision:
        """One of this key's revisions, as helm has just left it."""
        return self._parsed(self._key, self._records.payload(self._key.release, version))

    def count_hooks(self) -> int:
        """Of the wanted release, if it has been rendered."""
        return len(self._rendered.hooks) if self._rendered else 0

    def prepared(self, s: Situation) -> Prepared:
        assert s.input
        if s.key != self._key:
            return self._renderer.prepare(s.key, s.input, self.client)
        if self._prepared is None or self._prepared.input != s.input:
            self._prepared, self._rendered = self._renderer.prepare(s.key, s.input, self.client), None
        return self._prepared

    def rendered(self, s: Situation) -> Rendered:
        if s.key != self._key:
            return self._render(s)
        self.prepared(s)
        self._rendered = self._rendered or self._render(s)
        return self._rendered

    def live(self, s: Situation, ref: Ref, like: Json, *, metadata_only: bool = True) -> Json | None:
        return self.client.objects.get(ref, like, metadata_only=metadata_only)

    def drifted_objects(self, s: Situation) -> tuple[Ref, ...]:
        self.drifted = self._drift(s)
        return tuple(self.drifted)

    def instances(self, crd: Json, version: str) -> list[Json]:
        return self.client.objects.instances(crd, version)

    def in_namespace(self, name: str) -> list[str]:
        """Volumes first. What controllers and Helm make for themselves is left out."""
        found = self.client.objects.in_namespace(name)
        made = (m for m in found if not (m[1].get("ownerReferences") or m[1]["name"].startswith("sh.helm.release.")))
        names = {f"{kind}/{metadata['name']}" for kind, metadata in made} - _IN_EVERY_NAMESPACE
        return sorted(names, key=lambda name: (not name.startswith("PersistentVolumeClaim/"), name))

    def schema(self, api_version: str, kind: str) -> schemas.Schema | None:
        return self.client.objects.schema(api_version, kind)

    def has_install_hooks(self, s: Situation) -> bool:
        with contextlib.suppress(GitsyncError):  # its step reports why it does not render
            if s.wanted and s.wanted.input:
                return bool(self._renderer.render_offline(s.key, s.wanted).hooks_on("install"))
        return False

    def tried(self, s: Situation, after: Rendered, existing: Iterable[LiveObject], new: Iterable[LiveObject]) -> Trial:
        before = self.current(s)
        crds = (crd for ref, crd in (after.crds | after.objects).items() if ref.is_crd and before.get(ref) != crd)
        trier = Trier(s, self.client.objects, after, set(map(manifests.defined_kind, crds)))
        for obj in new:
            trier.take(obj, self.as_held(s, obj.ref, obj.holder))
        for obj in existing:
            if obj.ref in after.objects and obj.ref in before:
                trier.change(obj, self.earlier(s, obj.ref))
        return trier.result()

    def changes_made(self, s: Situation, step: Step) -> list[diff.Change]:
        """What a finished step changed, from the records that it has read anyway."""
        if step.action in (Action.INSTALL, Action.UPGRADE):
            made = self._revisions.get(s.record.version + 1 if s.record else 1)
            return changes(s, step, self.before(s, step), made.rendered) if made else []
        return self.changes_planned(s, step)

    def changes_planned(self, s: Situation, step: Step) -> list[diff.Change]:
        if step.code is Code.DRIFT:
            return [drifted.change for drifted in self.drifted.values()]
        if step.action is Action.UNINSTALL:
            return changes(s, step, self.before(s, step), Rendered())
        if step.action not in (Action.INSTALL, Action.UPGRADE):
            return [diff.Change(diff.Op.DELETE, ref) for ref in step.deletes]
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
        left = {ref: self.earlier(s, ref)[-1] for ref in step.deletes if ref not in stored.objects}
        return replace(stored, objects={ref: obj for ref, obj in stored.objects.items() if ref in existing} | left)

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
        return self._renderer.render(s.key, self.prepared(s), self.client, upgrade=s.upgrades)

    def _parsed(self, key: Key, payload: Json) -> Revision:
        chart = ((payload.get("chart") or {}).get("metadata") or {}).get("name", "")
        info, scope = payload.get("info") or {}, self.client.objects.is_namespaced
        return Revision(
            chart,
            manifests.of_release(payload, key.namespace, scope),
            was_install=info.get("first_deployed") == info.get("last_deployed"),  # any other inherits the first
            hook_runs=manifests.hook_runs(payload, key.namespace, scope),
        )

    def _revision_of_another(self, key: Key, version: int) -> Revision:
        try:
            return self._parsed(key, self._records.payload(key.release, version))
        except KubeError as error:
            if error.status != 404:
                raise
        history = self._records.reread(key.release)  # another worker has just pruned or uninstalled it
        return self._parsed(key, self._records.payload(key.release, history[-1].version) if history else {})

    def _drift(self, s: Situation) -> dict[Ref, Drifted]:
        found = {}
        for ref, rendered in self.stored(s, last_deployed(s.history).version).objects.items():
            ignored = drift.ignored_paths(ref, s.options.drift_ignore)
            if ignored is None or drift.removes_itself(rendered):
                continue
            live = self.client.objects.get(ref, rendered)
            if live is None:
                found[ref] = Drifted(None, rendered, diff.Change(diff.Op.CREATE, ref))
            elif live["apiVersion"] != rendered.get("apiVersion"):
                continue  # its version is no longer served, and another may have other fields
            elif manifests.holder(live) in (None, s.key.release) and not diff.same(
                live, restored := drift.restored(ref, live, rendered, ignored)
            ):
                stored = self._as_it_would_be_stored(ref, live, restored)
                change = diff.of_object(ref, merge.content(live), merge.content(stored), hide=s.has_secrets)
                if change.fields:
                    found[ref] = Drifted(live, restored, change)
        return found

    def _as_it_would_be_stored(self, ref: Ref, live: Json, restored: Json) -> Json:
        """The server drops unknown fields and webhooks rewrite others; a dry run tells those from real drift."""
        try:
            return self.client.objects.update(ref, live, restored, dry_run=True)
        except Refused:
            return restored
