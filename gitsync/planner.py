"""Decides the next step for one release on one cluster. Pure: it does no I/O and reads no clock.

The daemon, `sync`, `status` and both plans all call `plan`, so they cannot disagree. A rule that lacks a fact raises
`Missing`; `Observer.ask` then gathers that fact and calls `plan` again.

The first of these that has an answer wins: an unreachable cluster, a release that is not ours, a cluster that only
the journal tells of or that its hub lists no longer, the back-off of an error, a release that is in sync, the Lease, a
tenant's account, an ordered rollback, the wait for readiness, and then the rules for the release's state. A pause or a
suspension replaces that answer, so it can say what it holds back.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

from gitsync.base.text import duration, listing, timestamp
from gitsync.model.cluster_state import RecordStatus
from gitsync.model.codes import Action, Code
from gitsync.model.snapshot import Wanted, as_marked
from gitsync.rules import (
    accounts,
    adoption,
    backoff,
    deploy,
    freshness,
    gates,
    hubs,
    joint_effects,
    older_commits,
    pruning,
    readiness,
    recovery,
    repair,
    rollback,
    successors,
    uninstall,
    untried,
    unwanted,
    verification,
)
from gitsync.rules.changes import CompareWanted
from gitsync.rules.findings import Finding, Severity, Wake
from gitsync.rules.joint_effects import Planned
from gitsync.rules.ledger import FIGHT_WINDOW
from gitsync.rules.needs import CheckAccount, Inspect, Missing
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Blocked, Finish, Orphan, Step, Uninstall, Unlock

_STALE_AFTER_TIMEOUTS = 3
_PUT_BACKS_BEFORE_CONFLICT = 2
_TROUBLE_SEVERITIES = {
    **dict.fromkeys((Code.CONNECTING, Code.PROVISIONING, Code.CLUSTER_DELETING, Code.HEARTBEAT_STALE), Severity.WAIT),
    Code.WRONG_CLUSTER: Severity.HOLD,
}
_NOT_UPGRADABLE = (RecordStatus.UNINSTALLING, RecordStatus.UNKNOWN)


class _State(Enum):
    IN_SYNC = auto()
    NOT_OURS = auto()  # no profile wants it, and this fleet has not marked it; or there is nothing
    FOREIGN = auto()  # another fleet has marked it
    LOCKED = auto()  # a helm is at work on it, or was when it died
    UNWANTED = auto()  # it is ours, and no profile wants it
    OUT_OF_SYNC = auto()  # it is wanted, and is missing, failed, out of date or not fully marked


def plan(s: Situation) -> Step | None:
    """The next step for a key, or None if there is nothing to do."""
    if trouble := s.observed.trouble:  # unknown, which is never the same as absent
        return s.blocked(Finding(_TROUBLE_SEVERITIES.get(trouble.code, Severity.ERROR), trouble.code, trouble.reason))
    if (state := _classify(s)) is _State.NOT_OURS:
        return None
    if s.observed.is_second_hand:
        return None if state is _State.IN_SYNC else s.blocked(_left_to_its_own_daemon(s))
    if unlisted := hubs.not_listed(s):
        return s.blocked(unlisted)
    if error := backoff.standing_error(s):
        return error
    if state is _State.IN_SYNC and not gates.broken_dependencies(s) and not repair.is_due(s):
        return None
    answer = _without_the_lease(s) or _decide(s, state)
    step = s.blocked(answer) if isinstance(answer, Finding) else answer
    is_suspended = s.desired.suspended_in_git or (s.controls.pause and not s.controls.rollback)
    if is_suspended and step.code not in (Code.FETCHING, Code.LEASE_HELD):
        step = _suspended(s, step)
    elif step.acts and (unreadable := s.cluster_state.controls_unreadable):
        step = step.blocked_by(Finding.wait(Code.CONTROLS_UNREADABLE, unreadable))
    elif step.acts and (stopped := successors.stopped_with_its_predecessor(s)):
        step = step.blocked_by(stopped)
    elif step.acts and (stale := freshness.not_fetched_since_the_lease(s)):
        step = s.blocked(stale)
    elif step.acts and (behind := older_commits.would_go_back(s)):
        step = step.blocked_by(behind)
    step = untried.with_a_warning(s, step) if s.mode.tries_all or s.mode.offline else step
    return verification.verified(s, step) if s.mode.tries_all else step


def together(planned: Sequence[Planned]) -> list[Step]:
    """The steps of a plan in their order, as they are once the others on their cluster are allowed for."""
    by_cluster: dict[str, list[Planned]] = {}
    for one in planned:
        by_cluster.setdefault(one.key.cluster, []).append(one)
    revised = {cluster: joint_effects.on_one_cluster(steps) for cluster, steps in by_cluster.items()}
    return [next(revised[one.key.cluster]) for one in planned]


def rivals(s: Situation) -> list[Step]:
    """The profiles that lose a tie for this key. They cause no upgrade, and take over when the winner lets go."""
    if s.observed.trouble or not (winner := s.wanted):
        return []

    def conflict(claim: Wanted) -> Step:
        cure = "or give one a higher priority" if claim.tenant == winner.tenant else "as a tenant outranks nobody"
        cause = f'the profile "{winner.profile}" wants it too, and has it'
        return Blocked.of(s.key, Finding.conflict(Code.ANOTHER_PROFILE, cause, f"remove one, {cure}"), claim.profile)

    return [conflict(c) for c in s.desired.claims[1:] if c.priority == winner.priority or c.tenant != winner.tenant]


def _classify(s: Situation) -> _State:
    """The state, by the records' labels, and by the objects' annotations too once they have been inspected."""
    if s.in_sync:
        return _State.IN_SYNC
    if not s.wanted and not _may_be_ours(s):
        return _State.NOT_OURS
    if s.installed and s.observed.other_fleets(s.observed.owners):
        return _State.FOREIGN
    if s.observed.status and (s.observed.status.is_pending or (s.wanted and s.observed.status in _NOT_UPGRADABLE)):
        return _State.LOCKED
    return _State.OUT_OF_SYNC if s.wanted else _State.UNWANTED


def _may_be_ours(s: Situation) -> bool:
    """A manual rollback to before the adoption leaves no label on the newest record, but leaves the annotation."""
    fleet = s.snapshot.fleet.name
    if not (s.record and unwanted.is_labelled_by(fleet, s.history)):
        return False
    return s.observed.inspection is None or bool(s.observed.owner or (s.installed and s.record.fleet))


def _decide(s: Situation, state: _State) -> Step | Finding:
    if answer := _without_its_account(s):
        return answer
    if state is _State.OUT_OF_SYNC:
        if conflict := adoption.find_records(s):
            return conflict
        if order := s.controls.rollback:
            return readiness.after_an_ordered_rollback(s) or rollback.as_ordered(s, order)
        if answer := readiness.wait_or_give_up(s):
            return answer
    may_be_wanted = state is _State.UNWANTED and s.desired.unreadable_profiles and not s.cluster.deleting
    if may_be_wanted and (wait := freshness.first_fetch(s)):  # or each start would inspect all releases of an include
        return wait
    if s.record and not (state is _State.OUT_OF_SYNC and _can_only_wait(s) and not _repairs_while_it_waits(s)):
        s.need(Inspect(s.key))  # the annotations may overrule the labels, and so change the state
    match state:
        case _State.FOREIGN:
            return adoption.another_fleets(s.observed.other_fleets(s.observed.owners))
        case _State.LOCKED:
            return _locked(s)
        case _State.UNWANTED:
            return _step_for_unwanted(s)
        case _:
            assert s.wanted
            if _repairs_while_it_waits(s):
                return repair.of_drift(s)
            return _or_finish_what_is_ready(s, _step_for_wanted(s, s.wanted))


def _without_its_account(s: Situation) -> Step | Finding | None:
    """Stops all work for a tenant whose account cannot be used. gitsync's own rights never stand in for it."""
    has_nothing_to_read = s.wanted and s.wanted.problem and not s.record
    if not s.desired.identity or s.mode.offline or has_nothing_to_read or _can_only_wait(s):
        return None
    if not (trouble := s.need(CheckAccount(s.key, s.desired.identity))):
        return None
    if s.wanted:  # a dependency may be about to create it
        return gates.closed_gate(s) or accounts.wait_for_its_maker(s) or Finding.error(Code.TENANT_ACCOUNT, trouble)
    if not s.desired.unreadable_profiles and (why := unwanted.left_running(s.snapshot, s.key, s.history)):
        reason = f"no longer wanted, and {why}: left running; without its account, only its records are unmarked"
        return s.step(Orphan, Code.ORPHAN, reason)
    return Finding.error(Code.TENANT_ACCOUNT, f"{trouble}, or list the release under orphan")


def _can_only_wait(s: Situation) -> bool:
    """Whether the release is sound, and a gate stops its upgrade.

    Such a release is not inspected, so a rollout costs no request in the waves that are still to come.
    """
    is_sound = s.record and s.record.was_in_sync and s.observed.status is RecordStatus.DEPLOYED
    return bool(is_sound and not s.mode.forecast and s.input and not s.up_to_date and gates.closed_gate(s))


def _repairs_while_it_waits(s: Situation) -> bool:
    """Whether what it runs has drifted and is to be put back, while a gate stops its upgrade."""
    if not (s.mode.repairs_while_waiting and s.options.drift == "correct" and s.record and s.record.was_in_sync):
        return False
    is_waiting = s.observed.status is RecordStatus.DEPLOYED and s.input and not s.up_to_date and gates.closed_gate(s)
    return bool(is_waiting) and repair.is_due(s) and isinstance(step := repair.of_drift(s), Step) and step.acts


def _left_to_its_own_daemon(s: Situation) -> Finding:
    cause = f"it is up to the cluster's own gitsync, {s.observed.access.other_holder}, which has yet to report on it"
    return Finding.wait(Code.LEASE_HELD, cause)


def _without_the_lease(s: Situation) -> Finding | None:
    if s.observed.access.writing_since or s.mode.forecast or s.cluster.suspend:
        return None
    holder = s.observed.access.other_holder or "nobody, and is being taken"
    return Finding.wait(Code.LEASE_HELD, f"the cluster's Lease is held by {holder}")


def _suspended(s: Situation, step: Step) -> Step:
    held = step.then or step
    what = f"{held.action} ({held.reason})" if held.acts else held.reason
    if s.controls.pause and not s.desired.suspended_in_git:
        cure, wake = f"run `gitsync resume` to go on with: {what}", replace(step.wake, at=s.controls.pause.until)
        hold = Finding.hold(Code.PAUSED, str(s.controls.pause), cure, wake=wake)
    else:
        cure, wake = f"remove suspend: true to go on with: {what}", replace(step.wake, at=None)
        hold = Finding.hold(Code.SUSPENDED, "suspended", cure, wake=wake)
    return held.blocked_by(hold) if held.acts else s.blocked(hold)


def _locked(s: Situation) -> Step | Finding:
    """Waits for another helm, or lifts a dead one's lock. Helm's own uninstall and rollback would ignore it."""
    record = s.record
    assert record
    if record.status is RecordStatus.UNINSTALLING:
        ours = s.memory.removed_at is not None
    else:
        ours = record.by_gitsync and record.fleet == s.snapshot.fleet.name
        ours = ours or (record.status is RecordStatus.PENDING_ROLLBACK and s.memory.rollback == record.version)
    state = f"revision {record.version} is {record.status}"
    if record.status is RecordStatus.UNKNOWN:  # no helm leaves that while it works
        return s.step(Unlock, Code.STALE_LOCK, f"{state}, from which helm cannot upgrade")
    # Helm never outlives its gitsync's Lease, and a key is never worked twice at once.
    if ours and not s.observed.access.other_holder:
        return s.step(Unlock, Code.STALE_LOCK, f"{state}, and the helm that gitsync ran for it is gone")
    stale_at = record.changed + max(s.mode.pending_timeout, _STALE_AFTER_TIMEOUTS * s.options.timeout)
    if s.now >= stale_at:
        return s.step(Unlock, Code.STALE_LOCK, f"{state} since {timestamp(record.changed)}")
    reason = f"{state} in another process; it counts as abandoned at {timestamp(stale_at)}"
    return Finding.wait(Code.PENDING, reason, wake=Wake(at=stale_at))


def _step_for_wanted(s: Situation, wanted: Wanted) -> Step | Finding:
    """The step for a wanted release that no helm is at work on."""
    if answer := _owner_unreadable(s) or freshness.rivals_unknown(s) or rollback.after_a_failure(s):
        return answer
    if wanted.problem:
        if wanted.fetching:
            return Finding.wait(Code.FETCHING, wanted.problem.message)
        if s.following and s.following.is_lost:
            cure = "restore that, or promote another; `gitsync candidates` lists them"
            wake = Wake(commit=True, sources=s.snapshot.profile_sources)
            return Finding.error(Code.CANDIDATE_LOST, wanted.problem.message, cure, wake=wake)
        return Finding.error(Code.BAD_RELEASE, str(wanted.problem))
    if broken := gates.broken_dependencies(s):
        return broken
    if trouble := s.desired.values_trouble:
        # What it waits for may be about to create what is missing. A hold would ask for a promotion that is refused.
        gate = gates.closed_gate(s)
        return gate if gate and gate.severity is not Severity.HOLD else Finding.error(trouble.code, trouble.reason)
    if s.up_to_date:
        return _without_helm(s, wanted)
    if (prune := pruning.after_a_rollback(s)) and prune.acts:
        return prune
    if answer := recovery.once_it_is_up(s):
        return answer
    change = deploy.install_or_upgrade(s, wanted)
    stale_chart = freshness.chart_in_doubt(s) or freshness.not_pulled_since_the_retry(s)
    if finding := stale_chart or backoff.wait_after_failure(s) or _fought_over(s, change):
        return finding
    gate = gates.closed_gate(s)
    try:
        checked = deploy.check(s, change)
    except Missing as missing:
        if gate and isinstance(missing.need, CompareWanted) and not s.mode.forecast:
            return change.blocked_by(gate)  # it may not even render until what it waits for is there
        raise
    if checked.acts and (pointless := recovery.nothing_to_retry(s)):
        return pointless
    return checked.blocked_by(gate) if gate and checked.acts else checked


def _owner_unreadable(s: Situation) -> Finding | None:
    unreadable = s.snapshot.bearing_on(s.key, s.snapshot.unreadable_profiles, s.observed.owning_tenant)
    if s.observed.owning_tenant and not s.desired.identity:  # the platform would win it in any case
        return None
    if not (unreadable and s.observed.owner and not s.observed.owning_profile):
        return None
    reason = f'its owner "{s.observed.owner}" may be in {listing(unreadable)}, which cannot be read; fix that'
    return Finding.wait(Code.PROFILE_UNREADABLE, reason)


def _or_finish_what_is_ready(s: Situation, answer: Step | Finding) -> Step | Finding:
    """Returns the answer; or, if that does nothing and the last revision has become ready, the step that marks it."""
    if (isinstance(answer, Step) and answer.acts) or not (s.record and s.awaited) or s.up_to_date:
        return answer
    if s.memory.altered == s.record.version or answer.code in (Code.FETCHING, Code.PROFILE_UNREADABLE):
        return answer  # what it is, or whose, may be in doubt
    reason = f"revision {s.record.version} is ready, and the next change cannot start yet"
    finish = pruning.check_finish(s, s.step(Finish, Code.MARKS_MISSING, reason))
    return finish if finish.acts else answer


def _without_helm(s: Situation, wanted: Wanted) -> Step | Finding:
    """The step for a release whose revision is the wanted one: a repair, a hand-off, or the end of an upgrade."""
    assert s.record
    if s.has_other_crds:
        return repair.of_the_crds(s)
    ends_its_own_upgrade = not s.record.was_in_sync and s.record.profile == as_marked(wanted.profile)
    if not ends_its_own_upgrade and (previous := deploy.previous_profile(s, wanted)):
        reason = f'"{wanted.profile}" takes it over from "{previous}", with the same chart and values'
        step = s.step(Finish, Code.OWNER_CHANGED, reason, action=Action.HANDOFF, previous_profile=previous)
        return pruning.check_finish(s, step)
    if s.in_sync:
        return repair.of_drift(s)
    # This is the usual end of an upgrade that had to wait for its objects, or to delete some.
    state = "is not fully marked" if s.record.by_gitsync else "was a rollback, and is what Git wants again"
    return pruning.check_finish(s, s.step(Finish, Code.MARKS_MISSING, f"revision {s.record.version} {state}"))


def _fought_over(s: Situation, change: Step) -> Finding | None:
    if change.code is not Code.PUT_BACK or not s.record:
        return None
    times = [at for version, at in s.memory.put_back if version != s.record.version and s.now - at < FIGHT_WINDOW]
    if len(times) < _PUT_BACKS_BEFORE_CONFLICT:
        return None
    until = min(times) + FIGHT_WINDOW
    reason = f"changed outside gitsync three times in an hour; stop what does that. Left until {timestamp(until)}"
    return Finding.conflict(Code.ANOTHER_TOOL, reason, wake=Wake(at=until))


def _step_for_unwanted(s: Situation) -> Step | Finding:
    if not s.cluster.deleting and (unreadable := s.desired.unreadable_profiles):
        reason = f"not uninstalled while {listing(unreadable)} cannot be read, as a profile there may want it"
        return Finding.wait(Code.PROFILE_UNREADABLE, reason)
    removed_at = unwanted.removed_at(s) or s.now
    if wait := freshness.sibling_unknown(s, removed_at):
        return wait
    if s.cluster.deleting:
        step = s.step(Uninstall, Code.CLUSTER_DELETING, "the cluster is being deleted")
    else:
        step = s.step(Uninstall, Code.NOT_WANTED, "no profile wants it any more")
    why = unwanted.left_running(s.snapshot, s.key, s.history)
    if not s.installed and (last_step := uninstall.check_end(s, step, orphaned=bool(why))):
        return last_step
    if why:
        return s.step(Orphan, Code.ORPHAN, f"no longer wanted, and {why}: unmarked and left running")
    checked = uninstall.check(s, step)
    if not checked.acts:
        return checked
    delay_ends = removed_at + s.snapshot.fleet.delay
    if delay := _delay(s, delay_ends):
        return checked.blocked_by(delay)
    if wait := freshness.sibling_unknown(s, delay_ends):
        return wait
    gate = gates.closed_gate(s)
    return checked.blocked_by(gate) if gate else checked


def _delay(s: Situation, until: float) -> Finding | None:
    if s.cluster.deleting or s.now >= until:
        return None
    end = "" if unwanted.removed_at(s) is None else f", until {timestamp(until)}"
    reason = f"uninstallDelay gives another profile {duration(s.snapshot.fleet.delay)} to take it over{end}"
    return Finding.wait(Code.UNINSTALL_DELAY, reason, wake=Wake(at=until))
