"""Keeps an older commit from deleting what a newer one made."""

from gitsync.model.cluster_state import LastCommit
from gitsync.model.codes import Action, Code
from gitsync.rules.facts import Ancestry
from gitsync.rules.needs import CompareCommits
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step, Wake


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


def check_deletion(s: Situation, step: Step, *, needs_a_newer_commit: bool) -> Step:
    """Holds an uninstall or a protected deletion of an older commit, and warns of any other that may be older."""
    order, other = ancestry(s)
    is_promoted = s.promotion and s.promotion.commit == s.snapshot.commit
    if order is Ancestry.OLDER and needs_a_newer_commit and not is_promoted:
        consequence = "so it may not delete this without `gitsync promote`, whatever it approves"
        return _hold(s, step, other, consequence)
    if order is Ancestry.OLDER:
        return step.warning(f"deletes objects, and the commit {s.snapshot.commit[:12]} is older than {other[:12]}")
    if order is Ancestry.UNKNOWN:
        return step.warning(
            f"deletes objects, and the commit {s.snapshot.commit[:12]} is not known to follow {other[:12]}, which "
            "the cluster had; check that this clone is whole and up to date"
        )
    return step


def behind_the_last_holder(s: Situation, step: Step) -> Step | None:
    """Holds every step of a standby that has taken over with an older commit. It may follow the wrong ref."""
    if not s.cluster_state.stood_by or s.mode.forecast:
        return None
    order, other = ancestry(s)
    return _hold(s, step, other, "so this standby changes nothing") if order is Ancestry.OLDER else None


def _hold(s: Situation, step: Step, newer: str, consequence: str) -> Step:
    reason = (
        f"the commit {s.snapshot.commit[:12]} is older than {newer[:12]}, which the cluster already has, "
        f"{consequence}; check the ref, or push a new commit"
    )
    return step.stopped(Action.HOLD, Code.OLDER_COMMIT, reason, Wake(commit=True))
