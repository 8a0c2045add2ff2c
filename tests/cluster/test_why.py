"""What is kept of a failure, who can read it, and how a failure that comes up is taken back."""

import base64
import os
import pty
import subprocess
import sys

import pytest

from gitsync.objects.kstatus import condition
from gitsync.sandbox.node import HOLD
from tests.support.cluster import job, rule
from tests.support.gateway import gateway
from tests.support.waiting import eventually
from tests.support.workloads import annotate_pods, held, pods, web

EVIDENCE = "dev.gitsync.why.app"


def why(fleet, *flags, expect=3, name="app"):
    return fleet.gitsync("why", fleet.key(name), "--repo", fleet.url, *flags, expect=expect)


def is_ready(cluster):
    return cluster.get("web", "deployments")["status"].get("readyReplicas")


def test_logs_are_bounded_cannot_steer_a_terminal_and_need_the_right_to_read_secrets(fleet, dev, tmp_path):
    log = "".join(f"line {number} " + "x" * 5000 + "\n" for number in range(100)) + "\x1b[2Jhunter2\n"
    with gateway(tmp_path, dev.plane, lambda r: (200, {}, log.encode()) if "/log?" in r.path else None) as server:
        fleet.connect("dev", server.context)
        result = fleet.sync_app(job("migrate", "broken"), expect=1)
    fleet.connect("dev", dev.plane.context)
    assert result.step["why"] == f"gitsync why {fleet.key()}" and "hunter2" not in result.out + result.err
    assert len(base64.b64decode(dev.get(EVIDENCE, "secrets")["data"]["failures"])) < 20_000
    assert "| \\x1b[2Jhunter2" in why(fleet).out

    fleet.connect("dev", dev.account(rule("get list", "pods jobs namespaces configmaps leases events")))
    refused = why(fleet, expect=1).out
    assert "hunter2" not in refused and "403" in refused


def test_rights_in_its_namespace_are_enough_to_see_why(fleet, dev):
    team = fleet.team()
    own = team.on(dev)
    team.push(team.release(objects=[job("migrate", "broken")]))
    fleet.settings(include=[team.include])
    fleet.sync(expect=1)
    fleet.connect("dev", {"cluster": dev.plane.context["cluster"], "user": {"token": own.token("deployer")}})
    found = fleet.gitsync("why", f"dev/{team.namespace}/app", "--repo", fleet.url, "-o", "json", expect=3).json
    assert found["release"]["state"] == "unknown"
    assert found["failures"][0]["logs"][0]["symptom"] == found["now"]["logs"][0]["symptom"] == "exited with 1"


def test_evidence_of_version_1_is_read(fleet, dev):
    failures = """[{"revision": 1, "time": 1800000000, "cause": "it broke", "addedLater": 1,
        "logs": [{"namespace": "n", "pod": "p", "container": "c", "symptom": "exited with 1", "lines": ["bye"]}],
        "events": [{"time": 1800000000, "about": "Pod/p", "type": "Warning",
            "reason": "BackOff", "message": "m", "count": 2}]}]"""
    fleet.sync_app()
    dev.create("secrets", EVIDENCE, type="gitsync.dev/evidence", stringData={"version": "1", "failures": failures})
    shown = why(fleet, expect=0).out
    assert all(
        text in shown for text in ("it broke", "pod p, container c: exited with 1", "| bye", "BackOff (2 times)")
    )
    dev.patch(EVIDENCE, {"stringData": {"version": "2"}}, "secrets")
    assert "has format 2; upgrade this gitsync" in why(fleet, expect=1).out


@pytest.mark.parametrize(("argument", "said"), [("dev/n/other", "there is no release"), ("de/n/app", "has no cluster")])
def test_unknown_release_is_an_error(fleet, dev, argument, said):
    fleet.sync_app()
    assert said in fleet.gitsync("why", argument, "--repo", fleet.url, expect=1).out


def test_out_of_memory_is_named(fleet, dev):
    fleet.profile(fleet.release(objects=[held(web())]))
    fleet.push()
    daemon = fleet.daemon()
    (pod,) = eventually(lambda: [pod for pod in pods(dev) if pod["status"].get("containerStatuses")])
    killed = {"state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}
    status = {"containerStatuses": [pod["status"]["containerStatuses"][0] | killed]}
    dev.patch(f"{pod['metadata']['name']}/status", {"status": status}, "pods")
    daemon.says(f"pod {pod['metadata']['name']}, container web: ran out of memory")


def test_failed_upgrade_that_was_left_in_place_and_comes_up_needs_no_new_revision(fleet, dev):
    fleet.sync_app(web())
    fleet.sync_app(held(web(image="next")), timeout="1s", onFailure="keep", expect=1)
    dev.end_backoff()
    assert fleet.sync(push=False, expect=3).steps == ["wait backoff app"] and dev.history() == ["deployed", "failed"]
    annotate_pods(dev, {HOLD: None})
    eventually(lambda: len(pods(dev)) == 1 and dev.get("web", "deployments")["status"]["replicas"] == 1)
    assert fleet.plan().steps == ["repair came-up app", "repair marks-missing app"]
    assert fleet.sync(push=False).steps == ["repair came-up app"]
    assert (dev.history(), dev.get(EVIDENCE, "secrets")) == (["superseded", "deployed"], None)
    assert "failure" not in dev.ledger_entry()


def test_failure_that_was_mended_by_hand_is_not_taken_for_gits_version(fleet, dev):
    fleet.sync_app(web(image="broken"), timeout="1s", expect=1)
    dev.patch("web", {"spec": web()["spec"]}, "deployments")
    eventually(lambda: is_ready(dev) and dev.get("web", "deployments")["status"]["replicas"] == 1)
    dev.prolong_backoff()
    assert fleet.sync(push=False, expect=3).steps == ["wait backoff app"]
    dev.end_backoff()
    assert fleet.sync(push=False, expect=1).steps[0] == "upgrade retry app failed"


def test_retry_runs_helm_although_that_changes_nothing(fleet, dev):
    fleet.sync_app(web(image="broken"), timeout="1s", expect=1)
    fleet.control("retry", fleet.key(), expect=1)
    assert dev.history() == ["failed", "failed"]


def test_sync_on_a_terminal_shows_what_it_waits_for(fleet, dev):
    fleet.profile(fleet.release(objects=[held(web())]))
    fleet.push()
    screen, terminal = pty.openpty()
    command, env = (
        [sys.executable, "-m", "gitsync", "sync", "--repo", fleet.url],
        fleet.env | {"TERM": "xterm", "COLUMNS": "120"},
    )
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=terminal) as sync:
        shown = b""
        while f"{fleet.key()}: Deployment/web is not ready: 0 of 1 pods".encode() not in shown:
            shown += os.read(screen, 65536)
        assert b"0 done, 0 being applied, 1 not ready" in shown
        sync.kill()
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("stopped", [{"paused": True}, {"replicas": 0}])
def test_failure_that_a_person_has_stopped_has_not_come_up(fleet, dev, stopped):
    fleet.sync_app(web(image="broken"), timeout="1s", expect=1)
    dev.patch("web", {"spec": stopped}, "deployments")
    assert fleet.sync(push=False, expect=3).steps == ["wait backoff app"]
    assert "paused or scaled to zero while it was down" in why(fleet).out


def test_job_that_fails_after_its_revision_has_is_no_longer_said_to_come_up(fleet, dev):
    fleet.sync_app(held(job("migrate", "broken")), timeout="1s", expect=1)
    annotate_pods(dev, {HOLD: None})
    eventually(lambda: condition(dev.get("migrate", "jobs"), "Failed"))
    dev.end_backoff()
    assert "Job/migrate has failed" in fleet.sync(push=False, expect=1).errors
