"""Changes to CRDs: another's are left alone, those that would lose data are held, and the ledger notes the rest."""

from collections.abc import Iterator
from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model import marks
from gitsync.model.codes import Code
from gitsync.model.ledger_entry import DIGEST_DIGITS, TOLERATED
from gitsync.model.manifests import Ref
from gitsync.rules import approvals, older_commits
from gitsync.rules.changes import Change, ChangeSet, Fate
from gitsync.rules.facts import CrdChange
from gitsync.rules.findings import Finding
from gitsync.rules.situation import Situation

_MOST_DIGESTS = 5  # a revert to an earlier one costs a repair that changes nothing


def sparing_those_of_others(s: Situation, changes: ChangeSet) -> ChangeSet:
    spared = [(change, whose) for change in changes.crds if (whose := _anothers(s, changes, change))]
    warnings = (Finding.warning(f"{change.ref} of crds/ is left as it is, since {whose}") for change, whose in spared)
    return changes.replacing(replace(change, fate=Fate.KEPT) for change, _ in spared).adding(findings=warnings)


def stamps(s: Situation, changes: ChangeSet) -> dict[str, str]:
    """The stamps of the CRDs that the step leaves as they are, by name, for the ledger."""
    left = (change for change in changes.crds if change.fate in (Fate.UNCHANGED, Fate.KEPT))
    return {
        change.ref.name: change.live.stamp
        if change.fate is Fate.UNCHANGED and s.options.crds == "upgrade"
        else TOLERATED + change.live.stamp
        for change in left
        if change.live
    }


def right_for(s: Situation, changes: ChangeSet) -> tuple[str, ...]:
    """The ledger's `crds_for`, once the step has applied its CRDs."""
    assert s.desired.digest
    own = s.desired.digest[:DIGEST_DIGITS]
    if any(change.fate is Fate.CHANGED for change in changes.crds):
        return (own,)
    return (*(other for other in s.memory.crds_for if other != own), own)[-_MOST_DIGESTS:] if s.memory.crds_for else ()


def accepting_those_of_neighbours(s: Situation, changes: ChangeSet) -> ChangeSet:
    """Keeps a repair from changing a CRD that is as another release wants it, or is another's.

    Of two releases with different copies of a CRD, each would otherwise undo the other's for ever.
    """
    others = (entry.crds or () for release, entry in s.cluster_state.entries.items() if release != s.key.release)
    differing = [change for change in changes.crds if change.fate is Fate.CHANGED]
    vouched_for = {crd for crds in others for crd in crds} if differing else set()
    theirs = (
        c for c in differing if (c.live and (c.ref.name, c.live.stamp) in vouched_for) or _anothers(s, changes, c)
    )
    return changes.replacing(replace(change, fate=Fate.KEPT) for change in theirs)


def would_lose_data(s: Situation, changes: ChangeSet) -> Iterator[Finding]:
    for ref, crd in ((c.ref, c.crd) for c in changes.changes if c.crd and c.fate is not Fate.KEPT):
        if versions := listing(crd.dropped_versions):
            cause = (
                f"{ref} would drop {versions}, in which objects may be stored. Migrate first: push a CRD that has both "
                f"versions and stores the new one, write each object again, and take {versions} out of "
                "status.storedVersions"
            )
            yield Finding.hold(Code.CRD_UNSAFE, cause, objects=(ref,))
        elif crd.lost_fields:
            yield from _losing_fields(s, ref, crd)
        elif crd.narrowed and s.mode.offline:
            cure = "a plan against the clusters tells whether any object uses that"
            yield Finding.warning(f"{ref} drops or retypes {listing(crd.narrowed)}", cure)


def _anothers(s: Situation, changes: ChangeSet, change: Change) -> str | None:
    if not (change.crd and change.live):
        return None
    heirs = (other.heir.release for other in changes.changes if other.heir and other.ref == change.ref)
    if holder := next(heirs, change.crd.held_by):
        return f"the release {'/'.join(holder)} has it in its manifest"
    if s.observed.other_fleets([change.live.owner]):
        return f"{change.live.owner}, of another fleet, has marked it; to take it, remove its annotation {marks.OWNER}"
    return None


def _losing_fields(s: Situation, ref: Ref, crd: CrdChange) -> Iterator[Finding]:
    if not (entries := [entry for entry in approvals.entries(s) if ref.name in entry.crd_changes]):
        cause = f"{ref} would drop or retype {listing(crd.lost_fields)}, used by {listing(crd.used_by)}"
        yield approvals.asking(s, Code.CRD_UNSAFE, cause, crd_changes=(ref.name,))
    yield from approvals.used(entries)
    yield from older_commits.check_deletion(s)
