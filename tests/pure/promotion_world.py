"""One release in three waves, on a Git history. A key is looked at only when the scheduler would wake it.

Each push has a number. The oracle knows only which number each cluster has run when, and what people have ordered.
"""

from dataclasses import replace
from functools import partial

from gitsync.base.errors import GitsyncError, NothingToDo
from gitsync.engine.publisher import SnapshotChange
from gitsync.fleet.inputs import TwoRoundCache
from gitsync.fleet.loader import Loader
from gitsync.model.control import AllControls
from gitsync.model.filters import Filters
from gitsync.model.snapshot import Key, SourceState
from gitsync.rules import trials
from gitsync.rules.orders import Request
from gitsync.rules.situation import Mode
from gitsync.sources.candidates import Candidates
from gitsync.sources.past import Past
from gitsync.sources.trees_at_hand import TreesAtHand
from tests.pure.memory_git import MemoryRepo
from tests.pure.oracle import BAD, ROOT, SOAK, STALE, TEAM
from tests.pure.simulated_daemon import SimulatedDaemon
from tests.pure.simulation import Release, World, _values

WAVE_OF = {"a0": 1, "a1": 1, "a2": 1, "b0": 2, "b1": 2, "c0": 3, "c1": 3, "c2": 3}
JOINERS = ("a2", "b1", "c2")
TICK, EVERY, CLOSED_FOR = 10, 600, 180  # seconds


def key_on(cluster):
    return Key(cluster, "n", "app")


class PromotionWorld(World):
    def __init__(self, random, *, queue, approve=(), gate=False, window=False, min_reachable=False, in_team=False):
        super().__init__()
        self.random, self.has_a_window, self.approve = random, window, {*approve, *([3] if gate else [])}
        self.waves = [{"selector": f"wave={n}", "soak": f"{SOAK}s", "approve": n in approve} for n in (1, 2, 3)]
        self.waves[0] |= {"minReachable": 1} if min_reachable else {}
        self.waves[2] |= {"maxParallel": 1}
        self.gates = [{"name": "prod", "clusters": "wave=3", "approve": True}] * gate
        self.gates += [{"name": "often", "closed": {"cron": "*/10 * * * *", "for": f"{CLOSED_FOR}s"}}] * window
        self.queue, self.home, self.members = queue, TEAM if in_team else ROOT, set(WAVE_OF) - set(JOINERS)
        self.releases = {key_on(name): Release() for name in WAVE_OF}
        self.controls = dict.fromkeys(WAVE_OF, ())
        self.repos, self.heads, self.commits = {ROOT: MemoryRepo(), TEAM: MemoryRepo()}, {}, {}
        self.numbers, self.bad, self.snapshot = [], set(), None
        self.oracle = PromotionOracle(self)
        self.commit(TEAM, {"profiles/none.yaml": {"selector": {}, "releases": []}})
        self.push(1)

    # Git

    def commit(self, repo, files):
        self.heads[repo] = self.repos[repo].add_commit(files, self.heads.get(repo), int(self.now))

    def push(self, number=None, *, is_bad=False):
        """With no number, it pushes what else has changed."""
        if number:
            self.numbers.append(number)
            self.bad |= {number} if is_bad else set()
        values = {"number": self.numbers[-1], "value": BAD if self.numbers[-1] in self.bad else 0}
        releases = [{"name": "app", "namespace": "n", "chart": "chart", "values": values}]
        profile = {"selector": {}, "rollout": self.waves, "onPush": "queue" if self.queue else "restart"}
        app = {"profiles/app.yaml": profile | {"releases": releases}, "chart/Chart.yaml": "{name: app, version: 1.0.0}"}
        fleet = {"apiVersion": "gitsync.dev/v1", "name": "us", "include": [{"git": TEAM}], "gates": self.gates}
        files = {f"clusters/{name}.yaml": {"labels": {"wave": WAVE_OF[name]}} for name in self.members}
        if self.home == TEAM and number:
            self.commit(TEAM, app)
        if self.home == ROOT or not number or ROOT not in self.heads:
            self.commit(ROOT, files | {"fleet.yaml": fleet} | (app if self.home == ROOT else {}))
        self.commits.setdefault(self.numbers[-1], self.heads[self.home])
        self.oracle.pushed()
        self.fetch() if self.snapshot else self.restart()

    def fetch(self, *_):
        if not hasattr(self, "heads"):  # the base class starts with a fleet of its own
            return
        self.now += 1
        trees = {None: self.repos[ROOT].tree(self.heads[ROOT]), (TEAM, None): self.repos[TEAM].tree(self.heads[TEAM])}
        loaded = self.loader.load(trees[None], ROOT, TreesAtHand(lambda *branch: trees[branch], TwoRoundCache()))
        loaded = replace(loaded, trees=trees, sources=dict.fromkeys(self.repos, SourceState(self.now)))
        change = SnapshotChange.between(self.snapshot, loaded)
        self.snapshot = change.snapshot
        on_changed_clusters = map(key_on, change.clusters)
        for key in (*change.keys, *trials.keys_that_vouch_for(self.snapshot, change.keys), *on_changed_clusters):
            self.asleep.pop(key, None)

    def restart(self):
        """Nothing is left of its memory or its cache."""
        self.loader, self.running, self.asleep, self.snapshot = Loader(), {}, {}, None
        self.past, self.never_read = Past(None), set(self.unreachable)
        self.candidates = Candidates(self.past, None)
        self.daemon = SimulatedDaemon(self, WAVE_OF, Mode(pending_timeout=STALE))
        self.fetch()

    # The clusters

    def state(self, name):
        state = super().state(name)
        if name in self.unreachable and name in getattr(self, "never_read", ()):
            return replace(state, histories={}, entries={}, controls=AllControls(), was_read=False)
        getattr(self, "never_read", set()).discard(name)
        return state

    state_if_connected = state

    def runs(self, cluster):
        """The number that is in sync there."""
        release = self.releases[key_on(cluster)]
        marked = [record for record in release.history if record.was_in_sync]
        return release.values[marked[-1].version]["number"] if marked else None

    # The daemon

    def run(self, seconds, crashes=0.0):
        end = self.now + seconds
        while self.now < end:
            for _ in range(20):
                observer = self.daemon.observer()
                due = [key for key in map(key_on, sorted(self.members)) if self.is_due(key, observer)]
                for key in self.random.sample(due, len(due)):
                    self.look(key, self.random.choice(CRASHES) if self.random.random() < crashes else None)
                if not due:
                    break
            self.now += TICK

    def look(self, key, crash):
        self.now += 0.01
        before, self.crash = self.own_state(key), crash
        step = self.daemon.look(key)
        self.oracle.observe()
        if step and step.acts:
            self.asleep.pop(key, None)
            if crash in ("in helm", "before marks"):
                self.restart()
        else:
            s, wake = self.daemon.asleep or (None, None)
            self.asleep[key] = before, wake, wake and (s.snapshot.serial, [s.facts[need] for need in wake.summaries])

    def own_state(self, key):
        return key.cluster in self.unreachable, self.seen(key)

    def is_due(self, key, observer):
        before, wake, answers = self.asleep.get(key, (None, None, None))
        if before != self.own_state(key) or (wake and wake.at and wake.at <= self.now):
            return True
        return bool(wake) and answers != (self.snapshot.serial, [observer.sum_up(need) for need in wake.summaries])

    def apply(self, work):
        if work.step.action in ("install", "upgrade"):
            self.oracle.check(work.s.key.cluster, _values(work.s)["number"])
        self.carry_out(work.s, work.step, self.crash)

    def give(self, cluster, verb, **arguments):
        key, observer = key_on(cluster), self.daemon.observer()
        if cluster in self.unreachable or cluster not in self.members:
            return None
        self.now += 1
        request = Request(verb, Filters((str(key),)), **arguments)
        try:
            _, order = observer.ask(partial(request.order, by="someone", now=self.now), observer.situation(key))
        except (NothingToDo, GitsyncError):
            return None
        gone = {control.slot for control in order.added + order.removed}
        self.controls[cluster] = (*(one for one in self.controls[cluster] if one.slot not in gone), *order.added)
        return order.added[0] if order.added else None

    def promote(self, cluster, number=None, **arguments):
        if control := self.give(cluster, "promote", commit=self.commits.get(number), **arguments):
            built = self.candidates.build(self.snapshot, ("n", "app"), control.candidate)
            promoted = built.claims[0][cluster].input.layers[0].values["number"]
            assert number in (None, promoted), "promoted another than was named"
            self.oracle.promoted[cluster] = promoted, control
        return control

    def is_closed(self):
        return self.has_a_window and self.now % EVERY < CLOSED_FOR


CRASHES = ("in helm", "before marks", "slow pods")


class PromotionOracle:
    def __init__(self, world):
        self.world = world
        self.promoted = {}  # by cluster: the number, and the control
        self.longest = {}  # by cluster and number: the longest time for which it has been in sync
        self.withdrawn = {}  # by number: the waves in which it has failed, or was rolled back or reverted
        self.members_at = {}  # by number: the clusters that there were when it was first pushed
        self.missed = set()  # each cluster and number, if that was on its way while the cluster was down
        self.ran = {name: [] for name in WAVE_OF}

    def pushed(self):
        self.observe()
        numbers = self.world.numbers
        self.members_at.setdefault(numbers[-1], set(self.world.members))
        for name, ran in self.ran.items():
            if numbers[-1] in ran[-2:-1] and numbers[-1] < ran[-1]:
                self.withdrawn.setdefault(ran[-1], set()).add(name)

    def failed(self, key):
        self.withdrawn.setdefault(self.world.releases[key].running["number"], set()).add(key.cluster)

    def ordered(self, cluster, control):
        release = self.world.releases[key_on(cluster)]
        if control.revision and (left := self.world.runs(cluster)) != release.values[control.revision]["number"]:
            self.withdrawn.setdefault(left, set()).add(cluster)

    def observe(self):
        world = self.world
        for key, release in world.releases.items():
            name, last = key.cluster, release.history[-1] if release.history else None
            number = release.running.get("number")
            if last and last.status == "deployed" and last.was_in_sync:
                self.longest[name, number] = max(self.longest.get((name, number), 0), world.now - last.since)
                self.ran[name] += [number] if self.ran[name][-1:] != [number] else []
                if number == world.numbers[-1]:
                    self.withdrawn.get(number, set()).discard(name)
            if WAVE_OF[name] == 1:
                self.missed |= {(down, number) for down in world.unreachable}

    def check(self, cluster, number):
        self.observe()
        world, wave = self.world, WAVE_OF[cluster]
        promoted, control = self.promoted.get(cluster, (None, None))
        control = control if promoted == number else None
        is_a_revert = number == world.numbers[-1] and number in self.ran[cluster][-2:]
        peers = (name for name in world.members if WAVE_OF[name] == wave)
        has_joined = cluster in JOINERS and not self.ran[cluster] and any(number in self.ran[name] for name in peers)
        assert not world.is_closed() or is_a_revert or (control and control.reason), "went through a closed window"
        assert wave not in world.approve or control or is_a_revert or has_joined, "went without approval"
        newer = world.numbers[world.numbers.index(number) + 1 :]
        is_a_step_back = (
            number != world.numbers[-1] and self.ran[cluster][-1:] != [number] and world.runs(cluster) in newer
        )
        assert not is_a_step_back or control or world.numbers.count(number) > 1, "went back with no order"
        self.withdrawn.get(number, set()).discard(cluster)
        for name in (name for name in world.members if WAVE_OF[name] < wave):
            if control and WAVE_OF[name] in control.despite:
                continue
            is_excused = name not in self.members_at[number] or (
                (name, number) in self.missed and "minReachable" in world.waves[0]
            )
            if is_excused and name in world.unreachable:
                continue
            assert name not in self.withdrawn.get(number, ()), "got what has been withdrawn"
            if not (is_excused or has_joined):
                assert (name, number) in self.longest, "skipped a wave"
                assert control or is_a_revert or self.longest[name, number] >= SOAK, "cut a soak short"
