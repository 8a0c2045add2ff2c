"""Gathers what may be shown of one release: the values that Git gives it with no secret and no cluster."""

import contextlib
from dataclasses import dataclass, field
from functools import cache, partial

from gitsync.base.errors import GitsyncError
from gitsync.base.lazy import lazy
from gitsync.kube.client import Client
from gitsync.model.cluster_state import Record
from gitsync.model.manifests import Json, Ref, Rendered
from gitsync.model.release_input import ReleaseInput
from gitsync.model.snapshot import Key, Snapshot
from gitsync.model.values import PlainValues
from gitsync.objects.hiding import Public
from gitsync.objects.schemas import Schema
from gitsync.release.render import Renderer
from gitsync.sources.past import Past


@dataclass(frozen=True)
class PublicValues:
    """A render that can hold only its input counts as it is. Any other is made again: no secrets, no `lookup`."""

    snapshot: Snapshot
    renderer: Renderer
    past: Past
    client: Client
    _api_versions: dict[Ref, str] = field(default_factory=dict)
    _added: set[tuple[Key, str | None]] = field(default_factory=set)  # by digest

    @lazy
    def public(self) -> Public:
        schema = cache(self._schema)
        return Public(lambda ref: schema(self._api_versions.get(ref, ""), ref.kind))

    def may_hide_in_keys(self, made_from: ReleaseInput | None) -> None:
        """Has the keys and the names of list items masked too, but for those that its chart has."""
        self.public.words = self.renderer.charts.public_words(made_from) if made_from else set()

    def add_wanted(self, key: Key, made_from: ReleaseInput, real: Rendered, *, upgrade: bool, may_render: bool) -> None:
        """`made_from` must be without the content of valuesFrom."""
        self.note_kinds(real)
        if not made_from.has_secrets and self.renderer.charts.is_reproducible(made_from):
            self.public.add(real)
        elif may_render:
            self._add_a_render(key, made_from, upgrade=upgrade)

    def add_revision(self, key: Key, record: Record, stored: Rendered, values: Json) -> bool:
        """For a revision that gitsync has made, or a copy of one. False if what it was made from cannot be told."""
        self.note_kinds(stored)
        charts = (claim.input for claim in self.snapshot.claims(key) if claim.input)
        same_chart = next((one for one in charts if one.chart.id == record.chart_id), None)
        with contextlib.suppress(GitsyncError):  # then less is shown
            from_the_past = cache(partial(self.past.input_of, self.snapshot, key, record))
            made_from = same_chart if same_chart and not record.has_secrets else from_the_past()
            as_given = made_from and made_from.with_recorded_values(values)
            if as_given and not record.has_secrets and self.renderer.charts.is_reproducible(as_given):
                self.public.add(stored)
                return True
            if (key, record.digest) in self._added:
                return True
            self._added.add((key, record.digest))
            made_from = from_the_past()
            return bool(made_from and self._add_a_render(key, made_from, upgrade=record.previous != "none"))
        return False

    def note_kinds(self, rendered: Rendered) -> None:
        """So that the schemas of its objects can be found."""
        self._api_versions.update((ref, str(obj.get("apiVersion"))) for ref, obj in rendered.everything.items())

    def _add_a_render(self, key: Key, made_from: ReleaseInput, *, upgrade: bool) -> bool:
        # Some charts refuse an upgrade in which `lookup` finds no password.
        for as_an_upgrade in dict.fromkeys((upgrade, False)):
            with contextlib.suppress(GitsyncError):  # then less is shown
                prepared = self.renderer.prepare(key, made_from, self.client, with_keys=False)
                self.public.add(self.renderer.render(prepared, upgrade=as_an_upgrade, lookup=False))
                return True
        self.public.add_values([layer.values for layer in made_from.layers if isinstance(layer, PlainValues)])
        return False

    def _schema(self, api_version: str, kind: str) -> Schema | None:
        with contextlib.suppress(GitsyncError):
            return self.client.objects.schema(api_version, kind)
        return None
