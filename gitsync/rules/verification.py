"""For `plan`: tries the rest of a step's writes, and says why `sync` might still do something else."""

from collections.abc import Iterator
from dataclasses import replace

from gitsync.model.codes import Action, Code
from gitsync.objects import refusals
from gitsync.objects.refusals import Ground
from gitsync.rules import gates, immutable, refused_writes
from gitsync.rules.changes import ChangeSet, CompareWanted, Fate, TryWrites
from gitsync.rules.findings import Finding, Severity
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Blocked, Deploy, Finish, Orphan, RepairDrift, Rollback, Step

_NO_RIGHT = "gitsync has no right to dry-run its writes"
_AFTER_ANOTHER_STEP = "the answer depends on an earlier step"
_MAY_NOT_LAST = "what the server refuses now, it may accept when the step is taken"
_BEHIND_ANOTHER_RELEASE = (
    Code.DEPENDENCY,
    Code.DEPENDANT,
    Code.TAKEOVER,
    Code.SUCCESSOR,
    Code.FINALIZER,
    Code.NEIGHBOUR_UNKNOWN,
)


def verified(s: Situation, step: Step) -> Step:
    """The step once all its writes have been tried, with an `UNVERIFIED` finding for each reason to doubt it."""
    becomes = step.then or step
    if not becomes.acts:
        return step
    if s.mode.follows_a_step or step.code in _BEHIND_ANOTHER_RELEASE:
        return step.noting(Finding.unverified(_AFTER_ANOTHER_STEP))
    refused = _other_refusals(s, becomes)
    if step.action in (becomes.action, Action.WAIT) and not isinstance(becomes, Rollback):  # a step follows that anyhow
        checked = becomes.guarded_by(refused_writes.would_fail(s, becomes.changes, refused, becomes.action))
        step = replace(step, delayed=checked) if isinstance(step, Blocked) and checked.acts else checked
    return step.noting(*map(Finding.unverified, _doubts(s, step, refused)))


def _other_refusals(s: Situation, step: Step) -> list[Finding]:
    """The refusals that no guard has judged: of deletions, of marks, and of a repair."""
    changes = step.changes
    if isinstance(step, RepairDrift):
        return [
            replace(r, ground=Ground.INVALID) if r.ground is Ground.IMMUTABLE else r
            for r in refused_writes.all_of(changes)
        ]
    if not (s.record and s.observed.inspection):
        return []
    going = (c.live for c in changes.changes if c.live and (c.fate is Fate.DELETED or c.is_cleared_first))
    marked = (obj for obj in s.observed.inspection.newest if isinstance(step, Finish | Orphan) and not obj.taken)
    return list(s.need(TryWrites(s.key, tuple(going), None if isinstance(step, Deploy) else tuple(marked))))


def _doubts(s: Situation, step: Step, other_refusals: list[Finding]) -> Iterator[str]:
    """There are none if dry runs have tried all that it writes, on the cluster as it will be when the step is taken."""
    becomes = step.then or step
    changes, refused = becomes.changes, [*refused_writes.all_of(becomes.changes), *other_refusals]
    if s.record and s.record.kept_in:
        yield "moving its records is not tried"
    elif isinstance(becomes, Deploy) and (gates.pending_dependencies(s) or gates.behind_a_takeover(s)):
        yield _AFTER_ANOTHER_STEP  # an error hides that it would wait
    elif isinstance(becomes, Deploy) and not s.known(CompareWanted(s.key)):
        yield "it is not rendered until its turn has come"
    elif any(refusal.ground is Ground.NO_RIGHT for refusal in refused):
        yield _NO_RIGHT
    elif step.action is not Action.ERROR:  # one refusal that is certain settles it
        yield from (found.cause for found in changes.findings if found.severity is Severity.UNVERIFIED)
        if _may_not_last(becomes, changes, refused):
            yield _MAY_NOT_LAST
        written = [change.ref for change in changes.changes if change.fate not in (Fate.UNCHANGED, Fate.KEPT)]
        for other in (other for other in changes.influences if any(refusals.bears_on(other, ref) for ref in written)):
            yield f"its own change to a {other.kind} can alter what the server accepts"
        if any(refusal.ground in refused_writes.MISSING for refusal in refused):
            yield _AFTER_ANOTHER_STEP
        if changes.having(Fate.PASSED_ON):
            yield "passing an object to another release is not tried"


def _may_not_last(step: Step, changes: ChangeSet, refused: list[Finding]) -> bool:
    if isinstance(step, Rollback):
        return len(refused) > len(changes.recreated)
    immutables = (c for c in changes.changes if c.refusal and c.refusal.ground is Ground.IMMUTABLE)
    is_lifted = any(refused_writes.lifted_by_the_step(changes, refusal) for refusal in refused)
    return is_lifted or any(immutable.may_pass(changes, change) for change in immutables)
