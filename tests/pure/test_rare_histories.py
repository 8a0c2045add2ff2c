"""Histories that the random search meets too seldom to guard. The same oracle judges each step."""

from tests.pure.oracle import BAD, KEYS, ROOT, TEAM
from tests.pure.simulation import World
from tests.pure.test_properties import ONE_AT_A_TIME, waves

EACH_X = [key for key in KEYS if key.name == "x"]
X0, X1 = EACH_X[:2]


def push(world, profile, value, rollout=()):
    release = {"name": "x", "namespace": "n", "chart": "chart", "values": {"value": value}}
    world.profiles[profile] = {"selector": {}, "releases": [release], "rollout": list(rollout)}
    world.pushed()
    world.fetch(ROOT, TEAM)


def codes(world, keys=EACH_X, crash=None):
    return [step and step.code for step in (world.work(key, crash) for key in keys)]


def test_change_that_is_stopped_gives_up_the_place_that_it_took_over():
    world = World()
    push(world, "p0", 0)
    world.settle()
    push(world, "p0", BAD)
    codes(world, crash="slow pods")
    push(world, "p0", 1, ONE_AT_A_TIME)
    assert codes(world) == ["overtaken"] * 3
    push(world, "p0", BAD, ONE_AT_A_TIME)
    assert codes(world) == ["retry", "rollout-stopped", "rollout-stopped"]
    assert codes(world, [X0]) == ["rollback"]
    world.now += 4000
    assert world.work(X0).acts, "its retry waits for the places of those that wait for it"


def test_wait_for_a_place_names_who_has_it():
    world = World()
    push(world, "p0", 0, ONE_AT_A_TIME)
    world.work(X1, "slow pods")
    assert world.work(X0).reason == "wave 1 changes at most 1 of its clusters at a time: now c1"


def test_soaks_of_two_tied_profiles_do_not_wait_for_each_other():
    world = World()
    push(world, "p2", 0, ONE_AT_A_TIME)
    world.work(X0)
    push(world, "p0", 0, waves(["c0"]))
    world.settle()
    assert codes(world) == [None] * 3
    assert [world.releases[key].annotation for key in EACH_X] == ["us/p2", "us/p0", "us/p0"]


def test_unfinished_uninstall_of_a_rollback_is_not_taken_for_an_unfinished_rollback():
    world = World()
    push(world, "p0", 0)
    world.settle()
    push(world, "p0", BAD)
    assert codes(world, [X0, X0])[1] == "rollback"
    push(world, "p0", 0)
    assert codes(world, [X0]) == ["marks-missing"]
    for deleting, expected in ((True, "cluster-deleting"), (False, "stale-lock")):
        world.clusters["c0"]["deleting"] = deleting
        push(world, "p0", 0)
        assert codes(world, [X0], "in helm") == [expected]
    assert world.work(X0).action == "upgrade"
