"""Which candidate a key follows, and which ones wait for it.

A key follows the newest, unless one of these gives it another. The first that does wins: a person's promotion; the
candidate that its wave has under way; and then, only while the newest is not for its wave yet, one that the earlier
waves have passed, the one that its wave runs if it has just joined, and the one that it runs itself.

Nothing is stored of the choice. It follows from the trials in the ledgers, and `rules.rollout` judges it again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from gitsync.base.errors import Problem
from gitsync.model.build import Build
from gitsync.model.candidate import Candidate, Withdrawal
from gitsync.model.control import Control, ControlKind
from gitsync.model.snapshot import Wanted
from gitsync.rules import own_files, rollout, stages, successors, trials, windows
from gitsync.rules.desired import Following, Why
from gitsync.rules.findings import Wake
from gitsync.rules.needs import WaveProgress, WaveTrials
from gitsync.rules.situation import Situation
from gitsync.rules.stages import Stage


@dataclass(frozen=True, slots=True)
class Waiting:
    candidate: Candidate
    has_passed: bool  # the earlier waves


@dataclass(frozen=True, slots=True)
class Outlook:
    """What is to come for a key that is not at rest."""

    following: Following | None = None
    waiting: tuple[tuple[str, bool], ...] = ()  # each candidate's name, and whether it has passed

    @property
    def followed(self) -> Candidate | None:
        return self.following.candidate if self.following else None


NO_OUTLOOK = Outlook()
_shared_outlook = lru_cache(maxsize=1024)(partial(Outlook, None))  # a whole wave has the same


def outlook(s: Situation) -> Outlook:
    return outlook_with(s, waiting(s))


def outlook_with(s: Situation, those_waiting: Iterable[Waiting]) -> Outlook:
    names = tuple((one.candidate.name, one.has_passed) for one in those_waiting)
    return Outlook(s.following, names) if s.following else _shared_outlook(names)


def choose(s: Situation) -> Following | None:
    """The older candidate that the key follows, or None if it follows the newest."""
    if s.observed.trouble or s.mode.offline or not trials.is_staged(s):
        return None
    promotion = standing_promotion(s)
    if promotion and promotion.candidate and stages.is_the_newest(s, promotion.candidate):
        return None
    promoted = following(s, promotion.candidate, Why.PROMOTED) if promotion and promotion.candidate else None
    if promotion and promoted and not _is_getting_nowhere(s, promotion, promoted):
        return promoted
    if s.in_sync or s.controls.rollback or (promoted and windows.closed(s) and not promoted.is_lost):
        return promoted
    first = rollout.under_way(s)
    if first and stages.digest_under(s, first) != trials.running_digest(s) and _may_take(s, first):
        other = following(s, first, Why.PASSED)
    elif first or rollout.not_released(s):
        other = (None if first else _passed(s) or _of_its_wave(s)) or _own_with_new_values(s)
    else:
        return None
    is_newer = other and promoted and other.candidate.seen > promoted.candidate.seen
    return other if is_newer or not promoted else promoted


def following(s: Situation, candidate: Candidate, why: Why) -> Following | None:
    """None if the candidate does not want the release on this cluster."""
    assert s.wanted
    built = stages.build(s, candidate)
    if built.lost:
        problem = Problem(None, None, f"the candidate {candidate.name} can no longer be built: {built.lost}")
        return Following(candidate, replace(s.wanted, input=None, problem=problem, fetching=False), why, is_lost=True)
    claim = built.claim(s.key.cluster, s.wanted)
    return Following(candidate, claim, why) if claim else None


def standing_promotion(s: Situation) -> Control | None:
    """The promotion of a candidate that is not carried out yet, and has been through the earlier waves' hands."""
    order = s.controls.newest(ControlKind.PROMOTE)
    if not (order and order.candidate) or s.controls.is_overtaken(order):
        return None
    if s.in_sync and not order.goes_back:  # Git has been reverted to what it runs
        return None
    if not stages.is_the_newest(s, order.candidate) and stages.build(s, order.candidate).lost:
        return order
    digest = stages.digest_under(s, order.candidate)
    if not digest or not any(promoted.startswith(digest) for promoted in order.digests):
        return None  # a change to the cluster's file has made it something that nobody has promoted
    for stage in (stage for stage in stages.earlier(s) if stage.number not in order.despite):
        progress = s.need(stage.progress(s, order.candidate))
        if rollout.why_withdrawn(progress) or (progress.behind and not progress.behind[1]):
            return None
    return order


def known(s: Situation) -> list[Candidate]:
    """The older candidates that could be meant for this key, newest first."""
    found = [candidate for stage in _tried_on(s) for candidate in stage.tried(s).known]
    distinct = {one.identity: one for one in (*(trial.candidate for trial in s.memory.trials), *found)}
    return sorted(distinct.values(), key=lambda candidate: -candidate.seen)


def newer_than_its_own(s: Situation) -> Iterator[Candidate]:
    own = trials.last_good(s)
    since = own.candidate.seen if own else max((record.created for record in s.history if record.marked), default=0)
    return (one for one in known(s) if one.seen > since and not stages.is_the_newest(s, one))


def newest(s: Situation) -> Candidate:
    """The newest candidate, as the clusters that have it already have named it."""
    fresh = s.snapshot.candidate(s.key.release)
    named = (one for stage in stages.earlier(s) or [stages.own(s)] for one in stage.tried(s).known[:1])
    return next((one for one in named if one.content == fresh.content), fresh.model_copy(update={"seen": s.now}))


def waiting(s: Situation) -> list[Waiting]:
    """The candidates that would change what it runs and may still reach it, newest first. One for each outcome."""
    s = s.at_the_newest
    if s.observed.trouble or s.mode.offline or not (s.wanted and trials.is_staged(s)) or s.in_sync:
        return []
    is_through = bool(_tried_on(s)) and all(rollout.is_through(s, stage, None) for stage in stages.earlier(s))
    found = {s.wanted.candidate_digest: Waiting(newest(s), is_through)} if s.wanted.input else {}
    for candidate in newer_than_its_own(s):
        has_passed, digest = may_be_promoted(s, candidate), stages.digest_under(s, candidate)
        is_new = digest not in found or (has_passed and not found[digest].has_passed)
        if digest and is_new and (has_passed or is_on_its_way(s, candidate)):
            found[digest] = Waiting(candidate, has_passed)
    found.pop(trials.last_good_digest(s), None)
    return list(found.values())


def may_be_promoted(s: Situation, candidate: Candidate) -> bool:
    return why_not_promoted(s, candidate) is None


def why_not_promoted(s: Situation, candidate: Candidate) -> str | None:
    """For an older candidate. With no earlier wave, it only must not have been withdrawn where it has run."""
    peers = () if stages.earlier(s) else _tried_on(s)
    withdrawn = (rollout.why_withdrawn(s.need(stage.progress(s, candidate))) for stage in peers)
    return rollout.why_not_passed(s, candidate) or next(filter(None, withdrawn), None)


def is_on_its_way(s: Situation, candidate: Candidate) -> bool:
    """Whether the first of the earlier waves that has not passed this older candidate runs it now, or is getting it."""
    for stage in stages.earlier(s):
        progress = s.need(stage.progress(s, candidate))
        if progress.stopped:
            return False
        if progress.breach or progress.behind or progress.unpassed:
            tried = stage.tried(s)
            has_it = _is_among(candidate, (one for one, _ in tried.running))
            is_getting_it = s.wanted and s.wanted.queues and _is_among(candidate, [tried.last_deployed])
            return bool(has_it or is_getting_it) and not progress.is_stuck
    return False


def wake_for_another(s: Situation) -> Wake:
    """What may give a key that is not at rest another candidate: whatever was asked in choosing this one."""
    asked = (need for need in s.facts if isinstance(need, WaveTrials | WaveProgress))
    wake = Wake(summaries=tuple(need for need in asked if s.following or isinstance(need, WaveTrials) or need.older))
    window = windows.closed(s.at_the_newest) if s.following and s.following.why is Why.PROMOTED else None
    return wake.or_on(window.wake) if window else wake


def _tried_on(s: Situation) -> list[Stage]:
    """The earlier waves. With none, the clusters of its own that a gate lets go first."""
    if earlier := stages.earlier(s):
        return earlier
    own, gates, clusters = stages.own(s), rollout.approving_gates(s), s.snapshot.clusters
    free = (name for name in own.clusters if any(not g.clusters.matches(clusters[name].all_labels) for g in gates))
    return [replace(own, clusters=names)] if gates and (names := tuple(free)) else []


def _is_among(candidate: Candidate, others: Iterable[Candidate | None]) -> bool:
    return any(other and other.identity == candidate.identity for other in others)


def _may_take(s: Situation, candidate: Candidate) -> bool:
    """Whether it gets a candidate with no word from a person."""
    digest = stages.digest_under(s, candidate)
    trial = trials.of(s.memory.trials, digest)
    was_undone = trial and trial.withdrawn in (Withdrawal.ROLLED_BACK, Withdrawal.REVERTED)
    return bool(digest) and not was_undone


def _is_getting_nowhere(s: Situation, promotion: Control, promoted: Following) -> bool:
    """Whether the promoted candidate is lost, failed or held. It then gives way to a newer one, which may fix that."""
    digest = promoted.claim.candidate_digest
    return (
        promoted.is_lost or not digest or digest == trials.failed_digest(s) or s.memory.held_promotion == promotion.at
    )


def _passed(s: Situation) -> Following | None:
    """With `onPush: queue`, the newest that has passed. Otherwise only one that a person has sent on its way."""
    assert s.wanted
    if not (earlier := stages.earlier(s)) or rollout.needs_approval(s):
        return None
    sent = earlier[-1].tried(s).promoted
    for candidate in newer_than_its_own(s) if s.wanted.queues or sent else ():
        if (s.wanted.queues or _is_among(candidate, sent)) and rollout.has_passed(s, candidate):
            if stages.digest_under(s, candidate) == trials.running_digest(s):
                return None
            if _may_take(s, candidate):
                return following(s, candidate, Why.PASSED)
    return None


def _of_its_wave(s: Situation) -> Following | None:
    """For a cluster that has joined: the oldest candidate that the others run, of those under the same gates."""
    if not (s.wanted and successors.is_newcomer(s)):
        return None
    own, gates, clusters = stages.own(s), rollout.approving_gates(s), s.snapshot.clusters
    alike = (name for name in own.clusters if all(g.clusters.matches(clusters[name].all_labels) for g in gates))
    for candidate, peer in (replace(own, clusters=tuple(alike)) if gates else own).tried(s).running[-1:]:
        built, newest = stages.build(s, candidate), Build(s.snapshot.releases[s.key.release])
        then, now = (_own_files(one, s.key.cluster, peer, s.wanted) for one in (built, newest))
        if s.key.cluster in built.joined and then is not None and then == now:
            return following(s, candidate, Why.JOINED)
    return None


def _own_files(built: Build, cluster: str, peer: str, newest: Wanted) -> object:
    own, other = built.claim(cluster, newest), built.claim(peer, newest)
    return own_files.not_shared(own.input, [other.input]) if own and own.input and other and other.input else None


def _own_with_new_values(s: Situation) -> Following | None:
    """The candidate that it runs, if its valuesFrom has changed. So a rotated password does not wait for a release."""
    own = trials.last_good(s)
    if not (own and s.wanted and any(record.git_digest for record in s.history)) or trials.failed_digest(s):
        return None
    if stages.is_the_newest(s, own.candidate) or stages.digest_under(s, own.candidate) != own.digest:
        return None
    clusters = (s.key.cluster, *(name for stage in stages.earlier(s) for name in stage.clusters))
    built, newest = stages.build(s, own.candidate), Build(s.snapshot.releases[s.key.release])
    if built.digests(clusters, s.wanted) == newest.digests(clusters, s.wanted):
        return None  # the earlier waves run the same, and go first
    runs = following(s, own.candidate, Why.RUNS)
    is_its_own = s.record and s.record.candidate_digest == own.digest
    return runs if is_its_own and not replace(s, following=runs).in_sync else None
