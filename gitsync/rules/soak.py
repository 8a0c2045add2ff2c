"""Keeps an eye on a release that is in sync, for as long as its wave soaks. Later waves read what it notes."""

from gitsync.base.text import one_line
from gitsync.model.ledger_entry import Soak
from gitsync.model.snapshot import wave_of
from gitsync.objects.health import HealthState
from gitsync.rules import readiness, waves
from gitsync.rules.needs import CheckHealth, WaveProgress
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Wake

_WHILE_PODS_START = 5.0  # seconds between looks; a workload's status does not tell a slow pod from a broken one
_REASON_LENGTH = 300  # a thousand must fit in one ConfigMap


def watch(s: Situation) -> tuple[Soak, Wake | None] | None:
    """Checks the health of a release that soaks. Returns the ledger's note of that, and when to look again.

    None if the release is not soaking.
    """
    if not (s.wanted and s.record and waves.is_soaking(s)):
        return None
    noted = waves.soak_noted(s) or Soak(revision=s.record.version)
    health = s.need(CheckHealth(s.key, s.record.version, causes=True))
    wake = readiness.next_look(s, health, s.record.since)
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
