"""Health once a release is in sync: it gates a rollout, and shows in the status."""

import json
import re
import time

import pytest

from gitsync.sandbox.node import CRASH_AFTER, HOLD, START_AFTER
from tests.support.cluster import config_map, job, service, stateful_set
from tests.support.gateway import DROP, gateway
from tests.support.waiting import eventually
from tests.support.workloads import annotate_pods, held, pods, web, with_pod_annotations

CRASH, RECOVER = {CRASH_AFTER: "0s"}, {CRASH_AFTER: None}


@pytest.fixture
def canary(fleet, planes):
    return fleet.cluster("canary", planes(0), labels={"env": "canary"})


@pytest.fixture
def prod(fleet, planes):
    return fleet.cluster("prod", planes(1), labels={"env": "prod"})


def roll_out(fleet, *objects, soak="1h", **fields):
    fleet.profile(fleet.release(objects=objects, **fields), rollout=[{"selector": "env=canary", "soak": soak}])
    return fleet.push()


def is_ready(cluster):
    return cluster.get("web", "deployments")["status"].get("readyReplicas")


def test_canary_whose_pods_fail_starts_its_soak_again(fleet, canary, prod):
    commit, daemon = roll_out(fleet, web()), fleet.daemon()
    daemon.settles(commit, {"prod/app": "soak"})
    annotate_pods(canary, CRASH)
    daemon.settles(commit, {"prod/app": "unhealthy"})
    ill, waiting = daemon.status()["releases"]
    assert (ill["state"], ill["health"]) == ("synced", "unhealthy") and "exited with 1" in waiting["reason"]
    assert daemon.metrics()["gitsync_release_health", "canary", "unhealthy"] == 1

    daemon.stop()  # the ledger remembers it, and time alone opens nothing
    canary.patch("sh.helm.release.v1.app.v1", {"metadata": {"annotations": {"gitsync.dev/since": "1"}}}, "secrets")
    assert fleet.sync(push=False, expect=3).steps == ["wait unhealthy app"]
    assert "unhealthy on canary" in fleet.plan().step["after"]

    recovered = time.time()
    annotate_pods(canary, RECOVER)
    eventually(lambda: is_ready(canary))
    assert fleet.sync(push=False, expect=3).steps == ["wait soak app"]
    assert canary.ledger_entry()["soak"]["healthySince"] >= recovered and prod.history() == []
    daemon = fleet.daemon()
    daemon.settles(roll_out(fleet, web(), soak="1s"))
    assert canary.ledger_entry()["soak"]["passed"] and prod.history() == ["deployed"]


def test_canary_that_fell_ill_while_nobody_looked_opens_nothing(fleet, canary, prod):
    roll_out(fleet, web())
    fleet.sync(push=False, expect=3)
    annotate_pods(canary, CRASH)
    eventually(lambda: not is_ready(canary))
    canary.patch("sh.helm.release.v1.app.v1", {"metadata": {"annotations": {"gitsync.dev/since": "1"}}}, "secrets")
    assert fleet.sync(push=False, expect=3).steps == ["wait unhealthy app"]


def test_another_shard_sees_the_canarys_illness(fleet, canary, prod):
    commit = roll_out(fleet, with_pod_annotations(web(), {START_AFTER: "1s"}))
    fleet.daemon("--clusters", "env=canary").settles(commit)
    daemon = fleet.daemon("--clusters", "env=prod")
    daemon.settles(commit, {"prod/app": "soak"})
    annotate_pods(canary, CRASH)
    daemon.settles(commit, {"prod/app": "unhealthy"})


@pytest.mark.parametrize("canarys_daemon", ["runs", "is gone"])
def test_illness_long_after_the_soak_stops_a_wave_until_it_is_over_or_overridden(fleet, canary, prod, canarys_daemon):
    commit, daemon = roll_out(fleet, web(), soak="1s"), fleet.daemon("--clusters", "env=canary")
    daemon.until(lambda: canary.ledger_entry().get("soak", {}).get("passed"))
    if canarys_daemon == "is gone":
        daemon.stop()
    annotate_pods(canary, CRASH)
    eventually(
        lambda: canary.ledger_entry()["soak"].get("unhealthy") if canarys_daemon == "runs" else not is_ready(canary)
    )
    assert "unhealthy on canary" in fleet.plan().step["after"]
    other_shard = fleet.daemon("--clusters", "env=prod")
    other_shard.settles(commit, {"prod/app": "unhealthy"})
    if canarys_daemon == "runs":
        annotate_pods(canary, RECOVER)
    else:
        fleet.control("promote", "prod")
    other_shard.settles(commit)


def test_illness_without_wait_stops_nothing(fleet, canary, prod):
    roll_out(fleet, web(image="broken"), soak="0s", wait=False)
    fleet.sync(push=False)
    assert prod.history() == ["deployed"]


def test_scale_up_during_a_soak_is_no_illness(fleet, canary, prod):
    commit, daemon = roll_out(fleet, held(web())), fleet.daemon()
    annotate_pods(canary, {HOLD: None})
    daemon.settles(commit, {"prod/app": "soak"})
    canary.patch("web", {"spec": {"replicas": 2}}, "deployments")
    daemon.until(lambda: len(pods(canary)) == 2 and daemon.status()["releases"][0]["health"] == "progressing")
    annotate_pods(canary, {HOLD: None})
    daemon.until(lambda: daemon.status()["releases"][0]["health"] == "healthy")
    assert canary.ledger_entry()["soak"] == {"revision": 1}


def test_unfinished_job_keeps_the_next_wave_closed_and_counts_toward_max_parallel(fleet, canary, prod, planes):
    other = fleet.cluster("other", planes(2), labels={"env": "canary"})
    release = fleet.release(objects=[held(job("migrate"))])
    fleet.profile(release, rollout=[{"selector": "env=canary", "maxParallel": 1}])
    commit, daemon = fleet.push(), fleet.daemon()
    expected = ["earlier-wave", "max-parallel", "not-ready"]
    daemon.until(lambda: sorted(daemon.states().values()) == expected)
    daemon.kill()
    daemon = fleet.daemon()
    daemon.until(lambda: sorted(daemon.states().values()) == expected)
    first, second = sorted((canary, other), key=lambda cluster: not cluster.history())
    assert (second.history(), prod.history()) == ([], [])
    for cluster in (first, second, prod):
        annotate_pods(cluster, {HOLD: None})
    daemon.settles(commit)


def test_resync_finds_ill_health_and_drift_and_reads_no_release_that_has_not_changed(fleet, dev, tmp_path):
    def objects(name):
        return [web(name), service(name, "80/TCP"), config_map(f"{name}-more", a="b")]

    def health():
        return {row["name"]: row["health"] for row in daemon.status()["releases"]}

    def sweeps_later(count):
        seen = len(server.requests)
        daemon.until(lambda: sum(r.lists_all_records for r in server.requests[seen:]) >= count)
        return server.requests[seen:]

    fleet.profile(*(fleet.release(name, objects=objects(name)) for name in "abc"))
    fleet.sync()
    with gateway(tmp_path, dev.plane) as server:
        fleet.connect("dev", server.context)
        daemon = fleet.daemon("--resync", "1s")
        daemon.until(lambda: health() == dict.fromkeys("abc", "healthy"))
        sweeps_later(2)
        assert [r.path for r in sweeps_later(3) if f"/namespaces/{fleet.name}/" in r.path] == []

        annotate_pods(dev, CRASH, "app=a")
        dev.patch("b-more", {"data": {"a": "edited"}})
        dev.delete("c", "services")
        daemon.settles(states={"dev/b": "drift", "dev/c": "drift"})
        daemon.until(lambda: health()["a"] == "unhealthy")
        assert [r.path for r in sweeps_later(3) if "/deployments/a" in r.path] == []  # the lists say enough
        text = fleet.gitsync("status").out
        assert re.search(r"unhealthy: Deployment/a is not ready: 0 of 1 pods, pod a-\S+, container web: exited", text)

        annotate_pods(dev, RECOVER, "app=a")
        dev.patch("b-more", {"data": {"a": "b"}})
        daemon.settles(states={"dev/c": "drift"})
        daemon.until(lambda: health()["a"] == "healthy")


def test_revert_needs_no_soak_and_the_revert_of_a_revert_does(fleet, canary, prod):
    for greeting in ("good", "bad"):
        roll_out(fleet, soak="0", greeting=greeting)
        fleet.sync(push=False)
    roll_out(fleet, greeting="good")
    assert re.findall(r"upgrade done (\w+)/", fleet.sync(push=False).err) == ["canary", "prod"]
    roll_out(fleet, greeting="bad")
    assert sorted(fleet.sync(push=False, expect=3).steps) == ["upgrade values-changed app", "wait soak app"]
    assert prod.greeting() == "good"


def test_live_health_costs_one_watch_for_a_kind_and_requests_only_for_what_changes(fleet, dev, tmp_path):
    def health():
        return "".join(row["health"][0] for row in daemon.status()["releases"])

    def of_objects(requests):
        return [r.path for r in requests if re.search("/apis/(apps|batch)/v1/|/pods", r.path)]

    fleet.profile(*(fleet.release(name, objects=[web(name), job(name), stateful_set(name)]) for name in "abc"))
    fleet.sync()
    with gateway(tmp_path, dev.plane) as server:
        fleet.connect("dev", server.context)
        daemon = fleet.daemon()
        daemon.until(lambda: health() == "hhh" and sum(r.is_watch for r in server.requests) == 4)
        assert len(of_objects(server.requests)) == 2 * 3  # a list and a watch of each kind
        seen = len(server.requests)
        annotate_pods(dev, CRASH, "app=b")
        daemon.until(lambda: health() == "huh")
        assert all("/deployments/b" in path or "app%3Db" in path for path in of_objects(server.requests[seen:]))
        annotate_pods(dev, RECOVER, "app=b")
        dev.delete("c", "statefulsets")
        daemon.until(lambda: health() == "hhu")
    assert len(daemon.says("StatefulSet/c is not ready: it is gone")) == len(daemon.says("b: healthy again")) == 1


def test_health_is_followed_again_after_a_watch_was_lost(fleet, dev, tmp_path):
    fleet.sync_app(web())
    with gateway(tmp_path, dev.plane, lambda r: DROP if r.is_watch and "/deployments" in r.path else None) as server:
        fleet.connect("dev", server.context)
        daemon = fleet.daemon()
        daemon.until(lambda: any(r.is_watch and "/deployments" in r.path for r in server.requests))
        annotate_pods(dev, CRASH)
        eventually(lambda: not is_ready(dev))
        server.intercept = lambda _: None
        daemon.until(lambda: daemon.status()["releases"][0]["health"] == "unhealthy")
        annotate_pods(dev, RECOVER)
        daemon.until(lambda: daemon.status()["releases"][0]["health"] == "healthy")


def test_tenants_health_is_live_too(fleet, dev):
    team = fleet.team()
    own = team.on(dev)
    team.push(team.release(objects=[web()]))
    fleet.settings(include=[team.include])
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit)
    annotate_pods(own, CRASH)
    daemon.until(lambda: "exited with 1" in (daemon.status()["releases"][0]["healthReason"] or ""))


def test_release_that_keeps_crashing_and_recovering_is_not_announced_each_time(fleet, dev):
    def titles():
        return [json.loads(request.body)["title"].partition("/app ")[2] for request in chat.requests]

    def becomes(annotations, health):
        annotate_pods(dev, annotations)
        daemon.until(lambda: daemon.status()["releases"][0]["health"] == health)

    fleet.sync_app(web())
    fleet.conditions.timers["gitsync.status.notifier._QUIET"] = 0
    with gateway(fleet.folder, intercept=lambda _: (200, {}, {}), plain=True) as chat:
        fleet.write("../notify", chat.url.replace("http", "json"))
        daemon = fleet.daemon("--notify-file", fleet.folder / "notify")
        daemon.until(lambda: [row["health"] for row in daemon.status()["releases"]] == ["healthy"])
        for told, (annotations, health) in enumerate(
            [(CRASH, "unhealthy"), (RECOVER, "healthy"), (CRASH, "unhealthy")], 1
        ):
            becomes(annotations, health)
            daemon.until(lambda told=told: len(titles()) == told)
        for annotations, health in [(RECOVER, "healthy"), (CRASH, "unhealthy")] * 2:
            becomes(annotations, health)
        assert titles() == ["is unhealthy on dev", "has recovered on dev", "is unhealthy on dev"]


BY_HAND = {"pause": {"paused": True}, "scale": {"replicas": 0}, "undo": {"template": web()["spec"]["template"]}}


@pytest.mark.parametrize("reflex", BY_HAND)
def test_canary_that_a_person_has_stopped_or_undone_opens_no_gate(fleet, canary, prod, reflex):
    commit, daemon = roll_out(fleet, web(), soak="0s"), fleet.daemon()
    daemon.settles(commit)
    roll_out(fleet, web(image="broken"), soak="0s")
    daemon.until(lambda: canary.ledger_entry().get("down"))
    canary.patch("web", {"spec": BY_HAND[reflex]}, "deployments")
    daemon.says("proves? nothing")
    assert daemon.states()["canary/app"] != "synced" and prod.history() == ["deployed"]


@pytest.mark.parametrize("reflex", BY_HAND)
def test_canary_that_is_stopped_or_undone_in_its_soak_does_not_pass_it(fleet, canary, prod, reflex):
    commit, daemon = roll_out(fleet, web(image="next")), fleet.daemon()
    daemon.settles(commit, {"prod/app": "soak"})
    annotate_pods(canary, CRASH)
    daemon.until(lambda: canary.ledger_entry().get("down"))
    canary.patch("web", {"spec": BY_HAND[reflex]}, "deployments")
    daemon.until(lambda: "exited" not in (daemon.status()["releases"][0]["healthReason"] or ""))
    daemon.stop()
    roll_out(fleet, web(image="next"), soak="1s")
    assert fleet.sync(push=False, expect=3).steps == ["wait unhealthy app"]
    assert canary.ledger_entry()["soak"]["unhealthy"]


def test_canary_that_was_scaled_to_zero_all_along_is_upgraded_as_ever(fleet, canary, prod):
    roll_out(fleet, web(), soak="0s")
    fleet.sync(push=False)
    canary.patch("web", {"spec": {"replicas": 0}}, "deployments")
    roll_out(fleet, web(image="next"), soak="0s")
    assert len(fleet.sync(push=False).steps) == 2
