"""Sums up a wave: first where a release stands on each cluster, and then on all of them together."""

from collections.abc import Mapping
from dataclasses import dataclass

from gitsync.rules.cluster_state import Trouble
from gitsync.rules.codes import Code
from gitsync.rules.needs import Activity, Progress, WaveActivity, WaveProgress
from gitsync.rules.situation import Situation
from gitsync.rules.unwanted import left_running


@dataclass(frozen=True, slots=True)
class Standing:
    """What other keys need to know of one key."""

    trouble: Trouble | None = None
    synced_since: float | None = None  # None unless it is in sync
    gone_since: float | None = None  # None while it is still to be uninstalled
    suspended: bool = False
    failed: bool = False  # a step has failed on what is wanted now
    unreadable: bool = False  # what is wanted cannot be resolved
    busy: bool = False

    @property
    def stopped(self) -> bool:
        return self.suspended or self.failed or self.unreadable


def standing(s: Situation) -> Standing:
    if s.trouble:
        return Standing(s.trouble)
    leaving = s.record and s.owner and not s.wanted and not left_running(s.snapshot, s.key, s.history)
    return Standing(
        synced_since=s.record.since if s.record and s.in_sync else None,
        gone_since=None if leaving else s.entry.gone_at or 0,
        suspended=s.suspended,
        failed=s.failure is not None,
        unreadable=bool(s.wanted and s.wanted.problem and not s.wanted.fetching),
        busy=s.busy,
    )


def progress(need: WaveProgress, standings: Mapping[str, Standing]) -> Progress:
    unseen, behind, done_since = None, None, 0.0
    for cluster in need.clusters:
        one = standings[cluster]
        since = one.gone_since if need.leaving else one.synced_since
        if one.trouble:
            unseen = cluster, one.trouble
        elif since is not None:
            done_since = max(done_since, since)
        elif one.stopped:
            return Progress(stopped=(cluster, one.suspended))
        else:
            behind = cluster, None  # the last, as it tends to finish last: each new answer wakes all who wait
    return Progress(behind=unseen or behind) if unseen or behind else Progress(done_since=done_since)


def activity(need: WaveActivity, standings: Mapping[str, Standing]) -> Activity:
    members = [(cluster, standings[cluster]) for cluster in need.clusters]
    failed_on = next((cluster for cluster, one in members if one.failed and one.synced_since is None), None)
    untried = [cluster for cluster, one in members if one.trouble and one.trouble.code is Code.CONNECTING]
    full = need.limit is not None and sum(one.busy for _, one in members) >= need.limit
    return Activity(failed_on, untried[-1] if untried else None, full)
