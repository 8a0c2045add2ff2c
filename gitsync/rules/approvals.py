"""Deletions that need approval, and objects that must be kept."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from gitsync.base.text import listing
from gitsync.fleet.schema import Approval
from gitsync.fleet.snapshot import Key, Snapshot
from gitsync.objects.manifests import Ref
from gitsync.rules.situation import Record, Situation
from gitsync.rules.steps import Action, Code, Need, Step


def left_running(snapshot: Snapshot, key: Key, history: tuple[Record, ...]) -> str | None:
    """Why an unwanted release only loses its marks, if so."""
    if any(fnmatchcase(str(key), pattern) for pattern in snapshot.fleet.orphan):
        return "listed under orphan"
    if any(not record.fleet for record in history) and not any(record.marked for record in history):
        return "never fully adopted"
    return None


def pending_takeover(s: Situation) -> Key | None:
    """A release that is yet to take objects over, which may be this one's. Until then they look deletable."""
    if s.wanted and s.options.take_ownership:
        return None
    for release in s.snapshot.takers - {s.key.release}:
        peer = s.of(Key(s.key.cluster, *release))
        if peer.wanted and peer.options.take_ownership and not (peer.up_to_date or peer.suspended):
            return peer.key
    return None


def too_many(s: Situation) -> bool:
    """Once true for a key it stays true, however the count falls."""
    return s.entry.held or not s.snapshot.profiles or (s.view.uninstalls(s.key) or 0) > s.snapshot.fleet.max_uninstalls


def check_uninstall(s: Situation, step: Step) -> Step:
    """The step with what it must keep, or what stops it."""
    assert s.inspection and s.record
    leaving = [obj for obj in s.inspection.newest if not obj.kept_stored]
    # Also what the chart keeps, since helm overlooks that inside a `kind: List`.
    step = replace(step, keep=tuple(obj.ref for obj in s.inspection.newest if obj.taken or obj.kept_stored))
    if s.cluster.deleting:
        return step
    begun = s.record.status in ("uninstalling", "uninstalled")
    count = s.view.uninstalls(s.key)
    if count is None and not begun:
        return _stop(step, Action.WAIT, Code.COUNTING, "uninstalls are counted once every cluster has been tried")
    entries = [entry for entry in _entries(s) if entry.objects or not entry.chart]
    doomed = [obj.ref for obj in leaving if obj.ref.protected and not obj.taken]
    if missing := _unapproved([*doomed, *s.inspection.uninstall_hooks], entries):
        return _protect(s, step, missing)
    if entries or begun or not too_many(s):
        return replace(step, approved_by=tuple(entries))
    if not s.snapshot.profiles:
        return _hold(step, Code.NO_PROFILES, "no profile is left in the fleet, which may be a mistake")
    limit = s.snapshot.fleet.max_uninstalls
    among = f"one of {count} uninstalls" if count and count > limit else "was one of too many uninstalls"
    return _hold(step, Code.TOO_MANY_UNINSTALLS, f"{among}, and maxUninstalls is {limit}")


def check_install(s: Situation, step: Step) -> Step | Need:
    if s.preview is None:
        return Need.PREVIEW
    entries = [entry for entry in _entries(s) if set(entry.objects) & set(map(str, s.preview.recreated))]
    if missing := _unapproved(s.preview.recreated, entries):
        return _hold(step, Code.PROTECTED_OBJECTS, f"its hooks would delete {listing(missing)}", objects=missing)
    return replace(step, approved_by=tuple(entries))


def check_upgrade(s: Situation, step: Step) -> Step | Need:
    """A dry run costs as much as the upgrade, so it is asked for only when something is at stake."""
    assert s.inspection and s.wanted and s.wanted.chart
    deletable = [obj for obj in s.inspection.deployed if not obj.kept_live]
    at_stake = s.inspection.may_have_upgrade_hooks or any(obj.ref.protected or obj.taken for obj in deletable)
    doomed: list[Ref] = []
    if at_stake or pending_takeover(s):
        if s.preview is None:
            return Need.PREVIEW
        leaving = [obj for obj in deletable if obj.ref not in s.preview.objects]
        step = replace(step, keep=tuple(obj.ref for obj in leaving if obj.taken or obj.ref in s.preview.crds))
        doomed = [obj.ref for obj in leaving if obj.ref.protected and obj.ref not in step.keep]
        doomed += s.preview.recreated
    entries, chart = _entries(s), s.wanted.chart.name
    missing = _unapproved(doomed, entries)
    replaced = chart != s.inspection.chart
    if replaced and not any(entry.chart == chart for entry in entries):
        also = f" and delete {listing(missing)}" if missing else ""
        reason = f"would replace the chart {s.inspection.chart} with {chart}{also}"
        return _hold(step, Code.CHART_REPLACED, reason, objects=missing, chart=chart)
    if missing:
        return _protect(s, step, missing)
    used = (e for e in entries if (replaced and e.chart == chart) or set(e.objects) & set(map(str, doomed)))
    return replace(step, approved_by=tuple(used))


def kept_by_rollback(s: Situation) -> tuple[Ref, ...] | None:
    """What a rollback must keep, or None if it would delete what may not be ours to delete."""
    assert s.inspection and s.entry.failure
    leaving = [obj for obj in s.inspection.newest if obj.ref not in s.inspection.good and not obj.kept_live]
    precious = (obj for obj in leaving if obj.ref.protected or s.entry.failure.took_ownership)
    if s.inspection.rollback_hooks or any(not obj.taken for obj in precious):
        return None
    return tuple(obj.ref for obj in leaving if obj.taken)


def _entries(s: Situation) -> list[Approval]:
    return [entry for entry in s.snapshot.fleet.allow_delete if fnmatchcase(str(s.key), entry.release)]


def _unapproved(doomed: Iterable[Ref], entries: list[Approval]) -> tuple[str, ...]:
    return tuple(sorted(set(map(str, doomed)) - {name for entry in entries for name in entry.objects}))


def _stop(step: Step, action: Action, code: Code, reason: str) -> Step:
    return Step(step.key, action, code, reason, step.profile, step.previous_profile, then=step)


def _protect(s: Situation, step: Step, missing: tuple[str, ...]) -> Step:
    reason = f"would delete {listing(missing)}"
    if taker := pending_takeover(s):
        reason += f"; what {'/'.join(taker.release)} takes over first is kept, and needs no approval"
    return replace(_hold(step, Code.PROTECTED_OBJECTS, reason, objects=missing), blocker=taker)


def _hold(step: Step, code: Code, reason: str, objects: tuple[str, ...] = (), chart: str | None = None) -> Step:
    approval = Approval.model_construct(release=str(step.key), objects=objects, chart=chart)
    return replace(_stop(step, Action.HOLD, code, reason), approval=approval)
