"""Deletions that need approval, and objects that must be kept."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from gitsync.fleet.schema import Approval
from gitsync.fleet.snapshot import Key, Snapshot
from gitsync.manifests import Ref
from gitsync.rules.facts import Situation
from gitsync.rules.steps import Action, Code, Need, Step
from gitsync.text import listing


def is_orphan(snapshot: Snapshot, key: Key) -> bool:
    return any(fnmatchcase(str(key), pattern) for pattern in snapshot.fleet.orphan)


def too_many(s: Situation) -> bool:
    """Once true for a key it stays true, however the count falls."""
    return s.memo.held or not s.snapshot.profiles or (s.view.uninstalls(s.key) or 0) > s.snapshot.fleet.max_uninstalls


def check_uninstall(s: Situation, step: Step) -> Step:
    """The step with what it must keep, or what stops it."""
    assert s.inspection and s.record
    leaving = [obj for obj in s.inspection.newest if not obj.kept_stored]
    step = replace(step, keep=tuple(obj.ref for obj in leaving if obj.taken))
    if s.cluster.deleting:
        return step
    begun = s.record.status in ("uninstalling", "uninstalled")
    count = s.view.uninstalls(s.key)
    if count is None and not begun:
        return _stop(step, Action.WAIT, Code.COUNTING, "uninstalls are counted once every cluster has been tried")
    entries = [entry for entry in _entries(s) if entry.objects or not entry.chart]
    doomed = [obj.ref for obj in leaving if obj.ref.protected and not obj.taken]
    if missing := _unapproved(doomed, entries):
        return _hold(step, Code.PROTECTED_OBJECTS, f"would delete {listing(missing)}", objects=missing)
    if entries or begun or not too_many(s):
        return replace(step, approved_by=tuple(entries))
    if not s.snapshot.profiles:
        return _hold(step, Code.NO_PROFILES, "no profile is left in the fleet, which may be a mistake")
    limit = s.snapshot.fleet.max_uninstalls
    among = f"one of {count} uninstalls" if count and count > limit else "was one of too many uninstalls"
    return _hold(step, Code.TOO_MANY_UNINSTALLS, f"{among}, and maxUninstalls is {limit}")


def check_upgrade(s: Situation, step: Step) -> Step | Need:
    """A dry run costs as much as the upgrade, so it is asked for only when something is at stake."""
    assert s.inspection and s.wanted and s.wanted.chart
    deletable = [obj for obj in s.inspection.deployed if not obj.kept_live]
    at_stake = s.inspection.protected_hooks or any(obj.ref.protected or obj.taken for obj in deletable)
    doomed: list[Ref] = []
    if at_stake:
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
        return _hold(step, Code.PROTECTED_OBJECTS, f"would delete {listing(missing)}", objects=missing)
    used = (e for e in entries if (replaced and e.chart == chart) or set(e.objects) & set(map(str, doomed)))
    return replace(step, approved_by=tuple(used))


def kept_by_rollback(s: Situation) -> tuple[Ref, ...] | None:
    """What a rollback must keep, or None if it would delete what may not be ours to delete."""
    assert s.inspection
    leaving = [obj for obj in s.inspection.newest if obj.ref not in s.inspection.good and not obj.kept_live]
    # With takeOwnership, an object that is new to the release may be much older than it.
    if any(not obj.taken and (obj.ref.protected or s.options.take_ownership) for obj in leaving):
        return None
    return tuple(obj.ref for obj in leaving if obj.taken)


def _entries(s: Situation) -> list[Approval]:
    return [entry for entry in s.snapshot.fleet.allow_delete if fnmatchcase(str(s.key), entry.release)]


def _unapproved(doomed: Iterable[Ref], entries: list[Approval]) -> tuple[str, ...]:
    return tuple(sorted(set(map(str, doomed)) - {name for entry in entries for name in entry.objects}))


def _stop(step: Step, action: Action, code: Code, reason: str) -> Step:
    return Step(step.key, action, code, reason, step.profile, step.previous_profile, then=step)


def _hold(step: Step, code: Code, reason: str, objects: tuple[str, ...] = (), chart: str | None = None) -> Step:
    approval = Approval.model_construct(release=str(step.key), objects=objects, chart=chart)
    return replace(_stop(step, Action.HOLD, code, reason), approval=approval)
