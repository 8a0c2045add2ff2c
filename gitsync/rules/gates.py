"""Gates: what has to happen before a key's next change. Its dependencies on the same cluster, and its rollout."""

from gitsync.base.graphs import reachable
from gitsync.base.text import listing
from gitsync.model.candidate import Candidate
from gitsync.model.codes import Code
from gitsync.model.snapshot import Key
from gitsync.rules import rollout, stages, trials
from gitsync.rules.approvals import pending_takeover
from gitsync.rules.changes import CompareWanted
from gitsync.rules.findings import Finding, Wake
from gitsync.rules.situation import Situation
from gitsync.rules.tenancy import may_bear_on
from gitsync.rules.waves import standing


def closed_gate(s: Situation) -> Finding | None:
    """The first gate that stops this key. If the keys that it waits for lead back to it, that is a `cycle` error."""
    gate = _first_closed(s)
    chain, further, may_return = {s.key: None}, gate, _may_depend_on_itself(s)
    while further and further.waits_for:
        may_return |= further.code not in (Code.DEPENDENCY, Code.EARLIER_WAVE)  # it runs against dependsOn
        if further.code is Code.DEPENDENCY and not may_return:
            break  # or each release of a long chain would follow all of it
        if further.waits_for == s.key:
            if s.cluster.deleting:
                return None
            cycle = " -> ".join(map(str, [*chain, s.key]))
            reason = f"these wait for each other: {cycle}; change a dependsOn or the order of a rollout"
            return Finding.error(Code.CYCLE, reason, wake=Wake(keys=tuple(chain)[1:]))
        peer = s.of(further.waits_for)
        if peer.key in chain or peer.observed.trouble or peer.up_to_date:
            break
        chain[peer.key] = None
        further = _first_closed(peer)
    return gate


def broken_dependencies(s: Situation) -> Finding | None:
    """Finds an unknown name or a cycle in dependsOn, which is wrong whether or not anything has to change."""
    if not s.wanted:
        return None
    for name in s.wanted.depends_on:
        if not s.snapshot.claims(s.key.sibling(name)):
            if s.snapshot.is_unread(s.key.sibling(name)):
                reason = f"its dependency {name} is another tenant's, whose repository this check does not read"
                return Finding.wait(Code.PROFILE_UNREADABLE, reason)
            if unreadable := s.snapshot.bearing_on(s.key.sibling(name), s.snapshot.unreadable_profiles):
                reason = f"its dependency {name} may be in {listing(unreadable)}, which cannot be read; fix that"
                return Finding.wait(Code.PROFILE_UNREADABLE, reason)
            reason = f"dependsOn names {name}, which no profile puts on this cluster; add it, or remove the name"
            return Finding.error(Code.UNKNOWN_DEPENDENCY, reason)
    return _cycle_of_dependencies(s) if _may_depend_on_itself(s) else None


def _may_depend_on_itself(s: Situation) -> bool:
    """An older candidate may have other dependencies than the snapshot knows."""
    return not s.wanted or bool(s.following) or s.key.release in s.snapshot.may_depend_on_themselves


def _cycle_of_dependencies(s: Situation) -> Finding | None:
    assert s.wanted
    itself = s.key.release_name
    paths, seen = [[itself, name] for name in s.wanted.depends_on], set()
    while paths:
        path = paths.pop()
        if path[-1] == itself:
            reason = f"dependsOn has a cycle: {' -> '.join(path)}; remove one link"
            # A link also goes when a release passes to a profile that has tied for it.
            return Finding.error(Code.CYCLE, reason, wake=Wake(keys=tuple(map(s.key.sibling, path[1:-1]))))
        if path[-1] not in seen and (wanted := s.of(s.key.sibling(path[-1])).wanted):
            seen.add(path[-1])
            paths += [[*path, name] for name in wanted.depends_on]
    return None


def pending_dependencies(s: Situation) -> list[Key]:
    """The releases in its dependsOn that are not in sync yet."""
    keys = map(s.key.sibling, s.wanted.depends_on if s.wanted else ())
    return [key for key in keys if not (s.of(key).in_sync or _has_caught_up(s.of(key), stages.followed(s)))]


def _has_caught_up(dependency: Situation, candidate: Candidate | None) -> bool:
    """Whether it runs what Git wanted of it at the time of its dependant's older candidate, or something newer."""
    own = trials.of(dependency.memory.trials, trials.running_digest(dependency)) if candidate else None
    if not (own and candidate):
        return False
    commits = tuple(sorted((dict(own.candidate.commits) | dict(candidate.commits)).items()))
    then = own.candidate.model_copy(update={"commit": candidate.commit, "commits": commits, "content": ""})
    return own.candidate.seen >= candidate.seen or stages.digest_under(dependency, then) == own.digest


def all_pending_dependencies(s: Situation) -> set[Key]:
    """The pending dependencies, direct and indirect."""
    return reachable(s.key, lambda key: pending_dependencies(s if key == s.key else s.of(key)))


def _first_closed(s: Situation) -> Finding | None:
    return (_dependencies(s) if s.wanted else _dependants(s)) or behind_a_takeover(s) or rollout.closed_gate(s)


def _behind(key: Key, code: Code, reason: str) -> Finding:
    return Finding.wait(code, reason, wake=Wake(keys=(key,)), waits_for=key)


def _dependencies(s: Situation) -> Finding | None:
    for peer in map(s.of, pending_dependencies(s)):
        state = f", which {stop}" if (stop := standing(peer).stopped) else ""
        return _behind(peer.key, Code.DEPENDENCY, f"waits for its dependency {peer.key.release_name}{state}")
    return None


def _dependants(s: Situation) -> Finding | None:
    itself = s.key.release_name
    remembered = (release for release, entry in s.cluster_state.entries.items() if itself in entry.depends_on)
    for release in sorted({*s.snapshot.dependants.get(s.key.release, ()), *remembered} - {s.key.release}):
        peer, name = s.of(Key(s.key.cluster, *release)), "/".join(release)
        is_behind = trials.is_staged(peer) and not peer.in_sync
        needs = peer.wanted.depends_on if peer.wanted else ()
        needs += peer.memory.depends_on if is_behind or not peer.wanted else ()
        if itself not in needs or not (peer.installed if peer.wanted else peer.record) or not may_bear_on(peer, s):
            continue
        if peer.wanted and itself not in peer.wanted.depends_on:
            return _behind(peer.key, Code.DEPENDANT, f"waits until {name} has got the candidate that does without it")
        if peer.wanted:
            reason = f"{name} still names it in dependsOn; remove that too, or restore this release"
            return Finding.hold(Code.STILL_NEEDED, reason, wake=Wake(keys=(peer.key,)))
        dependant = standing(peer)
        if dependant.gone_since is None and not (s.cluster.deleting and dependant.stopped):
            return _behind(peer.key, Code.DEPENDANT, f"waits until {name}, which depends on it, is gone")
    return None


def behind_a_takeover(s: Situation) -> Finding | None:
    """Stops a step that would delete objects, while a release that may want to take them has yet to go."""
    if s.wanted:
        written, inspection = s.known(CompareWanted(s.key)), s.observed.inspection
        objects = inspection.deployed if inspection and s.installed else ()
        if not (written and any(obj.ref not in written.objects and not obj.taken for obj in objects)):
            return None
    if not (taker := pending_takeover(s)):
        return None
    reason = f"waits for {taker.release_name}, whose takeOwnership may be meant for objects that this would delete"
    return _behind(taker, Code.TAKEOVER, reason)
