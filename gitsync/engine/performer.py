"""Confirms a step, has the applier carry it out, and reports how that went. Safe across threads."""

import contextlib
import threading
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from functools import partial

from gitsync import applier, planner
from gitsync.applier import FailedRevision, LeaseLost, Superseded, Work
from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError
from gitsync.base.logs import describe
from gitsync.engine.cluster_watch import ClusterWatch
from gitsync.engine.clusters import Clusters
from gitsync.engine.describer import Describer
from gitsync.engine.events import StepTaken
from gitsync.engine.inspector import Inspector
from gitsync.engine.observer import Observer
from gitsync.engine.results import Results
from gitsync.engine.unfinished import Awaited, Unfinished
from gitsync.engine.workers import WaitingRoom
from gitsync.model.codes import Action, Code
from gitsync.model.snapshot import Key
from gitsync.objects import diff
from gitsync.observe.recollection import Recollection
from gitsync.release.additions import Composed
from gitsync.release.render import Renderer
from gitsync.rules import backoff
from gitsync.rules.needs import Costly, FromGit, Missing
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


@dataclass
class Performer:
    observer: Observer
    clusters: Clusters
    renderer: Renderer
    results: Results
    clock: Clock
    step_aside: Callable[[Key], None]
    waiting_room: WaitingRoom
    tenants_room: WaitingRoom  # none of a tenant's steps keeps a worker
    describe_changes: bool
    only: Container[Key] | None = None  # no other key is looked at
    # Held while a snapshot is published, and while a step is confirmed and counted as under way. Never during I/O.
    lock: threading.Lock = field(default_factory=threading.Lock)
    stopping: bool = False
    pushed_at: dict[Key, float] = field(default_factory=dict)  # the publisher adds a key, and its worker removes it

    def situation(self, key: Key) -> Situation | None:
        """None if the key's cluster is not, or no longer, in this shard."""
        snapshot = self.observer.snapshot
        ours = key.cluster in snapshot.clusters and key.cluster in self.clusters.shard
        ours = ours and (self.only is None or key in self.only)
        return self.observer.situation(key, snapshot) if ours else None

    def find_room(self, s: Situation, step: Step) -> Step | None:
        """Takes a place for a step that runs besides the workers. Returns a wait if there is none."""
        room = self.tenants_room if s.identity else self.waiting_room
        if (s.identity or step.lingers) and not room.enter(s.key, s.tenant_name):
            whom = " a tenant" if s.identity else ""
            reason = f"waits for one of the {room.share} helm processes that maxWaiting allows{whom}"
            return step.stopped(Action.WAIT, Code.MAX_WAITING, reason)
        if s.identity:
            self.step_aside(s.key)
        return None

    def carry_out(
        self, s: Situation, step: Step, memory: Unfinished, watch: ClusterWatch, inspector: Inspector
    ) -> Step | None:
        """Takes a step. Returns an error step if it failed, unless the ledger has the failure and its back-off."""

        def judge(render: Composed) -> Step:
            real, final = self.observer.ask(planner.plan, inspector.with_real_render(s, render), inspector)
            if not (final and _told_to_helm(final) == _told_to_helm(step)) or self.find_room(real, final):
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
        awaited = (
            memory.awaited if ends_a_wait and memory.awaited and memory.awaited.version == s.newest_version else None
        )
        confirm, step_aside = partial(self._confirm, s, step, watch), partial(self.step_aside, s.key)
        helm, verified = self.renderer.helm, bool(awaited)
        work = Work(s, step, inspector, watch.fleet_state, helm, self.clock, confirm, judge, step_aside, verified)
        try:
            applier.apply(work)
        except Superseded:
            pass
        except Exception as error:
            message = describe(error, cluster=s.key.cluster, release=s.key.release_name)
            report(message)
            if isinstance(error, FailedRevision):
                return None
            if not isinstance(error, LeaseLost) and (awaited.step if awaited else step).action is not Action.REPAIR:
                self._tell_later_waves(s, watch, message)
            return step.stopped(Action.ERROR, Code.FAILED, message)
        else:
            if work.step.awaits:
                memory.awaited = Awaited(s.newest_version + 1, s.snapshot.commit, work.step, self._changes(s, work))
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

    def report_foreseen(self, s: Situation, step: Step, watch: ClusterWatch, message: str) -> None:
        """Reports a step that the planner has stopped, since helm would have failed at it."""
        self._report(s, step, watch, error=message)
        if step.action is not Action.REPAIR:
            self._tell_later_waves(s, watch, message)

    def _confirm(self, planned: Situation, step: Step, watch: ClusterWatch) -> None:
        """Plans once more, against the newest snapshot, just before something is changed."""

        def still_holds(s: Situation) -> bool:
            same_input = _basis(s) == _basis(planned)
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

    def undecided(self, s: Situation, error: Exception, watch: ClusterWatch) -> Step:
        """The error step for a key on which no decision could be reached."""
        message = describe(error, cluster=s.key.cluster, release=s.key.release_name)
        step = s.step(Action.ERROR, Code.FAILED, message)
        if not self.stopping:
            self.results.taken(StepTaken(self.clock.time(), s.snapshot.commit, step, message))
        blocks_others = not s.up_to_date if s.wanted else s.cluster.deleting
        if blocks_others and not s.entry.failure:
            self._tell_later_waves(s, watch, message)
        return step

    def _tell_later_waves(self, s: Situation, watch: ClusterWatch, message: str) -> None:
        """Notes a failure in the ledger, where later waves see it, on any replica."""
        if watch.access.writing_since:
            ledger, release = watch.fleet_state.ledger, s.key.release
            with contextlib.suppress(GitsyncError):
                ledger.put(release, backoff.after_failure(ledger.get(release), s.attempt, message, s.now))


def _basis(s: Situation) -> object:
    return s.wanted, s.digest, s.record, s.identity


def _told_to_helm(step: Step) -> tuple[Action, bool, bool]:
    """What of a step is fixed once helm has started."""
    return step.action, step.waits_in_helm, step.no_hooks
