"""Changes to CRDs that exist: those that are another's, and those that would lose data."""

from collections.abc import Iterable
from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model import marks
from gitsync.model.codes import Action, Code
from gitsync.rules import approvals, older_commits
from gitsync.rules.facts import CrdChange
from gitsync.rules.situation import Situation
from gitsync.rules.states import other_fleets
from gitsync.rules.steps import Step


def check(s: Situation, step: Step, changes: Iterable[CrdChange]) -> Step:
    for change in changes:
        if change.in_folder and (whose := _anothers(s, step, change)):
            step = replace(step, spared_crds=(*step.spared_crds, change.ref))
            step = step.warning(f"{change.ref} of crds/ is left as it is, since {whose}")
        elif change.dropped_versions:
            return step.stopped(Action.HOLD, Code.CRD_UNSAFE, _how_to_migrate(change))
        elif change.lost_fields and not (step := _losing_fields(s, step, change)).acts:
            break
        elif change.narrowed and s.mode.offline and not change.lost_fields:
            finding = f"{change.ref} drops or retypes {listing(change.narrowed)}"
            step = step.warning(f"{finding}; a plan against the clusters tells whether any object uses that")
    return step


def _anothers(s: Situation, step: Step, change: CrdChange) -> str | None:
    heirs = (handover.to.release for handover in step.gives if handover.ref == change.ref)
    if holder := next(heirs, change.held_by):
        return f"the release {'/'.join(holder)} has it in its manifest"
    if change.owner and other_fleets(s, [change.owner]):
        return f"{change.owner}, of another fleet, has marked it; to take it, remove its annotation {marks.OWNER}"
    return None


def _how_to_migrate(change: CrdChange) -> str:
    versions = listing(change.dropped_versions)
    return (
        f"{change.ref} would drop {versions}, in which objects may be stored. Migrate first: push a CRD that has both "
        f"versions and stores the new one, write each object again, and take {versions} out of status.storedVersions"
    )


def _losing_fields(s: Situation, step: Step, change: CrdChange) -> Step:
    finding = f"{change.ref} would drop or retype {listing(change.lost_fields)}, used by {listing(change.used_by)}"
    if entries := [entry for entry in approvals.entries(s) if change.ref.name in entry.crd_changes]:
        return older_commits.check_deletion(s, approvals.approved(step, entries), needs_a_newer_commit=True)
    return step.held_for(Code.CRD_UNSAFE, finding, crd_changes=(change.ref.name,))
