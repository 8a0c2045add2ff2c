"""`plan --base`: the same planner, with another commit standing in for the clusters."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from gitsync.base.errors import GitsyncError, Problem
from gitsync.commands.forecast import Forecaster, Progress, to_plan
from gitsync.fleet.release_input import ClusterValues
from gitsync.fleet.snapshot import Key, ReleaseId, Snapshot, Wanted
from gitsync.objects import diff, manifests, marks
from gitsync.objects.manifests import Rendered
from gitsync.observe.changes import changes
from gitsync.observe.observer import Observer
from gitsync.observe.renderer import Renderer
from gitsync.report.plan import Plan
from gitsync.rules.cluster_state import ClusterState, Record, RecordStatus
from gitsync.rules.codes import Action
from gitsync.rules.ledger_entry import NO_ENTRY
from gitsync.rules.needs import CheckDrift, Costly, Inspection, LiveObject, Preview, ReadValues, Render
from gitsync.rules.remember import needed_later
from gitsync.rules.situation import Mode, Situation
from gitsync.rules.steps import Step
from gitsync.settings import Settings

_CANNOT_KNOW = (
    "No cluster was read: this assumes that each runs exactly the base commit. It cannot know of drift, "
    "failed or pending releases, other owners, or what a chart learns from lookup and capabilities."
)
_SECRETS = "SOPS values were replaced by stand-ins, and valuesFrom was left out."


def plan_against_base(
    settings: Settings, head: Snapshot, base: Snapshot, renderer: Renderer, progress: Progress
) -> Plan:
    fleet = ClustersAtBase(head, base)
    reader = _OfflineReader(fleet, renderer)
    shard = [name for name, cluster in head.clusters.items() if settings.clusters.matches(cluster.labels)]
    forecaster = Forecaster(fleet.observer, lambda _: reader, whole_way=True)
    forecasts = forecaster.look_at(fleet.situations(shard), settings.workers, progress)
    result = to_plan(head, forecasts, whole=len(shard) == len(head.clusters))
    warnings = [*result.warnings, *reader.warnings]
    warnings += [replace(problem, message=f"at the base commit: {problem.message}") for problem in base.problems]
    if not head.unreadable_clusters:
        warnings += [
            Problem(base.places[name,][0], None, f"the cluster {name} is removed; its releases are left as they are")
            for name in sorted(base.clusters.keys() - set(fleet.names.values()))
        ]
    notes = [_CANNOT_KNOW]
    if any(found.entries and found.s.wanted and found.s.wanted.has_secrets for found in forecasts):
        notes.append(_SECRETS)
    return replace(result, warnings=warnings, base=base.commit, notes=notes)


def before_the_first_commit(head: Snapshot, commit: str = "") -> Snapshot:
    return Snapshot(commit, head.fleet, clusters={}, profiles={}, releases={}, members={}, places={})


class _Renders:
    """Renders without a cluster, and identical inputs once. Safe across threads."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._locks: dict[object, threading.Lock] = {}
        self._results: dict[object, Rendered | GitsyncError] = {}

    def of(self, key: Key, wanted: Wanted, *, exists: bool, again: bool = False) -> Rendered:
        inputs = (key.release, wanted.input, exists, again)
        with self._locks.setdefault(inputs, threading.Lock()):
            if inputs not in self._results:
                try:
                    self._results[inputs] = self._renderer.render_offline(key, wanted, exists=exists)
                except GitsyncError as error:
                    self._results[inputs] = error
        if isinstance(result := self._results[inputs], GitsyncError):
            raise GitsyncError(str(result))
        return result


class ClustersAtBase:
    """Stands in for the clusters: each runs exactly what the base commit wants."""

    def __init__(self, head: Snapshot, base: Snapshot) -> None:
        self.names = {  # each cluster's name at the base commit
            name: cluster.previous_name if name not in base.clusters and cluster.previous_name else name
            for name, cluster in head.clusters.items()
        }
        self._base = base
        self._states = {name: self._state(name) for name in head.clusters}
        self.observer = Observer(self, Mode(forecast=True, offline=True))
        self.observer.use(head)

    def situations(self, clusters: Iterable[str]) -> list[Situation]:
        def keys(name: str) -> set[Key]:
            return {
                *self.observer.snapshot.keys(name),
                *(Key(name, *release) for release in self.state(name).histories),
            }

        return [self.observer.situation(key) for name in clusters for key in sorted(keys(name))]

    def installed(self, key: Key) -> Wanted | None:
        """The claim that won at the base commit."""
        name = self.names[key.cluster]
        if name not in self._base.clusters or self._base.clusters[name].deleting:
            return None
        return min(self._base.claims(key.on(name)), key=lambda claim: (-claim.priority, claim.profile), default=None)

    def connect(self, names: list[str]) -> None:
        """There is nothing to connect to."""

    def state(self, name: str) -> ClusterState:
        return self._states[name]

    state_if_connected = state

    def read_values(self, need: ReadValues) -> ClusterValues:
        raise AssertionError("offline, the rules leave valuesFrom out")

    def _state(self, name: str) -> ClusterState:
        installed: dict[ReleaseId, Wanted] = {
            key.release: was for key in self._base.keys(self.names[name]) if (was := self.installed(key.on(name)))
        }
        return ClusterState(
            {release: (self._record(was),) for release, was in installed.items()},
            {r: NO_ENTRY.but(**needed_later(was)) for r, was in installed.items() if was.depends_on or was.rollout},
        )

    def _record(self, was: Wanted) -> Record:
        record = Record(
            1, RecordStatus.DEPLOYED, fleet=self._base.fleet.name, profile=was.profile, revision=1, marked=1
        )
        if not was.input:
            return record
        return replace(
            record,
            digest=was.input.digest,
            chart_id=was.input.chart.id,
            values_id=was.input.values_id,
            has_secrets=was.has_secrets,
            chart_version=marks.version_label(was.input.chart.version),
        )


class _OfflineReader:
    """Gathers the costly facts, and finds the changes, by rendering both commits."""

    def __init__(self, fleet: ClustersAtBase, renderer: Renderer) -> None:
        self.warnings: list[Problem] = []
        self._installed = fleet.installed
        self._renderer = renderer
        self._renders = _Renders(renderer)
        self._diffs: dict[object, list[diff.Change]] = {}

    def gather(self, s: Situation, need: Costly) -> Situation:
        if isinstance(need, CheckDrift):
            return s.knowing(need, ())
        if isinstance(need, Render):
            return s.knowing(need, self._preview(s))
        was = self._installed(s.key)
        made_from = (was and was.input) or s.input
        before = Rendered() if s.up_to_date else self._before(s)
        objects = tuple(
            LiveObject(ref, kept_live=manifests.is_kept(obj), kept_stored=manifests.is_kept(obj))
            for ref, obj in before.objects.items()
        )
        hooks_at_stake = any(ref.protected for ref in before.hooks)
        chart = made_from.chart.name if made_from else ""
        return s.knowing(need, Inspection(chart, objects, objects, may_have_upgrade_hooks=hooks_at_stake))

    def changes_planned(self, s: Situation, step: Step) -> list[diff.Change]:
        if step.action is Action.UNINSTALL:
            return changes(s, step, self._before(s), Rendered())
        if step.action not in (Action.INSTALL, Action.UPGRADE) or not s.input:
            return []
        inputs = (s.key.release, s.record and s.record.digest, s.digest)
        if inputs not in self._diffs:
            again = partial(self._after, s, again=True) if self._renderer.is_volatile(s.input) else None
            try:
                self._diffs[inputs] = changes(s, step, self._before(s), self._after(s), again)
            except GitsyncError as error:
                if not s.input.has_secrets:
                    raise
                self._warn(s, f"cannot be rendered without its secret values, so its changes are not known: {error}")
                return []
        return self._diffs[inputs]

    def drift_warning(self, s: Situation) -> None:
        return None

    def _preview(self, s: Situation) -> Preview:
        if not s.installed:
            return Preview()
        after, before = self._after(s), self._before(s)
        recreated = manifests.protected_hooks(after, "upgrade").keys() & (before.hooks | before.objects).keys()
        return Preview(frozenset(after.objects), frozenset(after.crds), tuple(recreated))

    def _after(self, s: Situation, *, again: bool = False) -> Rendered:
        assert s.wanted
        return self._renders.of(s.key, s.wanted, exists=s.installed, again=again)

    def _before(self, s: Situation) -> Rendered:
        was = self._installed(s.key)
        try:
            return self._renders.of(s.key, was, exists=True) if was and not was.problem else Rendered()
        except GitsyncError as error:  # this may be the very change that mends it
            self._warn(s, f"does not render at the base commit, so its deletions are not known: {error}")
            return Rendered()

    def _warn(self, s: Situation, message: str) -> None:
        profile = s.wanted.profile if s.wanted else None
        self.warnings.append(s.snapshot.place(s.key, profile, f"{'/'.join(s.key.release)} {message}"))
