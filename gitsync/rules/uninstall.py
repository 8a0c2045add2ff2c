"""The guards of an uninstall, in order. Each returns the step, perhaps with more in it, or what stops it."""

from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model import selectors
from gitsync.model.cluster_state import RecordStatus, last_deployed
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.model.schema import Profile
from gitsync.model.selectors import Selector
from gitsync.rules import approvals, botched_moves, effect, finalizers, leftovers, older_commits, successors, unwanted
from gitsync.rules.facts import Hooks, Inspection
from gitsync.rules.needs import CountUninstalls, Inspect
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step, Wake, guarded
from gitsync.rules.waves import standing


def check(s: Situation, step: Step) -> Step:
    inspection = s.need(Inspect(s.key))
    # Helm would delete only what the newest revision has, even if that one failed before it dropped anything.
    running = inspection.deployed if last_deployed(s.history).succeeded else ()
    objects = list({obj.ref: obj for obj in running + inspection.newest}.values())
    outcome = effect.of_dropping(s, objects, {obj.ref for obj in objects if obj.kept_stored}, ())
    step, left = leftovers.swept(s, outcome.added_to(step), inspection.besides(objects), ())
    step = _without_hooks(s, replace(step, no_hooks=_has_been_replaced(s, inspection, outcome)))
    slow_to_go = {obj.ref for obj in objects if obj.finalizers or obj.ref.is_namespace or obj.ref.is_crd}
    step = replace(step, lingers=s.options.wait and not slow_to_go.isdisjoint(outcome.deleted))
    hooks = Hooks() if step.no_hooks else inspection.uninstall_hooks
    deleted = [*outcome.deleted, *(obj.ref for obj in hooks.deleted)]
    coming = successors.successors(s, inspection.chart)
    step = guarded(
        step,
        lambda step: older_commits.check_deletion(s, step, needs_a_newer_commit=True),
        lambda step: effect.check_hooks(s, step, hooks),
        lambda step: _successor_failed(s, step, coming),
        lambda step: outcome.check_known(s, step),
        lambda step: left.check_known(s, step),
        lambda step: _confirmed(s, step, deleted) if s.cluster.deleting else _approved(s, step, deleted),
        lambda step: _successor_coming(s, step, coming, outcome),
        lambda step: step if approvals.for_the_uninstall(s) else botched_moves.check_move(s, step, outcome),
        lambda step: outcome.check_occupant(s, step),
    )
    # What a successor takes over needs no approval, and until it is there we may not know what that is.
    return step if step.acts else step.woken(replace(step.wake, keys=(*step.wake.keys, *(new.key for new in coming))))


def check_end(s: Situation, step: Step, *, orphaned: bool) -> Step | None:
    """The last step for a release that helm has uninstalled: a wait for its objects, or deleting its records.

    None if it is `orphaned` and no object is being deleted. Then the records only lose their marks.
    """
    objects = s.need(Inspect(s.key)).newest
    if orphaned:
        going = finalizers.terminating(objects)
        return step.warning(f"does not wait for {finalizers.described(going)}") if going else None
    cure = ", or list the release under orphan"
    return finalizers.wait_for(s, step, (obj for obj in objects if s.options.wait and not obj.kept_stored), cure)


def _without_hooks(s: Situation, step: Step) -> Step:
    if not (entries := [entry for entry in approvals.entries(s) if entry.skip_hooks]):
        return step
    return approvals.approved(replace(step, reason=f"{step.reason}; its hooks are skipped", no_hooks=True), entries)


def _has_been_replaced(s: Situation, inspection: Inspection, outcome: effect.Effect) -> bool:
    """Whether objects pass to a release that carries on this one's work. Its delete hooks could then destroy them."""
    heirs = {handover.to for handover in outcome.given}
    heirs |= {s.key.sibling("/".join(obj.holder)) for obj in inspection.newest if obj.taken and obj.holder}
    for heir in map(s.of, sorted(heirs)):
        if not heir.wanted:
            continue
        named = heir.key.name == s.key.name or heir.wanted.previously == s.key.release_name
        same_chart = heir.wanted.input and heir.wanted.input.chart.name == inspection.chart
        if named or same_chart or heir.key.release_name in s.entry.counterparts:
            return True
    return False


def _successor_failed(s: Situation, step: Step, coming: list[Situation]) -> Step:
    for new in () if approvals.for_the_uninstall(s) else coming:
        state = standing(new)
        if state.failed or state.unreadable:
            what = "cannot be read" if state.unreadable else "has failed"
            return step.held_for(Code.SUCCESSOR, f"its successor {new.key.release_name} {what}; fix or revert that")
    return step


def _successor_coming(s: Situation, step: Step, coming: list[Situation], outcome: effect.Effect) -> Step:
    if not coming:
        return step
    names = listing(new.key.release_name for new in coming)
    named = any(new.wanted and new.wanted.previously == s.key.release_name for new in coming)
    if left_behind := [ref for ref in outcome.deleted if named or effect.holds_data(ref)]:
        unknown = any(new.key in outcome.unrenderable for new in coming)
        why = "cannot be rendered" if unknown else "renders no such object"
        step = step.warning(f"{listing(left_behind)} cannot pass to {names}, which {why}")
    if entries := approvals.for_the_uninstall(s):
        return approvals.approved(step, entries)
    reason = f"waits until its successor {names} is in sync; an entry in allowDelete ends the wait"
    return step.stopped(Action.WAIT, Code.SUCCESSOR, reason)


def _confirmed(s: Situation, step: Step, deleted: list[Ref]) -> Step:
    """Holds the deletion of protected objects, unless `deleting` has the cluster's name.

    A cluster that is being deleted needs no approvals, but `deleting: true` could be in the wrong file.
    """
    precious = approvals.protected(s, deleted)
    if not precious or s.cluster.deleting == s.cluster.name:
        return step
    what, cure = approvals.described(s, precious), f"if the cluster is going away, write deleting: {s.cluster.name}"
    return step.stopped(Action.HOLD, Code.PROTECTED_OBJECTS, f"would delete {what}; {cure}")


def _approved(s: Situation, step: Step, deleted: list[Ref]) -> Step:
    begun = s.status is RecordStatus.UNINSTALLING
    if unwanted.count(s) is None and not (begun or s.entry.held):
        reason = "uninstalls are counted once every cluster has been tried"
        return step.stopped(Action.WAIT, Code.COUNTING, reason, Wake(summary=CountUninstalls(s.tenant_name)))
    likely_slips = _likely_slips(s)
    step = step.warning(*(finding for _, finding in likely_slips))
    entries = approvals.for_the_uninstall(s)
    if likely_slips and not (begun or entries):
        return step.held_for(*likely_slips[0])  # first, or the way on would seem to be an approval for its volumes
    step = approvals.check_objects(s, step, deleted)
    if begun or not step.acts:
        return step
    if (hold := _too_many(s, step)) and not entries:
        return hold
    if hold or likely_slips:
        return approvals.approved(step, entries)
    return replace(step, approved_by=tuple(dict.fromkeys((*step.approved_by, *entries))))


def _too_many(s: Situation, step: Step) -> Step | None:
    if not unwanted.too_many(s):
        return None
    if not unwanted.profiles(s):
        return step.held_for(Code.NO_PROFILES, "no profile is left in the fleet, which may be a mistake")
    count, limit = unwanted.count(s), s.snapshot.fleet.max_uninstalls
    among = f"one of {count} uninstalls" if count and count > limit else "was one of too many uninstalls"
    hold = step.held_for(Code.TOO_MANY_UNINSTALLS, f"{among}, and maxUninstalls is {limit}")
    return hold.woken(Wake(summary=CountUninstalls(s.tenant_name))) if count is None else hold


def _likely_slips(s: Situation) -> list[tuple[Code, str]]:
    found = []
    if stray := s.that_may_want_it(s.snapshot.stray_files):
        reason = f"{listing(stray)} is empty or is not read as a profile, and may have wanted it; mend or remove that"
        found.append((Code.STRAY_FILE, reason))
    if _has_no_profile(s):
        reason = f"the cluster {s.key.cluster} matches no profile any more, and loses its releases; check its labels"
        found.append((Code.UNMATCHED_CLUSTER, reason))
    elif (owner := s.owning_profile) and (typo := _mistyped_label(s, owner)):
        reason = f'the profile "{owner.name}" selects {typo[0]}, and the cluster has {typo[1]}; check the spelling'
        found.append((Code.UNMATCHED_CLUSTER, reason))
    return found


def _mistyped_label(s: Situation, owner: Profile) -> tuple[Selector, str] | None:
    """The selector of a release that is still listed, and the label by which the cluster just misses it."""
    for release in owner.releases:
        if (release.namespace, release.name) == s.key.release:
            selector = owner.selector.narrowed(release.selector)
            return (selector, typo) if (typo := selectors.near_miss(selector, s.cluster.all_labels)) else None
    return None


def _has_no_profile(s: Situation) -> bool:
    """Whether the fleet has profiles, and none matches this cluster."""
    profiles = unwanted.profiles(s)
    return bool(profiles) and not any(s.key.cluster in s.snapshot.members[name] for name in profiles)
