"""Every decision about a release. Pure: no I/O and no clock, so `plan` and the daemon cannot disagree.

When several rules apply, the first wins: suspended or paused, another's, pending, rolled back by hand, deleting,
unknown, needs approval, gated, act. A rule that lacks a fact raises `Missing`; see `Observer.ask`.
"""

from dataclasses import replace

from gitsync.base.text import duration, listing, timestamp
from gitsync.model.cluster_state import RecordStatus
from gitsync.model.codes import Action, Code
from gitsync.model.snapshot import Wanted
from gitsync.rules import (
    accounts,
    backoff,
    deploy,
    freshness,
    gates,
    older_commits,
    ordered,
    readiness,
    takeover,
    uninstall,
    unwanted,
)
from gitsync.rules.needs import CheckAccount, CheckDrift, Inspect, Missing, Render
from gitsync.rules.reasons import install_or_upgrade, previous_profile
from gitsync.rules.remember import FIGHT_WINDOW
from gitsync.rules.situation import Situation
from gitsync.rules.states import ReleaseState, classify, other_fleets
from gitsync.rules.steps import Step, Wake

_STALE_AFTER_TIMEOUTS = 3
_PUT_BACKS_BEFORE_CONFLICT = 2
_TROUBLE_ACTIONS = {Code.CONNECTING: Action.WAIT, Code.WRONG_CLUSTER: Action.HOLD}


def plan(s: Situation) -> Step | None:
    """The next step for a key, or None if there is nothing to do."""
    state = classify(s)
    if state is ReleaseState.UNKNOWN:
        assert s.trouble
        return s.step(_TROUBLE_ACTIONS.get(s.trouble.code, Action.ERROR), s.trouble.code, s.trouble.reason)
    if state is ReleaseState.NOT_OURS:
        return None
    if error := backoff.standing_error(s):
        return error
    if state is ReleaseState.IN_SYNC and not gates.broken_dependencies(s) and not _drift_to_correct(s):
        return None
    if wait := _without_the_lease(s):
        return wait
    step = _decide(s, state)
    if (s.suspended_in_git or (s.pause and not s.rollback)) and step.code is not Code.FETCHING:
        return _suspended(s, step)
    if not step.acts:
        return step
    return freshness.not_fetched_since_the_lease(s) or older_commits.behind_the_last_holder(s, step) or step


def rivals(s: Situation) -> list[Step]:
    """The profiles that lose a tie for this key. They cause no upgrade, and take over when the winner lets go."""
    if s.trouble or not (winner := s.wanted):
        return []

    def conflict(claim: Wanted) -> Step:
        cure = "or give one a higher priority" if claim.tenant == winner.tenant else "as a tenant outranks nobody"
        reason = f'the profile "{winner.profile}" wants it too, and has it; remove one, {cure}'
        return Step(s.key, Action.CONFLICT, Code.ANOTHER_PROFILE, reason, claim.profile)

    return [conflict(c) for c in s.claims[1:] if c.priority == winner.priority or c.tenant != winner.tenant]


def _decide(s: Situation, state: ReleaseState) -> Step:
    if step := _without_its_account(s):
        return step
    if state is ReleaseState.OUT_OF_SYNC and (step := takeover.find_records(s)):
        return step
    if state is ReleaseState.OUT_OF_SYNC and (order := s.rollback):
        return ordered.roll_back(s, order)
    if state is ReleaseState.OUT_OF_SYNC and (step := readiness.wait_or_give_up(s)):
        return step
    if s.record and not (state is ReleaseState.OUT_OF_SYNC and _can_only_wait(s)):
        s.need(Inspect(s.key))  # the annotations may overrule the labels, and so change the state
    match state:
        case ReleaseState.FOREIGN:
            return deploy.another_fleets(s, other_fleets(s, s.owners))
        case ReleaseState.LOCKED:
            return _locked(s)
        case ReleaseState.UNWANTED:
            return _remove(s)
        case _:
            assert s.wanted
            return _or_mark_what_is_ready(s, _converge(s, s.wanted))


def _without_its_account(s: Situation) -> Step | None:
    """Stops all work for a tenant whose account cannot be used. gitsync's own rights never stand in for it."""
    if not s.identity or s.mode.offline or (s.wanted and s.wanted.problem and not s.record) or _can_only_wait(s):
        return None
    if not (trouble := s.need(CheckAccount(s.key, s.identity))):
        return None
    if s.wanted:  # a dependency may be about to create it
        gate = gates.closed_gate(s)
        return (
            gate.stop(s)
            if gate
            else accounts.wait_for_its_maker(s) or s.step(Action.ERROR, Code.TENANT_ACCOUNT, trouble)
        )
    if not s.unreadable_profiles and (why := unwanted.left_running(s.snapshot, s.key, s.history)):
        reason = f"no longer wanted, and {why}: left running; without its account, only its records are unmarked"
        return s.step(Action.REPAIR, Code.ORPHAN, reason)
    return s.step(Action.ERROR, Code.TENANT_ACCOUNT, f"{trouble}, or list the release under orphan")


def _can_only_wait(s: Situation) -> bool:
    """Whether the release is sound, and a gate stops its upgrade.

    Such a release is not inspected, so a rollout costs no request in the waves that are still to come.
    """
    is_sound = s.record and s.record.was_in_sync and s.status is RecordStatus.DEPLOYED
    return bool(is_sound and not s.mode.forecast and s.input and not s.up_to_date and gates.closed_gate(s))


def _drift_to_correct(s: Situation) -> bool:
    drifted = s.options.drift in s.mode.check_drift and s.need(CheckDrift(s.key))
    return bool(drifted) and s.options.drift == "correct"


def _without_the_lease(s: Situation) -> Step | None:
    if s.access.writing_since or s.mode.forecast or s.cluster.suspend:
        return None
    holder = s.access.other_holder or "nobody, and is being taken"
    return s.step(Action.WAIT, Code.LEASE_HELD, f"the cluster's Lease is held by {holder}")


def _suspended(s: Situation, step: Step) -> Step:
    held = step.then or step
    what = f"{held.action} ({held.reason})" if held.acts else held.reason
    if s.pause and not s.suspended_in_git:
        code, reason, until = Code.PAUSED, f"{s.pause}; run `gitsync resume` to go on with: {what}", s.pause.until
    else:
        code, reason, until = Code.SUSPENDED, f"suspended; remove suspend: true to go on with: {what}", None
    return gates.Gate(Action.HOLD, code, reason, replace(step.wake, at=until)).stop(s, held if held.acts else None)


def _locked(s: Situation) -> Step:
    """Waits for another helm, or lifts a dead one's lock. Helm's own uninstall and rollback would ignore it."""
    record = s.record
    assert record
    if record.status is RecordStatus.UNINSTALLING:
        ours = s.entry.removed_at is not None
    else:
        ours = record.by_gitsync and record.fleet == s.snapshot.fleet.name
        ours = ours or (record.status is RecordStatus.PENDING_ROLLBACK and s.entry.rollback == record.version)
    state = f"revision {record.version} is {record.status}"
    if record.status is RecordStatus.UNKNOWN:  # no helm leaves that while it works
        return s.step(Action.REPAIR, Code.STALE_LOCK, f"{state}, from which helm cannot upgrade")
    # Helm never outlives its gitsync's Lease, and a key is never worked twice at once.
    if ours and not s.access.other_holder:
        return s.step(Action.REPAIR, Code.STALE_LOCK, f"{state}, and the helm that gitsync ran for it is gone")
    stale_at = record.changed + max(s.mode.pending_timeout, _STALE_AFTER_TIMEOUTS * s.options.timeout)
    if s.now >= stale_at:
        return s.step(Action.REPAIR, Code.STALE_LOCK, f"{state} since {timestamp(record.changed)}")
    reason = f"{state} in another process; it counts as abandoned at {timestamp(stale_at)}"
    return s.step(Action.WAIT, Code.PENDING, reason, wake=Wake(at=stale_at))


def _converge(s: Situation, wanted: Wanted) -> Step:
    if step := _owner_unreadable(s) or freshness.rivals_unknown(s) or _roll_back(s):
        return step
    if wanted.problem:
        if wanted.fetching:
            return s.step(Action.WAIT, Code.FETCHING, wanted.problem.message)
        return s.step(Action.ERROR, Code.BAD_RELEASE, str(wanted.problem))
    if broken := gates.broken_dependencies(s):
        return broken.stop(s)
    if trouble := s.values_trouble:  # a dependency may be about to create what is missing
        gate = gates.closed_gate(s)
        return gate.stop(s) if gate else s.step(Action.ERROR, trouble.code, trouble.reason)
    if s.up_to_date:
        return _without_helm(s, wanted)
    change = install_or_upgrade(s, wanted)
    if step := freshness.chart_in_doubt(s) or backoff.wait_after_failure(s) or _fought_over(s, change):
        return step
    gate = gates.closed_gate(s)
    try:
        checked = deploy.check(s, change)
    except Missing as missing:
        if gate and isinstance(missing.need, Render) and not s.mode.forecast:
            return gate.stop(s, change)  # it may not even render until what it waits for is there
        raise
    return gate.stop(s, checked) if gate and checked.acts else checked


def _owner_unreadable(s: Situation) -> Step | None:
    unreadable = s.snapshot.bearing_on(s.key, s.snapshot.unreadable_profiles, s.owning_tenant)
    if s.owning_tenant and not s.identity:  # the platform would win it in any case
        return None
    if not (unreadable and s.owner and not s.owning_profile):
        return None
    reason = f'its owner "{s.owner}" may be in {listing(unreadable)}, which cannot be read; fix that'
    return s.step(Action.WAIT, Code.PROFILE_UNREADABLE, reason)


def _or_mark_what_is_ready(s: Situation, step: Step) -> Step:
    """Returns the step; or, if that does nothing and the last revision has become ready, the step that marks it."""
    if step.acts or not (s.record and s.awaited) or s.up_to_date or s.entry.altered == s.record.version:
        return step
    if step.code in (Code.FETCHING, Code.PROFILE_UNREADABLE):  # whose it is may be in doubt
        return step
    reason = f"revision {s.record.version} is ready, and the next change cannot start yet"
    marking = deploy.check_marking(s, s.step(Action.REPAIR, Code.MARKS_MISSING, reason))
    return marking if marking.acts else step


def _roll_back(s: Situation) -> Step | None:
    """Undoes a failed revision. That comes before any newer change, which would orphan what only it made."""
    if not (s.record and s.rollback_target and s.options.on_failure == "rollback"):
        return None
    reason = f"revision {s.record.version} failed; back to revision {s.rollback_target}"
    return deploy.check_rollback(s, s.step(Action.REPAIR, Code.ROLLBACK, reason))


def _without_helm(s: Situation, wanted: Wanted) -> Step:
    assert s.record
    if previous := previous_profile(s, wanted):
        reason = f'"{wanted.profile}" takes it over from "{previous}", with the same chart and values'
        return deploy.check_marking(s, s.step(Action.HANDOFF, Code.OWNER_CHANGED, reason, previous_profile=previous))
    if s.in_sync:
        return s.step(Action.REPAIR, Code.DRIFT, f"{listing(s.need(CheckDrift(s.key)))} changed outside Git")
    state = "is not fully marked" if s.record.by_gitsync else "was a rollback, and is what Git wants again"
    return deploy.check_marking(s, s.step(Action.REPAIR, Code.MARKS_MISSING, f"revision {s.record.version} {state}"))


def _fought_over(s: Situation, change: Step) -> Step | None:
    if change.code is not Code.PUT_BACK or not s.record:
        return None
    times = [at for version, at in s.entry.put_back if version != s.record.version and s.now - at < FIGHT_WINDOW]
    if len(times) < _PUT_BACKS_BEFORE_CONFLICT:
        return None
    until = min(times) + FIGHT_WINDOW
    reason = f"changed outside gitsync three times in an hour; stop what does that. Left until {timestamp(until)}"
    return s.step(Action.CONFLICT, Code.ANOTHER_TOOL, reason, wake=Wake(at=until))


def _remove(s: Situation) -> Step:
    if not s.cluster.deleting and (unreadable := s.unreadable_profiles):
        reason = f"not uninstalled while {listing(unreadable)} cannot be read, as a profile there may want it"
        return s.step(Action.WAIT, Code.PROFILE_UNREADABLE, reason)
    removed_at = unwanted.removed_at(s) or s.now
    if wait := freshness.sibling_unknown(s, removed_at):
        return wait
    if s.cluster.deleting:
        step = s.step(Action.UNINSTALL, Code.CLUSTER_DELETING, "the cluster is being deleted")
    else:
        step = s.step(Action.UNINSTALL, Code.NOT_WANTED, "no profile wants it any more")
    why = unwanted.left_running(s.snapshot, s.key, s.history)
    if not s.installed and (last_step := uninstall.check_end(s, step, orphaned=bool(why))):
        return last_step
    if why:
        return s.step(Action.REPAIR, Code.ORPHAN, f"no longer wanted, and {why}: unmarked and left running")
    step = uninstall.check(s, step)
    if not step.acts:
        return step
    delay_ends = removed_at + s.snapshot.fleet.delay
    if wait := _delayed(s, step, delay_ends) or freshness.sibling_unknown(s, delay_ends):
        return wait
    gate = gates.closed_gate(s)
    return gate.stop(s, step) if gate else step


def _delayed(s: Situation, step: Step, until: float) -> Step | None:
    if s.cluster.deleting or s.now >= until:
        return None
    end = "" if unwanted.removed_at(s) is None else f", until {timestamp(until)}"
    reason = f"uninstallDelay gives another profile {duration(s.snapshot.fleet.delay)} to take it over{end}"
    return step.stopped(Action.WAIT, Code.UNINSTALL_DELAY, reason, Wake(at=until))
