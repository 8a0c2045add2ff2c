"""What later waves are told of what a release runs: whether it is healthy, and how its soak has gone."""

from gitsync.base.text import one_line
from gitsync.model.candidate import Candidate
from gitsync.model.ledger_entry import Soak
from gitsync.objects.health import HealthState
from gitsync.rules import checks, hand_edits, readiness, rollout, stages, trials, waves
from gitsync.rules.facts import Health
from gitsync.rules.findings import Wake
from gitsync.rules.needs import CheckHealth
from gitsync.rules.situation import Situation

_WHILE_PODS_START = 5.0  # seconds between looks; a workload's status does not tell a slow pod from a broken one


def note(s: Situation) -> tuple[Soak | None, Wake | None] | None:
    """The ledger's note, and when to look again. None for a release that no wave waits for.

    During a soak it asks for the health. Later it takes what is known.
    """
    is_soaking = waves.is_soaking(s)
    if not (s.record and (is_soaking or (waves.has_later_waves(s) and trials.running_digest(s)))):
        return None
    noted = trials.soak_noted(s) or Soak(revision=s.record.version)
    if is_soaking:
        noted, next_ask = checks.asked(s, noted)
        noted, wake = (noted, None) if noted.breach else _during_the_soak(s, noted)
        return noted, wake and wake.or_on(next_ask)
    if health := s.known(CheckHealth(s.key, s.record.version)):
        noted = _with_illness(noted, health) or noted.model_copy(update={"unhealthy": None})
    return noted if noted != Soak(revision=noted.revision) else None, None


def is_over(s: Situation) -> bool:
    """Whether what it runs has soaked for long enough, and nobody has been there to vouch for it."""
    return bool(s.record and waves.is_soaking(s) and s.now >= s.record.since + stages.own(s).soak)


def next_check(s: Situation, health: Health) -> Wake | None:
    """When this health may change with no change to the objects themselves."""
    if any(unready.starting and unready.symptoms for unready in health.unready):
        return Wake(at=s.now + _WHILE_PODS_START)
    return Wake(at=health.settles_at) if health.settles_at else None


def _with_illness(noted: Soak, health: Health) -> Soak | None:
    if health.state is not HealthState.UNHEALTHY:
        return None
    reason = noted.unhealthy or one_line(health.reason, checks.REASON_LENGTH)  # one write for each illness
    return noted.model_copy(update={"unhealthy": reason})


def _during_the_soak(s: Situation, noted: Soak) -> tuple[Soak, Wake | None]:
    assert s.record
    health = readiness.health(s) if s.options.wait else Health(s.record.version)
    wake = readiness.next_look(s, health, s.record.since)
    if health.unready:
        return _with_illness(noted, health) or noted, wake.or_on(next_check(s, health) or Wake())
    if noted.unhealthy and hand_edits.of_a_canary(s):
        return noted, wake
    if noted.unhealthy:  # this write wakes it once more, and by then the wave's sum has it
        return noted.model_copy(update={"unhealthy": None, "healthy_since": s.now}), wake
    stage = stages.own(s)
    progress = s.need(need := stage.progress(s, _candidate_that_soaks(s)))
    wake = wake.or_on(Wake(summaries=(need,)))
    if rollout.why_withdrawn(progress) or progress.behind or progress.unhealthy or noted.unanswered:
        return noted, wake
    if s.now < (until := max(progress.done_since, noted.healthy_since) + stage.soak):
        return noted, wake.or_on(Wake(at=until))
    if (last := checks.asked(s, noted, fresh=until)[0]) != noted:
        return last, wake
    if (
        s.options.wait and s.need(CheckHealth(s.key, s.record.version, afresh=True)).unready
    ):  # the watch has missed that
        return noted, wake.or_on(Wake(at=s.now + 1))
    if edited := hand_edits.of_a_canary(s):
        return noted.model_copy(update={"unhealthy": one_line(edited, checks.REASON_LENGTH)}), wake
    return noted.model_copy(update={"passed": True}), None


def _candidate_that_soaks(s: Situation) -> Candidate | None:
    """The one that all of its wave must run meanwhile. Several may be the same on this cluster. None is the newest."""
    runs, first = trials.running_digest(s), rollout.under_way(s)
    if first and stages.digest_under(s, first) == runs:
        return first
    trial = trials.of(s.memory.trials, runs)
    return trial.candidate if trial and not s.at_the_newest.in_sync else None
