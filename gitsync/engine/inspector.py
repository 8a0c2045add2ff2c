"""Reads one key's costly facts from a real cluster. It changes nothing."""

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from gitsync.base import messages
from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.logs import describe
from gitsync.base.text import listing
from gitsync.base.threads import AnswerCache, side_by_side
from gitsync.engine.fact_reader import FactReader, Revision
from gitsync.engine.observer import Observer
from gitsync.kube import readiness
from gitsync.kube.api import KubeError
from gitsync.kube.client import Client, Clients
from gitsync.kube.object_watches import ObjectWatches
from gitsync.kube.records import Records
from gitsync.model.cluster_state import History, Record, last_deployed
from gitsync.model.manifests import Json, Objects, Ref, Rendered
from gitsync.model.snapshot import Key
from gitsync.objects import parsing, schemas
from gitsync.objects.hiding import masked_path
from gitsync.objects.other_tools import Grip, Manager
from gitsync.observe import drift_check, health
from gitsync.observe.changes import crd_as_written
from gitsync.observe.drift_check import Drifted
from gitsync.observe.trial import Trier, of_record_size
from gitsync.observe.updates import Update
from gitsync.release.additions import Composed
from gitsync.release.render import Prepared, Renderer
from gitsync.rules import gates, takeover, waves
from gitsync.rules.facts import Health, LiveObject, Trial
from gitsync.rules.needs import CheckAccount, CheckHealth, Costly, Inspect, Render
from gitsync.rules.situation import Situation

_CLOCKS_AGREE_WITHIN = 2  # seconds; the server tells its time only to the second
_IN_EVERY_NAMESPACE = {"ServiceAccount/default", "ConfigMap/kube-root-ca.crt"}


class Inspector(FactReader):
    """Lives for one decision about one key, and keeps what it read of that key for whoever acts on it or reports it.

    With `at_the_gate`, a render is left to helm's gate wherever that shows all of it in time. With `watches`, the
    objects that a release waits for or soaks with are watched from then on.
    """

    def __init__(
        self,
        s: Situation,
        clients: Clients,
        records: Records,
        renderer: Renderer,
        observer: Observer,
        cache: AnswerCache,
        *,
        at_the_gate: bool = False,
        watches: ObjectWatches | None = None,
    ) -> None:
        super().__init__(observer, cache)
        self.clients = clients
        self._identity = s.identity
        self.drifted: dict[Ref, Drifted] = {}
        self.updates: dict[Ref, Update] = {}  # of the revision that was tried last
        self._key = s.key
        self._records = records
        self._renderer = renderer
        self._at_the_gate = at_the_gate
        self._watches = watches
        self._has_reread = False
        self._revisions: dict[int, Revision] = {}
        self._last_other: tuple[tuple[Key, int], Revision] | None = None
        self._prepared: Prepared | None = None
        self._rendered: Rendered | None = None
        self._read: dict[tuple[Ref, str], Json | None] = {}  # whole objects, by the API version that was asked for
        self._crds_to_apply: Objects | None = None
        self._last_trial: tuple[object, Trial] | None = None

    @property
    def client(self) -> Client:
        """The client that acts as the release's identity."""
        return self.clients.of(self._identity)

    def account_trouble(self, need: CheckAccount) -> str | None:
        return self.clients.account_trouble(need.identity, need.key.namespace)

    def gather(self, s: Situation, need: Costly) -> Situation:
        self._has_reread |= bool(s.record and s.record.kept_in)
        if isinstance(need, Inspect) and not self._has_reread:  # later, the history is one that a plan foresees
            self._has_reread = True
            history = self._records.reread(s.key.release)
            s = replace(s, cluster_state=s.cluster_state.with_history(s.key.release, history))
            self._identity = s.identity
            if not history:
                return s
        if isinstance(need, Render) and self._at_the_gate and not s.mode.renders_now and self._gate_is_enough(s):
            return s.knowing(need, None)
        try:
            return super().gather(s, need)
        except GitsyncError:
            if isinstance(need, Render) and s.mode.forecast and self._may_render_later(s):
                return s.knowing(need, None)
            raise

    def composed(self, s: Situation, render: str) -> Composed:
        """What helm is to apply, given what it shows at the gate."""
        return self._renderer.compose_at_the_gate(s.key, self.prepared(s), self.client, render, upgrade=s.upgrades)

    def with_real_render(self, s: Situation, composed: Composed) -> Situation:
        """The situation with what helm has rendered, and is about to apply."""
        self._rendered = self._renderer.read_at_the_gate(self.prepared(s), composed, self._rendered)
        return s.knowing(Render(s.key), self.preview(s, self._rendered))

    def revision(self, s: Situation, record: Record) -> Revision:
        version = record.copy_of or record.version
        if s.key == self._key:
            if version not in self._revisions:
                home = record.kept_in or s.key.namespace, s.key.name
                self._revisions[version] = self._parsed(s.key, self._records.payload(home, version))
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

    def just_made(self, s: Situation) -> Rendered | None:
        """The revision that helm has made since this situation, if it has."""
        made = self._revisions.get(s.newest_version + 1)
        return made.rendered if made else None

    def read_again(self, version: int) -> Revision:
        """One of this key's revisions, as helm has just left it."""
        return self._parsed(self._key, self._records.payload(self._key.release, version))

    def count_hooks(self) -> int:
        """How many hooks the wanted release has; 0 until it has been rendered."""
        return len(self._rendered.hooks) if self._rendered else 0

    def prepared(self, s: Situation) -> Prepared:
        assert s.input
        if s.key != self._key:
            return self._renderer.prepare(s.key, s.input, self.clients.of(s.identity))
        if self._prepared is None or self._prepared.input != s.input:
            self._prepared, self._rendered = self._renderer.prepare(s.key, s.input, self.client), None
        return self._prepared

    def rendered(self, s: Situation) -> Rendered:
        if s.key != self._key:
            return self.render_again(s)
        self.prepared(s)
        self._rendered = self._rendered or self.render_again(s)
        return self._rendered

    def render_again(self, s: Situation) -> Rendered:
        return self._renderer.render(s.key, self.prepared(s), self.clients.of(s.identity), upgrade=s.upgrades)

    def live(self, s: Situation, ref: Ref, like: Json, *, metadata_only: bool = True) -> Json | None:
        if s.mode.forecast and not metadata_only:  # nothing is written, so what has been read stays true
            return self._read_once(ref, like)
        return self.client.objects.get(ref, like, metadata_only=metadata_only)

    def live_objects(self, s: Situation, objects: Objects, *, metadata_only: bool = True) -> Objects:
        return _each_that_exists(objects, partial(self.live, s, metadata_only=metadata_only))

    def own_objects(self, s: Situation, objects: Objects) -> Objects:
        """Reads only their metadata, unless a trial is about to need the whole objects."""
        whole = s.wanted and not s.up_to_date
        return _each_that_exists(objects, self._read_once) if whole else self.live_objects(s, objects)

    def drifted_objects(self, s: Situation) -> tuple[Ref, ...]:
        stored = self.stored(s, last_deployed(s.history).version).objects
        read = partial(self.live_objects, s, metadata_only=False)
        self.drifted = drift_check.find(s, stored, read, self.client.objects)
        return tuple(self.drifted)

    def health(self, s: Situation, need: CheckHealth) -> Health:
        (record,) = (record for record in s.history if record.version == need.version)
        standard = health.standard_for(s, record)
        judged = self._cache.get(
            ("judged", s.key),
            (record.version, record.created, s.options),
            lambda: health.Judged.of(self.revision(s, record).rendered.objects, standard),
        )
        if self._watches and need.afresh:
            self._watches.forget(s.key.release)
        if self._watches and not s.identity and (s.awaited or waves.is_soaking(s)):  # they have gitsync's rights
            live, watched = self._watches.read(s.key.release, record.version, judged.api_versions)
        else:
            like: Objects = {ref: {"apiVersion": version} for ref, version in judged.api_versions.items()}
            live, watched = self.live_objects(s, like, metadata_only=False), False
        pods = partial(readiness.pods_of, self.client.objects) if need.causes else lambda *_: None
        ahead = time.time() - self.client.api.now()
        unready = health.unready(s, standard, judged, live, pods)
        return Health(record.version, unready, watched, round(ahead) if abs(ahead) > _CLOCKS_AGREE_WITHIN else 0)

    def health_if_known(self, s: Situation) -> Health | None:
        """The release's health for a status, or None if it cannot be read. Never raises."""
        try:
            record = health.record_to_judge(s)
            return self.health(s, CheckHealth(s.key, record.version, causes=True)) if record else None
        except Exception as error:
            describe(error, cluster=s.key.cluster)
            return None

    def records_elsewhere(self, s: Situation) -> History:
        for namespace in takeover.namespaces_to_search(s):
            history = self._records.reread((namespace, s.key.name))
            if (
                history
                and self._records.payload((namespace, s.key.name), history[-1].version).get("namespace")
                == s.key.namespace
            ):
                return tuple(replace(record, kept_in=namespace) for record in history)
        return ()

    def grip_of(self, manager: Manager) -> Grip:
        with contextlib.suppress(GitsyncError):  # its kind is not served, or may not be read
            for own in self.client.objects.named(manager.group, manager.kind, manager.namespace, manager.name):
                return manager.grip(own)
        return Grip.NOT_FOUND

    def instances(self, s: Situation, crd: Json, version: str) -> list[Json]:
        return self.client.objects.instances(crd, version)

    def in_namespace(self, name: str) -> list[str]:
        """Names what is in a namespace, volumes first, without what controllers and Helm make for themselves."""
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

    def tried(
        self, s: Situation, after: Rendered, verb: str, existing: Iterable[LiveObject], new: Iterable[LiveObject]
    ) -> Trial:
        existing, new = list(existing), list(new)
        basis = verb, s.history, after.objects, after.hooks, new
        if self._last_trial and self._last_trial[0] == basis and not after.crds:  # a dry run, and then the gate
            return self._last_trial[1]
        crds = self._changed_crds(s, after) if verb != "rollback" else {}
        updates = self.updates_for(s, after, existing, new, partial(_each_that_exists, read=self._read_once))
        trial, self.updates = Trier(s, self.client.objects, after, verb, updates, crds).run()
        if s.mode.tries_all and verb != "rollback":
            size = self._renderer.traits.record_size(self.prepared(s).input.chart, self.prepared(s).values, after)
            trial = Trial.of_all(
                [trial, of_record_size(size), Trial(doubts=(after.may_differ,) if after.may_differ else ())]
            )
        self._last_trial = basis, trial
        return trial

    def drift_warning(self, s: Situation) -> Problem | None:
        if not (self.drifted and s.in_sync and s.options.drift == "warn"):
            return None
        what = listing(
            f"{ref} ({listing((self.shown_path(s, f.path) for f in found.change.fields), 3) or 'deleted'})"
            for ref, found in self.drifted.items()
        )
        return s.snapshot.problem_of_release(
            s.key, s.owner, f"{s.key} has drifted: {what}; set drift: correct, or add it to driftIgnore"
        )

    def shown_path(self, s: Situation, path: str) -> str:
        if not s.has_secrets:
            return path
        return masked_path(path, self._renderer.traits.public_words(s.input) if s.input else ())

    def _gate_is_enough(self, s: Situation) -> bool:
        """Whether the render can be left to helm's gate, with no dry run before.

        Not if the chart may have a post hook. That decides whether helm waits, which helm has to be told at its start.
        """
        prepared = self.prepared(s)
        may_wait = s.options.wait and self._renderer.traits.may_have_post_hooks(prepared.input)
        moves_records = s.record and s.record.kept_in  # which comes before helm, and so must follow the guards
        return not (may_wait or moves_records or prepared.crds)  # those are applied before helm, too

    def _read_once(self, ref: Ref, like: Json) -> Json | None:
        if (which := (ref, str(like.get("apiVersion")))) not in self._read:
            self._read[which] = self.client.objects.get(ref, like)
        return self._read[which]

    def _may_render_later(self, s: Situation) -> bool:
        """Whether a chart that does not render may only be missing what its dependencies bring."""
        if not (s.input and gates.pending_dependencies(s)):
            return False
        self.prepared(s)  # nothing mends an error in this
        try:
            self.rendered(s)
        except GitsyncError as error:
            asks = self._renderer.traits.looks_up(s.input) or self._renderer.traits.of(s.input.chart).asks_for_kinds
            return asks and not messages.is_syntax_error(str(error))
        return False

    def _changed_crds(self, s: Situation, after: Rendered) -> Objects:
        """The CRDs that the step applies before helm runs. The first answer is kept: by the gate, they are applied."""
        if self._crds_to_apply is None:
            crds = {} if s.options.crds == "skip" else after.crds
            live = self.live_objects(s, crds, metadata_only=False)
            differing = (ref for ref in live if crd_as_written(live[ref], crds[ref]) != crds[ref])
            changed = {*crds} - {*live} | {*(differing if s.options.crds == "upgrade" else ())}
            self._crds_to_apply = {ref: crd for ref, crd in crds.items() if ref in changed}
        return self._crds_to_apply

    def _parsed(self, key: Key, payload: Json) -> Revision:
        chart = ((payload.get("chart") or {}).get("metadata") or {}).get("name", "")
        info, scope = payload.get("info") or {}, self.client.objects.is_namespaced
        return Revision(
            chart,
            parsing.of_release(payload, key.namespace, scope),
            was_install=info.get("first_deployed") == info.get("last_deployed"),  # any other inherits the first
            hook_runs=parsing.hook_runs(payload, key.namespace, scope),
            values=payload.get("config") or {},
        )

    def _revision_of_another(self, key: Key, version: int) -> Revision:
        try:
            return self._parsed(key, self._records.payload(key.release, version))
        except KubeError as error:
            if error.status != 404:
                raise
        history = self._records.reread(key.release)  # another worker has just pruned or uninstalled it
        return self._parsed(key, self._records.payload(key.release, history[-1].version) if history else {})


def _each_that_exists(objects: Objects, read: Callable[[Ref, Json], Json | None]) -> Objects:
    found = side_by_side(lambda ref: read(ref, objects[ref]), objects)
    return {ref: live for ref, live in zip(objects, found, strict=True) if live}
