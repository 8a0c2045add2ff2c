"""Waits for a source to be fetched again, where acting on what we have could undo something newer."""

import math
from collections.abc import Iterable

from gitsync.base.text import listing
from gitsync.model import marks
from gitsync.model.codes import Code
from gitsync.model.control import ControlKind
from gitsync.model.snapshot import SourceKind, SourceState
from gitsync.rules.findings import Finding, Wake
from gitsync.rules.situation import Situation


def rivals_unknown(s: Situation) -> Finding | None:
    """Delays a release that has no owner yet until each include has been fetched once.

    At start-up an include may be a moment behind, and hold the profile that wins.
    """
    return None if s.observed.owner else first_fetch(s)


def first_fetch(s: Situation) -> Finding | None:
    """Waits for the includes that have not been fetched yet."""
    coming = [name for name, state in _of_profiles(s) if not (state.fetched_at or state.error)]
    return _wait(f"{listing(coming)} is being fetched", coming, 0) if coming else None


def sibling_unknown(s: Situation, since: float) -> Finding | None:
    """Delays an uninstall until each repository of profiles has been fetched after `since`.

    A profile that wants the release may just have been pushed there. So may a label have been set on the cluster's hub.
    """
    if s.cluster.deleting or s.cluster.suspend:
        return None
    states = _of_profiles(s) + _states(s, s.snapshot.hubs_of(s.key.cluster))
    stale = [name for name, state in states if state.error or (state.fetched_at < since and not s.mode.forecast)]
    if not stale:
        return None
    reason = f"not uninstalled until {listing(stale)} has been fetched again, as a profile there may want it"
    if set(stale) <= set(s.snapshot.hubs_of(s.key.cluster)):
        reason = f"not uninstalled until {listing(stale)} has been read again, as the cluster may have other labels"
    code = Code.SOURCE_STALE if any(state.error for _, state in states) else Code.FETCHING
    return _wait(reason, stale, since, code)


def not_fetched_since_the_lease(s: Situation) -> Finding | None:
    """Waits for a fetch that began after we took the Lease. Its last holder may have applied newer commits."""
    if s.mode.forecast or (since := s.observed.access.writing_since) is None:
        return None
    used = [*s.snapshot.profile_sources[:1], *(s.wanted.sources if s.wanted else ())]
    kinds = {SourceKind.GIT}
    if s.observed.access.took_over:
        # An include that is down must not stop what does not come from it.
        used += [name for name, state in _of_profiles(s) if not state.error]
        kinds.add(SourceKind.CHART_RANGE)  # it costs a pull, so only if another holder could have got ahead of us
    if stale := [name for name, state in _states(s, used) if state.fetched_at < since and state.kind in kinds]:
        reason = f"{listing(stale)} has not been fetched since this gitsync took the cluster's Lease"
        return _wait(reason, stale, since)
    return None


def has_other_content(s: Situation) -> bool:
    """Whether the wanted chart has the version of the installed one, and is not the same."""
    if not (s.record and s.wanted and s.wanted.input):
        return False
    chart = s.wanted.input.chart
    return s.record.chart_id != chart.id and s.record.chart_version == marks.version_label(chart.version)


def chart_in_doubt(s: Situation) -> Finding | None:
    """Waits for a pinned chart to be pulled again, if the cluster may have newer content under that version.

    The registry's content wins. Otherwise a process with a warm cache and one with a cold cache would take turns.
    """
    if s.mode.offline or not (s.wanted and has_other_content(s)):
        return None
    took_over_at = (s.observed.access.writing_since or 0) if s.observed.access.took_over else 0
    doubted = {
        name: state.fetched_at
        for name, state in _states(s, s.wanted.sources)
        if state.kind is SourceKind.PINNED_CHART and (state.from_cache or state.fetched_at < took_over_at)
    }
    if not doubted:
        return None
    reason = f"{listing(doubted)} is pulled again, as the cluster has other content under this version"
    return _wait(reason, doubted, math.nextafter(max(doubted.values()), math.inf))


def not_pulled_since_the_retry(s: Situation) -> Finding | None:
    """Has `retry --force` pull the release's charts again, in case one was published again under its version."""
    order = s.controls.newest(ControlKind.RETRY)
    if s.mode.forecast or not (s.wanted and order and order.force and s.observed.newest_version == order.after):
        return None
    since = order.at if order.at <= s.now else 0  # it is by the clock of whoever gave it
    charts = ((name, state) for name, state in _states(s, s.wanted.sources) if state.kind is not SourceKind.GIT)
    stale = {
        name: state.fetched_at
        for name, state in charts
        if not state.error and (state.from_cache or state.fetched_at < since)
    }
    if not stale:
        return None
    reason = f"{listing(stale)} is pulled again, for `gitsync retry --force`"
    return _wait(reason, stale, math.nextafter(max(stale.values()), math.inf))


def _states(s: Situation, names: Iterable[str]) -> list[tuple[str, SourceState]]:
    return [(name, s.snapshot.sources[name]) for name in dict.fromkeys(names) if name in s.snapshot.sources]


def _of_profiles(s: Situation) -> list[tuple[str, SourceState]]:
    return _states(s, s.desired.that_may_want_it(s.snapshot.profile_sources))


def _wait(reason: str, sources: Iterable[str], since: float, code: Code = Code.FETCHING) -> Finding:
    return Finding.wait(code, reason, wake=Wake(sources=tuple(sources), fetched_since=since))
