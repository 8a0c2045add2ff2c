"""How each candidate has fared on one cluster: the ledger's trials, with what the records and controls add to them.

Only a release with a rollout, or under a gate that asks for approval, has trials. Other keys read them from here, so
they learn of a failure or a revert before the ledger has it.

A candidate passes by its digests: it is built for the earlier waves' clusters, and looked up in their trials. So a
change to a variable cannot ride on an old pass, and a commit for production alone needs no new soak.
"""

from collections.abc import Collection, Iterator, Sequence

from gitsync.model.candidate import Trial, Withdrawal, short_digest
from gitsync.model.cluster_state import RecordStatus
from gitsync.model.ledger_entry import Soak
from gitsync.model.schema import Wave
from gitsync.model.snapshot import Key, ReleaseId, Snapshot, Wanted, wave_of
from gitsync.rules import revisions
from gitsync.rules.situation import Situation


def is_staged(s: Situation) -> bool:
    """Whether its clusters may run different candidates."""
    return bool(s.wanted and (s.wanted.rollout or _is_gated(s.snapshot, s.key.release)))


def own_wave(s: Situation) -> Wave | None:
    """The wave that its cluster is in, if any."""
    rollout = s.wanted.rollout if s.wanted else ()
    return next(iter(rollout[wave_of(rollout, s.cluster) :]), None)


def vouches_for_others(snapshot: Snapshot, key: Key, wanted: Wanted) -> bool:
    """Whether other clusters may get a candidate because it has passed on this one."""
    if wanted.rollout:
        later = snapshot.waves(wanted.rollout, wanted.profile, key.release)
        if any(later[wave_of(wanted.rollout, snapshot.clusters[key.cluster]) + 1 :]):
            return True
    labels = snapshot.clusters[key.cluster].all_labels
    gates = [gate for gate in snapshot.fleet.gates if gate.approve and gate.names(key.release)]
    return any(not gate.clusters.matches(labels) for gate in gates)


def keys_that_vouch_for(snapshot: Snapshot, changed: Collection[Key]) -> Iterator[Key]:
    """A change to a later wave alone is a new candidate too, which the earlier ones have to note."""
    for release in {key.release for key in changed}:
        is_gated = _is_gated(snapshot, release)
        for claims in snapshot.releases.get(release, ()):
            if claims and (is_gated or next(iter(claims.values())).rollout):
                keys = (Key(cluster, *release) for cluster in claims)
                yield from (key for key in keys if vouches_for_others(snapshot, key, claims[key.cluster]))


def running_digest(s: Situation) -> str | None:
    """Of its newest revision, if that has been in sync, or is gitsync's own rollback to one that has."""
    record = s.record
    if s.wanted and s.in_sync:  # a stored record may have valuesFrom in its only digest
        return s.wanted.candidate_digest
    if not (record and record.status is RecordStatus.DEPLOYED and record.marked and record.marked == record.revision):
        return None
    return record.candidate_digest if record.by_gitsync or s.memory.rollback == record.version else None


def last_good_digest(s: Situation) -> str | None:
    """As `running_digest`, but also while a later revision is under way or has failed."""
    good = (record for record in reversed(s.history) if record.marked and record.marked == record.revision)
    return running_digest(s) or next((record.candidate_digest for record in good), None)


def of(trials: Sequence[Trial], digest: str | None) -> Trial | None:
    """The newest with this digest."""
    return next((trial for trial in reversed(trials) if trial.digest == digest), None)


def last_good(s: Situation) -> Trial | None:
    return of(s.memory.trials, last_good_digest(s)) if s.memory.trials else None


def runs_the_commit(s: Situation, commit: str) -> bool:
    """Whether it runs an older candidate of this commit, and is to get no other but the newest."""
    trial = of(s.memory.trials, running_digest(s))
    commits = (trial.candidate.commit, *dict(trial.candidate.commits).values()) if trial else ()
    return any(one.startswith(commit[: len(one)]) for one in commits) and not s.following


def soak_noted(s: Situation) -> Soak | None:
    """What the ledger says of the soak of the newest revision."""
    noted = s.memory.soak
    return noted if noted and s.record and noted.revision == s.record.version else None


def failed_digest(s: Situation) -> str | None:
    """Of the last attempt, if that has failed and was at another candidate than the last good one."""
    if not (failure := s.memory.failure) or failure.ordered:
        return None
    failed = (record.candidate_digest for record in s.history if record.version == failure.revision)
    digest = next(failed, None) or short_digest(failure.attempt)
    return digest if digest != last_good_digest(s) else None


def as_they_stand(s: Situation, soak: Soak | None) -> tuple[Trial, ...]:
    """The ledger's trials, brought up to date by the records and controls. `soak` is the newest revision's note."""
    if not s.memory.trials:
        return ()
    runs, withdrawn, wave = running_digest(s), dict(_withdrawals(s, soak)), own_wave(s)
    has_soaked = bool(soak and soak.passed) if wave and wave.soak else not (soak and soak.unhealthy)

    def as_it_stands(trial: Trial) -> Trial:
        now = {"withdrawn": withdrawn.get(trial.digest, trial.withdrawn)}
        if trial.digest != runs:
            return trial if trial.withdrawn == now["withdrawn"] else trial.model_copy(update=now)
        if s.in_sync:
            now = {"withdrawn": withdrawn.get(trial.digest)}
        return trial.model_copy(update=now | {"ran": True, "passed": trial.passed or has_soaked})

    return tuple(map(as_it_stands, s.memory.trials))


def was_taken_back(s: Situation) -> bool:
    """Whether it has run what is wanted, and a person has since promoted an older candidate in its place."""
    digests = [trial.digest for trial in s.memory.trials]
    wanted, good = of(s.memory.trials, s.wanted.candidate_digest if s.wanted else None), last_good(s)
    if not (wanted and good and good.promoted and wanted.withdrawn is Withdrawal.ROLLED_BACK):
        return False
    return digests.index(wanted.digest) < digests.index(good.digest)


def _is_gated(snapshot: Snapshot, release: ReleaseId) -> bool:
    return any(gate.approve and gate.names(release) for gate in snapshot.fleet.gates)


def _withdrawals(s: Situation, soak: Soak | None) -> Iterator[tuple[str | None, Withdrawal]]:
    """By digest. Of two for one digest, the later counts."""
    yield from ((digest, Withdrawal.REVERTED) for digest in _reverted(s.at_the_newest))
    yield from ((digest, Withdrawal.ROLLED_BACK) for digest in _rolled_back(s))
    yield failed_digest(s), Withdrawal.FAILED
    if soak and soak.breach:
        yield running_digest(s), Withdrawal.FAILED


def _reverted(s: Situation) -> Iterator[str]:
    """The candidates that came after one to which Git has gone back."""
    trials, newest = s.memory.trials, s.wanted.candidate_digest if s.wanted else None
    earlier = of(trials, newest)
    if earlier and earlier.ran and not earlier.withdrawn:
        yield from (trial.digest for trial in trials[trials.index(earlier) :] if trial.digest != newest)
    elif not earlier and revisions.is_a_revert(s.history, s.desired.digest):  # to what ran before the first trial
        yield from (trial.digest for trial in trials)


def _rolled_back(s: Situation) -> set[str | None]:
    """The candidates that were in sync after the revision to which it has gone back, or has been ordered back."""
    order, record = s.controls.rollback, s.record
    target = order.revision if order else record and record.revision
    if not (target and record) or (record.by_gitsync and not order):
        return set()
    kept = {old.candidate_digest for old in s.history if old.version == target}
    return {old.candidate_digest for old in s.history if old.version > target and old.was_in_sync} - kept
