"""Where a release stands on one cluster, as far as its wave and the later ones need to know."""

from dataclasses import dataclass

from gitsync.model.candidate import Trial, Withdrawal
from gitsync.model.cluster_state import Trouble
from gitsync.model.ledger_entry import NO_ENTRY
from gitsync.model.snapshot import wave_of
from gitsync.rules import stages, trials
from gitsync.rules.facts import Stop
from gitsync.rules.situation import Situation
from gitsync.rules.unwanted import left_running

_STOPS = {
    Withdrawal.FAILED: Stop.FAILED,
    Withdrawal.ROLLED_BACK: Stop.ROLLED_BACK,
    Withdrawal.REVERTED: Stop.REVERTED,
}


@dataclass(frozen=True, slots=True)
class Standing:
    """What other keys need to know of one key. Its digests are `candidate_digest`s."""

    trouble: Trouble | None = None
    last_seen_with: frozenset[str | None] | None = None  # in trouble: what it had got, unless it has never been read
    halted: Stop | None = None  # by a person
    busy: bool = False
    gone_since: float | None = None  # None while it is still to be uninstalled

    # Of what the newest commit wants:
    newest: str | None = None
    synced_since: float | None = None  # None unless it is in sync
    failed: bool = False  # a step has failed on it
    unreadable: bool = False  # it cannot be resolved

    # Of what it runs:
    runs: str | None = None
    runs_since: float = 0
    unhealthy: str | None = None  # as its cluster's writer has noted, like the next two
    breach: str | None = None
    unanswered: str | None = None
    # While its cluster's writer has yet to vouch for it: the clusters at whose soak's end it will.
    soaks_with: tuple[str, ...] = ()

    # Of other candidates:
    trials: tuple[Trial, ...] = ()
    last_good: str | None = None
    last_failed: str | None = None
    stuck: str | None = None

    @property
    def stopped(self) -> Stop | None:
        return self.halted or (Stop.FAILED if self.failed or self.unreadable else None)

    def since(self, digest: str | None, *, is_older: bool) -> float | None:
        """Since when it has been in sync with a candidate, if it is."""
        if is_older:
            return self.runs_since if digest and digest == self.runs else None
        return self.synced_since

    def withdrawal(self, digest: str | None) -> Stop | None:
        trial = trials.of(self.trials, digest)
        if trial and trial.withdrawn:
            return _STOPS[trial.withdrawn]
        return Stop.FAILED if digest and digest == self.last_failed else None


def standing(s: Situation) -> Standing:
    newest = s.wanted.candidate_digest if s.wanted else None
    if s.observed.trouble:
        return Standing(s.observed.trouble, _last_seen_with(s), newest=newest)
    leaving = s.record and s.observed.owner and not s.wanted and not left_running(s.snapshot, s.key, s.history)
    noted, is_unfinished, runs = trials.soak_noted(s), is_soaking(s), trials.running_digest(s)
    since = max(s.record.since, noted.healthy_since if noted else 0) if s.record else 0
    wave, access = trials.own_wave(s), s.observed.access
    is_vouched_for = access.writing_since or access.other_holder or (wave and wave.checks)
    return Standing(
        halted=_halted(s),
        busy=s.under_way,
        gone_since=None if leaving else s.memory.gone_at or 0,
        newest=newest,
        synced_since=since if s.in_sync else None,
        failed=s.failure is not None,
        unreadable=bool(s.wanted and s.wanted.problem and not s.wanted.fetching),
        runs=runs,
        runs_since=since,
        unhealthy=noted.unhealthy if noted and (is_unfinished or has_later_waves(s)) else None,
        breach=noted.breach if noted else None,
        unanswered=noted.unanswered if noted else None,
        soaks_with=stages.own(s).clusters if is_unfinished and is_vouched_for else (),
        trials=trials.as_they_stand(s, noted),
        last_good=trials.last_good_digest(s),
        last_failed=trials.failed_digest(s),
        stuck=s.memory.stuck,
    )


def _last_seen_with(s: Situation) -> frozenset[str | None] | None:
    state = s.cluster_state
    if not state.was_read:
        return None
    noted, history = state.entries.get(s.key.release, NO_ENTRY).trials, state.histories.get(s.key.release, ())
    last = (*(record.candidate_digest for record in history[-1:]), *(trial.digest for trial in noted[-1:]))
    return frozenset((*last, *(trial.digest for trial in noted if trial.withdrawn)))


def _halted(s: Situation) -> Stop | None:
    if s.desired.suspended_in_git:
        return Stop.SUSPENDED
    return Stop.ROLLED_BACK if s.controls.rollback else Stop.PAUSED if s.controls.pause else None


def has_later_waves(s: Situation) -> bool:
    """Whether it is in a wave on whose health another cluster may wait."""
    if not (s.wanted and s.wanted.rollout and s.options.wait):
        return False
    number = wave_of(s.wanted.rollout, s.cluster)
    if number == len(s.wanted.rollout):
        return False
    return any(s.snapshot.waves(s.wanted.rollout, s.wanted.profile, s.key.release)[number + 1 :])


def is_soaking(s: Situation) -> bool:
    """Whether it is in a wave that soaks, and what it runs has not been vouched for at the end of that."""
    wave = trials.own_wave(s) if s.wanted and s.wanted.rollout else None
    if not (wave and wave.soak and s.record) or ((noted := trials.soak_noted(s)) and noted.passed):
        return False
    if s.in_sync:
        return True
    trial = trials.of(s.memory.trials, trials.running_digest(s))  # a newer candidate is wanted, and has to wait
    return bool(trial and s.record.was_in_sync and not (trial.passed or trial.withdrawn))
