"""Objects that only failed or interrupted revisions had. They go once a later one is in sync, and need no approval."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model.manifests import Ref
from gitsync.rules import effect
from gitsync.rules.facts import LiveObject
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


def swept(
    s: Situation, step: Step, objects: Iterable[LiveObject], wanted: Collection[Ref]
) -> tuple[Step, effect.Effect]:
    """Adds to the step the deletion of those `objects` that are not `wanted`, and a warning for each that stays.

    The effect has yet to be asked whether it is known.
    """
    left = [obj for obj in objects if obj.ref not in wanted]
    reasons = {obj.ref: why for obj in left if (why := _why_it_stays(s, obj))}
    outcome = effect.of_dropping(s, left, reasons, wanted)
    reasons |= {handover.ref: "another release needs it" for handover in outcome.given}
    if outcome.unrenderable:
        why = "a release that cannot be rendered may need it"
        reasons |= {ref: why for ref in outcome.deleted if effect.holds_data(ref)}
    outcome.kept += reasons
    outcome.deleted = [ref for ref in outcome.deleted if ref not in reasons]
    step = outcome.added_to(step)
    if outcome.deleted:
        step = replace(step, reason=f"{step.reason}; deletes {listing(outcome.deleted)}, left by an earlier revision")
    unexpected = (obj.ref for obj in left if obj.ref in reasons and not obj.taken and not _kept_on_purpose(obj))
    warnings = (f"{ref} is left by an earlier revision, and stays, as {reasons[ref]}" for ref in unexpected)
    return step.warning(*warnings), outcome


def _why_it_stays(s: Situation, obj: LiveObject) -> str | None:
    if obj.kept_live or obj.kept_stored:
        return "its resource policy keeps it"
    if effect.is_protected(s.snapshot.fleet, obj.ref):
        return "it is protected; delete it by hand if nothing needs it"
    if obj.adopted or not obj.holder:
        return "that revision did not make it; delete it by hand if nothing needs it"
    return None


def _kept_on_purpose(obj: LiveObject) -> bool:
    return obj.in_last_good and (obj.kept_live or obj.kept_stored)
