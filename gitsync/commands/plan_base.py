"""`plan --base`: the same planner, with another commit standing in for the clusters."""

import threading
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.lazy import lazy
from gitsync.commands.forecast import Progress, look_at, to_plan
from gitsync.fleet.snapshot import Key, Snapshot, Wanted
from gitsync.objects import diff, manifests
from gitsync.objects.manifests import Rendered
from gitsync.observe.changes import changes
from gitsync.observe.renderer import Renderer
from gitsync.report.plan import Plan
from gitsync.rules.approvals import left_running
from gitsync.rules.ledger_entry import NO_ENTRY
from gitsync.rules.remember import needed_later
from gitsync.rules.situation import Access, Inspection, LiveObject, Observed, Preview, Record, Situation
from gitsync.rules.steps import Action, Need, Step
from gitsync.settings import Settings

_CANNOT_KNOW = (
    "No cluster was read: this assumes that each runs exactly the base commit. It cannot know of drift, "
    "failed or pending releases, other owners, or what a chart learns from lookup and capabilities."
)
_SECRETS = "SOPS values were replaced by stand-ins, and valuesFrom was left out."


def plan_against_base(
    settings: Settings, head: Snapshot, base: Snapshot, renderer: Renderer, progress: Progress
) -> Plan:
    fleet = _Base(head, base, renderer)
    shard = [name for name, cluster in head.clusters.items() if settings.clusters.matches(cluster.labels)]
    outlooks = look_at(fleet.situations(shard), lambda _: fleet, settings.workers, progress, render=True)
    result = to_plan(head, outlooks, whole=len(shard) == len(head.clusters))
    warnings = [*result.warnings, *fleet.warnings]
    warnings += [replace(problem, message=f"at the base commit: {problem.message}") for problem in base.problems]
    if not head.unreadable_clusters:
        warnings += [
            Problem(base.places[name,][0], None, f"the cluster {name} is removed; its releases are left as they are")
            for name in sorted(base.clusters.keys() - set(fleet.names.values()))
        ]
    secrets = any(o.entries and o.s.wanted and o.s.wanted.has_secrets for o in outlooks)
    return replace(result, warnings=warnings, base=base.commit, notes=[_CANNOT_KNOW, *[_SECRETS] * secrets])


def before_the_first_commit(head: Snapshot, commit: str = "") -> Snapshot:
    return Snapshot(commit, head.fleet, clusters={}, profiles={}, releases={}, members={}, places={})


def nothing_installed(snapshot: Snapshot, renderer: Renderer) -> list[Situation]:
    return _Base(snapshot, before_the_first_commit(snapshot), renderer).situations(snapshot.clusters)


class _Renders:
    """Renders without a cluster, and identical inputs once. Safe across threads."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._locks: dict[object, threading.Lock] = {}
        self._results: dict[object, Rendered | GitsyncError] = {}

    def of(self, key: Key, wanted: Wanted, *, exists: bool, again: bool = False) -> Rendered:
        inputs = (key.release, wanted.digest, exists, again)
        with self._locks.setdefault(inputs, threading.Lock()):
            if inputs not in self._results:
                try:
                    self._results[inputs] = self._renderer.render(key, wanted, None, exists=exists)
                except GitsyncError as error:
                    self._results[inputs] = error
        if isinstance(result := self._results[inputs], GitsyncError):
            raise GitsyncError(str(result))
        return result


class _Base:
    """A `FleetView` and a `Foresight` for clusters that are in sync with the base commit."""

    def __init__(self, head: Snapshot, base: Snapshot, renderer: Renderer) -> None:
        self.names = {
            name: cluster.previous_name if name not in base.clusters and cluster.previous_name else name
            for name, cluster in head.clusters.items()
        }
        self.warnings: list[Problem] = []
        self._head = head
        self._base = base
        self._renderer = renderer
        self._renders = _Renders(renderer)
        self._diffs: dict[object, list[diff.Change]] = {}

    def situations(self, clusters: Iterable[str]) -> list[Situation]:
        now, access = time.time(), Access(forecast=True)
        keys = (key for name in clusters for key in sorted(self.keys(name)))
        return [Situation(key, self._head, self.observed(key), self, now, access) for key in keys]

    def keys(self, cluster: str) -> set[Key]:
        return {*self._head.keys(cluster), *(key.on(cluster) for key in self._base.keys(self.names[cluster]))}

    def observed(self, key: Key) -> Observed:
        if not (was := self._installed(key)):
            return Observed()
        record = Record(
            version=1,
            status="deployed",
            fleet=self._base.fleet.name,
            profile=was.profile,
            digest=was.digest,
            revision=1,
            marked=1,
            chart_id=was.chart.id if was.chart else None,
            values_id=was.values_id,
            has_secrets=was.has_secrets,
            chart_version=was.chart.version if was.chart else None,
        )
        return Observed((record,), NO_ENTRY.but(**needed_later(was)) if was.depends_on or was.rollout else NO_ENTRY)

    def digest(self, key: Key, wanted: Wanted) -> str:
        return wanted.digest

    def installed_dependants(self, key: Key) -> Iterable[Key]:
        return [Key(key.cluster, *release) for release in self._base.dependants.get(key.release, ())]

    def uninstalls(self, key: Key) -> int:
        return self._uninstalls

    def gather(self, s: Situation, need: Need) -> Situation:
        if need is Need.PREVIEW and not s.installed:
            return replace(s, preview=Preview())
        if need is Need.PREVIEW:
            after, before = self._after(s), self._before(s)
            recreated = manifests.protected_hooks(after, "upgrade").keys() & (before.hooks | before.objects).keys()
            return replace(s, preview=Preview(frozenset(after.objects), frozenset(after.crds), tuple(recreated)))
        was = self._installed(s.key)
        chart = (was and was.chart) or (s.wanted and s.wanted.chart)
        before = Rendered() if s.up_to_date else self._before(s)
        objects = tuple(
            LiveObject(ref, kept_live=manifests.is_kept(obj), kept_stored=manifests.is_kept(obj))
            for ref, obj in before.objects.items()
        )
        hooks_at_stake = any(ref.protected for ref in before.hooks)
        inspection = Inspection(chart.name if chart else "", objects, objects, may_have_upgrade_hooks=hooks_at_stake)
        return replace(s, inspection=inspection)

    def changes_planned(self, s: Situation, step: Step) -> list[diff.Change]:
        if step.action is Action.UNINSTALL:
            return changes(s, step, self._before(s), Rendered())
        if step.action not in (Action.INSTALL, Action.UPGRADE) or not s.wanted:
            return []
        inputs = (s.key.release, s.record and s.record.digest, s.wanted.digest)
        if inputs not in self._diffs:
            again = partial(self._after, s, again=True) if self._renderer.is_volatile(s.wanted) else None
            try:
                self._diffs[inputs] = changes(s, step, self._before(s), self._after(s), again)
            except GitsyncError as error:
                if not s.wanted.has_secrets:
                    raise
                self._warn(s, f"cannot be rendered without its secret values, so its changes are not known: {error}")
                return []
        return self._diffs[inputs]

    def drift_warning(self, s: Situation) -> None:
        return None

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

    def _installed(self, key: Key) -> Wanted | None:
        name = self.names[key.cluster]
        if name not in self._base.clusters or self._base.clusters[name].deleting:
            return None
        return min(self._base.claims(key.on(name)), key=lambda claim: (-claim.priority, claim.profile), default=None)

    @lazy
    def _uninstalls(self) -> int:
        keys = (key for name, cluster in self._head.clusters.items() if not cluster.deleting for key in self.keys(name))
        return sum(
            not self._head.claims(key) and bool(self._installed(key)) and not left_running(self._head, key, ())
            for key in keys
        )
