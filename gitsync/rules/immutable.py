"""Changes that the server refuses to make in place."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from gitsync.base.messages import IMMUTABLE
from gitsync.base.text import listing
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.objects.hiding import masked_path
from gitsync.rules import approvals, effect, older_commits
from gitsync.rules.facts import LiveObject, Refusal
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


def check(s: Situation, step: Step, refusals: Iterable[Refusal], own: Collection[Ref]) -> Step:
    """Has objects made again where `recreate` says so, and holds the step for any other. `own` is what it renders."""
    step = _making_way(s, step, [refusal for refusal in refusals if refusal.in_the_way])
    refused = [refusal for refusal in refusals if not refusal.in_the_way]
    if stuck := [refusal.reason for refusal in refused if not refusal.immutable]:
        reason = f"cannot take over in place: {listing(stuck)}; render that as it is, or delete the object and push"
        return step.stopped(Action.HOLD, Code.IMMUTABLE, reason)
    left_to_helm = [r for r in refused if r.may_pass and not _is_covered(s, r.obj.ref) and not _has_been_tried(s)]
    step = step.warning(*(f"{r.reason}; unless a hook or CRD changes that, the upgrade fails" for r in left_to_helm))
    if not (refused := [refusal for refusal in refused if refusal not in left_to_helm]):
        return step
    for refusal in refused:
        outcome = effect.of_dropping(s, [replace(refusal.obj, taken=False)], (), own)
        if obstacle := refusal.obstacle or _needed_elsewhere(outcome):
            reason = f"{refusal.reason}, and it cannot be made again, as {obstacle}; undo that, or delete it by hand"
            return step.stopped(Action.HOLD, Code.IMMUTABLE, reason)
        if not (step := outcome.check_known(s, step)).acts:
            return step
    return _recreating(s, step, refused)


def _making_way(s: Situation, step: Step, refusals: list[Refusal]) -> Step:
    for refusal in refusals:
        where = listing(masked_path(path) if s.has_secrets else path for path in refusal.in_the_way)
        step = step.warning(f"{refusal.obj.ref} loses what no manifest sets in {where}, since {refusal.reason}")
    return replace(step, makes_way=tuple((refusal.obj.ref, refusal.in_the_way) for refusal in refusals))


def _recreating(s: Situation, step: Step, refused: list[Refusal]) -> Step:
    refs = [refusal.obj.ref for refusal in refused]
    precious = approvals.names_of(r.obj.ref for r in refused if _is_precious(s, r.obj))
    entries = [entry for entry in approvals.entries(s) if {*entry.recreate, *entry.objects} & {*map(str, refs)}]
    unapproved = [name for name in precious if not any(name in entry.objects for entry in entries)]
    if missing := [r for r in refused if not _is_covered(s, r.obj.ref) or str(r.obj.ref) in unapproved]:
        names = approvals.names_of(refusal.obj.ref for refusal in missing)
        loss = ", which loses what is in it" if unapproved else ""
        reason = f"{listing((r.reason for r in missing), 3)}; undo that, or have it deleted and made again{loss}"
        return step.held_for(Code.IMMUTABLE, reason, recreate=names, objects=tuple(unapproved))
    step = replace(
        approvals.approved(step, entries),
        reason=f"{step.reason}; deletes {listing(refs)} and makes it again, for an immutable field",
        recreates=tuple(refusal.obj for refusal in refused),
        takes=tuple(ref for ref in step.takes if ref not in refs),
    )
    return older_commits.check_deletion(s, step, needs_a_newer_commit=bool(precious))


def _is_covered(s: Situation, ref: Ref) -> bool:
    always = any(fnmatchcase(str(ref) if "/" in glob else ref.kind, glob) for glob in s.options.recreate)
    return always or any(str(ref) in entry.recreate for entry in approvals.entries(s))


def _is_precious(s: Situation, obj: LiveObject) -> bool:
    """Whether recreating it also needs an approval under `objects`.

    A StatefulSet leaves its pods and claims running, so only an entry in `protect` makes it precious here.
    """
    protects = effect.is_listed if obj.ref.is_stateful_set else effect.is_protected
    return obj.kept_live or protects(s.snapshot.fleet, obj.ref)


def _has_been_tried(s: Situation) -> bool:
    return bool(s.failure and IMMUTABLE.search(s.failure.message))


def _needed_elsewhere(outcome: effect.Effect) -> str | None:
    if outcome.given:
        return f"{outcome.given[0].to.release_name} needs it too"
    return "releases have objects in it" if outcome.kept or outcome.occupant else None
