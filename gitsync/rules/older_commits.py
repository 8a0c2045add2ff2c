"""Keeps an older commit from deleting what a newer one made."""

from collections.abc import Iterator

from gitsync.model.cluster_state import LastCommit
from gitsync.model.codes import Code
from gitsync.rules import approvals
from gitsync.rules.changes import ChangeSet
from gitsync.rules.facts import Ancestry
from gitsync.rules.findings import Finding, Wake
from gitsync.rules.needs import CompareCommits
from gitsync.rules.situation import Situation


def last_commit(s: Situation) -> LastCommit | None:
    """What the ledger says, or else the commit of the revision that gitsync made last."""
    if s.cluster_state.last_commit:
        return s.cluster_state.last_commit
    records = (record for history in s.cluster_state.histories.values() for record in history)
    ours = (r for r in records if r.commit and r.by_gitsync and r.fleet == s.snapshot.fleet.name)
    newest = max(ours, key=lambda record: (record.since, record.resource_version), default=None)
    return LastCommit(newest.commit) if newest and newest.commit else None


def ancestry(s: Situation) -> tuple[Ancestry, str]:
    """How the commit in use stands to the one that the cluster last got, and which that is."""
    last = last_commit(s)
    if last is None:
        return Ancestry.FOLLOWS, ""
    if s.snapshot.commit.startswith(last.commit):  # a label holds only 40 digits
        return (Ancestry.UNKNOWN, last.unrelated_to) if last.unrelated_to else (Ancestry.FOLLOWS, last.commit)
    return s.need(CompareCommits(s.snapshot.commit, last.commit)), last.commit


def to_remember(s: Situation) -> LastCommit:
    """What the ledger should say once this commit has been at work. An older commit does not move it back."""
    order, other = ancestry(s)
    if order is Ancestry.OLDER:
        return s.cluster_state.last_commit or LastCommit(other)
    return LastCommit(s.snapshot.commit, other if order is Ancestry.UNKNOWN else None)


def deletes_newer_things(s: Situation, changes: ChangeSet) -> Iterator[Finding]:
    """Guards the deletions of any step but an uninstall."""
    protected = approvals.protected(s, changes.lost)
    if changes.deleted or protected:
        yield from check_deletion(s, needs_a_newer_commit=bool(protected))


def check_deletion(s: Situation, *, needs_a_newer_commit: bool) -> Iterator[Finding]:
    """Holds an uninstall or a protected deletion of an older commit, and warns of any other that may be older."""
    order, other = ancestry(s)
    is_promoted = s.controls.promotion and s.controls.promotion.commit == s.snapshot.commit
    what = f"deletes objects, and the commit {s.snapshot.commit[:12]}"
    if order is Ancestry.OLDER and needs_a_newer_commit and not is_promoted:
        yield _hold(s, other, "so it may not delete this without `gitsync promote`, whatever it approves")
    elif order is Ancestry.OLDER:
        yield Finding.warning(f"{what} is older than {other[:12]}")
    elif order is Ancestry.UNKNOWN:
        cause = f"{what} is not known to follow {other[:12]}, which the cluster had"
        yield Finding.warning(cause, "check that this clone is whole and up to date")


def behind_the_last_holder(s: Situation) -> Finding | None:
    """Holds every step of a standby that has taken over with an older commit. It may follow the wrong ref."""
    if not s.cluster_state.stood_by or s.mode.forecast:
        return None
    order, other = ancestry(s)
    return _hold(s, other, "so this standby changes nothing") if order is Ancestry.OLDER else None


def _hold(s: Situation, newer: str, consequence: str) -> Finding:
    cause = (
        f"the commit {s.snapshot.commit[:12]} is older than {newer[:12]}, which the cluster already has, {consequence}"
    )
    return Finding.hold(Code.OLDER_COMMIT, cause, "check the ref, or push a new commit", wake=Wake(commit=True))
