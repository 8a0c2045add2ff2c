"""Works one key: observe, take one step, observe again. Each key has one worker at a time."""

import contextlib
from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import partial

from gitsync import planner
from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError
from gitsync.engine.cluster_watch import ClusterWatch
from gitsync.engine.clusters import Clusters
from gitsync.engine.inspector import Inspector
from gitsync.engine.key_notes import KeptFacts, KeyNotes
from gitsync.engine.observer import Observer
from gitsync.engine.performer import Performer
from gitsync.engine.results import Results
from gitsync.engine.scheduler import Afresh
from gitsync.model.codes import Action, Code
from gitsync.model.snapshot import Key
from gitsync.release.reader import Reader
from gitsync.release.render import Renderer
from gitsync.release.witness import Witness
from gitsync.rules import backoff, candidates, control_upkeep, hubs, older_commits, soak, trials, waves
from gitsync.rules.after_a_step import MOST_STEPS
from gitsync.rules.changes import CompareStored, Verb
from gitsync.rules.findings import NO_WAKE, Finding, Wake
from gitsync.rules.ledger import next_entry
from gitsync.rules.needs import CheckHealth
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Blocked, Deploy, Step

_ENTRY_CHANGED = Finding.wait(Code.CONNECTING, "the cluster's entry has just changed")
_TRIED_AGAIN = (Code.VALUES_FROM, Code.TENANT_ACCOUNT, Code.FAILED)  # no watch tells when their cause is gone


@dataclass
class Reconciler:
    observer: Observer
    clusters: Clusters
    renderer: Renderer
    results: Results
    clock: Clock
    performer: Performer
    _notes: dict[Key, KeyNotes] = field(default_factory=dict)

    def look(self, key: Key, afresh: Afresh) -> tuple[Situation, Wake] | None:
        """Takes what steps it can. Unless the key is at rest then, it says what is to wake it."""
        notes = self._notes.setdefault(key, KeyNotes())
        notes.check_drift |= Afresh.DRIFT in afresh
        notes.is_suspect |= Afresh.DRIFT | Afresh.HEALTH in afresh
        notes.check_health |= afresh & (Afresh.HEALTH | Afresh.DISTURBED)
        notes.health_wake = None
        if Afresh.RETRY in afresh:
            notes.last_error = None
        if afresh & (Afresh.FACTS | Afresh.RETRY):
            notes.facts = None
        s, step = self._take_steps(key, notes)
        for room in (self.performer.waiting_room, self.performer.tenants_room):
            room.leave(key, keep_its_turn=bool(step and step.code is Code.MAX_WAITING))
        self._stop_watching(key, s, step, notes)
        self._settle(key, s, step)
        if s and step:
            notes.step = step
            return s, step.wake.or_on(notes.health_wake or NO_WAKE).or_on(candidates.wake_for_another(s))
        self.performer.events.pushed_at.pop(key, None)
        self._notes.pop(key, None)
        if notes.check_health:
            self._notes[key] = KeyNotes(check_health=notes.check_health)
        return (s, notes.health_wake.or_on(candidates.wake_for_another(s))) if s and notes.health_wake else None

    def forget(self, clusters: Container[str]) -> None:
        """For clusters that have left the fleet, or have become others."""
        for key in [key for key in list(self._notes) if key.cluster in clusters]:
            self._notes.pop(key, None)

    def _stop_watching(self, key: Key, s: Situation | None, step: Step | None, notes: KeyNotes) -> None:
        """Lets go of the objects of a release that is neither waited for nor soaks."""
        if not (watch := self.clusters.connected.get(key.cluster)):
            return
        if not ((step and step.code is Code.NOT_READY) or (s and notes.health_wake and waves.is_soaking(s))):
            watch.watches.forget(key.release)
        if not (s and s.record):
            watch.watches.objects.judged(key.release, watch.watches.objects.disturbed(key.release), ())
            notes.check_health = Afresh(0)

    def _take_steps(self, key: Key, notes: KeyNotes) -> tuple[Situation | None, Step | None]:
        """Plans and acts until the key is at rest or blocked. After a step, done or superseded, it plans again."""
        self.observer.reread_values(key)
        for taken in range(MOST_STEPS + 1):
            watch, s = self.clusters.connected.get(key.cluster), self.performer.situation(key)
            if s is None:
                return None, None
            if not s.observed.can_be_read:
                return s, planner.plan(s)
            if watch is None or watch is not self.clusters.connected.get(key.cluster):
                return s, s.blocked(_ENTRY_CHANGED)
            mode = s.mode if notes.check_drift and not taken else replace(s.mode, check_drift=frozenset())
            if notes.is_suspect:
                mode, notes.is_suspect = replace(mode, repairs_while_waiting=True), False
            s = self.observer.with_input(replace(s, mode=mode, last_error=notes.last_error))
            try:
                s = self.observer.with_its_candidate(s)
                if taken == MOST_STEPS:
                    raise GitsyncError(
                        "the release changes again after each step; look for another tool that manages it"
                    )
                inspector = watch.inspector(s, self.renderer, self.observer, may_defer_render=not notes.renders_first)
                s, step = self._decide(s, notes, watch, inspector)
                if isinstance(step, Blocked) and step.code in _TRIED_AGAIN and not backoff.standing_error(s):
                    if step.then:  # the planner has foreseen what helm would have refused
                        self.performer.report_foreseen(s, step.then, watch, step.reason)
                    return s, self._back_off(s, step, notes, watch)
                if not (step and step.acts) or self.performer.stopping:
                    return s, step
                watch.fleet_state.controls.load()  # the step is confirmed against a pause from just before the push
                if wait := self.performer.find_room(s, step):
                    return s, wait
                if error := self.performer.carry_out(s, step, notes, watch, inspector):
                    return s, self._back_off(s, error, notes, watch)
            except Exception as error:  # one odd release must not stop the fleet
                if watch.stopped:
                    return s, s.blocked(_ENTRY_CHANGED)
                return s, self._back_off(s, self.performer.undecided(s, error, watch), notes, watch)
        raise AssertionError("the last round always returns")

    def _decide(
        self, s: Situation, notes: KeyNotes, watch: ClusterWatch, inspector: Inspector[Reader]
    ) -> tuple[Situation, Step | None]:
        """Asks the planner, and stores what the ledger has to hold before the step is taken."""
        step: Step | None
        if unchanged := self._as_before(s, notes, inspector):
            s, step = unchanged
        else:
            s, step = self.observer.ask(planner.plan, s, inspector)
        notes.facts = KeptFacts.of(s) if step and not (step.acts or step.wake.objects) else None
        if not (step and step.acts):
            s = self._with_health(s, notes, watch)
        if s.observed.access.writing_since and watch.fleet_state.lease.held:
            s = self._update_ledger(s, step, notes, watch, inspector)
        self._note_results(s, inspector)
        s, outlook = self.observer.ask(candidates.outlook, s) if step else (s, candidates.NO_OUTLOOK)
        self.results.note_outlook(s.key, outlook)
        if step and step.code is Code.NOT_READY and (health := s.known(CheckHealth(s.key, s.observed.newest_version))):
            notes.witness = notes.witness or Witness()
            notes.witness.see(watch.clients.of(s.desired.identity), [one for one in health.down if one.ref.runs_once])
        return s, step

    def _with_health(self, s: Situation, notes: KeyNotes, watch: ClusterWatch) -> Situation:
        """Adds the health of a release that the planner has not asked about, if that may have changed."""
        need, due = CheckHealth(s.key, s.observed.newest_version), notes.check_health
        notes.check_health = Afresh(0)
        if need not in s.facts and (due or ((noted := trials.soak_noted(s)) and noted.unhealthy)):
            known = self.results.health(s.key)
            only_disturbed = bool(known and known.version == need.version and due == Afresh.DISTURBED)
            if not (found := watch.health_reader.if_known(s, only_disturbed=only_disturbed)):
                self.results.note_health(s.key, None)
                return s
            s = s.knowing(need, found)
        if (found := s.known(need)) and not s.awaited and watch.watches.lasting:
            notes.health_wake = soak.next_check(s, found)
            notes.check_health = Afresh.DISTURBED if notes.health_wake else Afresh(0)
        return s

    def _update_ledger(
        self, s: Situation, step: Step | None, notes: KeyNotes, watch: ClusterWatch, inspector: Inspector[Reader]
    ) -> Situation:
        """Stores the key's entry and the cluster's newest commit, and clears spent controls away."""
        noted = None
        if not (step and step.acts) or (isinstance(step, Deploy) and soak.is_over(s)):
            s, noted = self.observer.ask(soak.note, s, inspector)
        vouched_for = s
        if noted:
            notes.health_wake = noted[1] or notes.health_wake
            if noted[0] != s.memory.soak:
                state = s.cluster_state.with_entry(s.key.release, s.memory.but(soak=noted[0]))
                vouched_for = replace(s, cluster_state=state)
        asked, entry = self.observer.ask(partial(next_entry, step=step), vouched_for)
        s = s if asked.facts is s.facts else replace(s, facts=asked.facts)
        watch.fleet_state.ledger.put(s.key.release, entry, hubs.description_now(s))
        if s.controls.given and (spent := self.observer.ask(control_upkeep.spent, s)[1]):
            watch.fleet_state.controls.discard(spent)
        if step and step.code is not Code.FETCHING:
            s, last = self.observer.ask(older_commits.to_remember, s)
            watch.fleet_state.ledger.note_commit(last)
            watch.fleet_state.lease.stood_by &= last.commit != s.snapshot.commit
        return s

    def _note_results(self, s: Situation, inspector: Inspector[Reader]) -> None:
        """Keeps what the decision has learnt of drift and health, for the status."""
        if CompareStored(s.key, Verb.REPAIR) in s.facts or not s.in_sync or s.options.drift == "ignore":
            self.results.note_drift(s.key, inspector.drift_warning(s), s.snapshot.commit)
        if CompareStored(s.key, Verb.REPAIR) in s.facts:
            self.results.note_checked(s.key)
        for need, fact in s.facts.items():
            if isinstance(need, CheckHealth):
                self.results.note_health(s.key, fact)

    def _settle(self, key: Key, s: Situation | None, step: Step | None) -> None:
        if s:
            self.results.settle(key, (*([step] if step else []), *planner.rivals(s)), s.snapshot, s.now)
        else:
            self.results.settle(key, (), self.observer.snapshot, self.clock.time())
            self.results.note_drift(key, None)
            self.results.note_outlook(key, candidates.NO_OUTLOOK)
        if not (s and (s.record or s.observed.trouble)):
            self.results.note_health(key, None)

    def _as_before(self, s: Situation, notes: KeyNotes, inspector: Inspector[Reader]) -> tuple[Situation, Step] | None:
        """Decides with the costly facts of the last look. They are good enough to go on waiting, never to act."""
        if notes.facts and (known := notes.facts.added_to(s)):
            known, step = self.observer.ask(planner.plan, known, inspector)
            if step and not step.acts and (step.action is Action.WAIT or step == notes.step):
                return known, step
        return None

    def _back_off(self, s: Situation, error: Blocked, notes: KeyNotes, watch: ClusterWatch) -> Step:
        watch.check_reachable()  # or an outage would pass for this release's failure until the next heartbeat
        records = watch.fleet_state.records
        if error.then:  # helm may have written to the records, and the watch may not have said so yet
            with contextlib.suppress(GitsyncError):
                records.reread(s.key.release)
        notes.last_error = backoff.after_error(s, error, records.history(s.key.release), self.clock.time())
        return notes.last_error
