"""Deletions that need no approval in themselves, and that look like a move or a rename gone wrong."""

from collections.abc import Iterable

from gitsync.base.text import listing
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.rules import approvals
from gitsync.rules.effect import Effect, holds_data
from gitsync.rules.facts import Adoption, LiveObject
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step, Wake


def check_move(s: Situation, step: Step, outcome: Effect) -> Step:
    """Guards objects that may be on their way to a release that cannot be rendered."""
    if not (outcome.deleted and outcome.unrenderable):
        return step
    wake = Wake(keys=tuple(outcome.unrenderable))
    if fetching := [key for key in wake.keys if (wanted := s.of(key).wanted) and wanted.fetching]:
        names = listing(key.release_name for key in fetching)
        reason = f"waits for the chart of {names}, which may render what this would delete"
        return step.stopped(Action.WAIT, Code.FETCHING, reason, wake)
    names = listing(key.release_name for key in wake.keys)
    why = f"while {names} cannot be rendered, and may be meant to get that; mend it first"
    return _unless_approved(s, step, outcome.deleted, why, wake)


def check_install_hooks(s: Situation, step: Step, hooks: Iterable[LiveObject], taken: Iterable[Adoption]) -> Step:
    """Guards what another release's hooks made for the objects that a new one takes over, such as a password."""
    before = next((found.obj.holder for found in taken if found.obj.taken), None)
    if s.upgrades or not before:
        return step
    why = f"to run its install hooks; if this is a rename, add previously: {'/'.join(before)}"
    return _unless_approved(s, step, (obj.ref for obj in hooks), why, Wake())


def _unless_approved(s: Situation, step: Step, deleted: Iterable[Ref], why: str, wake: Wake) -> Step:
    at_stake = approvals.names_of(filter(holds_data, deleted))
    entries = [entry for entry in approvals.entries(s) if set(entry.objects) & set(at_stake)]
    missing = tuple(name for name in at_stake if not any(name in entry.objects for entry in entries))
    if not missing:
        return approvals.approved(step, entries)
    return step.held_for(Code.PROTECTED_OBJECTS, f"would delete {listing(missing)} {why}", objects=missing).woken(wake)
