"""A fleet in memory around the real loader and the real reconciler. `oracle.py` judges each step."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace

from gitsync import planner
from gitsync.base.errors import GitsyncError, NothingToDo
from gitsync.engine.publisher import SnapshotChange
from gitsync.fleet.loader import Loader
from gitsync.model.build import Build
from gitsync.model.cluster_state import Access, ClusterState, Record, RecordStatus, Trouble
from gitsync.model.codes import Action, Code
from gitsync.model.control import AllControls
from gitsync.model.edits import Ancestry
from gitsync.model.filters import Filters
from gitsync.model.ledger_entry import NO_ENTRY
from gitsync.model.manifests import Ref
from gitsync.model.release_input import Chart
from gitsync.model.snapshot import SourceState
from gitsync.objects.health import Unready
from gitsync.rules import backoff, readiness, revisions
from gitsync.rules.after_a_step import after
from gitsync.rules.changes import Change, ChangeSet, CompareStored, CompareWanted, Fate, Verb
from gitsync.rules.facts import Examination, Examined, Health, Inspection, LiveObject
from gitsync.rules.needs import CheckHealth, Examine, ReadNeighbours
from gitsync.rules.orders import Request
from gitsync.rules.situation import Mode
from tests.pure.memory_git import MemoryRepo
from tests.pure.oracle import BAD, CLUSTERS, DELAY, HOMES, KEYS, MAX_UNINSTALLS, ROOT, STALE, TEAM, Oracle
from tests.pure.simulated_daemon import SimulatedDaemon

MAP, VOLUME = Ref("", "ConfigMap", "n", "map"), Ref("", "PersistentVolumeClaim", "n", "data")
POD_SECONDS = 20
DEPLOYED, FAILED = RecordStatus.DEPLOYED, RecordStatus.FAILED


@dataclass
class Release:
    """One Helm release in a cluster."""

    history: list = field(default_factory=list)
    annotation: str | None = None
    values: dict = field(default_factory=dict)  # by revision
    lock_is_live: bool = False
    by_hand_only: bool = False  # gitsync has never finished adopting it
    ready_at: dict = field(default_factory=dict)  # by revision, if its pods are slow

    def is_ready(self, now):
        return not self.history or now >= self.ready_at.get(self.history[-1].version, 0)

    @property
    def running(self):
        return self.values[self.history[-1].version] if self.history else {}

    def add(self, record, values):
        self.history.append(record)
        self.values[record.version] = values

    def set_status(self, status):
        if status is DEPLOYED:
            self.history = [
                replace(r, status=RecordStatus.SUPERSEDED) if r.status is DEPLOYED else r for r in self.history
            ]
        self.history[-1] = replace(self.history[-1], status=status)


class World:
    past = SimpleNamespace(ancestry=lambda *_: Ancestry.FOLLOWS)  # all commits are one here
    candidates = SimpleNamespace(build=lambda *_: Build(lost="there is no history"))

    def __init__(self):
        self.now = 1000.0
        # What is in Git.
        self.clusters = {name: {"labels": {"name": name, "tier": "a"}} for name in CLUSTERS}
        self.profiles = {name: {"selector": {}, "releases": []} for name in HOMES}
        self.broken, self.approved, self.team_is_down = set(), False, False
        # What is in the clusters.
        self.entries, self.releases = {}, {key: Release() for key in KEYS}
        self.unreachable, self.delete_hooks_fail = set(), False
        self.controls = dict.fromkeys(CLUSTERS, ())
        # What the daemon has.
        self.files, self.loader, self.fetched, self.states, self.snapshot = MemoryRepo(), Loader(), {}, {}, None
        self.running, self.asleep, self.crash = {}, {}, None
        self.lease = SimpleNamespace(held=True, stood_by=False)
        self.daemon = SimulatedDaemon(self, CLUSTERS, Mode(pending_timeout=STALE))
        self.oracle = Oracle(self)
        self.fetch(ROOT, TEAM)

    def time(self):
        return self.now

    # Git

    def pushed(self):
        self.now += 1
        self.oracle.pushed()

    def fetch(self, *repos):
        self.now += 1
        for repo in repos:
            if repo == TEAM and self.team_is_down:
                self.states[repo] = replace(self.states.get(repo, SourceState(0)), error="down")
                continue
            files = {f"profiles/{name}.yaml": self.profiles[name] for name, home in HOMES.items() if home == repo}
            if repo == ROOT:
                files |= {f"clusters/{name}.yaml": cluster for name, cluster in self.clusters.items()}
                files["fleet.yaml"] = {
                    "apiVersion": "gitsync.dev/v1",
                    "name": "us",
                    "include": [{"git": TEAM}],
                    "uninstallDelay": f"{DELAY}s",
                    "maxUninstalls": MAX_UNINSTALLS,
                    "allowDelete": [{"release": "*", "objects": [str(VOLUME)]}] if self.approved else [],
                }
            self.oracle.fetched[repo] = {path: files[path] for path in files if path not in self.broken}
            files |= {path: "[" for path in files if path in self.broken}
            self.fetched[repo], self.states[repo] = self.files.without_history(files), SourceState(self.now)
        loaded = replace(self.loader.load(self.fetched[ROOT], ROOT, self), sources=dict(self.states))
        self.snapshot = SnapshotChange.between(self.snapshot, loaded).snapshot
        self.now += 1

    def restart(self):
        """Its helm processes die with it."""
        self.loader, self.running, self.asleep = Loader(), {}, {}
        self.daemon = SimulatedDaemon(self, CLUSTERS, self.daemon.mode)
        self.fetched.pop(TEAM, None)
        self.oracle.restarted()
        self.fetch(ROOT, TEAM)

    def tree(self, url, ref):
        if url not in self.fetched:
            raise GitsyncError("down")
        return self.fetched[url]

    def chart(self, spec, home):
        return Chart("0" * 40, "app", "1.0.0", bytes)

    # What the observer reads

    def connect(self, names):
        pass

    def state(self, name):
        keys = [key for key in self.releases if key.cluster == name]
        return ClusterState(
            {key.release: tuple(self.releases[key].history) for key in keys if self.releases[key].history},
            {key.release: self.entries[key] for key in keys if key in self.entries},
            Trouble(Code.CLUSTER_UNREACHABLE, "down") if name in self.unreachable else None,
            Access(writing_since=1),
            frozenset(key.release for key in keys if key in self.running),
            controls=AllControls(self.controls[name]),
        )

    state_if_connected = state

    def read_health(self, s):
        return Health(s.record.version)

    def inspector(self, observer):
        return SimpleNamespace(gather=self.gather, reader=None, drift_warning=lambda s: None)

    def gather(self, s, need):
        release = self.releases[s.key]
        if isinstance(need, ReadNeighbours):  # here releases share nothing; in `object_world.py` they do
            return s.knowing(need, ())
        if isinstance(need, Examine):
            return s.knowing(need, Examination(tuple(map(Examined, need.objects))))
        if isinstance(need, CompareWanted):
            return s.knowing(need, writing(Verb.UPGRADE, _objects(_values(s))))
        if isinstance(need, CompareStored):
            objects = _objects(release.values[s.rollback_target]) if need.verb is Verb.ROLLBACK else ()
            return s.knowing(need, writing(need.verb, objects))
        if isinstance(need, CheckHealth):
            return s.knowing(need, Health(need.version, () if release.is_ready(self.now) else (Unready(MAP, "slow"),)))
        values = release.values[s.record.copy_of or s.record.version]
        objects = tuple(LiveObject(ref, release.annotation, api_version="v1") for ref in _objects(values))
        return s.knowing(need, Inspection("app", objects, objects))

    def note_commit(self, last):
        """All commits are one here; in `object_world.py` they are not."""

    def discard(self, cluster, spent):
        self.controls[cluster] = tuple(one for one in self.controls[cluster] if one not in spent)

    # The daemon

    def work(self, key, crash=None):
        """One step. `crash` is where the daemon dies, "in helm" or "before marks"; or "slow", if helm only starts.

        With "slow pods" helm ends before they are ready.
        """
        if key in self.running:
            self.now += 1
            return self.finish(*self.running.pop(key))
        if key.cluster not in self.snapshot.clusters:
            return None
        self.now += 1
        (wake, before), self.crash = self.asleep.pop(key, (None, None)), crash
        self.slept_on = wake and not (wake.at and wake.at <= self.now) and self.waited_for(key, wake) == before
        step = self.daemon.look(key)
        if step is None:
            assert not self.slept_on, "nothing would have woken it"
        if not (step and step.acts):
            self.oracle.looked_at(key)
        if step and not step.acts:
            _, wake = self.daemon.asleep or (None, step.wake)
            self.asleep[key] = wake, self.waited_for(key, wake)
        return step

    def apply(self, work):
        s, step = work.s, work.step
        assert not self.slept_on, "nothing would have woken it"
        self.oracle.looked_at(s.key)
        self.oracle.check(step, _values(s) if s.input else None)
        if self.carry_out(s, step, self.crash):
            self.check_forecast(s, step)

    def carry_out(self, s, step, crash):
        """Does what helm and the applier would. True if the step was carried through, and succeeded."""
        release = self.releases[s.key]
        if step.action is Action.UNINSTALL:
            return self.uninstall(s, step, crash)
        if step.code is Code.ORPHAN:
            release.history = [Record(record.version, record.status, record.changed) for record in release.history]
        elif step.code is Code.STALE_LOCK:
            release.set_status(FAILED)
            release.lock_is_live = False
        elif step.code in (Code.NEVER_READY, Code.OVERTAKEN):
            release.history = list(readiness.failed_history(s))
            if step.code is Code.NEVER_READY and s.up_to_date:
                self.oracle.failed(s.key)
        elif step.code is Code.ROLLBACK:
            good = release.history[s.rollback_target - 1]
            copy = replace(good, version=len(release.history) + 1, status=RecordStatus.PENDING_ROLLBACK)
            release.add(replace(copy, changed=self.now), release.values[good.version])
            if crash == "in helm":
                return False
            release.set_status(DEPLOYED)
        elif step.action in (Action.INSTALL, Action.UPGRADE):
            version = len(release.history) + 1
            labels = {"fleet": "us", "profile": s.desired.profile, "digest": s.desired.digest, "revision": version}
            labels["previous"] = revisions.previous_label(s.history, upgrade=s.observed.upgrades)
            release.add(Record(version, RecordStatus.PENDING_UPGRADE, self.now, **labels), _values(s))
            if crash == "slow":
                self.running[s.key] = s, step
            elif crash == "slow pods":
                release.set_status(DEPLOYED)
                release.ready_at[version] = math.inf if release.running["value"] == BAD else self.now + POD_SECONDS
            elif crash != "in helm":
                self.finish(s, step, marks=not crash)
            return not crash and release.history[-1].status is DEPLOYED
        else:
            self.mark(s)
        return True

    def finish(self, s, step, marks=True):
        """Helm's install or upgrade ends."""
        release = self.releases[s.key]
        if release.running["value"] == BAD:
            release.set_status(FAILED)
            good = max((record.version for record in s.history if record.status is DEPLOYED), default=None)
            entry = self.entries.get(s.key, NO_ENTRY)
            self.entries[s.key] = backoff.after_failure(
                entry, s.desired.attempt, "no", self.now, len(release.history), good=good
            )
            self.oracle.failed(s.key)
        else:
            release.set_status(DEPLOYED)
            if marks:
                self.mark(s)
        return step

    def mark(self, s):
        release = self.releases[s.key]
        assert release.is_ready(self.now), "marked what is not ready"
        release.annotation, release.by_hand_only = f"us/{s.desired.profile}", False
        last = release.history[-1]
        since = last.since if last.marked == last.version else self.now
        marks = {"fleet": "us", "profile": s.desired.profile, "revision": last.version, "marked": last.version}
        release.history[-1] = replace(last, since=since, **marks)

    def uninstall(self, s, step, crash):
        release = self.releases[s.key]
        if self.delete_hooks_fail:
            self.oracle.refused_at[s.key] = self.now
            raise GitsyncError("its hook failed")
        if crash:
            release.history[-1] = replace(release.history[-1], status=RecordStatus.UNINSTALLING, changed=self.now)
        else:
            self.releases[s.key] = Release()
        return not self.releases[s.key].history

    def by_hand(self, key, status, fleet=None):
        """As helm does, a later revision inherits the labels of the one before."""
        release, status = self.releases[key], RecordStatus(status)
        if not release.history:
            labels = {"fleet": fleet, "profile": "theirs", "revision": 1, "marked": 1} if fleet else {}
            release = self.releases[key] = Release(annotation=fleet and f"{fleet}/theirs", by_hand_only=True)
            release.add(Record(1, status, self.now, **labels), {})
        elif not release.history[-1].status.startswith(("pending", "uninstalling")):
            last = release.history[-1]
            release.add(replace(last, version=last.version + 1, changed=self.now), release.running)
            release.set_status(status)
        else:
            return
        release.lock_is_live = status is not DEPLOYED

    def give(self, key, verb, **arguments):
        """As the command does, with the repositories as the daemon has them."""
        if key.cluster in self.unreachable or key.cluster not in self.snapshot.clusters:
            return
        self.now += 1
        observer, request = self.daemon.observer(), Request(verb, Filters((str(key),)), **arguments)
        try:
            _, order = observer.ask(partial(request.order, by="someone", now=self.now), observer.situation(key))
        except (NothingToDo, GitsyncError):
            return
        gone = {(control.kind, control.release) for control in order.added + order.removed}
        left = (control for control in self.controls[key.cluster] if (control.kind, control.release) not in gone)
        self.controls[key.cluster] = (*left, *order.added)
        self.oracle.ordered(key, verb, order.added[0] if order.added else None)

    def lose_the_ledgers(self):
        self.entries.clear()
        self.oracle.failures.clear()

    # What the engine and `plan` rely on

    def waited_for(self, key, wake):
        """All that would have the scheduler look at this key again, apart from its timer."""
        keys = [(other.cluster in self.unreachable, self.seen(other)) for other in (key, *wake.keys)]
        summary = [self.daemon.observer().sum_up(need) for need in wake.summaries]
        return self.snapshot.serial, keys, summary, [self.snapshot.sources.get(name) for name in wake.sources]

    def seen(self, key):
        release = self.releases[key]
        controls = [
            one for one in self.controls[key.cluster] if one.covers(key.release) and not one.has_ended(self.now)
        ]
        entry = self.entries.get(key, NO_ENTRY)
        return tuple(release.history), entry, key in self.running, release.is_ready(self.now), controls

    def check_forecast(self, s, step):
        observer = self.daemon.observer()
        situations = observer.ask(partial(after, step=step), s)[1], observer.situation(s.key)
        foreseen, real = (observer.ask(planner.plan, observer.with_its_candidate(one), self)[1] for one in situations)
        assert (foreseen and foreseen.code) == (real and real.code), (
            f"the plan's next step is not the real one after {step.code}: {foreseen}, {real}"
        )

    def settle(self):
        """With every input sound and still, it must come to rest in a state that it can justify."""
        self.broken, self.team_is_down, self.unreachable, self.delete_hooks_fail = set(), False, set(), False
        for _ in range(30):
            self.now += 4000
            self.fetch(ROOT, TEAM)
            for _ in range(4):  # a bad release is never at rest for longer than its back-off
                steps = [step for key in KEYS if (step := self.work(key))]
            if not any(step.acts or _ends_by_itself(step) for step in steps):
                break
        else:
            raise AssertionError(f"never settled: {steps}")
        self.oracle.check_rest(steps)


def writing(verb, refs):
    return ChangeSet(verb, tuple(Change(ref, Fate.UNCHANGED, "v1") for ref in refs))


def _ends_by_itself(step):
    lasting = (Code.BACKOFF, Code.DEPENDENCY, Code.DEPENDANT, Code.EARLIER_WAVE, Code.SUCCESSOR)
    return step.action is Action.WAIT and step.code not in (*lasting, Code.PAUSED, Code.ROLLED_BACK)


def _values(s):
    return s.input.layers[0].values


def _objects(values):
    return [MAP, VOLUME] if values.get("volume") else [MAP]
