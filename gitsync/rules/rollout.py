"""The gates of a rollout: the earlier waves, approvals, the queue, closed windows, and the key's own wave.

They judge the candidate that the key follows, whatever has chosen that.
"""

from gitsync.base.text import duration, listing, timestamp
from gitsync.model.candidate import Candidate
from gitsync.model.codes import Code
from gitsync.model.gates import Gate
from gitsync.rules import revisions, stages, trials, windows
from gitsync.rules.desired import Why
from gitsync.rules.facts import Progress, Stop
from gitsync.rules.findings import Finding, Wake
from gitsync.rules.needs import WaveIllness
from gitsync.rules.situation import Situation, once
from gitsync.rules.stages import Stage

_OR_PROMOTE = "or go on regardless with `gitsync promote`"
_WHILE_ILL = 10.0  # seconds between looks at a wave that no daemon follows
_CURES = {
    Stop.SUSPENDED: "resume it",
    Stop.PAUSED: "resume it",
    Stop.SILENT: "bring that cluster back, or revert the change",
}


def closed_gate(s: Situation) -> Finding | None:
    if not (stages.rollout_of(s) or s.snapshot.fleet.gates):
        return None
    gate = not_released(s) or _queued(s) or (None if is_a_revert(s) else windows.closed(s))
    if gate or not stages.rollout_of(s):
        return gate
    return _own_wave(s) or _ill_by_now(s)  # last, since it may cost requests


@once
def not_released(s: Situation) -> Finding | None:
    """Why what is wanted is not for this key's wave yet, if it is not."""
    if stages.own(s).number > 1 and (unreadable := s.snapshot.unreadable_clusters):
        reason = f"a cluster of an earlier wave may be in {listing(unreadable)}, which cannot be read; fix that"
        return Finding.wait(Code.EARLIER_WAVE, reason)
    earlier = (_earlier_wave(s, stage) for stage in stages.earlier(s) if not _is_for(s, Why.RUNS))
    return _in_no_wave(s) or next(filter(None, earlier), None) or unapproved(s)


def approving_gates(s: Situation) -> list[Gate]:
    """The platform's gates at which this key's changes need a promotion."""
    gates = () if s.cluster.deleting else s.snapshot.fleet.gates
    return [gate for gate in gates if gate.approve and gate.covers(s.cluster.all_labels, s.key.release)]


def needs_approval(s: Situation) -> bool:
    wave = stages.own(s).wave
    return bool((wave and wave.approve) or approving_gates(s))


def has_passed(s: Situation, candidate: Candidate) -> bool:
    """Whether an older candidate has been through every earlier wave, and has not been withdrawn from one."""
    return why_not_passed(s, candidate) is None


def is_through(s: Situation, stage: Stage, candidate: Candidate | None) -> bool:
    """Whether a candidate has passed one wave. None is the newest."""
    found = s.need(need := stage.progress(s, candidate))
    is_open = found.behind or found.unpassed or (not need.older and (found.unproven or found.unhealthy))
    return not (why_withdrawn(found) or is_open) and bool(
        need.older or not stage.soak or s.now >= found.done_since + stage.soak
    )


def why_not_passed(s: Situation, candidate: Candidate) -> str | None:
    for stage in stages.earlier(s):
        found = s.need(stage.progress(s, candidate))
        if withdrawn := why_withdrawn(found):
            return f"{withdrawn}, in {stage}"
        if found.behind and found.behind[1]:
            return f"{found.behind[0]}, in {stage}, cannot be seen"
        if found.behind:
            return f"it has not been in sync on {found.behind[0]}, in {stage}"
        if found.unpassed:
            return f"it has not been through its soak on {found.unpassed}, in {stage}"
    return None


def why_withdrawn(progress: Progress) -> str | None:
    if progress.breach:
        return f"on {progress.breach[0]}, {progress.breach[1]}"
    if not progress.stopped:
        return None
    cluster, stop = progress.stopped
    return f"{cluster} {stop}" if stop is Stop.SILENT else f"it {stop} on {cluster}"


def under_way(s: Situation) -> Candidate | None:
    """With `onPush: queue`: the older candidate that the key's wave has begun, and finishes before it takes another.

    Whatever keeps it from finishing ends that at once, since the next push may be the fix.
    """
    if not (s.wanted and s.wanted.queues and s.wanted.rollout) or s.mode.offline:
        return None
    own = stages.own(s)
    candidate = own.tried(s).last_deployed
    if not candidate or stages.is_the_newest(s, candidate) or stages.build(s, candidate).lost:
        return None
    found = s.need(own.progress(s, candidate))
    is_unseen = found.behind and found.behind[1] and found.behind[1].code is not Code.CONNECTING
    if why_withdrawn(found) or found.unhealthy or found.is_stuck or is_unseen:
        return None
    if found.behind and not has_passed(s, candidate):
        return None
    return candidate if found.behind or found.unpassed else None


def troubled_waves(s: Situation) -> tuple[int, ...]:
    """The waves whose present trouble keeps this key back. A promotion overrides only these."""
    if not stages.rollout_of(s):
        return ()
    own, troubled = stages.own(s), [stage.number for stage in stages.earlier(s) if _is_in_trouble(s, stage)]
    return (*troubled, *([own.number] if s.need(own.activity(s, stages.followed(s))).failed_on else []))


@once
def is_a_revert(s: Situation) -> bool:
    if not s.wanted or s.following or trials.was_taken_back(s) or _returns_after_a_rollback(s):
        return False
    return revisions.is_a_revert(s.history, s.desired.digest)


def _returns_after_a_rollback(s: Situation) -> bool:
    """Whether Git has come back to what a person has rolled back from. After `resume`, it has never left that."""
    note, digest = s.memory.failure, s.desired.digest
    if not (note and note.ordered and digest) or note.attempt.startswith(digest):
        return False
    return any(record.digest == digest and record.version == note.revision for record in s.history)


def _is_for(s: Situation, why: Why) -> bool:
    return bool(s.following and s.following.why is why)


def _is_in_trouble(s: Situation, stage: Stage) -> bool:
    progress = s.need(stage.progress(s, stages.followed(s)))
    if progress.behind:
        return bool(progress.behind[1])
    return bool(why_withdrawn(progress) or progress.unhealthy or _illness(s, stage))


def _illness(s: Situation, stage: Stage) -> tuple[str, str] | None:
    """What the ledgers of a wave that is done do not say, because nobody has been looking."""
    if not s.wanted or s.mode.offline or s.mode.follows_a_step:
        return None
    need = stage.progress(s, stages.followed(s))
    return s.need(WaveIllness(s.key.release, stage.clusters, s.need(need).done_since, need.older))


def _ill_by_now(s: Situation) -> Finding | None:
    for stage in stages.earlier(s):
        if not (_is_overridden(s, stage) or is_a_revert(s) or _is_for(s, Why.RUNS)) and (ill := _illness(s, stage)):
            return _unhealthy(stage, ill, Wake(at=s.now + _WHILE_ILL, objects=True))
    return None


def _unhealthy(stage: Stage, illness: tuple[str, str], wake: Wake) -> Finding:
    cluster, why = illness
    cure = f"mend or revert it, {_OR_PROMOTE}"
    return Finding.wait(Code.UNHEALTHY, f"it is unhealthy on {cluster}, in {stage}: {why}", cure, wake=wake)


def _check_failed(cluster: str, where: object, breach: str, wake: Wake) -> Finding:
    cure = f"fix or revert the change, or change the check, {_OR_PROMOTE}"
    return Finding.hold(Code.CHECK_FAILED, f"on {cluster}, in {where}, {breach}", cure, wake=wake)


def _is_overridden(s: Situation, stage: Stage) -> bool:
    return bool(s.controls.promotion and stage.number in s.controls.promotion.despite)


def unapproved(s: Situation) -> Finding | None:
    """The hold of a change that needs a promotion, and has had none."""
    own, gates = stages.own(s), approving_gates(s)
    if trials.was_taken_back(s):
        cause = "an older candidate has been promoted in its place"
    elif own.wave and own.wave.approve:
        cause = f"{own} needs approval"
    elif gates:
        cause = f'the gate "{gates[0].name}" needs approval'
    else:
        return None
    # What is left to change in the candidate that it has is valuesFrom.
    has_it = s.wanted and s.wanted.input and s.wanted.candidate_digest == trials.last_good_digest(s)
    if has_it or s.controls.promotion or is_a_revert(s) or _is_for(s, Why.JOINED):
        return None
    cause += "" if s.wanted else " for its uninstall"
    return Finding.hold(Code.NEEDS_PROMOTION, cause, "start it with `gitsync promote`")


def _in_no_wave(s: Situation) -> Finding | None:
    """A wave that matches no cluster may have been meant for one that is in none. It holds all that would follow it."""
    waves, own = stages.all_of(s), stages.own(s)
    idle = [waves[index] for index in s.snapshot.idle_waves(stages.rollout_of(s)) if index + 1 < own.number]
    if not (idle and waves[-1].clusters) or s.controls.promotion or is_a_revert(s):
        return None
    cause = f"{waves[-1].clusters[0] if own.wave else s.key.cluster} is in no wave, and {idle[0]} matches no cluster"
    cure = f"mend that selector, or add a last wave with selector: {{}}, {_OR_PROMOTE}"
    return Finding.hold(Code.UNMATCHED_WAVE, cause, cure)


def _earlier_wave(s: Situation, stage: Stage) -> Finding | None:
    progress = s.need(need := stage.progress(s, stages.followed(s)))
    wake = Wake(summaries=(need,))
    if _is_overridden(s, stage):
        return None
    if progress.breach:
        return _check_failed(progress.breach[0], stage, progress.breach[1], wake)
    if progress.stopped:
        cure = f"{_CURES.get(progress.stopped[1], 'fix or revert the change')}, {_OR_PROMOTE}"
        return Finding.hold(Code.ROLLOUT_STOPPED, f"{why_withdrawn(progress)}, in {stage}", cure, wake=wake)
    # That its own wave runs it is the proof for a cluster that joins. The earlier ones may have forgotten it by now.
    if progress.behind and (progress.behind[1] or not _is_for(s, Why.JOINED)):
        cluster, trouble = progress.behind
        if trouble and trouble.code is Code.CONNECTING:
            return Finding.wait(Code.CONNECTING, f"waits until {cluster}, in {stage}, has been read", wake=wake)
        reason = f"waits for {stage}"
        if trouble:
            reason += f", where {cluster} cannot be seen ({trouble.code}); mend that, {_OR_PROMOTE}"
        return Finding.wait(Code.EARLIER_WAVE, reason, wake=wake, waits_for=s.key.on(cluster))
    if is_a_revert(s):
        return None
    if progress.unhealthy:
        return _unhealthy(stage, progress.unhealthy, wake)
    if s.controls.promotion or _is_for(s, Why.JOINED) or (need.older and not progress.unpassed):
        return None
    return _soaking(s, stage, progress, Code.SOAK, wake)


def _soaking(s: Situation, stage: Stage, progress: Progress, code: Code, wake: Wake, what: str = "") -> Finding | None:
    soaks, until = f"{stage} soaks{what}", progress.done_since + stage.soak
    if progress.unanswered:
        cluster, why = progress.unanswered
        return Finding.wait(code, f"{soaks}, and on {cluster} {why}", f"mend that, {_OR_PROMOTE}", wake=wake)
    if stage.soak and s.now < until:
        reason = f"{soaks} for {duration(stage.soak)}, until {timestamp(until)} or `gitsync promote`"
        return Finding.wait(code, reason, wake=wake.or_on(Wake(at=until)))
    if last := progress.unproven or progress.unpassed:
        proof = "its checks have been asked" if stage.wave and stage.wave.checks else "it has been seen healthy"
        return Finding.wait(code, f"{soaks} until {proof} on {last}, or `gitsync promote`", wake=wake)
    return None


def _queued(s: Situation) -> Finding | None:
    if not (s.wanted and (first := under_way(s))) or s.controls.promotion or is_a_revert(s):
        return None
    if s.wanted.candidate_digest == stages.digest_under(s, first):
        return None
    own = stages.own(s)
    progress, wake = s.need(need := own.progress(s, first)), Wake(summaries=(need,))
    if progress.behind:
        reason = f"{own} finishes {first.name} first; to go on at once, run `gitsync promote`"
        return Finding.wait(Code.QUEUED, reason, wake=wake)
    return _soaking(s, own, progress, Code.QUEUED, wake, f" {first.name} first")


def _own_wave(s: Situation) -> Finding | None:
    own = stages.own(s)
    activity = s.need(need := own.activity(s, stages.followed(s)))
    wake = Wake(summaries=(need,))
    # Not if it has failed itself, or two that failed would stop each other's retry for ever.
    if activity.failed_on and not (s.failure or _is_overridden(s, own) or _is_for(s, Why.RUNS)):
        if activity.breach:
            return _check_failed(activity.failed_on, "the same wave", activity.breach, wake)
        reason = f"it failed on {activity.failed_on}, in the same wave; fix or revert the change, {_OR_PROMOTE}"
        return Finding.hold(Code.ROLLOUT_STOPPED, reason, wake=wake)
    if activity.untried:
        reason = f"waits until {activity.untried}, in the same wave, has been read"
        return Finding.wait(Code.CONNECTING, reason, wake=wake)
    others = [cluster for cluster in activity.filled_by if cluster != s.key.cluster]
    if own.wave and need.limit and len(others) >= need.limit and not s.under_way:
        most = f"wave {own.number} changes at most {own.wave.max_parallel} of its clusters at a time"
        return Finding.wait(Code.MAX_PARALLEL, f"{most}: now {listing(others)}", wake=wake)
    return None
