"""Works one key: observe, take one step, observe again."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from gitsync import planner
from gitsync.applier import Applier, FailedRevision, Superseded
from gitsync.base.errors import GitsyncError
from gitsync.base.logs import log
from gitsync.engine.cluster_watch import Link
from gitsync.engine.clusters import Clusters, View
from gitsync.engine.results import Board, Event
from gitsync.fleet.snapshot import Key, Snapshot
from gitsync.helm.program import Helm, Killed
from gitsync.kube import events
from gitsync.objects import diff
from gitsync.observe.inspector import Inspector, decide
from gitsync.observe.renderer import Renderer
from gitsync.rules.remember import remember
from gitsync.rules.situation import Access, Inspection, Preview, Situation
from gitsync.rules.steps import Action, Code, Step

_MOST_STEPS = 8  # unlock, roll back, upgrade and mark make four; beyond this, something is undoing our work


@dataclass
class Reconciler:
    snapshot: Callable[[], Snapshot]
    clusters: Clusters
    helm: Helm
    renderer: Renderer
    board: Board
    pending_timeout: float
    describe_changes: bool
    # Held while a snapshot is published, and while a step is confirmed and counted as under way.
    lock: threading.Lock = field(default_factory=threading.Lock)
    stopping: bool = False
    # The costly facts behind each wait, so that looking again is free while nothing has changed.
    _facts: dict[Key, tuple[object, Inspection | None, Preview | None]] = field(default_factory=dict)

    def reconcile(self, key: Key, check_drift: frozenset[str]) -> Step | None:
        """Returns what remains to be done."""
        s = self.situation(key, check_drift)
        if s is None:
            self._facts.pop(key, None)
            self.board.settle(key, (), "")
            self.board.note_drift(key, None, "")
            return None
        try:
            s, step = self._converge(s)
        except (GitsyncError, OSError) as error:
            step = self._unforeseen(s, str(error))
        except Exception as error:  # one odd release must not stop the fleet
            log(logging.ERROR, "internal error", exc_info=True, cluster=key.cluster, release="/".join(key.release))
            step = self._unforeseen(s, f"internal error ({type(error).__name__}); please report the logged traceback")
        self.board.settle(key, (*([step] if step else []), *planner.rivals(s)), s.snapshot.commit)
        return step

    def situation(self, key: Key, check_drift: frozenset[str] = frozenset()) -> Situation | None:
        snapshot = self.snapshot()
        if key.cluster not in snapshot.clusters or key.cluster not in self.clusters.shard:
            return None
        view, link = View(self.clusters, snapshot), self.clusters.link(key.cluster)
        access = link.access if link else Access()
        return Situation(
            key, snapshot, view.observed(key), view, time.time(), access, self.pending_timeout, check_drift
        )

    def still_stands(self, step: Step) -> bool:
        """Whether a wait holds yet. What it waits for may have happened before the wait was on the board."""
        s = self.situation(step.key)
        again = planner.plan(self._with_known_facts(s)) if s else None
        return not isinstance(again, Step) or (again.code, again.blocker) == (step.code, step.blocker)

    def forget(self) -> None:
        self._facts = {}

    def _converge(self, s: Situation) -> tuple[Situation, Step | None]:
        for _ in range(_MOST_STEPS):
            link = self.clusters.link(s.key.cluster)
            if link is None or s.observed.trouble:
                answer = planner.plan(s)
                return s, answer if isinstance(answer, Step) else None
            inspector = Inspector(link.connection, self.renderer)
            s, step = self._decide(s, link, inspector)
            if s.access.writing_since and link.connection.lease.held:
                link.connection.ledger.put(s.key.release, remember(s, step))
            if s.drifted is not None or not s.in_sync or s.options.drift == "ignore":
                self.board.note_drift(s.key, inspector.drift_warning(s), s.snapshot.commit)
            if not (step and step.acts) or self.stopping:
                return s, step
            if failure := self._carry_out(s, step, link, inspector):
                return s, failure
            if (fresh := self.situation(s.key)) is None:
                return s, None
            s = fresh
        raise GitsyncError("the release changes again after each step; look for another tool that manages it")

    def _decide(self, s: Situation, link: Link, inspector: Inspector) -> tuple[Situation, Step | None]:
        for source in {source for claim in s.snapshot.claims(s.key) for source in claim.values_from}:
            with contextlib.suppress(GitsyncError):  # remembered; the planner is told
                link.connection.values_from(s.key.namespace, source, afresh=True)
        known = self._with_known_facts(s)
        if known is not s and isinstance(step := planner.plan(known), Step) and step.action is Action.WAIT:
            return known, step
        self._facts.pop(s.key, None)
        s, decided = decide(s, inspector)
        if decided and decided.action is Action.WAIT and s.inspection:
            self._facts[s.key] = (s.record, s.snapshot.serial, s.digest), s.inspection, s.preview
        return s, decided

    def _with_known_facts(self, s: Situation) -> Situation:
        basis, inspection, preview = self._facts.get(s.key, (None, None, None))
        if basis is None or basis != (s.record, s.snapshot.serial, s.digest):
            return s
        return replace(s, inspection=inspection, preview=preview)

    def _carry_out(self, s: Situation, step: Step, link: Link, inspector: Inspector) -> Step | None:
        """Returns an error step if the key has to wait for the queue's back-off."""
        error, retry_later = None, None
        confirm = partial(self._confirm, s, step, link)
        try:
            try:
                Applier(s, step, inspector, self.helm, self.renderer, confirm).apply()
            except Superseded:
                return None
            except (GitsyncError, OSError) as failure:
                error = str(failure)
                if not isinstance(failure, FailedRevision):
                    retry_later = replace(step, action=Action.ERROR, code=Code.FAILED, reason=error, then=step)
                if retry_later and not isinstance(failure, Killed) and step.action is not Action.REPAIR:
                    self._remember_failure(s, link, error)
        finally:
            self.clusters.busy.pop(s.key, None)
        history = link.connection.records.history(s.key.release) or s.observed.history
        changes: list[diff.Change] = []
        if self.describe_changes and not error:
            with contextlib.suppress(GitsyncError):
                changes = inspector.changes_made(s, step, history)
        self.board.record(
            Event(time.time(), s.snapshot.commit, step, "failed" if error else "done", error, tuple(changes))
        )
        if link.connection.lease.held:
            events.announce(link.connection.api, step, history[-1].version if history else 1, s.snapshot.commit, error)
        return retry_later

    def _confirm(self, planned: Situation, step: Step, link: Link) -> None:
        """The last look, at the newest snapshot, before something is changed."""
        with self.lock:
            s = self.situation(step.key, planned.check_drift)
            if self.stopping or s is None or self.clusters.link(step.key.cluster) is not link:
                raise Superseded
            facts = {name: getattr(planned, name) for name in ("inspection", "preview", "drifted")}
            s = replace(s, observed=replace(s.observed, entry=planned.entry), **facts)
            again = planner.plan(s)
            same_input = (s.wanted, s.digest, s.record) == (planned.wanted, planned.digest, planned.record)
            if not (same_input and isinstance(again, Step) and (again.code, again.keep) == (step.code, step.keep)):
                raise Superseded
            self.clusters.busy[step.key] = link

    def _unforeseen(self, s: Situation, message: str) -> Step:
        step = Step(s.key, Action.ERROR, Code.FAILED, message, s.wanted.profile if s.wanted else s.owner)
        if not self.stopping:
            self.board.record(Event(time.time(), s.snapshot.commit, step, "failed", message))
        blocks_others = not s.up_to_date if s.wanted else s.cluster.deleting
        if blocks_others and not s.entry.failure and (link := self.clusters.link(s.key.cluster)):
            self._remember_failure(s, link, message)
        return step

    @staticmethod
    def _remember_failure(s: Situation, link: Link, message: str) -> None:
        """So that later waves, on any replica, know that this one has failed."""
        if link.access.writing_since:
            with contextlib.suppress(GitsyncError):
                ledger = link.connection.ledger
                ledger.put(s.key.release, ledger.get(s.key.release).after_failure(s.attempt, message, s.now))
