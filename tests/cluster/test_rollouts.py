"""Waves, on three real control planes."""

import json
import re
import time

import pytest

from gitsync.sandbox.controlplane import free_port
from tests.support.cluster import REFUSED, blocked_hook

WAVES = [{"selector": "env=canary"}, {"selector": "env=prod", "maxParallel": 1}]
SOAKING = [{"selector": "env=canary", "soak": "1h"}, {"selector": "env=prod"}]


@pytest.fixture
def three(fleet, planes):
    """The canary's name sorts last, so that only the waves can put it first."""
    entries = (("z-canary", "canary"), ("eu", "prod"), ("us", "prod"))
    return [fleet.cluster(name, planes(n), labels={"env": env}) for n, (name, env) in enumerate(entries)]


def order(result):
    return re.findall(r"(?:install|upgrade) (?:done|failed) ([-\w]+)/", result.err)


def by_cluster(result):
    return {step["cluster"]: f"{step['action']} {step['code']}" for step in result.json["steps"]}


def soaked(canary):
    record = f"sh.helm.release.v1.app.v{len(canary.history())}"
    canary.patch(record, {"metadata": {"annotations": {"gitsync.dev/since": "1"}}}, "secrets")


def test_installs_upgrades_and_uninstalls_go_wave_by_wave(fleet, three):
    fleet.profile(fleet.release(greeting="one"), rollout=WAVES)
    assert {step["cluster"]: step["wave"] for step in fleet.plan().json["steps"]} == {"z-canary": 1, "eu": 2, "us": 2}
    assert order(fleet.sync())[0] == "z-canary"
    fleet.profile(fleet.release(greeting="two"), rollout=WAVES)
    assert order(fleet.sync())[0] == "z-canary"
    assert [cluster.greeting() for cluster in three] == ["two"] * 3
    fleet.remove("profiles")  # the waves are now only in the ledgers
    fleet.profile(name="other")
    assert order(fleet.sync())[0] == "z-canary"
    assert [cluster.history() for cluster in three] == [[]] * 3


def test_canary_that_is_healthy_on_the_previous_commit_opens_nothing(fleet, three):
    """Across two replicas that share the fleet."""
    fleet.profile(fleet.release(greeting="one"), rollout=WAVES)
    fleet.sync()
    fleet.profile(fleet.release(greeting="two"), rollout=WAVES)
    prod = fleet.daemon("--clusters", "env=prod")
    prod.settles(fleet.push(), {"eu/app": "earlier-wave", "us/app": "earlier-wave"})
    assert [cluster.greeting() for cluster in three] == ["one"] * 3
    fleet.sync("--clusters", "env=canary", push=False)
    prod.settles()
    assert [cluster.greeting() for cluster in three] == ["two"] * 3


def test_bad_push_stops_at_the_canary_and_its_revert_touches_no_other(fleet, three):
    fleet.profile(fleet.release(greeting="good"), rollout=WAVES)
    fleet.sync()
    fleet.profile(fleet.release(greeting="bad", values={"objects": [REFUSED]}), rollout=WAVES)
    fleet.sync(expect=1)
    assert by_cluster(fleet.sync(expect=3)) == {
        "z-canary": "wait backoff",
        "eu": "hold rollout-stopped",
        "us": "hold rollout-stopped",
    }
    fleet.profile(fleet.release(greeting="good"), rollout=WAVES)
    assert list(by_cluster(fleet.sync())) == ["z-canary"]
    assert [(cluster.greeting(), len(cluster.history())) for cluster in three] == [
        ("good", 3),
        ("good", 1),
        ("good", 1),
    ]


def test_failure_inside_a_wave_starts_no_more_of_it(fleet, three):
    fleet.profile(fleet.release(), rollout=WAVES)
    fleet.sync()
    for cluster in three[1:]:
        cluster.create("configmaps", "blocker")
    fleet.profile(fleet.release(objects=[blocked_hook()]), rollout=WAVES)
    result = fleet.sync(expect=1)
    assert len(order(result)) == 2 and "hold rollout-stopped app" in result.steps


def test_max_parallel_lets_one_cluster_change_at_a_time(fleet, three):
    fleet.profile(fleet.release(values={"hooks": "pre-install"}), rollout=[{"selector": {}, "maxParallel": "50%"}])
    fleet.push()
    daemon = fleet.daemon()
    for left in (2, 1, 0):
        daemon.until(lambda left=left: list(daemon.states().values()).count("max-parallel") == left)
        (changing,) = daemon.until(lambda: [cluster for cluster in three if cluster.held_hook()])
        changing.finish_hook()
    daemon.settles()


def test_soak_is_reported_restarts_with_a_newer_push_and_is_not_repeated(fleet, three):
    canary, eu, us = three
    fleet.remove("clusters/us.yaml")
    files = [{"path": "values/${cluster.name}.yaml", "optional": True}]
    fleet.profile(fleet.release(valuesFiles=files), rollout=SOAKING)
    assert by_cluster(fleet.sync(expect=3)) == {"z-canary": "install not-installed", "eu": "wait soak"}
    (rollout,) = fleet.gitsync("status", "-o", "json", expect=3).json["rollouts"]
    assert (rollout["wave"], rollout["done"], rollout["code"]) == (2, 1, "soak") and rollout["until"] in rollout[
        "reason"
    ]
    daemon = fleet.daemon()
    daemon.settles(states={"eu/app": "soak"})
    metrics = daemon.http("/metrics").data.decode()
    assert (
        'gitsync_rollout_wave{profile="base"} 2' in metrics
        and 'gitsync_rollouts{code="soak",profile="base"} 1' in metrics
    )
    soaked(canary)
    daemon.settles()
    daemon.stop()

    fleet.cluster("us", labels={"env": "prod"})
    fleet.write("values/eu.yaml", "greeting: only eu")
    assert by_cluster(fleet.sync()) == {"eu": "upgrade values-changed", "us": "install not-installed"}

    fleet.write("charts/app/values.yaml", "greeting: newer")
    assert by_cluster(fleet.sync(expect=3)) == {
        "z-canary": "upgrade chart-changed",
        "eu": "wait soak",
        "us": "wait soak",
    }
    assert (eu.greeting(), us.greeting()) == ("only eu", "default")


def test_soak_is_an_event_once_however_often_gitsync_starts(fleet, three):
    _, eu, _ = three
    eu.ensure_namespace()
    fleet.profile(fleet.release(), rollout=SOAKING)
    fleet.sync(expect=3)
    fleet.sync(expect=3, push=False)
    assert sum("soaks for 1h" in event for event in eu.events()) == 1


def test_uninstalls_soak_too_except_on_a_deleting_cluster(fleet, three):
    fleet.profile(fleet.release(), rollout=SOAKING)
    fleet.sync(expect=3)
    soaked(three[0])
    fleet.sync()
    fleet.profile(rollout=SOAKING)
    fleet.cluster("us", labels={"env": "prod"}, deleting=True)
    assert by_cluster(fleet.sync(expect=3)) == {
        "z-canary": "uninstall not-wanted",
        "eu": "wait soak",
        "us": "uninstall cluster-deleting",
    }
    assert by_cluster(fleet.sync(expect=3)) == {"eu": "wait soak"}


def test_canary_that_is_unreachable_unreadable_or_suspended_opens_nothing(fleet, three):
    fleet.profile(fleet.release(), rollout=WAVES)
    fleet.cluster("z-canary", labels={"env": "canary"}, suspend=True)
    assert by_cluster(fleet.sync(expect=3))["eu"] == "hold rollout-stopped"
    fleet.write("clusters/z-canary.yaml", "labels: [")
    assert by_cluster(fleet.sync(expect=1))["eu"] == "wait earlier-wave"
    fleet.cluster("z-canary", labels={"env": "canary"})
    fleet.connect("z-canary", {"cluster": {"server": f"https://127.0.0.1:{free_port()}"}, "user": {"token": "x"}})
    assert by_cluster(fleet.sync(expect=1))["eu"] == "wait earlier-wave"
    assert [cluster.history() for cluster in three] == [[]] * 3


def test_soak_of_an_uninstall_counts_from_its_end(fleet, three):
    canary = three[0]
    fleet.profile(fleet.release(values={"hooks": "pre-delete"}), rollout=SOAKING)
    fleet.sync(expect=3)
    fleet.profile(rollout=SOAKING)
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(canary.held_hook)
    still_there = time.time()
    canary.finish_hook()
    daemon.says("uninstall done")
    assert json.loads(canary.ledger()[f"{fleet.name}.app"])["goneAt"] > still_there


def test_typo_in_a_wave_does_not_let_production_past_its_approval(fleet, two):
    def with_last_wave(selector):
        fleet.profile(fleet.release(), rollout=[{"selector": "env=staging"}, {"selector": selector, "approve": True}])

    fleet.push()
    with_last_wave("env=prd")
    for result in (fleet.plan("--base", "HEAD", expect=3), fleet.plan(expect=3), fleet.sync(expect=3)):
        (step,) = (step for step in result.json["steps"] if step["cluster"] == "prod")
        assert (step["action"], step["code"]) == ("hold", "unmatched-wave") and "env=prd" in step["reason"]
    with_last_wave("env=prod")
    assert fleet.sync(expect=3).step["code"] == "needs-promotion" and two[1].history() == []


def test_typo_in_the_canarys_wave_does_not_send_production_first(fleet, two):
    fleet.profile(fleet.release(), rollout=[{"selector": "env=stagin"}, {"selector": "env=prod"}])
    assert fleet.sync(expect=3).steps == ["hold unmatched-wave app"] * 2
