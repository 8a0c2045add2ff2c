"""What later waves are told of a release that is in sync: whether it is healthy, and how its soak has gone."""

from gitsync.base.text import one_line
from gitsync.model.ledger_entry import Soak
from gitsync.model.snapshot import wave_of
from gitsync.objects.health import HealthState
from gitsync.rules import hand_edits, readiness, waves
from gitsync.rules.facts import Health
from gitsync.rules.findings import Wake
from gitsync.rules.needs import CheckHealth, WaveProgress
from gitsync.rules.situation import Situation

_WHILE_PODS_START = 5.0  # seconds between looks; a workload's status does not tell a slow pod from a broken one
_REASON_LENGTH = 300  # a thousand must fit in one ConfigMap


def note(s: Situation) -> tuple[Soak | None, Wake | None] | None:
    """The ledger's note, and when to look again. None for a release that no wave waits for.

    During a soak it asks for the health. Later it takes what is known.
    """
    is_soaking = waves.is_soaking(s)
    if not (s.record and (is_soaking or (waves.has_later_waves(s) and s.in_sync))):
        return None
    noted = waves.soak_noted(s) or Soak(revision=s.record.version)
    if is_soaking:
        return _during_the_soak(s, noted)
    if health := s.known(CheckHealth(s.key, s.record.version)):
        noted = _with_illness(noted, health) or noted.model_copy(update={"unhealthy": None})
    return noted if noted != Soak(revision=noted.revision) else None, None


def next_check(s: Situation, health: Health) -> Wake | None:
    """When this health may change with no change to the objects themselves."""
    if any(unready.starting and unready.symptoms for unready in health.unready):
        return Wake(at=s.now + _WHILE_PODS_START)
    return Wake(at=health.settles_at) if health.settles_at else None


def _with_illness(noted: Soak, health: Health) -> Soak | None:
    if health.state is not HealthState.UNHEALTHY:
        return None
    reason = noted.unhealthy or one_line(health.reason, _REASON_LENGTH)  # one write for each illness
    return noted.model_copy(update={"unhealthy": reason})


def _during_the_soak(s: Situation, noted: Soak) -> tuple[Soak, Wake | None]:
    assert s.wanted and s.record
    health = readiness.health(s)
    wake = readiness.next_look(s, health, s.record.since)
    if health.unready:
        return _with_illness(noted, health) or noted, wake.or_on(next_check(s, health) or Wake())
    if noted.unhealthy and hand_edits.of_a_canary(s):
        return noted, wake
    if noted.unhealthy:  # this write wakes it once more, and by then the wave's sum has it
        return Soak(revision=noted.revision, healthy_since=s.now), wake
    rollout = s.wanted.rollout
    progress = s.need(need := WaveProgress(s.key.release, waves.own_wave(s), leaving=False))
    if progress.stopped or progress.behind or progress.unhealthy:
        return noted, wake.or_on(Wake(summary=need))
    if s.now < (until := progress.done_since + rollout[wave_of(rollout, s.cluster)].soak):
        return noted, wake.or_on(Wake(at=until, summary=need))
    if s.need(CheckHealth(s.key, s.record.version, afresh=True)).unready:  # the watch has missed that
        return noted, wake.or_on(Wake(at=s.now + 1))
    if edited := hand_edits.of_a_canary(s):
        return noted.model_copy(update={"unhealthy": one_line(edited, _REASON_LENGTH)}), wake
    return noted.model_copy(update={"passed": True}), None
