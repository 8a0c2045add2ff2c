"""Reads the clusters for `plan` and `status`. Nothing is written, and read-only access is enough."""

import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.threads import side_by_side
from gitsync.engine.addresses import addresses_of
from gitsync.engine.cluster_watch import Role
from gitsync.engine.clusters import Clusters
from gitsync.engine.inspector import Inspector
from gitsync.engine.key_notes import KeptFacts
from gitsync.engine.observer import Observer
from gitsync.engine.publisher import SnapshotChange
from gitsync.engine.workspace import Workspace
from gitsync.model.filters import Filters, KeyFilter, matches
from gitsync.model.schema import DriftMode
from gitsync.model.snapshot import Key, ReleaseId, Snapshot
from gitsync.release.cluster_reader import ClusterReader
from gitsync.release.describer import Describer
from gitsync.rules import freshness
from gitsync.rules.facts import Health
from gitsync.rules.situation import Mode, Situation
from gitsync.settings import Settings
from gitsync.status import shared_rows
from gitsync.status.forecast import Describe, Forecaster, KeyForecast, ShowProgress
from gitsync.status.rows import StatusRow

_ONLY_TOLD_OF = "only the journal tells of it; run this with its credentials, or leave it out by a filter or --clusters"


class Survey:
    """Belongs to one thread. With `Role.WATCH` it can be asked again and again, and reads only what has changed."""

    def __init__(
        self,
        settings: Settings,
        workspace: Workspace,
        role: Role,
        check_drift: frozenset[DriftMode],
        *,
        whole_way: bool = False,
        show_live: bool = False,
    ) -> None:
        self.changed = threading.Event()  # set from any thread
        self.clusters = Clusters(settings, role, self._cluster_changed)
        mode = Mode(
            settings.pending_timeout,
            forecast=True,
            tries_all=whole_way,
            check_drift=check_drift,
            repairs_while_waiting=True,
        )
        self.observer = Observer(self.clusters, workspace.sources.past, workspace.sources.candidates, mode)
        self._whole_way = whole_way
        self._show_live = show_live
        self._settings = settings
        self._workspace = workspace
        self._is_loaded = False
        self._kept_facts: dict[Key, KeptFacts] = {}

    @property
    def snapshot(self) -> Snapshot:
        return self.observer.snapshot

    def load(self) -> None:
        """Loads the fleet, and connects to its clusters. Sets `changed` if it differs from the last load."""
        change = SnapshotChange.between(
            self.snapshot if self._is_loaded else None, self._workspace.head(asks_hubs=True)
        )
        kubeconfig, self._is_loaded = self._workspace.kubeconfig(), True
        self.observer.use(change.snapshot)
        if change.differs:
            self.clusters.update(change.snapshot, addresses_of(change.snapshot, kubeconfig, self._settings))
            self.changed.set()

    def forecasts(
        self, include: KeyFilter, progress: ShowProgress, check_drift: frozenset[DriftMode] = frozenset()
    ) -> list[KeyForecast]:
        """Foresees the steps of the included keys. A `check_drift` that is given replaces the survey's own."""
        situations = self.situations(include, progress)
        if doubts := [found.wake for found in map(freshness.chart_in_doubt, situations) if found]:
            for doubt in doubts:
                self._workspace.sources.refresh(doubt.sources, doubt.fetched_since)
            self.load()
            situations = self.situations(include, progress)
        if check_drift:
            situations = [replace(s, mode=replace(s.mode, check_drift=check_drift)) for s in situations]
        forecasts = self.look_at(situations, progress)
        self._kept_facts = {found.s.key: facts for found in forecasts if (facts := KeptFacts.of(found.s))}
        return forecasts

    def look_at(self, situations: Iterable[Situation], progress: ShowProgress) -> list[KeyForecast]:
        forecaster = Forecaster(self.observer, self._look_for, self._whole_way)
        return forecaster.look_at(situations, self._settings.workers, progress)

    def health(self, situations: Iterable[Situation]) -> dict[Key, Health | None]:
        by_cluster: dict[str, dict[Key, Situation]] = {}
        for s in situations:
            if s.observed.can_be_read:
                by_cluster.setdefault(s.key.cluster, {})[s.key] = s
        with ThreadPoolExecutor(self._settings.workers) as pool:
            return dict(chain.from_iterable(pool.map(self._health_on, by_cluster, by_cluster.values())))

    def situation(self, key: Key) -> Situation:
        return self.observer.situation(key)

    def problems(self, include: KeyFilter) -> list[Problem]:
        """The clusters that could not be read."""
        return self.clusters.problems(self.snapshot, lambda name: include(Key(name, "", "")))

    def only_told_of(self) -> list[Problem]:
        """An error for each cluster that is known from the journal alone, for a command that needs more."""
        return [
            self.snapshot.problem_of_cluster(*pair) for pair in self.out_of_reach().items() if pair[1] is _ONLY_TOLD_OF
        ]

    def as_told(self, row: StatusRow) -> StatusRow:
        """The row with its own daemon's findings laid over it, if only the journal tells of its cluster."""
        heard = self.clusters.second_hand.heard(row["cluster"])
        return shared_rows.as_reported([row], heard.state.report)[0] if heard else row

    def out_of_reach(self) -> dict[str, str]:
        """The clusters of the shard to which no request can go, each with why."""
        states = {name: self.clusters.state(name) for name in sorted(self.clusters.shard)}
        found = {name: _ONLY_TOLD_OF for name, state in states.items() if state.is_second_hand}
        return found | {name: state.trouble.reason for name, state in states.items() if state.trouble}

    def close(self) -> None:
        self.clusters.close()

    def situations(self, include: KeyFilter, progress: ShowProgress) -> list[Situation]:
        for name in sorted(self.clusters.shard):
            progress(f"reading {name}")
            self.clusters.state(name)
        self.changed.clear()
        keys = (key for name in sorted(self.clusters.shard) for key in self.clusters.keys(self.snapshot, name))
        return [self._with_earlier_facts(self.observer.situation(key)) for key in keys if include(key)]

    def _health_on(self, cluster: str, situations: Mapping[Key, Situation]) -> list[tuple[Key, Health | None]]:
        watch = self.clusters.connected[cluster]
        found = watch.sweep.run(situations.values(), with_drift=False)

        def of_a_suspect(key: Key) -> tuple[Key, Health | None]:
            return key, watch.health_reader.if_known(situations[key])

        return [*found.health.items(), *side_by_side(of_a_suspect, found.suspects)]

    def _with_earlier_facts(self, s: Situation) -> Situation:
        if not s.observed.can_be_read or not (kept := self._kept_facts.get(s.key)):
            return s
        return kept.added_to(self.observer.with_its_candidate(s)) or s

    def _look_for(self, s: Situation) -> tuple[Inspector[ClusterReader], Describe]:
        inspector = self.clusters.connected[s.key.cluster].inspector(s, self._workspace.renderer, self.observer)
        return inspector, Describer(inspector.reader, is_for_a_plan=True, show_live=self._show_live).diffs

    def _cluster_changed(self, cluster: str, release: ReleaseId | None) -> None:
        self.observer.changed(cluster, release)
        self.changed.set()


def select(
    survey: Survey, filters: Filters, progress: ShowProgress, *, second_hand: bool = False
) -> tuple[list[Situation], list[Problem]]:
    """The releases on the clusters that can be seen, and an error for each of the others."""
    survey.load()
    include = filters.keys(survey.snapshot)
    found = [s for s in survey.situations(include, progress) if s.wanted or s.record]
    found = [s for s in found if filters.profile in (None, s.desired.profile)]
    troubles = {name: why for name, why in survey.out_of_reach().items() if not (second_hand and why is _ONLY_TOLD_OF)}
    errors = [
        survey.snapshot.problem_of_cluster(name, why) for name, why in troubles.items() if include(Key(name, "", ""))
    ]
    for pattern, glob in zip(filters.patterns, filters.globs, strict=True):
        may_be_unseen = any(matches(glob, Key(name, "", "")) for name in troubles)
        if not (may_be_unseen or any(matches(glob, s.key) for s in found)):
            of = f' of the profile "{filters.profile}"' if filters.profile else ""
            raise GitsyncError(f'no release{of} matches "{pattern}"; `gitsync status` lists them')
    seen = (survey.observer.with_input(s) for s in found if s.key.cluster not in troubles)
    return sorted(seen, key=lambda s: s.key), errors
