"""What would have come up is never failed."""

import time

import pytest

from gitsync.model.manifests import seconds
from gitsync.rules.backoff import Schedule
from gitsync.sandbox.controlplane import free_port
from tests.pods.workloads import EVERY_KIND, FOR_EVER, mounting, one_release_each, until_each, working, workload
from tests.support.cluster import VOLUMES, hook, secret, volume
from tests.support.real_node import NODE_ADDRESS
from tests.support.workloads import pods, widget_with_status

FROM_A_SECRET = [{"secretRef": {"name": "db"}}]


def restarts(cluster, selector):
    statuses = (pod["status"].get("containerStatuses", ()) for pod in pods(cluster, selector))
    return max((one["restartCount"] for found in statuses for one in found), default=0)


def database(cluster, port):
    """It listens on the node's address, once `start_the_database` is called."""
    cluster.create("configmaps", "go")
    script = f"until [ -e /mounted/go ]; do sleep 1; done; exec httpd -f -h /tmp -p {port}"
    probe, fields = {"tcpSocket": {"port": port}, "periodSeconds": 1}, mounting(configMap={"name": "go"})
    fields["pod"]["hostNetwork"] = True
    return workload("statefulset", script, name="db", readinessProbe=probe, **fields)


def start_the_database(cluster):
    cluster.patch("go", {"data": {"go": ""}})
    cluster.patch("db-0", {"metadata": {"annotations": {"mount": "again"}}}, "pods")  # or the kubelet takes a minute


def kubelet_has_tried_for_a_minute(cluster):
    events = cluster.api.list(cluster.path("events"), "")[0]
    return any(
        e["reason"] == "Failed" and seconds(e["lastTimestamp"]) - seconds(e["firstTimestamp"]) > 70 for e in events
    )


@pytest.mark.parametrize("where", ["in its release", "in another", "in one that is not waited for"])
def test_app_that_crashes_until_its_database_has_started(fleet, real, where):
    port = free_port()
    app = workload("deployment", f"echo | nc {NODE_ADDRESS} {port} && {FOR_EVER}", name="web")
    db = database(real, port)
    if where == "in its release":
        fleet.profile(fleet.release(objects=[app, db]))
    else:
        fleet.profile(fleet.release(objects=[app]), fleet.release("db", objects=[db], wait=where == "in another"))
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(lambda: restarts(real, "app=web") >= 3, 120)
    start_the_database(real)
    until_each(daemon, ["app"], lambda row: row["state"] in ("synced", "failed"), 200)
    assert real.history() == ["deployed"] and "failed" not in daemon.log


def test_secret_that_an_operator_is_about_to_write_and_a_pod_that_waits_for_a_node(fleet, real, node):
    order = widget_with_status(fleet, None)
    wants_a_node = working("deployment", name="gpu", pod={"nodeSelector": {fleet.name: "yes"}})
    fleet.profile(fleet.release(objects=[order, working("deployment", envFrom=FROM_A_SECRET)]))
    fleet.profile(fleet.plain("gpu.yaml", name="gpu"), name="other")
    fleet.objects("gpu.yaml", wants_a_node)
    commit, daemon = fleet.push(), fleet.daemon()
    until_each(daemon, ["gpu"], lambda row: "no node takes it" in (row["healthReason"] or ""))
    node.api.patch("/api/v1/nodes/node", {"metadata": {"labels": {fleet.name: "yes"}}})
    daemon.until(lambda: kubelet_has_tried_for_a_minute(real), 150)
    real.create("secrets", "db")
    daemon.settles(commit)
    assert real.history() == real.history("gpu") == ["deployed"] and "failed" not in daemon.log


def test_first_install_that_was_failed_and_comes_up_is_in_sync_with_no_new_revision(fleet, real):
    fleet.conditions.timers["gitsync.rules.backoff.AFTER_A_REVISION"] = Schedule(1, 1)
    fleet.profile(*one_release_each(fleet, lambda kind: working(kind, envFrom=FROM_A_SECRET), timeout="15s"))
    commit, daemon = fleet.push(), fleet.daemon()
    until_each(daemon, EVERY_KIND, lambda row: "it is in sync once it comes up" in (row["reason"] or ""))
    real.create("secrets", "db")
    daemon.settles(commit)
    for kind in EVERY_KIND:
        assert real.history(kind) == ["deployed"] and not real.get(f"dev.gitsync.why.{kind}", "secrets")


def test_fix_is_not_failed_for_the_crashing_pod_that_it_replaces(fleet, real):
    fleet.profile(fleet.release(objects=[workload("deployment", "exit 1")], failEarly=False))
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(lambda: restarts(real, "app=deployment") >= 3, 120)
    slow = workload(
        "deployment",
        f"sleep 5; touch /tmp/up; {FOR_EVER}",
        readinessProbe={"exec": {"command": ["ls", "/tmp/up"]}, "periodSeconds": 1},
    )
    fleet.profile(fleet.release(objects=[slow]))
    daemon.settles(fleet.push())
    assert len(real.history()) == 2 and "ERROR" not in daemon.log


def test_claim_that_waits_for_its_first_pod_is_not_waited_for(fleet, real, node):
    late = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    real.create("/apis/storage.k8s.io/v1/storageclasses", fleet.name, **late)
    claim = volume()
    claim["spec"]["storageClassName"] = fleet.name
    fleet.sync_app(claim)
    assert real.get("data", VOLUMES)["status"]["phase"] == "Pending"
    assert fleet.control("status").json["releases"][0]["health"] == "healthy"


def test_settling_comes_on_top_of_the_timeout_and_survives_an_eviction_a_scale_up_and_a_restart(fleet, real):
    marked = f"[ -e /mounted/slow ] || touch /tmp/up; {FOR_EVER}"
    probe = {"exec": {"command": ["ls", "/tmp/up"]}, "periodSeconds": 1}
    web = workload(
        "deployment", marked, readinessProbe=probe, spec={"replicas": 2}, **mounting(configMap={"name": "pace"})
    )
    real.create("configmaps", "pace")
    fleet.profile(fleet.release(objects=[web], timeout="30s", settle="40s", drift="ignore"))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.until(lambda: real.ledger_entry().get("ready") and time.time() > real.ledger_entry()["ready"][1] + 2)
    assert daemon.states() == {"dev/app": "not-ready"} and daemon.stop() == 0
    real.patch("pace", {"data": {"slow": ""}})  # so no later pod ever becomes ready
    evicted = pods(real)[0]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted}}
    daemon = fleet.daemon()
    daemon.until(lambda: time.time() > real.ledger_entry()["ready"][1] + 20)
    real.api.request("POST", real.path("pods", f"{evicted}/eviction"), eviction)
    real.patch("deployment/scale", {"spec": {"replicas": 3}}, "deployments")
    daemon.settles(commit)
    assert real.history() == ["deployed"] and real.get("deployment", "deployments")["status"]["readyReplicas"] == 1


def test_hook_that_crashes_until_its_own_release_has_started(fleet, real):
    port = free_port()
    migration = workload("job", f"echo | nc {NODE_ADDRESS} {port}", pod={"restartPolicy": "OnFailure"})
    fleet.profile(fleet.release(objects=[database(real, port), hook(migration, "post-install")], wait=False))
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(lambda: restarts(real, "job-name=job") >= 3, 120)
    start_the_database(real)
    until_each(daemon, ["app"], lambda row: row["state"] in ("synced", "failed"), 200)
    assert real.history() == ["deployed"]


def test_secret_that_a_release_brings_after_more_than_a_minute(fleet, real):
    waiting = working("deployment", name="slow", pod={"nodeSelector": {fleet.name: "yes"}})
    late = fleet.release("late", objects=[secret("db")], dependsOn=[f"{fleet.name}/slow"])
    app = fleet.release(objects=[working("deployment", envFrom=FROM_A_SECRET)])
    fleet.profile(app, late, fleet.release("slow", objects=[waiting], settle="0s"))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.until(lambda: kubelet_has_tried_for_a_minute(real), 150)
    real.api.patch("/api/v1/nodes/node", {"metadata": {"labels": {fleet.name: "yes"}}})
    daemon.settles(commit)
    assert "failed" not in daemon.log
