"""Ends a wait before its timeout, once nothing that is down can mend, by itself or through what is still starting."""

from gitsync.model.cluster_state import RecordStatus
from gitsync.model.snapshot import Key
from gitsync.rules.facts import Health
from gitsync.rules.findings import Wake
from gitsync.rules.needs import NeighboursHealth
from gitsync.rules.situation import Situation
from gitsync.rules.tenancy import may_bear_on

_FOR_NEIGHBOURS = 5.0  # seconds between looks; no watch wakes this key for their pods


def hope(s: Situation, found: Health) -> Wake | None:
    """None if the wait is in vain. Otherwise, what could make it so, apart from a change to its own pods."""
    hopeless_at = found.hopeless_at() if s.options.fail_early else None
    if hopeless_at is None or s.now < hopeless_at:
        return Wake(at=hopeless_at, objects=True)
    came_up = _neighbours_came_up(s)
    hopeless_at = None if came_up is None else found.hopeless_at(came_up)
    return Wake(at=s.now + _FOR_NEIGHBOURS, objects=True) if hopeless_at is None or s.now < hopeless_at else None


def _neighbours_came_up(s: Situation) -> float | None:
    """When the last of what gitsync has lately started on the cluster came up. None while some is still starting.

    One that has failed, or cannot come up either, does not count. Or two bad releases would wait for each other.
    """
    others = (s.of(Key(s.key.cluster, *release)) for release in s.snapshot.releases_on(s.key.cluster))
    neighbours = [other for other in others if other.key != s.key and other.wanted and may_bear_on(other, s)]
    neighbours = sorted((other for other in neighbours if not other.failure), key=lambda other: other.key)
    if any(map(_is_about_to_start, neighbours)):
        return None
    came_up = 0.0
    under_way = [other for other in neighbours if other.observed.busy or other.awaited]
    earlier = [other for other in neighbours if _is_recent(other) and not (other.observed.busy or other.awaited)]
    for group in filter(None, (under_way, earlier)):  # the first is known with no request, and mostly decides
        for other, health in zip(group, s.need(NeighboursHealth(tuple(one.key for one in group))), strict=True):
            if _is_starting(s, health) if health else other.observed.busy:
                return None
            came_up = max(came_up, health.came_up if health else 0)
            if other.record and other.record.was_in_sync:  # it may have brought no more than a Secret
                came_up = max(came_up, other.record.changed)
    return came_up


def _is_about_to_start(other: Situation) -> bool:
    """Whether it is new and has met no obstacle so far, or another helm is at work on it."""
    if other.observed.busy:
        return False
    if other.observed.status:
        return other.observed.status.is_pending
    return not (other.memory.arrived or other.suspended or (other.wanted and other.wanted.problem))


def _is_recent(other: Situation) -> bool:
    """One that is in sync may not have been waited for, or an operator may still be at work for it."""
    if not (other.record and other.record.status is RecordStatus.DEPLOYED):
        return False
    return other.now < other.record.changed + other.options.timeout


def _is_starting(s: Situation, health: Health) -> bool:
    hopeless_at = health.hopeless_at()
    may_come_up = health.down and not health.has_failed and (hopeless_at is None or s.now < hopeless_at)
    return bool(may_come_up or health.may_get_help)
