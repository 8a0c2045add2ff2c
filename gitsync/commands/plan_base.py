"""`plan --base`: the same planner, with another commit standing in for the clusters."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from gitsync.base.errors import GitsyncError, Problem
from gitsync.commands.forecast import Forecaster, Progress, to_plan
from gitsync.commands.workspace import Workspace
from gitsync.fleet.release_input import ClusterValues
from gitsync.fleet.snapshot import Key, ReleaseId, Snapshot, Wanted
from gitsync.git.commits import Commits
from gitsync.objects import diff, manifests, marks
from gitsync.objects.manifests import Json, Ref, Rendered
from gitsync.observe.changes import changes
from gitsync.observe.facts import FactReader, Remembered, Revision
from gitsync.observe.observer import Observer
from gitsync.observe.renderer import Renderer
from gitsync.report.plan import Plan
from gitsync.rules import successors
from gitsync.rules.cluster_state import ClusterState, LastCommit, Record, RecordStatus
from gitsync.rules.codes import Action
from gitsync.rules.ledger_entry import NO_ENTRY
from gitsync.rules.needs import Costly, Inspect, Inspection, ReadValues, Render
from gitsync.rules.remember import needed_later
from gitsync.rules.situation import Mode, Situation
from gitsync.rules.steps import Step
from gitsync.settings import Settings

_CANNOT_KNOW = (
    "No cluster was read: this assumes that each runs exactly the base commit. It cannot know of drift, "
    "failed or pending releases, other owners, or what a chart learns from lookup and capabilities."
)
_SECRETS = "SOPS values were replaced by stand-ins, and valuesFrom was left out."


def plan_against_base(settings: Settings, workspace: Workspace, revision: str, progress: Progress) -> Plan:
    head = workspace.head()
    base = workspace.base(revision, head)
    fleet = ClustersAtBase(head, base, workspace.sources.commits)
    reader = _OfflineReader(fleet, workspace.renderer)
    shard = [name for name, cluster in head.clusters.items() if settings.clusters.matches(cluster.all_labels)]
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


class ClustersAtBase:
    """Stands in for the clusters: each runs exactly what the base commit wants."""

    def __init__(self, head: Snapshot, base: Snapshot, commits: Callable[[], Commits]) -> None:
        self.names = {  # each cluster's name at the base commit
            name: cluster.previous_name if name not in base.clusters and cluster.previous_name else name
            for name, cluster in head.clusters.items()
        }
        self._base = base
        self._states = {name: self._state(name) for name in head.clusters}
        self.observer = Observer(self, commits, Mode(forecast=True, offline=True))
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
            last_commit=LastCommit(self._base.commit) if self._base.commit else None,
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


class _OfflineReader(FactReader):
    """Takes the base commit's render for what is in a cluster. Safe across threads."""

    def __init__(self, fleet: ClustersAtBase, renderer: Renderer) -> None:
        super().__init__(fleet.observer, Remembered())
        self.warnings: list[Problem] = []
        self._installed = fleet.installed
        self._renderer = renderer
        self._renders = Remembered()  # identical inputs are rendered once, on whichever cluster
        self._diffs: dict[object, list[diff.Change]] = {}

    def revision(self, s: Situation, record: Record) -> Revision:
        was = self._installed(s.key)
        made_from = (was and was.input) or s.input
        return Revision(made_from.chart.name if made_from else "", self._before(s))

    def rendered(self, s: Situation, *, again: bool = False) -> Rendered:
        assert s.wanted
        return self._render(s.key, s.wanted, upgrade=s.installed, again=again)

    def live(self, s: Situation, ref: Ref, like: Json, *, metadata_only: bool = True) -> Json | None:
        """Looks among the release's own objects, and those of the releases that it might take over from."""
        for holder in (s, *successors.leaving(s)):
            before = self._before(holder)
            if ref in before.objects:
                return manifests.with_marks(before.objects[ref], holder.key.release, holder.owners[0])
            if found := before.hooks.get(ref) or before.crds.get(ref):
                return found
        return None

    def gather(self, s: Situation, need: Costly) -> Situation:
        if isinstance(need, Inspect) and s.up_to_date:  # a hand-off needs no render
            return s.knowing(need, Inspection(""))
        try:
            return super().gather(s, need)
        except GitsyncError:
            if not (isinstance(need, Render) and s.input and s.input.has_secrets):
                raise
            return s.knowing(need, None)  # `changes_planned` warns of it

    def changes_planned(self, s: Situation, step: Step) -> list[diff.Change]:
        if step.action is Action.UNINSTALL:
            return changes(s, step, self._before(s), Rendered())
        if step.action not in (Action.INSTALL, Action.UPGRADE) or not s.input:
            return []
        inputs = (
            s.key.release,
            s.record and s.record.digest,
            s.digest,
            step.keep,
            step.spared_crds,
            s.options.drift_ignore,
        )
        if inputs not in self._diffs:
            again = partial(self.rendered, s, again=True) if self._renderer.is_volatile(s.input) else None
            try:
                self._diffs[inputs] = changes(s, step, self._before(s), self.rendered(s), again)
            except GitsyncError as error:
                if not s.input.has_secrets:
                    raise
                self._warn(s, f"cannot be rendered without its secret values, so its changes are not known: {error}")
                return []
        return self._diffs[inputs]

    def drift_warning(self, s: Situation) -> None:
        return None

    def _render(self, key: Key, wanted: Wanted, *, upgrade: bool, again: bool = False) -> Rendered:
        def render() -> Rendered | str:
            try:
                return self._renderer.render_offline(key, wanted, upgrade=upgrade)
            except GitsyncError as error:
                return str(error)

        if isinstance(result := self._renders.get((key.release, wanted.input, upgrade, again), None, render), str):
            raise GitsyncError(result)
        return result

    def _before(self, s: Situation) -> Rendered:
        was = self._installed(s.key)
        try:
            return self._render(s.key, was, upgrade=True) if was and not was.problem else Rendered()
        except GitsyncError as error:  # this may be the very change that mends it
            self._warn(s, f"does not render at the base commit, so its deletions are not known: {error}")
            return Rendered()

    def _warn(self, s: Situation, message: str) -> None:
        profile = s.wanted.profile if s.wanted else None
        self.warnings.append(s.snapshot.place(s.key, profile, f"{'/'.join(s.key.release)} {message}"))
