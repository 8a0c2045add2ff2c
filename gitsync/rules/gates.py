"""Gates: dependencies on one cluster, and waves across clusters. All of it is read from the clusters."""

from dataclasses import dataclass

from gitsync.base.text import duration, listing, timestamp
from gitsync.fleet.schema import Wave
from gitsync.fleet.snapshot import Key, wave_of
from gitsync.rules.approvals import left_running, pending_takeover
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Action, Code

_WAITS_FOR_A_KEY = (Code.DEPENDENCY, Code.DEPENDANT, Code.TAKEOVER, Code.EARLIER_WAVE)


@dataclass(frozen=True, slots=True)
class Closed:
    action: Action
    code: Code
    reason: str
    blocker: Key | None = None
    until: float | None = None


def closed_gate(s: Situation) -> Closed | None:
    """The first gate that stops this key. One that waits, through others, for itself is an error."""
    gate = _first_closed(s)
    chain, further = [s.key], gate
    while further and further.code in _WAITS_FOR_A_KEY and further.blocker:
        if further.blocker == s.key:
            if s.cluster.deleting:
                return None
            cycle = " -> ".join(map(str, [*chain, s.key]))
            reason = f"these wait for each other: {cycle}; change a dependsOn or the order of a rollout"
            return Closed(Action.ERROR, Code.CYCLE, reason, chain[1])
        peer = s.of(further.blocker)
        if peer.key in chain or peer.observed.trouble or peer.up_to_date:
            break
        chain.append(peer.key)
        further = _first_closed(peer)
    return gate


def broken_dependencies(s: Situation) -> Closed | None:
    """An unknown name or a cycle, which is wrong whether or not anything has to change."""
    assert s.wanted
    for name in s.wanted.depends_on:
        if not s.snapshot.claims(s.key.sibling(name)):
            if unreadable := s.snapshot.unreadable_profiles:
                reason = f"its dependency {name} may be in {listing(unreadable)}, which cannot be read; fix that"
                return Closed(Action.WAIT, Code.PROFILE_UNREADABLE, reason)
            reason = f"dependsOn names {name}, which no profile puts on this cluster; add it, or remove the name"
            return Closed(Action.ERROR, Code.UNKNOWN_DEPENDENCY, reason)
    itself = "/".join(s.key.release)
    paths, seen = [[itself, name] for name in s.wanted.depends_on], set()
    while paths:
        path = paths.pop()
        if path[-1] == itself:
            return Closed(Action.ERROR, Code.CYCLE, f"dependsOn has a cycle: {' -> '.join(path)}; remove one link")
        if path[-1] not in seen and (wanted := s.of(s.key.sibling(path[-1])).wanted):
            seen.add(path[-1])
            paths += [[*path, name] for name in wanted.depends_on]
    return None


def rollout_of(s: Situation) -> tuple[Wave, ...]:
    if s.wanted:
        return s.wanted.rollout
    if s.cluster.deleting:
        return ()
    profile = s.snapshot.profiles.get(s.owner or "")
    return profile.rollout if profile else s.entry.waves


def _first_closed(s: Situation) -> Closed | None:
    return (_dependencies(s) if s.wanted else _dependants(s)) or _takeover(s) or _waves(s)


def _dependencies(s: Situation) -> Closed | None:
    assert s.wanted
    for name in s.wanted.depends_on:
        peer = s.of(s.key.sibling(name))
        if not peer.in_sync:
            state = f", which {why}" if (why := _stopped(peer)) else ""
            return Closed(Action.WAIT, Code.DEPENDENCY, f"waits for its dependency {name}{state}", peer.key)
    return None


def _dependants(s: Situation) -> Closed | None:
    declared = (Key(s.key.cluster, *release) for release in s.snapshot.dependants.get(s.key.release, ()))
    for key in sorted({*declared, *s.view.installed_dependants(s.key)} - {s.key}):
        peer, name = s.of(key), "/".join(key.release)
        needs = peer.wanted.depends_on if peer.wanted else peer.entry.depends_on
        if "/".join(s.key.release) not in needs or not peer.installed:
            continue
        if peer.wanted:
            reason = f"{name} still names it in dependsOn; remove that too, or restore this release"
            return Closed(Action.HOLD, Code.STILL_NEEDED, reason, key)
        if _is_leaving(peer) and not (s.cluster.deleting and _stopped(peer)):
            return Closed(Action.WAIT, Code.DEPENDANT, f"waits until {name}, which depends on it, is gone", key)
    return None


def _takeover(s: Situation) -> Closed | None:
    if s.wanted:
        objects = s.inspection.deployed if s.inspection and s.installed else ()
        if not (s.preview and any(obj.ref not in s.preview.objects and not obj.taken for obj in objects)):
            return None
    if not (taker := pending_takeover(s)):
        return None
    reason = f"waits for {'/'.join(taker.release)}, whose takeOwnership may be meant for objects that this would delete"
    return Closed(Action.WAIT, Code.TAKEOVER, reason, taker)


def _waves(s: Situation) -> Closed | None:
    rollout = rollout_of(s)
    if not rollout:
        return None
    own = wave_of(rollout, s.cluster)
    if own and (unreadable := s.snapshot.unreadable_clusters):
        reason = f"a cluster of an earlier wave may be in {listing(unreadable)}, which cannot be read; fix that"
        return Closed(Action.WAIT, Code.EARLIER_WAVE, reason)
    waves = s.snapshot.waves(rollout, s.wanted.profile if s.wanted else None)
    for number in range(own):
        if gate := _earlier_wave(s, number, rollout[number], waves[number]):
            return gate
    siblings = [s.of(s.key.on(cluster)) for cluster in waves[own] if cluster != s.key.cluster]
    failed = next((peer for peer in siblings if peer.failure and not peer.in_sync), None)
    if failed and not s.failure:  # or two that failed would stop each other's retry for ever
        reason = f"it failed on {failed.key.cluster}, in the same wave; fix or revert the change"
        return Closed(Action.HOLD, Code.ROLLOUT_STOPPED, reason, failed.key)
    limit = rollout[own].max_parallel if own < len(rollout) else None
    if limit and sum(peer.observed.busy for peer in siblings) >= _at_once(limit, len(waves[own])):
        reason = f"wave {own + 1} changes at most {limit} of its clusters at a time"
        return Closed(Action.WAIT, Code.MAX_PARALLEL, reason, s.key.on(""))
    return None


def _earlier_wave(s: Situation, number: int, wave: Wave, clusters: list[str]) -> Closed | None:
    name = f"wave {number + 1} ({wave.selector})"
    behind: Closed | None = None
    since = 0.0
    for cluster in clusters:
        peer = s.of(s.key.on(cluster))
        if peer.observed.trouble:
            code = peer.observed.trouble.code
            reason = f"waits for {name}" + f", where {cluster} cannot be seen ({code})" * (code is not Code.CONNECTING)
            behind = behind or Closed(Action.WAIT, Code.EARLIER_WAVE, reason, peer.key)
        elif s.wanted and peer.in_sync and peer.record:
            since = max(since, peer.record.since)
        elif not s.wanted and not _is_leaving(peer):
            since = max(since, peer.entry.gone_at or 0)
        elif why := _stopped(peer):
            cure = "resume it" if peer.suspended else "fix or revert the change"
            return Closed(Action.HOLD, Code.ROLLOUT_STOPPED, f"it {why} on {cluster}, in {name}; {cure}", peer.key)
        else:
            behind = behind or Closed(Action.WAIT, Code.EARLIER_WAVE, f"waits for {name}", peer.key)
    if not behind and wave.soak and s.now < since + wave.soak:
        reason = f"{name} soaks for {duration(wave.soak)}, until {timestamp(since + wave.soak)}"
        return Closed(Action.WAIT, Code.SOAK, reason, s.key.on(""), since + wave.soak)
    return behind


def _is_leaving(peer: Situation) -> bool:
    ours = peer.record is not None and bool(peer.owner)
    return ours and not peer.wanted and not left_running(peer.snapshot, peer.key, peer.observed.history)


def _stopped(peer: Situation) -> str | None:
    if peer.suspended:
        return "is suspended"
    if peer.failure or (peer.wanted and peer.wanted.problem and not peer.wanted.fetching):
        return "has failed"
    return None


def _at_once(limit: str, clusters: int) -> int:
    return max(clusters * int(limit[:-1]) // 100, 1) if limit.endswith("%") else int(limit)
