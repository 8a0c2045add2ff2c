"""Waiting on a revision's health: from helm's end until it is ready or has failed, and again while its wave soaks."""

from gitsync.base.text import listing, one_line, timestamp
from gitsync.model.cluster_state import History, RecordStatus
from gitsync.model.codes import Code
from gitsync.model.ledger_entry import LedgerEntry, Soak
from gitsync.model.snapshot import wave_of
from gitsync.objects.health import HealthState
from gitsync.rules import backoff, gates, pruning, revisions, waves
from gitsync.rules.facts import Health
from gitsync.rules.findings import Finding, Wake
from gitsync.rules.needs import CheckHealth, Inspect, WaveProgress
from gitsync.rules.situation import Situation
from gitsync.rules.steps import AfterOvertaking, MarkFailed, Step

_SOONEST, _LATEST = 1.0, 10.0  # seconds between looks at objects that no watch covers
_LATE = 60.0  # seconds after a deadline
_WHILE_PODS_START = 5.0  # seconds between looks; a workload's status does not tell a slow pod from a broken one
_REASON_LENGTH = 300  # a thousand must fit in one ConfigMap


def wait_or_give_up(s: Situation) -> Step | Finding | None:
    """For a revision that is not ready: gives way to a newer change, prunes, fails the revision, or waits.

    None if no revision is awaited, or if it is ready.
    """
    if not (s.awaited and (found := _health(s)).unready):
        return None
    obstacle = None if s.up_to_date else _next_step(s)
    if obstacle and obstacle.acts:
        s.need(Inspect(s.key))
        return overtaking(s)
    if (prune := pruning.due(s)) and prune.acts:  # an old object can keep a new one from becoming ready
        return prune
    deadline = _began(s, found) + s.options.timeout
    if s.now >= deadline or found.has_failed:
        return _never_ready(s, found)
    wake = Wake(at=deadline).or_on(next_look(s, found, deadline - s.options.timeout))
    names = listing(unready.ref for unready in found.unready)
    reason = f"revision {found.version} waits until {names} is ready, or else fails at {timestamp(deadline)}"
    if obstacle:
        wake, reason = wake.or_on(obstacle.wake), f"{reason}; the next change cannot start yet: {obstacle.reason}"
    return Finding.wait(Code.NOT_READY, reason, wake=wake)


def overtaking(s: Situation) -> Step:
    assert s.record
    reason = f"revision {s.record.version} is not ready, and a newer change ends its wait; marked failed"
    return s.step(MarkFailed, Code.OVERTAKEN, reason)


def resumed(s: Situation) -> tuple[int, float] | None:
    """Gives a wait a new start if its deadline passed long ago, with no gitsync there to see it.

    Returns the revision and that start, or None if the first deadline stands.
    """
    assert s.record
    if s.memory.resumed and s.memory.resumed[0] == s.record.version:
        return s.memory.resumed
    is_long_over = s.now > s.record.changed + _health(s).clock_ahead + s.options.timeout + _LATE
    return (s.record.version, s.now) if is_long_over else None


def next_look(s: Situation, found: Health, began: float) -> Wake:
    """When to read the objects again: never if a watch covers them, and else less often as time goes by."""
    if found.watched:
        return Wake()
    return Wake(at=s.now + min(max((s.now - began) / 8, _SOONEST), _LATEST), objects=True)


def failed_history(s: Situation) -> History:
    """The history as a helm that had waited in vain would have left it."""
    assert s.record
    if s.record.by_gitsync and s.record.previous:
        return revisions.as_if_failed(s.history, s.record.previous)
    # A rollback has the labels of what it copies, and a stored record may lack that label.
    copied = s.memory.failure.good if s.memory.failure and not s.record.by_gitsync else None
    good = copied or revisions.good_before(s.history, s.record.version)
    return revisions.as_if_failed(s.history, f"{good}.{RecordStatus.DEPLOYED}")


def with_failure(s: Situation, entry: LedgerEntry, message: str, now: float) -> LedgerEntry:
    """The entry with the failure of the newest revision, which helm has called deployed."""
    assert s.record
    version = s.record.version
    if entry.failure and entry.failure.revision == version:  # noted before a crash
        return entry
    can_go_back = s.record.by_gitsync and s.record.previous != "none"
    good = revisions.good_before(failed_history(s), version) if can_go_back else None
    attempt = s.desired.attempt_at(s.record.digest)  # what Git wants by now may be another, or unknown
    took_over = entry.took_over == version or s.options.take_ownership
    return backoff.after_failure(entry, attempt, message, now, version, good=good, took_ownership=took_over)


def _health(s: Situation) -> Health:
    assert s.record
    return s.need(CheckHealth(s.key, s.record.version))


def _began(s: Situation, found: Health) -> float:
    """When the wait began. That is the record's own time, which holds across a crash, and is rounded down."""
    assert s.record
    again = resumed(s)
    return again[1] if again else s.record.changed + 1 + found.clock_ahead


def _next_step(s: Situation) -> Step | None:
    """The step that a newer change would get. While that cannot act, the wait for this revision goes on."""
    if not s.input:
        return None
    if gate := gates.closed_gate(s):
        return s.blocked(gate)
    s.need(Inspect(s.key))
    return s.need(AfterOvertaking(s.key))


def _never_ready(s: Situation, found: Health) -> Step | None:
    """The step that fails the revision, or None if it is ready after all.

    A watch can fall silent, so after a timeout the objects are read afresh.
    """
    explained = s.need(CheckHealth(s.key, found.version, causes=True, afresh=not found.has_failed))
    if not explained.unready:
        return None
    s.need(Inspect(s.key))
    return s.step(MarkFailed, Code.NEVER_READY, explained.why_given_up(s.options.timeout))


def watch_the_soak(s: Situation) -> tuple[Soak, Wake | None] | None:
    """Checks the health of a release that soaks. Returns the ledger's note of that, and when to look again.

    None if the release is not soaking.
    """
    if not (s.wanted and s.record and waves.is_soaking(s)):
        return None
    noted = waves.soak_noted(s) or Soak(revision=s.record.version)
    health = s.need(CheckHealth(s.key, s.record.version, causes=True))
    wake = next_look(s, health, s.record.since)
    if health.state is HealthState.UNHEALTHY:
        reason = noted.unhealthy or one_line(health.reason, _REASON_LENGTH)  # one write for each illness
        return noted.model_copy(update={"unhealthy": reason}), wake
    if health.state is HealthState.PROGRESSING:
        return noted, wake.or_on(Wake(at=s.now + _WHILE_PODS_START))
    if noted.unhealthy:  # this write wakes it once more, and by then the wave's sum has it
        return Soak(revision=noted.revision, healthy_since=s.now), wake
    rollout = s.wanted.rollout
    progress = s.need(need := WaveProgress(s.key.release, waves.own_wave(s), leaving=False))
    if progress.stopped or progress.behind or progress.unhealthy:
        return noted, wake.or_on(Wake(summary=need))
    if s.now < (until := progress.done_since + rollout[wave_of(rollout, s.cluster)].soak):
        return noted, wake.or_on(Wake(at=until, summary=need))
    if s.need(CheckHealth(s.key, s.record.version, causes=True, afresh=True)).unready:  # the watch has missed that
        return noted, wake.or_on(Wake(at=s.now + 1))
    return noted.model_copy(update={"passed": True}), None
