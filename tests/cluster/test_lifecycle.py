"""The daemon under a supervisor: notification, reloads, stopping and logs."""

import json
import re
import signal
import socket
import threading

from tests.support.gateway import DROP, gateway


def test_systemd_hears_ready_watchdog_and_stopping_and_running_helm_may_finish(fleet, dev):
    fleet.profile(
        fleet.release(values={"hooks": "pre-install"}), fleet.release("later", dependsOn=[f"{fleet.name}/app"])
    )
    fleet.push()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{fleet.name}")
        systemd.settimeout(60)
        daemon = fleet.daemon("--workers=1", NOTIFY_SOCKET=f"@{fleet.name}")
        assert (systemd.recv(99), systemd.recv(99)) == (b"READY=1", b"WATCHDOG=1")
        daemon.until(dev.held_hook)
        daemon.process.send_signal(signal.SIGTERM)
        while systemd.recv(99) != b"STOPPING=1":
            pass
    daemon.says("stopping")
    dev.finish_hook()
    assert daemon.process.wait(60) == 0
    assert (dev.owner(), dev.history("later"), dev.lease_holder()) == (f"{fleet.name}/base", [], None)


def test_helm_that_outlasts_the_grace_period_is_recovered_by_the_next_holder(fleet, dev):
    fleet.profile(fleet.release(values={"hooks": "pre-install"}))
    fleet.push()
    daemon = fleet.daemon("--grace-period=0.1s")
    daemon.until(dev.held_hook)
    assert (daemon.stop(), dev.lease_holder()) == (0, None)
    with fleet.hooks_finishing(dev):
        assert fleet.sync().steps == ["repair stale-lock app", "install retry app"]


def test_swapped_settings_are_loaded_and_bad_ones_refused(fleet, dev):
    mount = fleet.folder / "mount"
    mount.mkdir()
    (mount / "gitsync.yaml").symlink_to("..data/gitsync.yaml")

    def swap(version, text):
        """As the kubelet updates a mounted ConfigMap."""
        (mount / version).mkdir()
        (mount / version / "gitsync.yaml").write_text(f"repo: {fleet.url}\n{text}")
        (mount / "..next").symlink_to(version)
        (mount / "..next").rename(mount / "..data")

    fleet.profile(fleet.release(greeting="next"))
    fleet.push()
    fleet.git("push", fleet.url, "HEAD:refs/heads/next")
    fleet.profile(fleet.release(greeting="main"))
    swap("1", "")
    daemon = fleet.daemon("--config", mount / "gitsync.yaml", repo=False, GITSYNC_PORT="tcp://127.0.0.1:80")
    daemon.settles(fleet.push())

    swap("2", "rfe: next")
    daemon.says('refused.*gitsync.yaml:2: unknown field "rfe"; did you mean "ref"')
    swap("3", "ref: next")
    daemon.until(lambda: dev.greeting() == "next")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.says("INFO +reloaded\n")


def test_broken_kubeconfig_is_refused_and_helm_goes_on_with_the_old_one(fleet, dev):
    fleet.profile(fleet.release())
    daemon = fleet.daemon()
    daemon.settles(fleet.push())
    fleet.kubeconfig.write_text("contexts: [")
    daemon.says("refused")
    fleet.profile(fleet.release(greeting="new"))
    daemon.settles(fleet.push())
    assert dev.greeting() == "new"


def test_each_decision_is_one_log_line_and_each_step_an_event(fleet, dev):
    fleet.profile(fleet.release())
    commit = fleet.push()
    daemon = fleet.daemon("--log-format=json", "--resync=0.2s")
    daemon.says('"result": "done"')
    (event,) = daemon.until(lambda: dev.api.list(dev.path("events"), "")[0])
    assert (event["reason"], event["source"]["component"]) == ("Install", "gitsync")
    daemon.stop()
    started, installed, stopping = map(json.loads, daemon.log.splitlines())
    assert installed | {"time": ""} == {
        "time": "",
        "level": "info",
        "message": "new, from app 1.0.0",
        "action": "install",
        "result": "done",
        "cluster": "dev",
        "release": f"{fleet.name}/app",
        "commit": commit,
        "code": "not-installed",
        "author": "test",
        "subject": "change",
    }
    assert "follows" in started["message"] and stopping["message"] == "stopping"


def test_frozen_cluster_and_silent_repo_hold_up_no_other(fleet, dev, planes):
    """Neither answers until the work is done. The daemon may have given up on the cluster by then, or not yet."""
    fleet.conditions.shorten_the_heartbeats_timeout()
    thawed = threading.Event()
    with (
        gateway(fleet.folder, planes(1), lambda _: thawed.wait() and DROP) as frozen,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        fleet.cluster("frozen")
        fleet.connect("frozen", frozen.context)
        stuck = fleet.release("a-stuck", chart={"git": f"http://127.0.0.1:{silent.getsockname()[1]}/x.git"})
        fleet.profile(stuck, fleet.release())
        fleet.push()
        daemon = fleet.daemon("--workers=1", "--fetch-timeout=1h")
        daemon.says("install done dev")
        unseen = dict.fromkeys(("frozen/app", "frozen/a-stuck"), "cluster-unreachable")
        fleet.profile(stuck, fleet.release(greeting="new"))
        daemon.settles(fleet.push(), unseen | {"dev/a-stuck": "fetching"})
        assert (dev.greeting(), daemon.stop()) == ("new", 0)
        thawed.set()


def test_address_that_is_no_url_is_an_error_for_its_release_alone(fleet, dev):
    chart = {"repo": "http://[127.0.0.1/charts", "name": "app", "version": "1.0.0"}
    fleet.profile(fleet.release("odd", chart=chart), fleet.release())
    daemon = fleet.daemon()
    daemon.settles(fleet.push(), {"dev/odd": "bad-release"})
    assert re.search(r"profiles/base.yaml:\d+: .*is not a URL", daemon.log) and daemon.stop() == 0


def test_daemon_on_a_checkout_stays_on_its_branch(fleet, dev):
    fleet.profile(fleet.release())
    commit = fleet.push()
    daemon = fleet.daemon("--repo", fleet.work, "--interval=0.2s", repo=False)
    daemon.settles(commit)
    assert f"follows {fleet.work} at refs/heads/main" in daemon.log

    fleet.git("switch", "-c", "scratch")
    fleet.git("rm", "profiles/base.yaml")
    fleet.git("commit", "-m", "try something")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.says("reloaded")
    seen = daemon.status()["sources"]
    daemon.until(lambda: daemon.status()["sources"] != seen)
    assert (daemon.status()["commit"], daemon.states()) == (commit, {"dev/app": "synced"})

    fleet.git("switch", "--detach")
    assert "name the one to follow with --ref" in fleet.gitsync("run", "--repo", ".", expect=1).err
