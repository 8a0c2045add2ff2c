"""Random histories in which objects are shared and moved, releases are renamed, and commits are out of order."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.pure.object_oracle import PARTS, PRECIOUS, RELEASES, ref_of
from tests.pure.object_world import KEYS, ObjectWorld
from tests.pure.test_properties import SETTINGS, seldom

names, parts = st.sampled_from(RELEASES), st.sampled_from(list(PARTS))
charts = st.sampled_from(["app", "app", "app", "other", "typo"])
approvals = st.sampled_from([[], [], PRECIOUS, PRECIOUS, PRECIOUS[:1]])
# Which keys are looked at after a push: none, some, or all until they rest.
looks = st.lists(st.sampled_from(KEYS), max_size=3) | st.permutations(KEYS).map(lambda order: order * 3)
STARTS = [
    {"n/a": ["volume", "map", "delete hook"], "n/b": ["stateful set"]},
    {"n/a": ["namespace", "crd"], "n/b": ["widget", "map in the namespace"]},
    {"n/a": ["crd", "map"], "n/b": ["namespace", "widget"], "m/c": ["volume"]},
]


def spec(made_of=(), chart="app"):
    return {"chart": chart, "parts": list(made_of), "takes": False, "fails": False}


def with_part(release, part):
    """Two forms of one object cannot be in one release."""
    others = [other for other in release["parts"] if ref_of(PARTS[other]) != ref_of(PARTS[part])]
    return release | {"parts": [*others, part]}


class ObjectMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = ObjectWorld()

    @property
    def releases(self):
        return self.world.content["releases"]

    def push(self, order, releases=None, **changes):
        wanted = {name: release for name, release in (self.releases | (releases or {})).items() if release}
        self.world.push(releases=wanted, **{"slip": None} | changes)
        self.look_at(order)

    def one_of(self, choices, number):
        return list(choices)[number % len(choices)] if choices else None

    @initialize(
        start=st.sampled_from(STARTS),
        strict=st.booleans(),
        protect=st.sampled_from([[], ["Widget"]]),
        approved=approvals,
    )
    def start_with_a_running_fleet(self, start, strict, protect, approved):
        self.world.push(releases={}, strict=strict, protect=protect, approved=approved, slip=None)
        self.push(KEYS, {name: spec(made_of) for name, made_of in start.items()})

    @rule(order=looks)
    def look_at(self, order):
        for key in order:
            self.world.work(key)

    @rule(name=names, part=parts, takes=st.booleans(), fails=seldom, order=looks)
    def add_an_object(self, name, part, takes, fails, order):
        self.push(order, {name: with_part(self.releases.get(name, spec()), part) | {"takes": takes, "fails": fails}})

    @rule(which=st.integers(0, 11), to=st.none() | names, takes=st.booleans(), order=looks)
    def drop_or_move_an_object(self, which, to, takes, order):
        owned = [(name, part) for name, release in self.releases.items() for part in release["parts"]]
        if owned:
            name, part = self.one_of(owned, which)
            changed = {to: with_part(self.releases.get(to, spec()), part) | {"takes": takes}} if to else {}
            changed[name] = self.releases[name] | {"parts": [p for p in self.releases[name]["parts"] if p != part]}
            self.push(order, changed)

    @rule(which=st.integers(0, 3), to=names, chart=charts, fails=seldom, says_so=st.booleans(), order=looks)
    def rename_or_move_a_release(self, which, to, chart, fails, says_so, order):
        old = self.one_of(self.releases, which)
        if old and to not in self.releases:
            new = self.releases[old] | {"chart": chart, "fails": fails, "previously": old if says_so else None}
            self.push(order, {old: None, to: new})

    @rule(gone=st.sets(names, min_size=1, max_size=2), order=looks)
    def remove_releases(self, gone, order):
        self.push(order, dict.fromkeys(gone))

    @rule(approved=approvals, order=looks)
    def approve(self, approved, order):
        self.push(order, approved=approved)

    @rule(slip=st.sampled_from(["label", "ending", "deleting"]), order=looks)
    def make_a_slip(self, slip, order):
        self.push(order, slip=slip)

    @rule(which=st.integers(0, 30), as_a_standby=seldom, order=looks)
    def go_to_another_commit(self, which, as_a_standby, order):
        self.world.stood_by = as_a_standby
        self.world.check_out(self.one_of(self.world.commits, which))
        self.look_at(order)

    @rule(part=st.sampled_from(["widget", "map in the namespace", "crd", "map"]))
    def install_by_hand(self, part):
        self.world.install_by_hand(KEYS[-1], part)

    @rule(order=looks)
    def let_every_backoff_end(self, order):
        self.world.now += 4000
        self.look_at(order)

    def teardown(self):
        for _ in range(8 if self.world.head else 0):
            if not [step for key in KEYS if (step := self.world.work(key)) and step.acts]:
                return
        assert not self.world.head, "never settled"


OBJECT_SETTINGS = settings(SETTINGS, stateful_step_count=10, max_examples=600)
TestObjects = ObjectMachine.TestCase
TestObjects.settings = OBJECT_SETTINGS
