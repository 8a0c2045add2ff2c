"""The steps that follow helm: deleting what its revision has dropped, and marking that revision as in sync.

Helm deletes nothing itself. Before it acts, the ledger gets the UIDs of the objects that the step is to delete. Once it
has succeeded they are judged again, here, since a hook can take long and gitsync can have died meanwhile.
"""

from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model.cluster_state import RecordStatus
from gitsync.model.codes import Code
from gitsync.rules import deletion_guards, fates, protection, removal
from gitsync.rules.changes import ChangeSet, CompareWanted
from gitsync.rules.needs import Inspect
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Finish, Prune, Step


def due(s: Situation) -> Step | None:
    """The `Prune` step, or what blocks it, if the newest revision has dropped objects that still exist.

    It is for a revision that is not ready yet, or is a rollback. For any other, `Finish` deletes them.
    """
    pruning, record = s.memory.pruning, s.record
    if not (pruning and record and record.version == pruning.revision and record.status is RecordStatus.DEPLOYED):
        return None
    has_gone_back = not record.by_gitsync and (s.failure or s.controls.rollback)
    if not (s.up_to_date or has_gone_back):  # the next change may want the objects back, and decides
        return None
    if not (objects := fates.still_to_delete(s)):
        return None
    reason = f"revision {record.version} has dropped {listing(obj.ref for obj in objects)}"
    return _checked(s, s.step(Prune, Code.PRUNE, reason), _dropped(s))


def check_finish(s: Situation, step: Finish) -> Step:
    """Adds what is left to delete. Once a revision is marked, nothing remembers the objects of those before it."""
    changes = fates.with_leftovers(s, _dropped(s), {obj.ref for obj in s.need(Inspect(s.key)).newest})
    return _checked(s, replace(step, lingers=s.options.test and not (s.record and s.record.was_in_sync)), changes)


def _dropped(s: Situation) -> ChangeSet:
    objects, coming = fates.still_to_delete(s), s.known(CompareWanted(s.key))
    spared = {obj.ref for obj in objects if obj.kept_live} | {c.ref for c in (coming.changes if coming else ())}
    return fates.with_dropped(s, ChangeSet(), objects, spared, [obj.ref for obj in s.need(Inspect(s.key)).newest])


def _checked(s: Situation, step: Step, changes: ChangeSet) -> Step:
    """Applies again those guards of `deploy.check` that are about deletions."""
    is_gits = s.up_to_date and s.record and s.record.by_gitsync  # what a rollback drops is plainly removed
    return step.making(changes).guarded_by(
        changes.warnings,
        removal.of_objects(s, changes, [obj.ref for obj in s.need(Inspect(s.key)).newest]) if is_gits else (),
        deletion_guards.neighbour_is_unknown(s, changes),
        protection.dependents_are_unknown(s, changes.lost),
        protection.unapproved_losses(s, changes),
        deletion_guards.may_be_a_botched_move(s, changes),
        deletion_guards.another_must_leave_first(s, changes),
    )
