"""Probes, metrics, the status API and the webhook."""

import base64
import contextlib
import hmac
import re
import socket
import time
from pathlib import Path

from gitsync.sandbox.controlplane import free_port
from tests.support import servers


def test_ready_once_the_fleet_is_loaded_though_a_cluster_is_dead(fleet, dev):
    daemon = fleet.daemon()
    daemon.says("has no commit yet")
    assert (daemon.http("/healthz").status, daemon.http("/readyz").status) == (200, 503)
    fleet.connect("dead", {"cluster": {"server": f"https://127.0.0.1:{free_port()}"}, "user": {"token": "x"}})
    fleet.cluster("dead")
    fleet.profile(fleet.release())
    daemon.settles(fleet.push(), {"dead/app": "cluster-unreachable"})
    assert daemon.http("/readyz").status == 200

    fleet.profile(fleet.release(greeting="new"))
    fleet.push()
    daemon.until(lambda: daemon.metrics().get(("gitsync_steps_total", "upgrade", "done")))
    found = daemon.metrics()
    assert (found["gitsync_releases", "dev", "synced"], found["gitsync_releases", "dead", "unknown"]) == (1, 1)
    assert (found["gitsync_cluster_up", "dev"], found["gitsync_cluster_up", "dead"]) == (1, 0)
    assert found["gitsync_helm_duration_seconds_count", "upgrade", "done"] == 1
    assert found["gitsync_push_to_applied_seconds_count",] == 1 and found["gitsync_mirror_age_seconds", fleet.url] > 0
    alerts = (Path(__file__).parents[2] / "config/alerts.yaml").read_text()
    assert set(re.findall(r"gitsync_\w+", alerts)) <= {name for name, *_ in found}


def test_page_and_api_need_a_token_when_there_is_one_and_under_any_other_name(fleet, dev):
    fleet.push()
    elsewhere = {"Host": "gitsync.example.com"}
    daemon = fleet.daemon()
    assert [daemon.http(path, headers=elsewhere).status for path in ("/", "/api/v1/status", "/metrics")] == [
        403,
        403,
        200,
    ]
    assert fleet.daemon("--allow-anonymous").http("/", headers=elsewhere).status == 200

    token = fleet.folder / "token"
    token.write_text("first\n")
    daemon = fleet.daemon("--token-file", token)

    def status(given):
        return daemon.http("/api/v1/status", headers={"Authorization": f"Bearer {given}"}).status

    assert (daemon.http("/").status, status("wrong"), status("first"), daemon.http("/healthz").status) == (
        401,
        401,
        200,
        200,
    )
    token.write_text("second")
    assert (status("first"), status("second")) == (401, 200)
    token.write_text("")
    assert status("") == 503


def test_webhook_checks_each_forges_proof_and_only_triggers_a_fetch(fleet, dev):
    fleet.profile(fleet.release())
    fleet.push()
    secret, body = fleet.folder / "secret", b'{"repository": {"clone_url": "ignored"}}'
    secret.write_text("hush\n")
    signature = hmac.new(b"hush", body, "sha256").hexdigest()
    proofs = {"X-Hub-Signature-256": f"sha256={signature}", "X-Gitea-Signature": signature, "X-Gitlab-Token": "hush"}
    with servers.web(fleet.folder) as git:
        daemon = fleet.daemon(
            "--repo", f"{git.url}/fleet.git", "--interval=1h", f"--webhook-secret-file={secret}", repo=False
        )
        daemon.settles()
        for header, proof in proofs.items():
            fleet.profile(fleet.release(greeting=header))
            commit = fleet.push()
            assert daemon.http("/hook", "POST", body=body, headers={header: proof + "0"}).status == 401
            assert daemon.http("/hook", "POST", body=body, headers={header: proof}).status == 202
            daemon.settles(commit)
        assert daemon.http("/hook", "POST", body=body).status == 401
        assert daemon.http("/hook", "POST", headers=proofs | {"Content-Length": str(2**30)}).status == 413

    assert fleet.daemon().http("/hook", "POST", body=body, headers=proofs).status == 404


def test_webhook_with_gitlabs_signing_token_is_checked_and_may_not_be_old(fleet):
    def signed(key, age):
        sent = str(int(time.time()) - age)
        proof = base64.b64encode(hmac.digest(key, f"id.{sent}.{{}}".encode(), "sha256")).decode()
        headers = {"webhook-id": "id", "webhook-timestamp": sent, "webhook-signature": f"v1,other v1,{proof}"}
        return daemon.http("/hook", "POST", body=b"{}", headers=headers).status

    (secret := fleet.folder / "secret").write_bytes(b"whsec_" + base64.b64encode(b"hush") + b"\n")
    fleet.push()
    daemon = fleet.daemon(f"--webhook-secret-file={secret}")
    assert (signed(b"hush", 0), signed(b"other", 0), signed(b"hush", 3600)) == (202, 401, 401)


def test_webhook_that_reaches_a_standby_is_passed_on_and_a_standby_keeps_up_with_one_that_does_not(fleet, dev):
    fleet.sync_app()
    (secret := fleet.folder / "secret").write_text("hush")
    with servers.web(fleet.folder) as git:
        flags = ("--repo", f"{git.url}/fleet.git", "--interval=1h", f"--webhook-secret-file={secret}")
        leader = fleet.daemon(*flags, repo=False)
        leader.until(dev.lease_holder)
        standby = fleet.daemon(*flags, repo=False)
        standby.says("standing by")
        for receiver in (standby, leader):
            fleet.profile(fleet.release(greeting=receiver.url))
            commit = fleet.push()
            assert receiver.http("/hook", "POST", headers={"X-Gitlab-Token": "hush"}).status == 202
            leader.settles(commit)
            standby.settles(commit)
            assert dev.greeting() == receiver.url


def test_idle_connections_do_not_keep_a_probe_out(fleet):
    fleet.push()
    daemon = fleet.daemon()
    address = "127.0.0.1", int(daemon.url.rpartition(":")[2])
    with contextlib.ExitStack() as idle:
        for _ in range(500):
            idle.enter_context(socket.create_connection(address))
        assert daemon.http("/healthz").status == 200
