"""Random histories of pushes, faults and manual actions. The oracle checks each step."""

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from gitsync.fleet.loader import Loader
from tests.pure.oracle import BAD, CLUSTERS, DELAY, HOMES, KEYS, NAMES, ROOT, SOAK, STALE, TEAM
from tests.pure.simulation import World

SETTINGS = settings(
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
keys, profiles, clusters = st.sampled_from(KEYS), st.sampled_from(list(HOMES)), st.sampled_from(CLUSTERS)
seldom = st.sampled_from([False, False, False, True])
crashes = st.sampled_from([None, "in helm", "before marks", "slow", "slow pods"])
fetches = st.sampled_from([(ROOT, TEAM), (ROOT, TEAM), (ROOT,), (TEAM,), ()])
ONE_AT_A_TIME = [{"selector": "tier=a", "soak": f"{SOAK}s", "maxParallel": 1}]
APPROVED = [{"selector": "name=c0", "soak": f"{SOAK}s"}, {"selector": "name=c1", "soak": f"{SOAK}s", "approve": True}]
ORDERS = [
    *((verb, {}) for verb in ("pause", "resume", "resume", "rollback", "retry", "promote")),
    ("pause", {"lasts": SOAK}),
    ("rollback", {"revision": 1}),
    ("retry", {"force": True}),
]


def waves(order):
    return [{"selector": f"name={name}", "soak": f"{SOAK}s"} for name in order]


@st.composite
def profile_specs(draw):
    releases = [
        {
            "name": name,
            "namespace": "n",
            "chart": "chart",
            "values": {"value": draw(st.sampled_from([0, 1, 0, 1, BAD])), "volume": draw(seldom)},
            "dependsOn": [f"n/{other}" for other in NAMES if other != name and draw(seldom)],
        }
        for name in NAMES
        if draw(st.booleans())
    ]
    return {
        "selector": draw(st.sampled_from([{}, "tier=a", "tier=b"])),
        "priority": draw(st.integers(0, 1)),
        "rollout": draw(st.sampled_from([[], [], waves(["c0", "c1"]), waves(["c1", "c0"]), ONE_AT_A_TIME, APPROVED])),
        "releases": releases,
    }


class FleetMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World()

    def pushed(self, fetch):
        self.world.pushed()
        self.world.fetch(*fetch)

    @initialize(owner=profiles, volume=st.booleans(), staged=st.booleans(), crash=crashes)
    def start_with_a_running_fleet(self, owner, volume, staged, crash):
        values = {"value": 0, "volume": volume}
        releases = [{"name": name, "namespace": "n", "chart": "chart", "values": values} for name in NAMES]
        self.world.profiles[owner] = {
            "selector": "tier=a",
            "releases": releases,
            "rollout": waves(["c0"] if staged else []),
        }
        self.pushed((ROOT, TEAM))
        for key in KEYS[:-2]:
            self.world.work(key)
        self.world.by_hand(KEYS[-1], "deployed")
        self.world.work(KEYS[-1], crash)  # an adoption

    @rule(name=profiles, spec=profile_specs(), fetch=fetches)
    def push_a_profile(self, name, spec, fetch):
        self.world.profiles[name] = spec
        self.pushed(fetch)

    @rule(turn=st.sampled_from([1, 2]), typo=st.sets(profiles, max_size=1), fetch=fetches, then_run=st.booleans())
    def move_releases_to_siblings(self, turn, typo, fetch, then_run):
        specs = list(self.world.profiles.values())
        self.world.profiles = dict(zip(HOMES, specs[turn:] + specs[:turn], strict=True))
        self.world.broken |= {f"profiles/{name}.yaml" for name in typo}
        self.pushed(fetch)
        if then_run:
            self.run_for_a_while(KEYS, DELAY, fetch)

    @rule(name=clusters, tier=st.sampled_from("ab"), suspend=seldom, deleting=seldom, fetch=fetches)
    def push_a_cluster(self, name, tier, suspend, deleting, fetch):
        self.world.clusters[name] = {"labels": {"name": name, "tier": tier}, "suspend": suspend, "deleting": deleting}
        self.pushed(fetch)

    @rule(path=st.sampled_from([*(f"profiles/{name}.yaml" for name in HOMES), "clusters/c0.yaml"]), fetch=fetches)
    def break_or_mend_a_file(self, path, fetch):
        self.world.broken ^= {path}
        self.pushed(fetch)

    @rule(fault=st.sampled_from(["team", "cluster", "ledger", "restart", "approval", "hooks"]))
    def toggle(self, fault):
        world = self.world
        if fault == "team":
            world.team_is_down = not world.team_is_down
        elif fault == "cluster":
            world.unreachable ^= {"c0"}
        elif fault == "ledger":
            world.lose_the_ledgers()
        elif fault == "restart":
            world.restart()
        elif fault == "hooks":
            world.delete_hooks_fail = not world.delete_hooks_fail
        else:
            world.approved = not world.approved

    @rule(key=keys, status=st.sampled_from(["deployed", "pending-upgrade"]), fleet=st.sampled_from([None, "them"]))
    def run_helm_by_hand(self, key, status, fleet):
        self.world.by_hand(key, status, fleet)

    @rule(key=keys, order=st.sampled_from(ORDERS), crash=crashes, times=st.integers(0, 2))
    def give_a_control(self, key, order, crash, times):
        self.world.give(key, order[0], **order[1])
        for _ in range(times):
            self.world.work(key, crash)

    @rule(name=profiles, key=keys, verb=st.sampled_from(["pause", "rollback", "promote"]), volume=seldom, crash=crashes)
    def step_into_a_rollout(self, name, key, verb, volume, crash):
        profile = self.world.profiles[name]
        releases = [
            r | {"values": {"value": int(not r["values"]["value"]), "volume": volume}} for r in profile["releases"]
        ]
        self.world.profiles[name] = (
            profile | {"releases": releases} | ({"rollout": APPROVED} if verb == "promote" else {})
        )
        self.pushed((ROOT, TEAM))
        self.run_for_a_while(KEYS[:2], SOAK, ())
        self.world.give(key, verb)
        for each in (key, *KEYS):
            self.world.work(each, crash)

    @rule(key=keys, crash=crashes)
    def work_one_key(self, key, crash):
        self.world.work(key, crash)

    @rule(key=keys)
    def work_one_key_again_and_again(self, key):
        for _ in range(3):
            self.world.work(key)

    @rule(name=profiles, value=st.sampled_from([1, BAD]), serial=st.booleans(), crash=crashes)
    def roll_out_a_value(self, name, value, serial, crash):
        profile = self.world.profiles[name]
        releases = [release | {"values": release["values"] | {"value": value}} for release in profile["releases"]]
        self.world.profiles[name] = profile | {"releases": releases} | ({"rollout": ONE_AT_A_TIME} if serial else {})
        self.pushed((ROOT, TEAM))
        for key in KEYS:
            self.world.work(key, crash)

    @rule(order=st.permutations(KEYS), pause=st.sampled_from([0, DELAY, SOAK, STALE]), fetch=fetches)
    def run_for_a_while(self, order, pause, fetch):
        for key in order:
            self.world.work(key)
        self.world.now += pause
        self.world.fetch(*fetch)
        for key in order:
            self.world.work(key)

    def teardown(self):
        world = self.world
        world.settle()
        fresh = Loader().load(world.fetched[ROOT], ROOT, world)
        assert fresh.releases == world.snapshot.releases, "the incremental snapshot differs from a fresh one"


@pytest.mark.parametrize("histories", [30, pytest.param(300, marks=pytest.mark.extended)])
def test_no_history_breaks_a_promise(histories):
    run_state_machine_as_test(FleetMachine, settings=settings(SETTINGS, max_examples=histories))
