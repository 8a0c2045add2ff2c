"""Works one key: observe, take one step, observe again. Each key has one worker at a time."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from gitsync import applier, planner
from gitsync.applier import FailedRevision, LeaseLost, Superseded, Work
from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError
from gitsync.base.faults import describe
from gitsync.engine.cluster_watch import ClusterWatch
from gitsync.engine.clusters import Clusters
from gitsync.engine.events import StepTaken
from gitsync.engine.results import Results
from gitsync.engine.scheduler import Afresh
from gitsync.engine.waiting_room import WaitingRoom
from gitsync.fleet.snapshot import Key
from gitsync.objects import diff
from gitsync.observe.composer import Composed
from gitsync.observe.describer import Describer
from gitsync.observe.inspector import Inspector
from gitsync.observe.observer import Observer
from gitsync.observe.recollection import Recollection
from gitsync.observe.renderer import Renderer
from gitsync.rules import backoff, history, soak
from gitsync.rules.codes import Action, Code
from gitsync.rules.needs import CheckDrift, CheckHealth, Costly, FromGit, Missing
from gitsync.rules.outcome import MOST_STEPS
from gitsync.rules.remember import remember
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Setback, Step, Wake

_ENTRY_CHANGED = "the cluster's entry has just changed"


@dataclass(frozen=True, slots=True)
class _Awaited:
    """An install or upgrade that helm has finished. It is reported once its revision is ready, or has failed."""

    version: int
    commit: str
    step: Step
    changes: tuple[diff.Change, ...]


@dataclass(slots=True)
class _Unfinished:
    """What is remembered of a key until it comes to rest. It belongs to the worker that has the key."""

    check_drift: bool = False
    setback: Setback | None = None
    renders_first: bool = False  # the gate has stopped helm once, so the next look starts with a dry run
    step: Step | None = None  # the last decision,
    recollection: Recollection | None = None  # and the costly facts behind it
    awaited: _Awaited | None = None
    soak: Wake | None = None  # what else is to wake it, while its wave soaks


@dataclass
class Reconciler:
    observer: Observer
    clusters: Clusters
    renderer: Renderer
    results: Results
    clock: Clock
    waiting_room: WaitingRoom
    step_aside: Callable[[Key], None]
    describe_changes: bool
    # Held while a snapshot is published, and while a step is confirmed and counted as under way. Never during I/O.
    lock: threading.Lock = field(default_factory=threading.Lock)
    stopping: bool = False
    pushed_at: dict[Key, float] = field(default_factory=dict)  # the publisher adds a key, and its worker removes it
    _unfinished: dict[Key, _Unfinished] = field(default_factory=dict)

    def look(self, key: Key, afresh: Afresh) -> tuple[Situation, Wake] | None:
        """Takes what steps it can. Unless the key is at rest then, it says what is to wake it."""
        memory = self._unfinished.setdefault(key, _Unfinished())
        memory.check_drift |= Afresh.DRIFT in afresh
        memory.soak = None
        if Afresh.RETRY in afresh:
            memory.setback = None
        if afresh & (Afresh.FACTS | Afresh.RETRY):
            memory.recollection = None
        s, step = self._converge(key, memory)
        self.waiting_room.leave(key, keep_its_turn=bool(step and step.code is Code.MAX_WAITING))
        is_watching = memory.soak or (step and step.code is Code.NOT_READY)
        if not is_watching and (watch := self.clusters.connected.get(key.cluster)):
            if s and Afresh.HEALTH in afresh:
                self._check_health(s, watch)
            watch.object_watches.forget(key.release)
        self._settle(key, s, step)
        if s and step:
            memory.step = step
            return s, step.wake.or_on(memory.soak) if memory.soak else step.wake
        del self._unfinished[key]
        self.pushed_at.pop(key, None)
        return (s, memory.soak) if s and memory.soak else None

    def situation(self, key: Key) -> Situation | None:
        """None if the key's cluster is not, or no longer, in this shard."""
        snapshot = self.observer.snapshot
        ours = key.cluster in snapshot.clusters and key.cluster in self.clusters.shard
        return self.observer.situation(key, snapshot) if ours else None

    def _converge(self, key: Key, memory: _Unfinished) -> tuple[Situation | None, Step | None]:
        self.observer.reread_values(key)
        for taken in range(MOST_STEPS + 1):
            watch, s = self.clusters.connected.get(key.cluster), self.situation(key)
            if s is None:
                return None, None
            if s.trouble:
                return s, planner.plan(s)
            if watch is None or watch is not self.clusters.connected.get(key.cluster):
                return s, s.step(Action.WAIT, Code.CONNECTING, _ENTRY_CHANGED)
            mode = s.mode if memory.check_drift and not taken else replace(s.mode, check_drift=frozenset())
            s = self.observer.with_input(replace(s, mode=mode, setback=memory.setback))
            try:
                if taken == MOST_STEPS:
                    raise GitsyncError(
                        "the release changes again after each step; look for another tool that manages it"
                    )
                inspector = watch.inspector(key, self.renderer, self.observer, at_the_gate=not memory.renders_first)
                s, step = self._decide(s, memory, watch, inspector)
                if step and step.code in (Code.VALUES_FROM, Code.FAILED) and not backoff.standing_error(s):
                    if step.then:  # the planner has foreseen what helm would have refused
                        self._failed(s, step.then, watch, step.reason)
                    return s, self._set_back(s, step, memory, watch)
                if not (step and step.acts) or self.stopping:
                    return s, step
                if step.waits_in_helm and not self.waiting_room.enter(key):
                    reason = f"waits for one of the {self.waiting_room.size} helm processes that maxWaiting allows"
                    return s, step.stopped(Action.WAIT, Code.MAX_WAITING, reason)
                if error := self._carry_out(s, step, memory, watch, inspector):
                    return s, self._set_back(s, error, memory, watch)
            except Exception as error:  # one odd release must not stop the fleet
                if watch.stopped:
                    return s, s.step(Action.WAIT, Code.CONNECTING, _ENTRY_CHANGED)
                return s, self._set_back(s, self._undecided(s, error, watch), memory, watch)
        raise AssertionError("the last round always returns")

    def _decide(
        self, s: Situation, memory: _Unfinished, watch: ClusterWatch, inspector: Inspector
    ) -> tuple[Situation, Step | None]:
        """Asks the planner, and stores what the ledger has to hold before the step is taken."""
        step: Step | None
        if unchanged := self._as_before(s, memory, inspector):
            s, step = unchanged
        else:
            s, step = self.observer.ask(planner.plan, s, inspector)
        memory.recollection = Recollection.of(s) if step and not (step.acts or step.wake.objects) else None
        if s.access.writing_since and watch.fleet_state.lease.held:
            s, entry = self.observer.ask(partial(remember, step=step), s)
            if not (step and step.acts):
                s, soaking = self.observer.ask(soak.watch, s, inspector)
                if soaking:
                    entry, memory.soak = entry.but(soak=soaking[0]), soaking[1]
            watch.fleet_state.ledger.put(s.key.release, entry)
            if step and step.code is not Code.FETCHING:
                s, last = self.observer.ask(history.to_remember, s)
                watch.fleet_state.ledger.note_commit(last)
                watch.fleet_state.lease.stood_by &= last.commit != s.snapshot.commit
        if CheckDrift(s.key) in s.facts or not s.in_sync or s.options.drift == "ignore":
            self.results.note_drift(s.key, inspector.drift_warning(s), s.snapshot.commit)
        for need, fact in s.facts.items():
            if isinstance(need, CheckHealth):
                self.results.note_health(s.key, fact)
        return s, step

    def _check_health(self, s: Situation, watch: ClusterWatch) -> None:
        self.results.note_health(s.key, watch.inspector(s.key, self.renderer, self.observer).health_if_known(s))

    def _settle(self, key: Key, s: Situation | None, step: Step | None) -> None:
        if s:
            self.results.settle(key, (*([step] if step else []), *planner.rivals(s)), s.now, s.snapshot.commit)
        else:
            self.results.settle(key, ())
            self.results.note_drift(key, None)
        if not (s and (s.record or s.trouble)):
            self.results.note_health(key, None)

    def _as_before(self, s: Situation, memory: _Unfinished, inspector: Inspector) -> tuple[Situation, Step] | None:
        """Decides with the costly facts of the last look. They are good enough to go on waiting, never to act."""
        if memory.recollection and (known := memory.recollection.added_to(s)):
            known, step = self.observer.ask(planner.plan, known, inspector)
            if step and not step.acts and (step.action is Action.WAIT or step == memory.step):
                return known, step
        return None

    def _carry_out(
        self, s: Situation, step: Step, memory: _Unfinished, watch: ClusterWatch, inspector: Inspector
    ) -> Step | None:
        """Takes a step. Returns an error step if it failed, unless the ledger has the failure and its back-off."""

        def judge(render: Composed) -> Step:
            real, final = self.observer.ask(planner.plan, inspector.with_real_render(s, render), inspector)
            if not (final and (final.action, final.waits_in_helm) == (step.action, step.waits_in_helm)):
                memory.step, memory.recollection, memory.renders_first = final, Recollection.of(real), True
                raise Superseded
            self._confirm(real, final, watch)
            return final

        def report(error: str | None = None) -> None:
            if awaited:  # its own warnings are those of the step that made the revision, said again
                whole = awaited.step.warning(*(w for w in work.step.warnings if w not in step.warnings))
                self._report(s, whole, watch, error, () if error else awaited.changes, awaited.commit)
            else:
                self._report(s, work.step, watch, error, () if error else self._changes(s, work))

        ends_a_wait = step.code in (Code.MARKS_MISSING, Code.NEVER_READY) and s.record
        awaited = memory.awaited if ends_a_wait and memory.awaited and memory.awaited.version == _newest(s) else None
        confirm, step_aside = partial(self._confirm, s, step, watch), partial(self.step_aside, s.key)
        helm, verified = self.renderer.helm, bool(awaited)
        work = Work(s, step, inspector, watch.fleet_state, helm, self.clock, confirm, judge, step_aside, verified)
        try:
            applier.apply(work)
        except Superseded:
            pass
        except Exception as error:
            message = describe(error, cluster=s.key.cluster, release="/".join(s.key.release))
            report(message)
            if isinstance(error, FailedRevision):
                return None
            if not isinstance(error, LeaseLost) and (awaited.step if awaited else step).action is not Action.REPAIR:
                self._tell_later_waves(s, watch, message)
            return step.stopped(Action.ERROR, Code.FAILED, message)
        else:
            if work.step.awaits:
                memory.awaited = _Awaited(_newest(s) + 1, s.snapshot.commit, work.step, self._changes(s, work))
            else:
                report()
        finally:
            self.clusters.end_step(s.key)
        return None

    def _changes(self, s: Situation, work: Work) -> tuple[diff.Change, ...]:
        if self.describe_changes:
            with contextlib.suppress(GitsyncError):
                return tuple(Describer(work.inspector, self.renderer).changes_made(s, work.step))
        return ()

    def _failed(self, s: Situation, step: Step, watch: ClusterWatch, message: str) -> None:
        """Reports a step that failed before it made a revision."""
        self._report(s, step, watch, error=message)
        if step.action is not Action.REPAIR:
            self._tell_later_waves(s, watch, message)

    def _confirm(self, planned: Situation, step: Step, watch: ClusterWatch) -> None:
        """Plans once more, against the newest snapshot, just before something is changed."""

        def still_holds(s: Situation) -> bool:
            same_input = (s.wanted, s.digest, s.record) == (planned.wanted, planned.digest, planned.record)
            again = planner.plan(s) if same_input else None
            return again is not None and replace(again, warnings=step.warnings) == step

        with self.lock:
            s = self.situation(step.key)
            if self.stopping or s is None or self.clusters.connected.get(step.key.cluster) is not watch:
                raise Superseded
            s = replace(
                s,
                cluster_state=s.cluster_state.with_entry(step.key.release, planned.entry),  # as before `remember`
                mode=planned.mode,
                facts={need: fact for need, fact in planned.facts.items() if isinstance(need, Costly | FromGit)},
            )
            try:
                _, holds = self.observer.ask_memory(still_holds, s)
            except Missing:
                holds = False
            if not holds:
                raise Superseded
            self.clusters.begin_step(step.key, watch)

    def _report(
        self,
        s: Situation,
        step: Step,
        watch: ClusterWatch,
        error: str | None = None,
        changes: tuple[diff.Change, ...] = (),
        commit: str | None = None,
    ) -> None:
        now, records = self.clock.time(), watch.fleet_state.records.history(s.key.release) or s.history
        pushed_at = None if error else self.pushed_at.pop(s.key, None)
        revision = records[-1].version if records else 1
        since_push = now - pushed_at if pushed_at else None
        self.results.taken(StepTaken(now, commit or s.snapshot.commit, step, error, revision, changes, since_push))

    def _undecided(self, s: Situation, error: Exception, watch: ClusterWatch) -> Step:
        """The error step for a key on which no decision could be reached."""
        message = describe(error, cluster=s.key.cluster, release="/".join(s.key.release))
        step = s.step(Action.ERROR, Code.FAILED, message)
        if not self.stopping:
            self.results.taken(StepTaken(self.clock.time(), s.snapshot.commit, step, message))
        blocks_others = not s.up_to_date if s.wanted else s.cluster.deleting
        if blocks_others and not s.entry.failure:
            self._tell_later_waves(s, watch, message)
        return step

    def _set_back(self, s: Situation, error: Step, memory: _Unfinished, watch: ClusterWatch) -> Step:
        records = watch.fleet_state.records
        if error.then:  # helm may have written to the records, and the watch may not have said so yet
            with contextlib.suppress(GitsyncError):
                records.reread(s.key.release)
        memory.setback = backoff.after_error(s, error, records.history(s.key.release), self.clock.time())
        return memory.setback.step

    def _tell_later_waves(self, s: Situation, watch: ClusterWatch, message: str) -> None:
        """Notes a failure in the ledger, where later waves see it, on any replica."""
        if watch.access.writing_since:
            ledger, release = watch.fleet_state.ledger, s.key.release
            with contextlib.suppress(GitsyncError):
                ledger.put(release, backoff.after_failure(ledger.get(release), s.attempt, message, s.now))


def _newest(s: Situation) -> int:
    return s.record.version if s.record else 0
