"""Deletions that need approval, and objects that must be kept."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from gitsync.base.text import listing
from gitsync.fleet.schema import Approval
from gitsync.fleet.snapshot import Key, Snapshot
from gitsync.objects.manifests import Ref
from gitsync.rules.cluster_state import ClusterState, History, RecordStatus
from gitsync.rules.codes import Action, Code
from gitsync.rules.needs import CountUninstalls, Inspect, Render
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step, Wake


def left_running(snapshot: Snapshot, key: Key, history: History) -> str | None:
    """Why an unwanted release only loses its marks, if so."""
    if any(fnmatchcase(str(key), pattern) for pattern in snapshot.fleet.orphan):
        return "listed under orphan"
    if any(not record.fleet for record in history) and not any(record.marked for record in history):
        return "never fully adopted"
    return None


def facing_uninstall(snapshot: Snapshot, cluster: str, state: ClusterState) -> Iterator[Key]:
    """The keys of one cluster that count toward maxUninstalls."""
    fleet = snapshot.fleet.name
    for release in state.marked_by(fleet):
        key, history = Key(cluster, *release), state.histories[release]
        if history[-1].fleet in (fleet, None) and not snapshot.claims(key) and not left_running(snapshot, key, history):
            yield key


def pending_takeover(s: Situation) -> Key | None:
    """Finds a release that is yet to take objects over. They may be this one's, and until then they look deletable."""
    if s.wanted and s.options.take_ownership:
        return None
    for release in sorted(s.snapshot.takers - {s.key.release}):
        peer = s.of(Key(s.key.cluster, *release))
        if peer.wanted and peer.options.take_ownership and not (peer.up_to_date or peer.suspended):
            return peer.key
    return None


def too_many(s: Situation) -> bool:
    """Whether its uninstall is one of too many. Once that is true for a key it stays true, however the count falls."""
    return s.entry.held or not s.snapshot.profiles or (_uninstalls(s) or 0) > s.snapshot.fleet.max_uninstalls


def check_uninstall(s: Situation, step: Step) -> Step:
    """The uninstall with what it must keep, or what stops it."""
    inspection = s.need(Inspect(s.key))
    leaving = [obj for obj in inspection.newest if not obj.kept_stored]
    # Also what the chart keeps, since helm overlooks that inside a `kind: List`.
    step = replace(step, keep=tuple(obj.ref for obj in inspection.newest if obj.taken or obj.kept_stored))
    if s.cluster.deleting:
        return step
    begun = s.status in (RecordStatus.UNINSTALLING, RecordStatus.UNINSTALLED)
    count = _uninstalls(s)
    once_counted = Wake(summary=CountUninstalls() if count is None else None)
    if count is None and not (begun or s.entry.held):
        reason = "uninstalls are counted once every cluster has been tried"
        return step.stopped(Action.WAIT, Code.COUNTING, reason, once_counted)
    approvals = [approval for approval in _approvals(s) if approval.objects or not approval.chart]
    doomed = [obj.ref for obj in leaving if obj.ref.protected and not obj.taken]
    if missing := _unapproved([*doomed, *inspection.uninstall_hooks], approvals):
        return _protect(s, step, missing)
    if approvals or begun or not too_many(s):
        return replace(step, approved_by=tuple(approvals))
    if not s.snapshot.profiles:
        return _hold(step, Code.NO_PROFILES, "no profile is left in the fleet, which may be a mistake")
    limit = s.snapshot.fleet.max_uninstalls
    among = f"one of {count} uninstalls" if count and count > limit else "was one of too many uninstalls"
    return _hold(step, Code.TOO_MANY_UNINSTALLS, f"{among}, and maxUninstalls is {limit}").woken(once_counted)


def check_install(s: Situation, step: Step) -> Step:
    """The install, or what stops it."""
    recreated = s.need(Render(s.key)).recreated
    approvals = [approval for approval in _approvals(s) if set(approval.objects) & set(map(str, recreated))]
    if missing := _unapproved(recreated, approvals):
        return _hold(step, Code.PROTECTED_OBJECTS, f"its hooks would delete {listing(missing)}", objects=missing)
    return replace(step, approved_by=tuple(approvals))


def check_upgrade(s: Situation, step: Step) -> Step:
    """The upgrade with what it must keep, or what stops it."""
    assert s.input
    inspection = s.need(Inspect(s.key))
    deletable = [obj for obj in inspection.deployed if not obj.kept_live]
    at_stake = inspection.may_have_upgrade_hooks or any(obj.ref.protected or obj.taken for obj in deletable)
    doomed: list[Ref] = []
    if at_stake or pending_takeover(s):  # only then, since a dry run costs as much as the upgrade
        preview = s.need(Render(s.key))
        leaving = [obj for obj in deletable if obj.ref not in preview.objects]
        step = replace(step, keep=tuple(obj.ref for obj in leaving if obj.taken or obj.ref in preview.crds))
        doomed = [obj.ref for obj in leaving if obj.ref.protected and obj.ref not in step.keep]
        doomed += preview.recreated
    approvals, chart = _approvals(s), s.input.chart.name
    missing = _unapproved(doomed, approvals)
    replaced = chart != inspection.chart
    if replaced and not any(approval.chart == chart for approval in approvals):
        also = f" and delete {listing(missing)}" if missing else ""
        reason = f"would replace the chart {inspection.chart} with {chart}{also}"
        return _hold(step, Code.CHART_REPLACED, reason, objects=missing, chart=chart)
    if missing:
        return _protect(s, step, missing)
    used = (a for a in approvals if (replaced and a.chart == chart) or set(a.objects) & set(map(str, doomed)))
    return replace(step, approved_by=tuple(used))


def kept_by_rollback(s: Situation) -> tuple[Ref, ...] | None:
    """What a rollback must keep, or None if it would delete what may not be ours to delete."""
    assert s.entry.failure
    inspection = s.need(Inspect(s.key))
    leaving = [obj for obj in inspection.newest if obj.ref not in inspection.good and not obj.kept_live]
    precious = (obj for obj in leaving if obj.ref.protected or s.entry.failure.took_ownership)
    if inspection.rollback_hooks or any(not obj.taken for obj in precious):
        return None
    return tuple(obj.ref for obj in leaving if obj.taken)


def _uninstalls(s: Situation) -> int | None:
    """How many the whole fleet faces, this one included."""
    keys = s.need(CountUninstalls())
    return None if keys is None else len(keys) + (s.key not in keys)


def _approvals(s: Situation) -> list[Approval]:
    return [approval for approval in s.snapshot.fleet.allow_delete if fnmatchcase(str(s.key), approval.release)]


def _unapproved(doomed: Iterable[Ref], approvals: list[Approval]) -> tuple[str, ...]:
    return tuple(sorted(set(map(str, doomed)) - {name for approval in approvals for name in approval.objects}))


def _protect(s: Situation, step: Step, missing: tuple[str, ...]) -> Step:
    reason, wake = f"would delete {listing(missing)}", Wake()
    if taker := pending_takeover(s):
        reason += f"; what {'/'.join(taker.release)} takes over first is kept, and needs no approval"
        wake = Wake(keys=(taker,))
    return _hold(step, Code.PROTECTED_OBJECTS, reason, objects=missing).woken(wake)


def _hold(step: Step, code: Code, reason: str, objects: tuple[str, ...] = (), chart: str | None = None) -> Step:
    approval = Approval.model_construct(release=str(step.key), objects=objects, chart=chart)
    return replace(step.stopped(Action.HOLD, code, reason), approval=approval)
