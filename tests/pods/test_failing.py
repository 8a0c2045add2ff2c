"""A bad version stops at the canary, fails early, and says why."""

import json
import re

import pytest

from tests.pods.workloads import (
    EVERY_KIND,
    mounting,
    one_release_each,
    until_each,
    why,
    working,
    workload,
)
from tests.support.cluster import hook
from tests.support.real_node import BUSYBOX, REGISTRY
from tests.support.waiting import eventually

POD = r"pod [-\w]+"
# The script says what its text does not, so that only a log can hold it.
LAST_WORDS, SAYS_THEM = "no route to 42", "echo no route to $((6 * 7))"
NO_IMAGE, FROM_A_SECRET = f"{REGISTRY}/none:1", [{"secretRef": {"name": "db"}}]
FAULTS = {
    "crash": (
        lambda kind: workload(kind, f"{SAYS_THEM}; exit 3", terminationMessagePolicy="FallbackToLogsOnError"),
        rf"{POD}, container app: exited with 3",
    ),
    "image": (
        lambda kind: working(kind, image=NO_IMAGE),
        rf"{POD}, container app: cannot pull the image {NO_IMAGE}: not found",
    ),
    "secret": (lambda kind: working(kind, envFrom=FROM_A_SECRET), rf"{POD}, container app: Secret/db does not exist"),
    "mount": (
        lambda kind: working(kind, **mounting(configMap={"name": "settings"})),
        rf"{POD}: cannot mount a volume: ConfigMap/settings does not exist",
    ),
}


def evidence(cluster, name):
    return cluster.get(f"dev.gitsync.why.{name}", "secrets")


def test_version_that_exits_soon_after_its_start_is_rolled_back_and_reaches_no_later_wave(fleet, real, planes):
    prod, rollout = fleet.cluster("prod", planes(0), labels={"env": "prod"}), [{"selector": "env=dev"}]

    def exits(kind):
        as_a_sidecar = {"restartPolicy": "Always"} if kind == "init" else {}
        return workload(kind, f"sleep 4; {SAYS_THEM}; exit 1", **as_a_sidecar)

    fleet.profile(*one_release_each(fleet, working, recreate=["Job"]), rollout=rollout)
    fleet.sync()
    fleet.profile(*one_release_each(fleet, exits, recreate=["Job"]), rollout=rollout)
    fleet.push()
    daemon = fleet.daemon()
    for kind in EVERY_KIND:
        daemon.until(lambda kind=kind: real.history(kind)[:3] == ["superseded", "failed", "deployed"], 200)
        assert prod.history(kind) == ["deployed"] and LAST_WORDS in why(fleet, kind).out
    assert {state for name, state in daemon.states().items() if "prod/" in name} == {"rollout-stopped"}


@pytest.mark.parametrize("fault", FAULTS)
def test_cause_is_named_while_it_waits_and_the_wait_ends_early(fleet, real, fault):
    make, cause = FAULTS[fault]
    fleet.profile(*one_release_each(fleet, make))
    fleet.push()
    daemon = fleet.daemon()
    waiting = until_each(daemon, EVERY_KIND, lambda row: re.search(cause, row["reason"] or "") and row["why"])
    assert fault == "crash" or {row["state"] for row in waiting.values()} == {"progressing"}
    for kind, row in until_each(daemon, EVERY_KIND, lambda row: row["code"] == "backoff", 200).items():
        assert re.search(cause, row["reason"]) and "timeout" not in row["reason"] and real.history(kind) == ["failed"]
        (kept,) = why(fleet, kind, "-o", "json").json["failures"]
        assert kept["events"] and (fault != "crash" or kept["logs"][0]["lines"] == [LAST_WORDS])
    shown = (
        daemon.log,
        json.dumps(daemon.status()),
        str(real.ledger()),
        str(real.events()),
        fleet.control("log", "dev").out,
    )
    assert not any(LAST_WORDS in text for text in shown)


def test_probes_the_scheduler_and_a_missing_program_are_named_without_a_probes_output(fleet, real):
    often = {"periodSeconds": 1}
    refused, talks = (
        {"httpGet": {"port": 80}} | often,
        {"exec": {"command": ["sh", "-c", f"{SAYS_THEM}; false"]}} | often,
    )
    serves = {"script": "exec httpd -f -h /tmp", "readinessProbe": {"httpGet": {"port": 80, "path": "/up"}} | often}
    sidecar = workload("init", restartPolicy="Always", startupProbe=refused | {"failureThreshold": 1000})
    cases = {
        "deployment": (workload("deployment", **serves), "container app: its readiness probe fails (HTTP 404)"),
        "statefulset": (workload("statefulset", readinessProbe=refused), "readiness probe fails (connection refused)"),
        "daemonset": (workload("daemonset", readinessProbe=talks), "container app: its readiness probe fails"),
        "init": (sidecar, "container app: its startup probe fails (connection refused)"),
        "job": (working("job", pod={"nodeSelector": {"gpu": "yes"}}), "no node takes it: 0/1 nodes are available"),
        "killed": (workload("deployment", name="killed", livenessProbe=talks), "as its liveness probe fails"),
        "typo": (workload("deployment", name="typo", command=["nope"]), 'could not be started: exec: "nope"'),
    }
    fleet.profile(*one_release_each(fleet, lambda name: cases[name][0], cases))
    fleet.push()
    daemon = fleet.daemon()
    for name, (_, cause) in cases.items():
        until_each(daemon, [name], lambda row, cause=cause: cause in (row["healthReason"] or ""))
    assert LAST_WORDS not in daemon.log + json.dumps(daemon.status())
    assert f"Readiness probe failed: {LAST_WORDS}" in why(fleet, "daemonset").out


def test_sync_says_each_failure_once_and_the_logs_go_when_the_release_is_in_sync(fleet, real):
    fleet.profile(*one_release_each(fleet, working, recreate=["Job"], settle="0s"))
    fleet.sync()
    fleet.profile(*one_release_each(fleet, FAULTS["crash"][0], recreate=["Job"]))
    fleet.push()
    result = fleet.gitsync("sync", "--repo", fleet.url, expect=1)
    assert (result.out + result.err).count("exited with 3") == len(EVERY_KIND), result.out + result.err
    assert result.out.count("rolled back to revision 1") == len(EVERY_KIND) and "Sync: 5 failed." in result.out
    for kind in EVERY_KIND:
        assert f"gitsync why {fleet.key(kind)}" in result.out and f"| {LAST_WORDS}" in why(fleet, kind).out

    # Kubernetes does not replace a StatefulSet's pod that is not ready, not even for a rollback.
    assert "a StatefulSet replaces no pod that is not ready, so delete it" in why(fleet, "statefulset").out
    real.delete("statefulset-0", "pods")
    fleet.profile(*one_release_each(fleet, working, recreate=["Job"], settle="0s"))
    fleet.sync()
    assert not any(evidence(real, kind) for kind in EVERY_KIND)
    assert "Nothing is wrong" in why(fleet, "deployment", expect=0).out


def test_log_of_a_failed_hook_test_or_job_outlives_its_pod(fleet, real):
    def job(name, **fields):
        return workload("job", f"{SAYS_THEM}; sleep 2; exit 3", name=name, **{"spec": {"backoffLimit": 0}} | fields)

    def with_it_first(made):
        spec = made["spec"]["template"]["spec"]
        spec |= {"initContainers": spec["containers"], "containers": [{"name": "main", "image": BUSYBOX}]}
        return made

    restarts = {"pod": {"restartPolicy": "OnFailure"}, "spec": {"backoffLimit": 2}}  # the Job then deletes its pod
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "t"}, "spec": job("t")["spec"]["template"]["spec"]}
    objects = {
        "pre": hook(job("pre"), "pre-install", "hook-failed"),
        "init": hook(with_it_first(job("init")), "pre-install", "hook-failed"),
        "post": hook(job("post", **restarts), "post-install"),
        "test": hook(pod, "test", "hook-failed"),
        "job": job("job", **restarts),
        "hangs": hook(
            workload("job", f"{SAYS_THEM}; sleep 1000", name="hangs", spec={"activeDeadlineSeconds": 8}), "pre-install"
        ),
    }
    fleet.profile(*(fleet.release(name, objects=[obj], test=True) for name, obj in objects.items()))
    result = fleet.sync(expect=1)
    assert LAST_WORDS not in result.out + result.err and "DeadlineExceeded" in result.errors
    eventually(lambda: not real.api.list(real.path("pods"), "")[0])
    for name in objects:
        assert f"| {LAST_WORDS}" in why(fleet, name).out
    assert re.search(
        rf"Job/pre, a pre-install hook, did not pass: 0 of 1 pods, {POD}, container app: exited with 3", result.errors
    )

    fleet.settings(maxUninstalls=len(objects))
    fleet.profile()
    fleet.sync()
    eventually(lambda: not any(evidence(real, name) for name in objects))


def test_wait_inside_helm_ends_early_too(fleet, real):
    migration = hook(working("job", image=NO_IMAGE), "pre-upgrade")
    fleet.sync_app()
    error = fleet.sync_app(migration, timeout="1h", expect=1).errors
    assert "Job/job, a pre-upgrade hook, did not pass" in error and f"cannot pull the image {NO_IMAGE}" in error
    assert real.history() == ["superseded", "failed", "deployed"]
    eventually(lambda: not real.api.list(real.path("pods"), "")[0])  # so it cannot run once the image is there

    result = fleet.sync_app(
        FAULTS["crash"][0]("deployment"), hook(working("job"), "post-upgrade"), timeout="1h", expect=1
    )
    assert "exited with 3, three times" in result.errors and f"| {LAST_WORDS}" in why(fleet, "app").out


def test_neither_a_stuck_hook_nor_a_release_that_is_held_keeps_another_from_failing(fleet, real):
    crashing = [hook(workload("job", "exit 1", name=name), "pre-install") for name in "ab"]
    real.create("configmaps", "held")
    fleet.profile(
        *(fleet.release(name, objects=[job], timeout="1h") for name, job in zip("ab", crashing, strict=True)),
        fleet.release("held"),
    )
    assert fleet.sync(expect=1).errors.count("exited with 1") == 2
