"""Every decision about a release. Pure: no I/O and no clock, so `plan` and the daemon cannot disagree.

When several rules apply, the first wins: suspended, another's, pending, deleting, unknown, needs approval,
gated, act. None means that there is nothing to do.
"""

from dataclasses import replace
from typing import Any

from gitsync.base.text import duration, listing, timestamp
from gitsync.fleet.snapshot import SourceState, Wanted
from gitsync.rules import approvals, gates
from gitsync.rules.remember import FIGHT_WINDOW
from gitsync.rules.situation import Situation, Trouble
from gitsync.rules.steps import Action, Code, Need, Step

_STALE_AFTER_TIMEOUTS = 3
_PUT_BACKS_BEFORE_CONFLICT = 2
_TROUBLE_ACTIONS = {Code.CONNECTING: Action.WAIT, Code.WRONG_CLUSTER: Action.HOLD}


def plan(s: Situation) -> Step | Need | None:
    if trouble := s.observed.trouble:
        return _step(s, _TROUBLE_ACTIONS.get(trouble.code, Action.ERROR), trouble.code, trouble.reason)
    step = _decide(s)
    if not isinstance(step, Step):
        return step
    if s.suspended and step.code not in (Code.LEASE_HELD, Code.FETCHING):
        held = step.then or step
        what = f"{held.action} ({held.reason})" if held.acts else held.reason
        reason = f"suspended; remove suspend: true to go on with: {what}"
        return _step(s, Action.HOLD, Code.SUSPENDED, reason, then=held if held.acts else None)
    return (step.acts and _not_fetched_since_the_lease(s)) or step


def rivals(s: Situation) -> list[Step]:
    """The profiles that lose a tie for this key. They cause no upgrade, and take over when the winner lets go."""
    if s.observed.trouble or not (winner := s.wanted):
        return []
    reason = f'the profile "{winner.profile}" wants it too, and has it; remove one, or give one a higher priority'
    return [
        Step(s.key, Action.CONFLICT, Code.ANOTHER_PROFILE, reason, claim.profile)
        for claim in s.claims[1:]
        if claim.priority == winner.priority
    ]


def _decide(s: Situation) -> Step | Need | None:
    broken = gates.broken_dependencies(s) if s.wanted and s.wanted.depends_on else None
    if s.in_sync and not broken:
        if s.options.drift in s.check_drift and s.drifted is None:
            return Need.DRIFT
        if not (s.drifted and s.options.drift == "correct"):
            return None
    if not s.wanted and not _may_be_ours(s):
        return None
    if not (s.access.writing_since or s.access.forecast or s.cluster.suspend):
        holder = s.access.other_holder or "nobody, and is being taken"
        return _step(s, Action.WAIT, Code.LEASE_HELD, f"the cluster's Lease is held by {holder}")
    if s.record and s.inspection is None:
        return Need.INSPECTION
    if not (s.wanted or s.owner or (s.installed and s.record and s.record.fleet)):
        return None
    if step := _another_fleets(s, s.owners if s.installed else []) or _pending(s):
        return step
    return _converge(s, s.wanted, broken) if s.wanted else _remove(s)


def _may_be_ours(s: Situation) -> bool:
    """A manual rollback to before the adoption leaves no label on the newest record, but leaves the annotation."""
    fleet = s.snapshot.fleet.name
    if s.record is None or s.record.fleet not in (fleet, None):
        return False
    return any(record.fleet == fleet for record in s.observed.history)


def _another_fleets(s: Situation, owners: list[str]) -> Step | None:
    others = [owner for owner in owners if owner.partition("/")[0] != s.snapshot.fleet.name]
    if not others:
        return None
    reason = f"it is marked by {listing(others)}, of another fleet; drop it here, or orphan it there"
    return _step(s, Action.CONFLICT, Code.ANOTHER_FLEET, reason)


def _pending(s: Situation) -> Step | None:
    """Helm's uninstall and rollback ignore another process's lock, so we must not."""
    record = s.record
    wanted_back = bool(s.wanted and record and record.status == "uninstalling")
    if not record or not (record.status.startswith("pending") or wanted_back):
        return None
    if wanted_back:
        ours = s.entry.removed_at is not None
    else:
        ours = record.by_gitsync and record.fleet == s.snapshot.fleet.name
        ours = ours or (record.status == "pending-rollback" and s.entry.rollback == record.version)
    state = f"revision {record.version} is {record.status}"
    # Helm never outlives its gitsync's Lease, and a key is never worked twice at once.
    if ours and not s.access.other_holder:
        return _step(s, Action.REPAIR, Code.STALE_LOCK, f"{state}, and the gitsync that began it is gone")
    stale_at = record.changed + max(s.pending_timeout, _STALE_AFTER_TIMEOUTS * s.options.timeout)
    if s.now > stale_at:
        return _step(s, Action.REPAIR, Code.STALE_LOCK, f"{state} since {timestamp(record.changed)}")
    reason = f"{state} in another process; it counts as abandoned at {timestamp(stale_at)}"
    return _step(s, Action.WAIT, Code.PENDING, reason, until=stale_at)


def _converge(s: Situation, wanted: Wanted, broken: gates.Closed | None) -> Step | Need:
    if step := _owner_unreadable(s) or _rivals_unknown(s) or _roll_back(s):
        return step
    if wanted.problem:
        if wanted.fetching:
            return _step(s, Action.WAIT, Code.FETCHING, wanted.problem.message)
        return _step(s, Action.ERROR, Code.BAD_RELEASE, str(wanted.problem))
    if broken:
        return _gated(s, broken)
    if isinstance(s.digest, Trouble):  # a dependency may be about to create what is missing
        gate = gates.closed_gate(s)
        return _gated(s, gate) if gate else _step(s, Action.ERROR, s.digest.code, s.digest.reason)
    if s.up_to_date:
        return _without_helm(s, wanted)
    change = _change(s, wanted)
    if step := _backing_off(s) or _fought_over(s, change):
        return step
    gate = gates.closed_gate(s)
    checked = _checked(s, change)
    if checked is Need.PREVIEW and gate and not s.access.forecast:
        return _gated(s, gate, change)  # it may not even render until what it waits for is there
    return _gated(s, gate, checked) if gate and isinstance(checked, Step) and checked.acts else checked


def _owner_unreadable(s: Situation) -> Step | None:
    unreadable = s.snapshot.unreadable_profiles
    if not (unreadable and s.owner and s.owner not in s.snapshot.profiles):
        return None
    reason = f'its owner "{s.owner}" may be in {listing(unreadable)}, which cannot be read; fix that'
    return _step(s, Action.WAIT, Code.PROFILE_UNREADABLE, reason)


def _rivals_unknown(s: Situation) -> Step | None:
    """At start-up an include may be a moment behind, and hold the profile that should win."""
    coming = [name for name, state in _profile_sources(s) if not (state.fetched_at or state.error)]
    if s.owner or not coming:
        return None
    return _step(s, Action.WAIT, Code.FETCHING, f"{listing(coming)} is being fetched", fetch_since=s.now)


def _profile_sources(s: Situation) -> list[tuple[str, SourceState]]:
    return [(name, s.snapshot.sources[name]) for name in s.snapshot.profile_sources if name in s.snapshot.sources]


def _roll_back(s: Situation) -> Step | None:
    """Before any newer change, too: an upgrade would orphan what only the failed revision made."""
    failure, record = s.entry.failure, s.record
    if not (failure and record and record.status == "failed" and failure.revision == record.version):
        return None
    if s.options.on_failure != "rollback" or all(old.version != failure.good for old in s.observed.history):
        return None
    if (keep := approvals.kept_by_rollback(s)) is None:
        return None
    reason = f"revision {record.version} failed; back to revision {failure.good}"
    return _step(s, Action.REPAIR, Code.ROLLBACK, reason, keep=keep)


def _without_helm(s: Situation, wanted: Wanted) -> Step:
    assert s.record
    if previous := _previous_profile(s, wanted):
        reason = f'"{wanted.profile}" takes it over from "{previous}", with the same chart and values'
        return _step(s, Action.HANDOFF, Code.OWNER_CHANGED, reason, previous_profile=previous)
    if s.in_sync:
        return _step(s, Action.REPAIR, Code.DRIFT, f"{listing(s.drifted or ())} changed outside Git")
    state = "is not fully marked" if s.record.by_gitsync else "was a rollback, and is what Git wants again"
    return _step(s, Action.REPAIR, Code.MARKS_MISSING, f"revision {s.record.version} {state}")


def _previous_profile(s: Situation, wanted: Wanted) -> str | None:
    recorded = (s.owner, s.record.profile if s.record else None) if s.installed and s.owner else ()
    return next((profile for profile in recorded if profile and profile != wanted.profile), None)


def _change(s: Situation, wanted: Wanted) -> Step:
    assert wanted.chart
    record = s.record
    if not (record and s.installed):
        return _step(s, Action.INSTALL, Code.NOT_INSTALLED, f"new, from {wanted.chart.name} {wanted.chart.version}")
    if not s.owner:
        code, reason = Code.ADOPT, "installed outside gitsync; adopted in place"
    elif not record.by_gitsync and s.entry.rollback != record.version:
        code, reason = Code.PUT_BACK, f"revision {record.version} was not made by gitsync; put back to Git"
    elif s.failure or record.digest == s.digest:
        code, reason = Code.RETRY, "the last attempt did not succeed; tried again in place"
    elif record.chart_id != wanted.chart.id:
        moved = record.chart_version not in (None, wanted.chart.version)
        what = "chart and values" if record.values_id != wanted.values_id else "chart"
        code = Code.CHART_CHANGED
        reason = f"{what} changed" + (f", {record.chart_version} -> {wanted.chart.version}" if moved else "")
    else:
        only_options = record.values_id == wanted.values_id and not wanted.values_from
        code, reason = Code.VALUES_CHANGED, "the crds option changed" if only_options else "values changed"
    return _step(s, Action.UPGRADE, code, reason, previous_profile=_previous_profile(s, wanted))


def _backing_off(s: Situation) -> Step | None:
    if not (failure := s.failure) or s.now >= failure.retry_at:
        return None
    reason = f"failed: {failure.message}; tried again at {timestamp(failure.retry_at)}, or when it changes"
    return _step(s, Action.WAIT, Code.BACKOFF, reason, until=failure.retry_at)


def _fought_over(s: Situation, change: Step) -> Step | None:
    if change.code is not Code.PUT_BACK or not s.record:
        return None
    times = [at for version, at in s.entry.put_back if version != s.record.version and s.now - at < FIGHT_WINDOW]
    if len(times) < _PUT_BACKS_BEFORE_CONFLICT:
        return None
    until = min(times) + FIGHT_WINDOW
    reason = f"changed outside gitsync three times in an hour; stop what does that. Left until {timestamp(until)}"
    return _step(s, Action.CONFLICT, Code.ANOTHER_TOOL, reason, until=until)


def _checked(s: Situation, change: Step) -> Step | Need:
    if s.options.take_ownership:
        if s.preview is None:
            return Need.PREVIEW
        if conflict := _another_fleets(s, sorted({obj.owner for obj in s.preview.adopted if obj.owner})):
            return conflict
    return approvals.check_upgrade(s, change) if s.installed else approvals.check_install(s, change)


def _remove(s: Situation) -> Step:
    if not s.cluster.deleting and (unreadable := s.snapshot.unreadable_profiles):
        reason = f"not uninstalled while {listing(unreadable)} cannot be read, as a profile there may want it"
        return _step(s, Action.WAIT, Code.PROFILE_UNREADABLE, reason)
    if why := approvals.left_running(s.snapshot, s.key, s.observed.history):
        reason = f"no longer wanted, and {why}: unmarked and left running"
        return _sibling_unknown(s, 0) or _step(s, Action.REPAIR, Code.ORPHAN, reason)
    if s.cluster.deleting:
        step = _step(s, Action.UNINSTALL, Code.CLUSTER_DELETING, "the cluster is being deleted")
    else:
        step = _step(s, Action.UNINSTALL, Code.NOT_WANTED, "no profile wants it any more")
    if wait := _sibling_unknown(s, 0):
        return wait
    step = approvals.check_uninstall(s, step)
    if not step.acts:
        return step
    if wait := _delayed(s, step) or _sibling_unknown(s, s.snapshot.fleet.delay):
        return wait
    gate = gates.closed_gate(s)
    return _gated(s, gate, step) if gate else step


def _removed_at(s: Situation) -> float:
    return s.now if s.entry.removed_at is None else s.entry.removed_at


def _delayed(s: Situation, step: Step) -> Step | None:
    delay = s.snapshot.fleet.delay
    if s.cluster.deleting or s.now >= (until := _removed_at(s) + delay):
        return None
    end = "" if s.entry.removed_at is None else f", until {timestamp(until)}"
    reason = f"uninstallDelay gives another profile {duration(delay)} to take it over{end}"
    return _step(s, Action.WAIT, Code.UNINSTALL_DELAY, reason, then=step, until=until)


def _sibling_unknown(s: Situation, delay: float) -> Step | None:
    """A profile that wants it may have been pushed just now, to any repository that holds profiles."""
    if s.cluster.deleting or s.cluster.suspend:
        return None
    since = _removed_at(s) + delay
    states = _profile_sources(s)
    stale = [name for name, state in states if state.error or (state.fetched_at < since and not s.access.forecast)]
    if not stale:
        return None
    reason = f"not uninstalled until {listing(stale)} has been fetched again, as a profile there may want it"
    code = Code.SOURCE_STALE if any(state.error for _, state in states) else Code.FETCHING
    return _step(s, Action.WAIT, code, reason, fetch_from=tuple(stale), fetch_since=since)


def _not_fetched_since_the_lease(s: Situation) -> Step | None:
    """The last holder may have applied newer commits than we have seen."""
    if s.access.forecast or (since := s.access.writing_since) is None:
        return None
    # An include that is down must not stop what does not come from it.
    siblings = [name for name, state in _profile_sources(s) if s.access.took_over and not state.error]
    used = dict.fromkeys((*s.snapshot.profile_sources[:1], *siblings, *(s.wanted.sources if s.wanted else ())))
    states = [(name, s.snapshot.sources[name]) for name in used if name in s.snapshot.sources]
    # A version range costs a pull, so it is asked again only if there was another holder to get ahead of us.
    if stale := [name for name, state in states if state.fetched_at < since and (state.is_git or s.access.took_over)]:
        reason = f"{listing(stale)} has not been fetched since this gitsync took the cluster's Lease"
        return _step(s, Action.WAIT, Code.FETCHING, reason, fetch_from=tuple(stale), fetch_since=since)
    return None


def _gated(s: Situation, gate: gates.Closed, step: Step | None = None) -> Step:
    return _step(s, gate.action, gate.code, gate.reason, then=step, blocker=gate.blocker, until=gate.until)


def _step(s: Situation, action: Action, code: Code, reason: str, **more: Any) -> Step:
    step = Step(s.key, action, code, reason, s.wanted.profile if s.wanted else s.owner, **more)
    return replace(step, previous_profile=step.then.previous_profile) if step.then else step
