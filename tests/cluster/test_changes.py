"""A push reaches the cluster, and only what it changed is touched."""

import json
import shutil
import threading

from gitsync.sandbox.controlplane import free_port
from tests.support.gateway import gateway


def test_release_is_installed_upgraded_and_uninstalled(fleet, dev):
    fleet.profile(fleet.release(greeting="one", values={"image": "app:1"}))
    assert fleet.sync().steps == ["install not-installed app"]
    uid = dev.uid()
    assert dev.owner() == dev.owner("app", "deployments") == f"{fleet.name}/base"
    labels = dev.records()[0]
    assert [labels[f"gitsync.dev/{name}"] for name in ("fleet", "profile", "revision", "marked")] == [
        fleet.name,
        "base",
        "1",
        "1",
    ]

    dev.patch("app", {"spec": {"replicas": 2}}, "deployments")  # which server-side apply would trip over
    fleet.profile(fleet.release(greeting="two", values={"image": "app:1"}))
    step = fleet.sync().step
    assert (step["code"], step["result"]) == ("values-changed", "done")
    assert step["changes"][0]["fields"] == [{"path": "data.greeting", "before": "one", "after": "two"}]
    assert (dev.uid(), dev.greeting()) == (uid, "two")

    fleet.profile()
    assert fleet.sync().steps == ["uninstall not-wanted app"]
    assert (dev.uid(), dev.history()) == (None, [])
    assert dev.ledger() == {"version": "1", "cluster": "dev"}
    assert not dev.lease_holder()


def test_sync_with_nothing_to_do_runs_no_helm_and_with_an_empty_cache_only_asks_its_version(fleet, dev):
    fleet.sync_app()
    calls = fleet.folder / "calls"
    calls.unlink()
    shutil.rmtree(fleet.cache)
    for _ in range(2):
        result = fleet.sync()
        assert (result.steps, result.json["unchanged"]) == ([], 1)
    assert calls.read_text().split() == ["version"]


def test_push_runs_helm_only_for_the_releases_of_the_chart_that_changed(fleet, dev):
    fleet.chart("charts/other")
    releases = [fleet.release("a"), fleet.release("b"), fleet.release("c", chart="charts/other")]
    fleet.profile(*releases)
    daemon = fleet.daemon()  # it polls once a minute, so what follows rests on the watch of the repository
    daemon.settles(fleet.push())
    assert fleet.helm_calls() == ["install a", "install b", "install c"]
    log = daemon.log

    fleet.write("README.md", "words")
    fleet.write("profiles/base.yaml", "# a comment\n" + json.dumps({"selector": {}, "releases": releases[::-1]}))
    daemon.settles(fleet.push())
    assert (fleet.helm_calls(), daemon.log) == ([], log)

    fleet.write("charts/app/values.yaml", "greeting: changed")
    daemon.settles(fleet.push())
    assert fleet.helm_calls() == ["upgrade a", "upgrade b"]
    assert [dev.greeting(name) for name in "abc"] == ["changed", "changed", "default"]
    assert daemon.stop() == 0


def test_release_changed_or_removed_while_queued_never_gets_its_old_version(fleet, dev):
    reached, opened = threading.Event(), threading.Event()

    def keep_the_worker_busy(request):
        if request.method == "PATCH" and "/configmaps/a-slow" in request.path:
            reached.set()
            opened.wait()

    slow = fleet.release("a-slow")
    fleet.profile(slow)
    fleet.push()
    with gateway(fleet.folder, dev.plane, keep_the_worker_busy) as server:
        fleet.connect("dev", server.context)
        daemon = fleet.daemon("--workers", "1")
        daemon.until(reached.is_set)
        for queued in ([fleet.release("changed", "old"), fleet.release("removed")], [fleet.release("changed", "new")]):
            fleet.profile(slow, *queued)
            commit = fleet.push()
            daemon.until(lambda commit=commit: daemon.status()["commit"] == commit)
        opened.set()
        daemon.settles(commit)
    assert fleet.helm_calls() == ["install a-slow", "install changed"]
    assert dev.greeting("changed") == "new"


def test_push_that_arrives_while_values_are_being_prepared_is_seen_before_helm_runs(fleet, dev):
    """A slow sops stands for any slow preparation."""
    stalled = fleet.folder / "stalled"
    sops = fleet.folder / "bin" / "sops"
    sops.parent.mkdir()
    sops.write_text(f'#!/bin/sh\ntouch {stalled}\nwhile [ -e {stalled} ]; do sleep 0.05; done\necho "greeting: old"')
    sops.chmod(0o755)
    fleet.write("slow.yaml", "sops: {mac: x}")
    fleet.profile(fleet.release(valuesFiles=["slow.yaml"]))
    fleet.push()
    daemon = fleet.daemon(PATH=f"{sops.parent}:{fleet.env['PATH']}")
    daemon.until(stalled.exists)
    fleet.profile(fleet.release(greeting="new"))
    commit = fleet.push()
    daemon.until(lambda: daemon.status()["commit"] == commit)
    stalled.unlink()
    daemon.settles(commit)
    assert (dev.history(), dev.greeting()) == (["deployed"], "new")


def test_edit_of_a_file_dependency_upgrades_exactly_its_dependants(fleet, dev):
    template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: child}, data: {greeting: %s}}"
    fleet.write("charts/child/Chart.yaml", {"apiVersion": "v2", "name": "child", "version": "1.0.0"})
    fleet.write("charts/child/templates/map.yaml", "# child\n" + template % "one")
    fleet.chart("charts/parent", dependencies=[{"name": "child", "version": "1.0.0", "repository": "file://../child"}])
    fleet.profile(fleet.release("parent", chart="charts/parent"), fleet.release("unrelated"))
    fleet.sync()
    fleet.write("charts/child/templates/map.yaml", "# child\n" + template % "two")
    assert fleet.sync().steps == ["upgrade chart-changed parent"]
    assert dev.greeting("child") == "two"


def test_symlinked_template_is_rendered_and_follows_its_target(fleet, dev):
    template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: linked}\ndata: {greeting: %s}"
    fleet.write("shared/map.yaml", template % "one")
    fleet.link("charts/app/templates/linked.yaml", "../../../shared/map.yaml")
    fleet.profile(fleet.release())
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(lambda: dev.greeting("linked") == "one")
    fleet.write("shared/map.yaml", template % "two")
    daemon.settles(fleet.push())
    assert dev.greeting("linked") == "two"


def test_removing_the_last_override_brings_the_default_back(fleet, dev):
    fleet.profile(fleet.release(greeting="override"))
    fleet.sync()
    fleet.profile(fleet.release())
    fleet.sync()
    assert dev.greeting() == "default"


def test_null_and_quoted_numbers_reach_the_chart_as_with_plain_helm(fleet, dev):
    fleet.write("values.yaml", 'greeting: null\necho: {id: "008", mode: 0755, enabled: yes}')
    fleet.profile(fleet.release(valuesFiles=["values.yaml"]))
    fleet.sync()
    dev.helm("install", "plain", fleet.work / "charts/app", "-f", fleet.work / "values.yaml")
    assert dev.get("app")["data"] == dev.get("plain")["data"]
    assert dev.get("app")["data"] == {"greeting": "deleted", "echo": '{"enabled":true,"id":"008","mode":493}'}


def test_each_cluster_gets_its_own_values_and_a_chart_from_another_repo(fleet, dev, planes):
    prod = fleet.cluster("prod", planes(1), labels={"env": "prod"})
    charts = fleet.other_repo("charts")
    charts.push()
    fleet.write("values/prod.yaml", "greeting: only ${cluster.labels.env}")
    files = [{"path": "values/${cluster.name}.yaml", "optional": True}]
    fleet.profile(fleet.release(chart={"git": charts.url, "path": "charts/app"}, valuesFiles=files))
    daemon = fleet.daemon()
    daemon.settles(fleet.push())
    assert (dev.greeting(), prod.greeting()) == ("default", "only prod")

    charts.write("charts/app/values.yaml", "greeting: newer")
    charts.push()
    daemon.until(lambda: dev.greeting() == "newer")

    assert len(list((fleet.cache / "mirrors").iterdir())) == 2
    fleet.profile(fleet.release())
    daemon.settles(fleet.push())
    daemon.until(lambda: len(list((fleet.cache / "mirrors").iterdir())) == 1)


def test_release_uninstalled_by_hand_is_installed_again_without_a_resync(fleet, dev):
    fleet.profile(fleet.release())
    daemon = fleet.daemon()
    daemon.settles(fleet.push())
    dev.helm("uninstall", "app", "--keep-history")
    daemon.says("install done", 2)
    dev.helm("uninstall", "app")
    daemon.says("install done", 3)
    assert dev.history() == ["deployed"]


def test_fault_stops_only_what_depends_on_it(fleet, dev):
    fleet.profile(fleet.release("sound", "one"), fleet.release("lost"))
    fleet.sync()
    uid = dev.uid("lost")
    fleet.connect("gone", {"cluster": {"server": f"https://127.0.0.1:{free_port()}"}, "user": {"token": "x"}})
    fleet.cluster("gone")
    fleet.cluster("unnamed")
    fleet.profile(fleet.release("sound", "two"), fleet.release("lost", chart="charts/missing"))
    result = fleet.sync(expect=1)
    assert result.steps[:2] == ["error bad-release lost", "upgrade values-changed sound"]
    assert "profiles/base.yaml:12: " in result.errors and "charts/missing does not exist" in result.errors
    assert "clusters/gone.yaml:1: cluster gone: cannot reach https://127.0.0.1" in result.errors
    assert 'has no context "unnamed"' in result.errors
    assert (dev.uid("lost"), dev.greeting("sound")) == (uid, "two")


def test_sync_works_in_a_clone_of_depth_one(fleet, dev):
    for greeting in ("one", "two"):
        fleet.profile(fleet.release(greeting=greeting))
        fleet.push()
        fleet.push()
        clone = fleet.folder / "clone"
        shutil.rmtree(clone, ignore_errors=True)
        fleet.git("clone", "--depth=1", f"file://{fleet.url}", clone)
        fleet.gitsync("sync", "--repo", clone)
        assert dev.greeting() == greeting
