"""Sums up a wave: first where a release stands on each cluster, and then on all of them together."""

from collections.abc import Mapping
from dataclasses import dataclass

from gitsync.model.cluster_state import Trouble
from gitsync.model.codes import Code
from gitsync.model.ledger_entry import Soak
from gitsync.model.snapshot import wave_of
from gitsync.rules.facts import Activity, Progress, Stop
from gitsync.rules.needs import WaveActivity, WaveProgress
from gitsync.rules.situation import Situation
from gitsync.rules.unwanted import left_running


@dataclass(frozen=True, slots=True)
class Standing:
    """What other keys need to know of one key."""

    trouble: Trouble | None = None
    synced_since: float | None = None  # None unless it is in sync
    gone_since: float | None = None  # None while it is still to be uninstalled
    halted: Stop | None = None  # by a person
    failed: bool = False  # a step has failed on what is wanted now
    unreadable: bool = False  # what is wanted cannot be resolved
    busy: bool = False
    unhealthy: str | None = None  # as its cluster's writer has noted
    # While its cluster's writer has yet to vouch for its health: the clusters at whose soak's end it will.
    soaks_with: tuple[str, ...] = ()

    @property
    def stopped(self) -> Stop | None:
        return self.halted or (Stop.FAILED if self.failed or self.unreadable else None)


def standing(s: Situation) -> Standing:
    if s.observed.trouble:
        return Standing(s.observed.trouble)
    leaving = s.record and s.observed.owner and not s.wanted and not left_running(s.snapshot, s.key, s.history)
    noted, is_unfinished = soak_noted(s), is_soaking(s)
    return Standing(
        synced_since=max(s.record.since, noted.healthy_since if noted else 0) if s.record and s.in_sync else None,
        gone_since=None if leaving else s.memory.gone_at or 0,
        halted=_halted(s),
        failed=s.failure is not None,
        unreadable=bool(s.wanted and s.wanted.problem and not s.wanted.fetching),
        busy=s.under_way,
        unhealthy=noted.unhealthy if noted and s.in_sync and (is_unfinished or has_later_waves(s)) else None,
        soaks_with=own_wave(s)
        if is_unfinished and (s.observed.access.writing_since or s.observed.access.other_holder)
        else (),
    )


def _halted(s: Situation) -> Stop | None:
    if s.desired.suspended_in_git:
        return Stop.SUSPENDED
    return Stop.ROLLED_BACK if s.controls.rollback else Stop.PAUSED if s.controls.pause else None


def soak_noted(s: Situation) -> Soak | None:
    """What the ledger says of the soak of the newest revision."""
    noted = s.memory.soak
    return noted if noted and s.record and noted.revision == s.record.version else None


def has_later_waves(s: Situation) -> bool:
    """Whether it is in a wave on whose health another cluster may wait."""
    if not (s.wanted and s.wanted.rollout and s.options.wait):
        return False
    number = wave_of(s.wanted.rollout, s.cluster)
    return number < len(s.wanted.rollout) and any(_waves_of(s)[number + 1 :])


def is_soaking(s: Situation) -> bool:
    """Whether it is in sync, in a wave that soaks, and has not been seen healthy at the end of that."""
    rollout = s.wanted.rollout if s.wanted and s.options.wait else ()
    if not any(wave.soak for wave in rollout) or ((noted := soak_noted(s)) and noted.passed):
        return False
    number = wave_of(rollout, s.cluster)
    return number < len(rollout) and rollout[number].soak > 0 and s.in_sync


def own_wave(s: Situation) -> tuple[str, ...]:
    """The clusters of the wave in which a wanted release is."""
    assert s.wanted
    return _waves_of(s)[wave_of(s.wanted.rollout, s.cluster)]


def _waves_of(s: Situation) -> list[tuple[str, ...]]:
    assert s.wanted
    return s.snapshot.waves(s.wanted.rollout, s.wanted.profile, s.key.release)


def progress(need: WaveProgress, standings: Mapping[str, Standing]) -> Progress:
    unseen, behind, unhealthy, unproven, done_since = None, None, None, None, 0.0
    for cluster in need.clusters:
        one = standings[cluster]
        since = one.gone_since if need.leaving else one.synced_since
        if one.trouble:
            unseen = cluster, one.trouble
        elif since is not None:
            done_since = max(done_since, since)
            if one.unhealthy and not need.leaving:
                unhealthy = cluster, one.unhealthy
            # Under a rival profile's rollout, its word may wait for the very cluster that asks.
            if one.soaks_with == need.clusters and not need.leaving:
                unproven = cluster
        elif one.stopped:
            return Progress(stopped=(cluster, one.stopped))
        else:
            behind = cluster, None  # the last, as it tends to finish last: each new answer wakes all who wait
    if unseen or behind:
        return Progress(behind=unseen or behind)
    return Progress(unhealthy=unhealthy) if unhealthy else Progress(done_since=done_since, unproven=unproven)


def activity(need: WaveActivity, standings: Mapping[str, Standing]) -> Activity:
    members = [(cluster, standings[cluster]) for cluster in need.clusters]
    failed_on = next((cluster for cluster, one in members if one.failed and one.synced_since is None), None)
    untried = [cluster for cluster, one in members if one.trouble and one.trouble.code is Code.CONNECTING]
    busy = tuple(cluster for cluster, one in members if one.busy)
    return Activity(failed_on, untried[-1] if untried else None, busy if need.limit and len(busy) >= need.limit else ())
