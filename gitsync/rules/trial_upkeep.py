"""What the ledger notes of the candidates that a key gets."""

from gitsync.model.candidate import Trial, Withdrawal
from gitsync.model.codes import Action, Code
from gitsync.model.control import ControlKind
from gitsync.model.ledger_entry import LedgerEntry
from gitsync.rules import candidates, stages, trials, waves
from gitsync.rules.desired import Why
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Blocked, Deploy, Step

# All releases of a cluster share one ConfigMap, so each gets its part of these.
_MOST_TRIALS, _MOST_MISSED = 1500, 10_000
_FEWEST, _MOST = 3, 25  # trials of one release; the fewest where no other cluster rests on them
_WITH_MISSED = 2  # only the last trials keep those names
# A key that waits for one of these is still on its way to its candidate.
_PASSING = (
    Code.NOT_READY, Code.PENDING, Code.MAX_PARALLEL, Code.MAX_WAITING, Code.FETCHING, Code.CONNECTING, Code.COUNTING,
    Code.LEASE_HELD, Code.DEPENDENCY, Code.TAKEOVER,
)  # fmt: skip
_BY_A_PERSON = (Code.PAUSED, Code.SUSPENDED)


def noted(s: Situation, entry: LedgerEntry, step: Step | None) -> LedgerEntry:
    """The entry with its trials, as they are before the step is carried out."""
    if not s.wanted:
        return entry
    if s.mode.offline or not trials.is_staged(s):
        return _with(entry, trials=(), stuck=None, held_promotion=None)
    found = trials.as_they_stand(s, trials.soak_noted(s))
    if isinstance(step, Deploy):
        found = _with_one_that_begins(s, found)
    elif s.in_sync:
        found = _with_what_it_runs(s, found)
    found = _trimmed(s, _with_those_that_miss_it(s, found, is_beginning=isinstance(step, Deploy)))
    if s.in_sync or isinstance(step, Deploy):
        return _with(entry, trials=found, stuck=None, held_promotion=None)
    stuck, held = _stuck_at(s, step) or s.memory.stuck, _held_promotion(s, step) or s.memory.held_promotion
    return _with(entry, trials=found, stuck=stuck, held_promotion=held)


def _with(entry: LedgerEntry, **fields: object) -> LedgerEntry:
    return entry if all(getattr(entry, name) == value for name, value in fields.items()) else entry.but(**fields)


def _with_one_that_begins(s: Situation, found: tuple[Trial, ...]) -> tuple[Trial, ...]:
    assert s.wanted and s.wanted.candidate_digest
    digest, good = s.wanted.candidate_digest, trials.last_good(s)
    if good and good.digest == digest:  # only valuesFrom has changed, or it is put back
        return found
    candidate = stages.followed(s) or candidates.newest(s)
    soak = trials.soak_noted(s)

    def left(trial: Trial) -> Trial:
        if s.following and trial.candidate.seen > candidate.seen:  # a person has promoted an older one
            return trial.model_copy(update={"withdrawn": trial.withdrawn or Withdrawal.ROLLED_BACK})
        if good and trial.digest == good.digest and soak and soak.unhealthy:
            return trial.model_copy(update={"withdrawn": trial.withdrawn or Withdrawal.FAILED})
        return trial

    previous = stages.earlier(s)[-1:] if s.following and s.following.why is Why.PASSED else ()
    sent_on = (one.identity for stage in previous for one in stage.tried(s).promoted)
    is_promoted = s.controls.promotion or candidate.identity in sent_on
    missed = found[-1].missed if found and found[-1].digest == digest else ()
    new = Trial(candidate=candidate, digest=digest, deployed=True, promoted=bool(is_promoted), missed=missed)
    return (*(left(trial) for trial in found if trial.digest != digest), new)


def _with_what_it_runs(s: Situation, found: tuple[Trial, ...]) -> tuple[Trial, ...]:
    """Notes a candidate that it has got with no step: one that changes only other clusters, or a revert."""
    assert s.wanted and s.wanted.candidate_digest
    digest = s.wanted.candidate_digest
    candidate = stages.followed(s) or s.snapshot.candidate(s.key.release).model_copy(update={"seen": s.now})
    if not (own := trials.of(found, digest)):
        return (*found, Trial(candidate=candidate, digest=digest, deployed=True))
    is_news = own.candidate.content != candidate.content and trials.vouches_for_others(s.snapshot, s.key, s.wanted)
    if own is found[-1] and (s.following or not is_news or (s.wanted.queues and not own.passed)):
        return found
    again = own.model_copy(update={"candidate": candidate, "deployed": own is not found[-1], "promoted": False})
    return (
        *(trial for trial in found if (trial.digest, trial.candidate.content) != (digest, candidate.content)),
        again,
    )


def _with_those_that_miss_it(s: Situation, found: tuple[Trial, ...], *, is_beginning: bool) -> tuple[Trial, ...]:
    """The trials, with the clusters that have missed the last one noted on it.

    That is kept up to date until it has passed, for a later process, which may never get to read those clusters.
    """
    if not (found and stages.rollout_of(s)) or found[-1].passed or not (is_beginning or waves.is_soaking(s)):
        return found
    last = found[-1]
    is_the_newest = s.wanted and not s.following and last.digest == s.wanted.candidate_digest
    missed = s.need(stages.own(s).progress(s, None if is_the_newest else last.candidate)).missed
    return (*found[:-1], last.model_copy(update={"missed": missed[: _share(s, _MOST_MISSED)]}))


def _trimmed(s: Situation, found: tuple[Trial, ...]) -> tuple[Trial, ...]:
    """The oldest go, and before them those that changed nothing here. What it runs and what it gets stay."""
    if len(found) <= _WITH_MISSED:
        return found
    needed = trials.of(found, trials.last_good_digest(s)), found[-1]
    room = _share(s, _MOST_TRIALS) if s.wanted and trials.vouches_for_others(s.snapshot, s.key, s.wanted) else 0
    spare = sorted((trial for trial in found if trial not in needed), key=lambda trial: trial.deployed)
    going = spare[: max(len(found) - min(max(room, _FEWEST), _MOST), 0)]
    kept = [trial for trial in found if trial not in going]
    older = (trial.model_copy(update={"missed": ()}) if trial.missed else trial for trial in kept[:-_WITH_MISSED])
    return (*older, *kept[-_WITH_MISSED:])


def _share(s: Situation, most: int) -> int:
    return most // len(s.snapshot.releases_on(s.key.cluster))


def _stuck_at(s: Situation, step: Step | None) -> str | None:
    if not (s.following and s.wanted and isinstance(step, Blocked)):
        return None
    return None if step.code in _PASSING and not _waits_in_vain(s, step) else s.wanted.candidate_digest


def _held_promotion(s: Situation, step: Step | None) -> float | None:
    """A window or a pause would keep a newer candidate back just as well, so a promotion outlasts those."""
    order = s.controls.newest(ControlKind.PROMOTE)
    if not (order and s.following and s.following.why is Why.PROMOTED and isinstance(step, Blocked)):
        return None
    if step.action is Action.WAIT:
        return order.at if step.code is Code.DEPENDENCY and _waits_in_vain(s, step) else None
    return None if step.code in _BY_A_PERSON else order.at


def _waits_in_vain(s: Situation, step: Blocked) -> bool:
    other = step.finding.waits_for
    return bool(other and waves.standing(s.of(other)).stopped)
