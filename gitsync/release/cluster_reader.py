"""Reads a real cluster for one decision about one key. It changes nothing."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

from gitsync.base import messages
from gitsync.base.errors import GitsyncError
from gitsync.base.lazy import lazy
from gitsync.kube import surroundings
from gitsync.kube.api import KubeError
from gitsync.kube.client import Client, Clients
from gitsync.kube.objects import LiveObjects
from gitsync.kube.records import Records
from gitsync.model.cluster_state import History, Record
from gitsync.model.manifests import Json, Objects, Ref, Rendered
from gitsync.model.release_input import NO_CHART, ClusterValues, ReleaseInput
from gitsync.model.snapshot import Key
from gitsync.objects import parsing
from gitsync.objects.dependents import Surroundings
from gitsync.objects.hiding import with_only
from gitsync.objects.other_tools import Grip, Manager
from gitsync.release.health_reader import HealthReader
from gitsync.release.reader import Reader, Revision
from gitsync.release.render import Prepared, Renderer
from gitsync.rules import adoption, gates, hubs
from gitsync.rules.changes import IsThere
from gitsync.rules.facts import Health
from gitsync.rules.needs import CheckAccount, CheckHealth, ReadValues
from gitsync.rules.situation import Situation
from gitsync.sources.past import Past

_IN_EVERY_NAMESPACE = {"ServiceAccount/default", "ConfigMap/kube-root-ca.crt"}


class ClusterReader(Reader):
    """Keeps what it has read of its key, for whoever then acts on the decision or reports it.

    With `may_defer_render`, a render is left to the step's own helm wherever that shows it in time.
    """

    def __init__(
        self,
        s: Situation,
        clients: Clients,
        records: Records,
        renderer: Renderer,
        past: Past,
        health_reader: HealthReader,
        read_values: Callable[[ReadValues], ClusterValues],
        *,
        may_defer_render: bool,
    ) -> None:
        self.clients = clients
        self.renderer = renderer
        self.past = past
        self.health_reader = health_reader
        self.render: Rendered | None = None  # of the wanted release, once there is one
        self._key = s.key
        self._following = s.following
        self._identity = s.desired.identity
        self._records = records
        self._read_values = read_values
        self._may_defer_render = may_defer_render
        self._is_refreshed = False
        self._prepared: Prepared | None = None
        self._revisions: dict[tuple[Key, int], Revision] = {}  # all of this key's, and the last one of another's
        self._objects: dict[tuple[Ref, str], Json] = {}  # by the API version that was asked for

    @property
    def client(self) -> Client:
        """The client that acts as the release's identity."""
        return self.clients.of(self._identity)

    @property
    def live_objects(self) -> LiveObjects:
        return self.client.objects

    def refreshed(self, s: Situation) -> Situation:
        """Reads the release's records again, but only once: later, the history is one that a plan foresees."""
        if not (self._is_refreshed or s.mode.follows_a_step or (s.record and s.record.kept_in)):
            history = self._records.reread(s.key.release)
            s = replace(s, cluster_state=s.cluster_state.with_history(s.key.release, history))
            self._identity = s.desired.identity
        self._is_refreshed = True
        return s

    def revision(self, s: Situation, record: Record) -> Revision:
        which = s.key, record.copy_of or record.version
        if which not in self._revisions:
            if s.key != self._key:  # or a large cluster would fill the memory
                self._revisions = {known: one for known, one in self._revisions.items() if known[0] == self._key}
            self._revisions[which] = self.read_revision(*which, record.kept_in)
        return self._revisions[which]

    def read_revision(self, key: Key, version: int, kept_in: str | None = None) -> Revision:
        """A revision as it is stored now."""
        try:
            payload = self._records.payload((kept_in or key.namespace, key.name), version)
        except KubeError as error:
            if error.status != 404 or key == self._key:
                raise
            history = self._records.reread(key.release)  # another worker has just pruned or uninstalled it
            payload = self._records.payload(key.release, history[-1].version) if history else {}
        info, scope = payload.get("info") or {}, self.live_objects.is_namespaced
        return Revision(
            ((payload.get("chart") or {}).get("metadata") or {}).get("name", ""),
            parsing.of_release(payload, key.namespace, scope),
            was_install=info.get("first_deployed") == info.get("last_deployed"),  # any other inherits the first
            hook_runs=parsing.hook_runs(payload, key.namespace, scope),
            values=payload.get("config") or {},
        )

    def prepared(self, s: Situation) -> Prepared:
        assert s.input
        if not self._is_the_subject(s):
            return self.renderer.prepare(s.key, s.input, self.clients.of(s.desired.identity))
        if self._prepared is None or self._prepared.input != s.input:
            self._prepared, self.render = self.renderer.prepare(s.key, s.input, self.client), None
        return self._prepared

    def rendered(self, s: Situation, *, again: bool = False) -> Rendered:
        prepared = self.prepared(s)
        if again and prepared.input.additions.inner_charts:
            prepared = self.renderer.prepare(s.key, prepared.input, prepared.client)
        if again or not self._is_the_subject(s):
            return self.renderer.render(prepared, upgrade=s.observed.upgrades)
        self.render = self.render or self.renderer.render(prepared, upgrade=s.observed.upgrades)
        return self.render

    def _is_the_subject(self, s: Situation) -> bool:
        """Whether it is this reader's own key, and no neighbour or later candidate. Only its render is kept."""
        return (s.key, s.following) == (self._key, self._following)

    def use_real_render(self, s: Situation, shown: str) -> Rendered:
        """Takes what the step's own helm has rendered, and is about to apply, in place of any dry run's render."""
        self.render = self.renderer.read(self.prepared(s), shown, upgrade=s.observed.upgrades)
        return self.render

    def live(self, s: Situation, objects: Objects, *, metadata_only: bool = False, afresh: bool = False) -> Objects:
        """A whole object is read once. One that is missing is asked for each time, as it may be about to come."""
        known = {} if afresh else self.as_read(objects)
        unknown = {ref: like for ref, like in objects.items() if ref not in known}
        found = self.live_objects.existing(unknown, metadata_only=metadata_only)
        if not metadata_only:
            self._objects |= {(ref, str(objects[ref].get("apiVersion"))): live for ref, live in found.items()}
        return {ref: live for ref in objects if (live := known.get(ref) or found.get(ref))}

    def as_read(self, objects: Objects) -> Objects:
        """Those that `live` has found."""
        read = ((ref, self._objects.get((ref, str(like.get("apiVersion"))))) for ref, like in objects.items())
        return {ref: live for ref, live in read if live}

    def installed_again(self, s: Situation, record: Record) -> Rendered | None:
        """It takes the values from the record, so that it needs no key."""
        revision = self.revision(s, record)
        made_from = self.past.input_of(s.snapshot, s.key, record, hubs.description_then(s))
        if revision.chart == NO_CHART and not (made_from and made_from.additions.inner_charts):
            return revision.rendered
        if not made_from:
            return None
        contents = self._read_values(ReadValues(s.key, made_from.values_from, self._identity))
        if not all(uid for uid, _ in contents) and made_from.with_cluster_values(contents).digest != record.digest:
            return None  # what valuesFrom named is gone, so the release may have the last copy
        made_from = made_from.with_recorded_values(revision.values)
        if self.renderer.charts.is_reproducible(made_from):
            return revision.rendered
        prepared = self.renderer.prepare(s.key, made_from, self.client, lookup=False)
        return self.renderer.render(prepared, upgrade=False, lookup=False)

    def surroundings(self, namespaces: Collection[str], matters: Callable[[Ref], bool]) -> Surroundings:
        """Read with gitsync's own rights, since a tenant's Role does not limit what Kubernetes deletes."""
        return surroundings.read(self.clients.own.api, namespaces, matters)

    def any_object(self, ref: Ref, like: Json) -> Json | None:
        return self.clients.own.objects.get(ref, like)

    def instances(self, s: Situation, crd: Json, version: str) -> list[Json]:
        return self.live_objects.instances(crd, version)

    def leaves_the_render_to_helm(self, s: Situation) -> bool:
        """Whether the guards can wait for helm's own render, which saves a dry run.

        They cannot if CRDs are applied, or records moved, before helm starts. Once there is a render, it is used.
        """
        if not self._may_defer_render or s.mode.renders_now:
            return False
        return not (self.prepared(s).crds or self.render or (s.record and s.record.kept_in))

    def may_render_later(self, s: Situation, error: GitsyncError) -> bool:
        if not (s.mode.forecast and s.input and self._prepared and not self.render and gates.pending_dependencies(s)):
            return False
        charts = self.renderer.charts
        asks = charts.looks_up(s.input) or charts.of(s.input.chart).asks_for_kinds
        return asks and not messages.is_syntax_error(str(error))

    def looked_up(self, s: Situation) -> set[Ref]:
        return self.renderer.charts.cluster_dependent(self.prepared(s).input, self.rendered(s))

    def record_size(self, s: Situation) -> int:
        return self.renderer.charts.record_size(self.prepared(s).input.chart, self.prepared(s).values, self.rendered(s))

    def shown_path(self, s: Situation, path: str) -> str:
        if not (s.has_secrets or (s.input and self.renderer.charts.looks_up(s.input))):
            return path
        return with_only(self._public_words(s.input) if s.input else (), path)

    @lazy
    def _public_words(self) -> Callable[[ReleaseInput], set[str]]:
        """Finding them reads the whole chart and all manifests."""
        return cache(self.renderer.charts.public_words)

    def health(self, s: Situation, need: CheckHealth) -> Health:
        (record,) = (record for record in s.history if record.version == need.version)
        return self.health_reader.read(s, record, lambda: self.revision(s, record).rendered.objects, afresh=need.afresh)

    def autoscalers(self, namespace: str) -> list[Json]:
        with contextlib.suppress(KubeError):  # a tenant's Role may not have them
            return self.live_objects.autoscalers(namespace)
        return []

    def wanted_crds(self, s: Situation) -> Objects:
        assert s.input
        # Whoever only looks may have no key.
        return self.renderer.prepare(s.key, s.input, self.client, with_keys=not s.mode.forecast).crds

    def crds_if_any(self, s: Situation) -> Objects:
        with contextlib.suppress(GitsyncError):
            if s.input and self.renderer.charts.may_have_crds(s.input):
                return self.wanted_crds(s)
        return {}

    def has(self, need: IsThere) -> bool:
        objects = self.clients.own.objects
        return bool(objects.discovery.resource(*need.kind)) if need.kind else objects.has_namespace(need.namespace)

    def records_elsewhere(self, s: Situation) -> History:
        for namespace in adoption.namespaces_to_search(s):
            history = self._records.reread((namespace, s.key.name))
            newest = self._records.payload((namespace, s.key.name), history[-1].version) if history else {}
            if newest.get("namespace") == s.key.namespace:
                return tuple(replace(record, kept_in=namespace) for record in history)
        return ()

    def grip_of(self, manager: Manager) -> Grip:
        with contextlib.suppress(GitsyncError):  # its kind is not served, or may not be read
            for own in self.live_objects.named(manager.group, manager.kind, manager.namespace, manager.name):
                return manager.grip(own)
        return Grip.NOT_FOUND

    def account_trouble(self, need: CheckAccount) -> str | None:
        return self.clients.account_trouble(need.identity, need.key.namespace)

    def in_namespace(self, name: str) -> list[str]:
        """Names what is in a namespace, volumes first, without what controllers and Helm make for themselves."""
        found = self.live_objects.in_namespace(name)
        made = (m for m in found if not (m[1].get("ownerReferences") or m[1]["name"].startswith("sh.helm.release.")))
        names = {f"{kind}/{metadata['name']}" for kind, metadata in made} - _IN_EVERY_NAMESPACE
        return sorted(names, key=lambda name: (not name.startswith("PersistentVolumeClaim/"), name))

    def has_install_hooks(self, s: Situation) -> bool:
        with contextlib.suppress(GitsyncError):  # its step reports why it does not render
            if s.wanted and s.wanted.input:
                prepared = self.renderer.prepare(s.key, s.wanted.input, None)
                return bool(self.renderer.render(prepared, upgrade=False).hooks_on("install"))
        return False
