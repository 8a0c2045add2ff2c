"""The guards of an install, an upgrade and a rollback, in order. Each returns the step, or what stops it."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model.cluster_state import RecordStatus, last_deployed
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.model.release_input import NO_CHART
from gitsync.model.snapshot import Key
from gitsync.rules import (
    approvals,
    botched_moves,
    crds,
    effect,
    finalizers,
    immutable,
    leftovers,
    objections,
    older_commits,
    readiness,
    successors,
    takeover,
    tenancy,
)
from gitsync.rules.facts import Adoption, Hooks, Inspection, LiveObject, Preview
from gitsync.rules.needs import Inspect, ReadNeighbours, Render
from gitsync.rules.situation import Situation
from gitsync.rules.states import other_fleets
from gitsync.rules.steps import Step, Wake, guarded

_HOW_TO_TAKE = "to take it over now, set takeOwnership: true"


def check(s: Situation, step: Step) -> Step:
    """Guards an install or upgrade. Without the render, which may be left to helm's gate, it is provisional."""
    assert s.wanted and s.input
    if not s.installed and any(old.key.release_name == s.wanted.previously for old in successors.leaving(s)):
        step = replace(step, reason=f"was {s.wanted.previously}; installed without its hooks", no_hooks=True)
    preview = s.need(Render(s.key))
    if preview is None:
        return step
    inspection = s.need(Inspect(s.key)) if s.installed else Inspection("")
    deployed = inspection.deployed if s.upgrades and last_deployed(s.history).succeeded else ()
    step, outcome = _dropping(s, step, deployed, preview.objects, preview.crds)
    step, left = leftovers.swept(s, step, inspection.besides(deployed), preview.objects | preview.crds)
    found = [adoption.obj for adoption in preview.adoptions]
    step = takeover.as_an_adoption(step, found) if s.options.take_ownership else step
    hooks = Hooks() if step.no_hooks else preview.hooks
    deleted = [*outcome.deleted, *(obj.ref for obj in hooks.deleted)]
    existing = (*inspection.besides(()), *(replace(obj, taken=False) for obj in found))
    return guarded(
        readiness.planned(s, step, preview),
        lambda step: _sound(s, step, preview),
        # Helm would take an object that is about to vanish for one that is there.
        lambda step: finalizers.wait_for(s, step, (obj for obj in existing if obj.ref in preview.objects)),
        lambda step: takeover.from_another_tool(s, step, (*found, *(() if s.owner else inspection.deployed))),
        lambda step: _adopting(s, step, preview.adoptions),
        lambda step: immutable.check(s, step, preview.trial.refusals, preview.objects),
        lambda step: _newer(s, step, outcome.deleted, approvals.protected(s, deleted)),
        lambda step: effect.check_hooks(s, step, hooks),
        lambda step: _same_chart(s, step, deleted),
        lambda step: outcome.check_known(s, step),
        lambda step: left.check_known(s, step),
        lambda step: approvals.check_objects(s, step, deleted),
        lambda step: crds.check(s, step, preview.crd_changes),
        lambda step: botched_moves.check_install_hooks(s, step, hooks.deleted, preview.adoptions),
        lambda step: botched_moves.check_move(s, step, outcome),
        lambda step: outcome.check_occupant(s, step),
        lambda step: objections.check(s, step, preview.trial),  # last, as an install meets them only inside helm
    )


def check_rollback(s: Situation, step: Step) -> Step | None:
    """The rollback with what it must keep, or None if it would delete what may not be ours to delete."""
    assert s.entry.failure
    inspection = s.need(Inspect(s.key))
    rollback, outcome = _going_back(s, step, inspection, frozenset())
    if not outcome.check_known(s, rollback).acts:
        # It does not wait to learn what another release needs: it leaves what is in doubt to the next revision.
        rollback, outcome = _going_back(s, step, inspection, frozenset(outcome.deleted))
    if approvals.protected(s, [*outcome.deleted, *(obj.ref for obj in inspection.rollback_hooks.deleted)]):
        return None
    if outcome.deleted and s.entry.failure.took_ownership:
        return None
    if not (step := effect.check_hooks(s, rollback, inspection.rollback_hooks)).acts:
        return None
    # Where an object cannot go back, helm still takes back the others.
    recreating = immutable.check(s, step, inspection.rollback_trial.refusals, inspection.good)
    return recreating if recreating.acts else step


def check_ordered_rollback(s: Situation, step: Step) -> Step:
    """Guards a rollback that a person has ordered. It is held where an upgrade to the same objects would be."""
    inspection = s.need(Inspect(s.key))
    adopted = frozenset(obj.ref for obj in inspection.newest if obj.adopted)
    step, outcome = _going_back(s, step, inspection, adopted)
    deleted = [*outcome.deleted, *(obj.ref for obj in inspection.rollback_hooks.deleted)]
    return guarded(
        step,
        lambda step: _takes_nothing_back(s, step, inspection.passed_on),
        lambda step: immutable.check(s, step, inspection.rollback_trial.refusals, inspection.good),
        lambda step: effect.check_hooks(s, step, inspection.rollback_hooks),
        lambda step: outcome.check_known(s, step),
        lambda step: approvals.check_objects(s, step, deleted),
        lambda step: crds.check(s, step, inspection.rollback_crd_changes),
        lambda step: outcome.check_occupant(s, step),
    )


def _going_back(s: Situation, step: Step, inspection: Inspection, spared: frozenset[Ref]) -> tuple[Step, effect.Effect]:
    """Notes on a rollback what it deletes and keeps, and whether helm does the waiting."""
    step, outcome = _dropping(s, step, inspection.newest, inspection.good, spared)
    in_helm = s.options.wait and inspection.has_post_rollback_hook
    return replace(step, waits_in_helm=in_helm, lingers=in_helm), outcome


def _takes_nothing_back(s: Situation, step: Step, passed_on: tuple[LiveObject, ...]) -> Step:
    if not passed_on:
        return step
    holder = "/".join(passed_on[0].holder or ())
    what = f"would take {listing(obj.ref for obj in passed_on)} from {holder}, which has that now"
    reason = f"{what}; choose a later revision with `gitsync rollback --to`, or revert in Git"
    return step.stopped(Action.HOLD, Code.STILL_NEEDED, reason, Wake(keys=(s.key.sibling(holder),)))


def check_marking(s: Situation, step: Step) -> Step:
    """Adds what is left to delete, for a revision that helm has finished and gitsync has not."""
    inspection = s.need(Inspect(s.key))
    step = replace(step, lingers=s.options.test and not (s.record and s.record.was_in_sync))
    step, left = leftovers.swept(s, step, inspection.earlier, {obj.ref for obj in inspection.newest})
    return left.check_known(s, step)


def may_have_older_objects(s: Situation, step: Step) -> bool:
    """Whether objects that are new in this step's revision may be older than it. Its rollback must then delete none.

    After a revision that failed and was left as it is, they may be what that one took over.
    """
    return s.options.take_ownership or bool(step.takes) or s.status is not RecordStatus.DEPLOYED


def another_fleets(s: Situation, owners: list[str]) -> Step:
    reason = f"it is marked by {listing(owners)}, of another fleet; drop it here, or orphan it there"
    return s.step(Action.CONFLICT, Code.ANOTHER_FLEET, reason)


def _dropping(
    s: Situation, step: Step, before: Iterable[LiveObject], after: Collection[Ref], spared: frozenset[Ref]
) -> tuple[Step, effect.Effect]:
    dropped = [obj for obj in before if obj.ref not in after]
    outcome = effect.of_dropping(s, dropped, spared | {obj.ref for obj in dropped if obj.kept_live}, after)
    return outcome.added_to(step), outcome


def _sound(s: Situation, step: Step, preview: Preview) -> Step:
    """Stops at ciphertext and at unknown fields in the render, and passes on its warnings."""
    findings = [
        f"{ref} is still encrypted; SOPS files are decrypted only in valuesFiles and manifests, so move it there"
        for ref in preview.encrypted
    ]
    findings += [
        f"{ref} has {listing(paths)}, which the server does not know and drops; check the spelling and indentation"
        for ref, paths in preview.unknown_fields.items()
        if ref not in preview.encrypted
    ]
    if findings:
        return s.step(Action.ERROR, Code.BAD_MANIFEST, listing(findings, 3))
    resets = (f"{reset}; to leave it, add keep: true to its entry in driftIgnore" for reset in preview.trial.resets)
    return step.warning(*resets, *preview.warnings)


def _adopting(s: Situation, step: Step, adoptions: tuple[Adoption, ...]) -> Step:
    """Lets a release take over objects that exist: with takeOwnership, from its predecessor, or if they are its own."""
    for obj in (found.obj for found in adoptions if s.identity):
        if obj.holder and not tenancy.may_bear_on(s, holder := s.of(Key(s.key.cluster, *obj.holder))):
            whose = f'{holder.key.release_name}, which is not of the tenant "{s.tenant_name}"'
            return step.stopped(Action.ERROR, Code.FAILED, f"{obj.ref} belongs to {whose}; rename it, or leave it out")
    if refused := [found.obj for found in adoptions if not _may_take(s, step, found)]:
        return _not_ours_to_take(s, step, refused)
    if others := other_fleets(s, sorted({found.obj.owner for found in adoptions if found.obj.owner})):
        return another_fleets(s, others)
    taken = tuple(found.obj.ref for found in adoptions)
    return replace(step, takes=taken, reason=f"{step.reason}; takes over {listing(taken)}") if taken else step


def _not_ours_to_take(s: Situation, step: Step, objects: list[LiveObject]) -> Step:
    """Stops a step that would take objects which it may not.

    It is a wait if their release is about to pass them on, and otherwise the error that helm would give.
    """
    staying = [obj for obj in objects if not _is_let_go(s, obj)]
    first = (staying or objects)[0]
    names = listing(obj.ref for obj in staying or objects if obj.holder == first.holder)
    holder = "/".join(first.holder or ()) or "no release"
    if staying:
        reason = f"{names} has invalid ownership metadata, as it belongs to {holder}"
        renamed = s.wanted and s.wanted.previously == holder
        cure = f"to rename that release, remove {holder} from its profile" if renamed else _HOW_TO_TAKE
        return step.stopped(Action.ERROR, Code.FAILED, f"{reason}; {cure}")
    reason = f"waits until {holder} has passed {names} on; {_HOW_TO_TAKE}"
    return step.stopped(Action.WAIT, Code.TAKEOVER, reason, Wake(keys=(s.key.sibling(holder),)))


def _is_let_go(s: Situation, obj: LiveObject) -> bool:
    """Whether the release that has the object is leaving, or is about to stop rendering it."""
    if not obj.holder:
        return False
    holder = Key(s.key.cluster, *obj.holder)
    if any(old.key == holder for old in successors.leaving(s)):
        return True
    neighbours = s.need(ReadNeighbours(s.key, s.snapshot.serial, everyone=False))
    return any(n.key == holder and obj.ref in n.stored and n.rendered and obj.ref not in n.rendered for n in neighbours)


def _may_take(s: Situation, step: Step, found: Adoption) -> bool:
    holder = found.obj.holder
    if s.options.take_ownership or holder == s.key.release:
        return True
    if found.obj.ref.is_crd and not holder and found.obj.owner:  # gitsync applied it from crds/ or manifests
        return True
    if found.obj.made_for_records and found.obj.ref.name == s.key.namespace:  # a neighbour was installed first
        return True
    if holder and step.gives and _is_let_go(s, found.obj):  # releases that swap objects would wait for each other
        return not s.of(Key(s.key.cluster, *holder)).suspended
    old = next((old for old in successors.leaving(s) if holder and old.key == Key(s.key.cluster, *holder)), None)
    return old is not None and successors.succeeds(s, old, found.holders_chart)


def _newer(s: Situation, step: Step, deleted: list[Ref], protected: list[Ref]) -> Step:
    return older_commits.check_deletion(s, step, needs_a_newer_commit=bool(protected)) if deleted or protected else step


def _same_chart(s: Situation, step: Step, deleted: list[Ref]) -> Step:
    assert s.input
    chart = s.input.chart.name
    if not s.installed or chart == (before := s.need(Inspect(s.key)).chart):
        return step
    if before == NO_CHART or (chart == NO_CHART and not deleted):  # objects move into or out of manifests
        return step
    if entries := [entry for entry in approvals.entries(s) if entry.chart == chart]:
        return approvals.approved(step, entries)
    missing = approvals.names_of(approvals.unapproved(s, deleted))
    also = f" and delete {listing(missing)}" if missing else ""
    reason = f"would replace the chart {before} with {chart}{also}"
    return step.held_for(Code.CHART_REPLACED, reason, objects=missing, chart=chart)
