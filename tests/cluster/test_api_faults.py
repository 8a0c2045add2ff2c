"""A real API server that is overloaded, slow, old or upgraded; and a server that is none."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitsync.kube.api import Api, KubeError
from gitsync.sandbox.controlplane import ControlPlane
from tests.support.cluster import config_map, crd, widget
from tests.support.gateway import DROP, TOO_MANY, gateway
from tests.support.tools import oldest_kubernetes
from tests.support.waiting import eventually


def test_large_release_is_applied_though_one_request_in_twenty_gets_429(fleet, dev):
    numbers = itertools.count()
    with gateway(fleet.folder, dev.plane, lambda _: None if next(numbers) % 20 else TOO_MANY) as server:
        fleet.connect("dev", server.context)
        fleet.profile(fleet.release(values={"objects": [config_map(f"m{n}") for n in range(100)]}, wait=False))
        assert fleet.sync().steps == ["install not-installed app"]
    assert {dev.owner(f"m{n}") for n in range(100)} == {f"{fleet.name}/base"}


@pytest.mark.parametrize(
    ("method", "fault", "times_sent"),
    [
        ("POST", (429, {"Retry-After": "0"}, {}), 11),
        ("PUT", (503, {"Retry-After": "0"}, {}), 11),
        ("POST", (429, {"Retry-After": "3600"}, {}), 1),  # past the deadline
        ("GET", (500, {}, {}), 1),
        ("POST", DROP, 1),  # it may have been carried out
    ],
)
def test_request_is_sent_again_only_where_that_is_safe_and_not_for_ever(tmp_path, method, fault, times_sent):
    with gateway(tmp_path, intercept=lambda _: fault) as server, pytest.raises(KubeError):
        Api(server.context).request(method, "/x")
    assert len(server.requests) == times_sent


def test_read_is_sent_again_after_a_broken_connection(tmp_path):
    answers = iter([DROP, (200, {}, {"it": "works"})])
    with gateway(tmp_path, intercept=lambda _: next(answers)) as server:
        assert Api(server.context).get("/x") == {"it": "works"}


def test_giving_up_on_a_hung_server_frees_those_who_wait_for_it(tmp_path):
    never = threading.Event()
    with gateway(tmp_path, intercept=lambda _: never.wait()) as server, ThreadPoolExecutor() as pool:
        api = Api(server.context)
        waiting = pool.submit(api.get, "/x")
        eventually(lambda: server.requests)
        api.give_up()
        assert "no answer in time" not in str(waiting.exception()) and len(server.requests) == 1
        never.set()


def test_list_of_records_may_take_eleven_seconds(fleet, dev):
    with gateway(fleet.folder, dev.plane, lambda r: time.sleep(11) if r.lists_all_records else None) as server:
        fleet.connect("dev", server.context)
        fleet.profile(fleet.release())
        assert fleet.sync().steps == ["install not-installed app"]


def test_each_write_may_take_longer_than_the_usual_lease(fleet, dev):
    fleet.conditions.timers |= {"gitsync.engine.cluster_watch.RENEW_EVERY": 1, "gitsync.kube.lease._LEEWAY": 1}

    def slow_writes(request):
        if request.from_gitsync and request.method != "GET" and "/events" not in request.path:
            time.sleep(2.2)

    with gateway(fleet.folder, dev.plane, slow_writes) as server:
        fleet.connect("dev", server.context)
        fleet.profile(fleet.release())
        assert fleet.sync().steps == ["install not-installed app"]
    assert (dev.owner(), dev.history()) == (f"{fleet.name}/base", ["deployed"])


def test_daemon_that_may_not_watch_says_so_and_goes_on(fleet, dev):
    with gateway(fleet.folder, dev.plane, lambda r: (403, {}, {}) if r.is_watch and r.from_gitsync else None) as server:
        fleet.connect("dev", server.context)
        fleet.profile(fleet.release(greeting="git"))
        daemon = fleet.daemon()
        daemon.settles(fleet.push())
        daemon.says("WARNING +dev: cannot watch Helm's records.*grant it in RBAC")
        assert "cannot watch" in daemon.status()["warnings"][0]["message"]
        dev.helm("upgrade", "app", fleet.work / "charts/app", "--set", "greeting=manual")
        daemon.until(lambda: dev.greeting() == "git")


@pytest.mark.parametrize("answer", [{}, [], {"metadata": {"uid": 1}}])
def test_server_that_is_not_kubernetes_is_an_error_for_its_cluster_alone(fleet, dev, answer):
    with gateway(fleet.folder, intercept=lambda _: (200, {}, answer)) as server:
        fleet.cluster("odd")
        fleet.connect("odd", server.context)
        fleet.profile(fleet.release())
        daemon = fleet.daemon()
        daemon.settles(fleet.push(), {"odd/app": "cluster-unreachable"})
        assert "does not answer as a Kubernetes API server" in fleet.plan(expect=1).errors
        assert daemon.stop() == 0


def test_chart_with_new_crds_is_planned_and_installed_on_the_oldest_kubernetes(fleet):
    with ControlPlane(workloads=False, kubernetes=oldest_kubernetes()) as plane:
        fleet.cluster("dev", plane)
        group = f"{fleet.name}.example.com"
        fleet.write("charts/app/crds/widget.yaml", crd(group))
        fleet.profile(fleet.release(values={"objects": [widget(group, size=1)]}))
        assert plane.api.get("/version")["minor"].startswith("29")
        assert fleet.plan().steps == fleet.sync().steps == ["install not-installed app"]


def test_charts_are_told_the_new_version_of_a_cluster_that_was_upgraded(fleet, dev):
    version = {"major": "1", "minor": "33", "gitVersion": "v1.33.0"}
    with gateway(
        fleet.folder, dev.plane, lambda r: (200, {}, version) if r.path.startswith("/version") else None
    ) as server:
        fleet.connect("dev", server.context)
        fleet.write("charts/app/crds/widget.yaml", crd(f"{fleet.name}.example.com"))
        fleet.profile(fleet.release())
        daemon = fleet.daemon()
        daemon.settles(fleet.push())
        version |= {"minor": "34", "gitVersion": "v1.34.0"}
        fleet.chart(kubeVersion=">=1.34.0")
        daemon.settles(fleet.push())
    assert len(dev.history()) == 2
