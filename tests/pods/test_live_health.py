"""A release that is in sync is followed. No resync comes in a test's time."""

import urllib3

from tests.pods.workloads import SERVICES, mounting, one_release_each, until_each, why, working, workload
from tests.support.gateway import gateway
from tests.support.waiting import eventually
from tests.support.workloads import pods

# It crashes once it has been asked for /cgi-bin/crash, and then at each start, until its pod is replaced.
FRAGILE = """
[ -e /mounted/ill ] && echo still ill && exit 2
mkdir -p /tmp/cgi-bin && cd /tmp/cgi-bin
printf '#!/bin/sh\\necho; echo; (sleep 0.5; touch /mounted/ill) >&- &' > crash && chmod +x crash
httpd -h /tmp
until [ -e /mounted/ill ]; do sleep 0.2; done; exit 2
"""
RESOURCES = {
    "deployment": "deployments",
    "statefulset": "statefulsets",
    "daemonset": "daemonsets",
    "init": "deployments",
    "job": "jobs",
}
LASTING = (*SERVICES, "init")


def fragile(kind):
    as_a_sidecar = {"restartPolicy": "Always"} if kind == "init" else {}
    return workload(kind, FRAGILE, **mounting(emptyDir={}), **as_a_sidecar)


def crash(cluster, name):
    (pod,) = pods(cluster, f"app={name}")
    urllib3.request(
        "GET", f"http://{pod['status']['podIP']}/cgi-bin/crash", retries=urllib3.Retry(5, backoff_factor=0.2)
    )
    return pod["metadata"]["name"]


def test_crash_and_deletion_show_in_the_status_the_metrics_and_a_chat(fleet, real):
    fleet.profile(*one_release_each(fleet, fragile, LASTING, settle="1s"), *one_release_each(fleet, working, ["job"]))
    fleet.sync()
    with gateway(fleet.folder, intercept=lambda _: (200, {}, {}), plain=True) as chat:
        fleet.write("../notify", chat.url.replace("http", "json"))
        daemon = fleet.daemon("--notify-file", fleet.folder / "notify")
        until_each(daemon, LASTING, lambda row: row["health"] == "healthy")
        crashed = {kind: crash(real, kind) for kind in LASTING}
        for kind, row in until_each(daemon, LASTING, lambda row: "exited" in (row["healthReason"] or "")).items():
            assert (row["state"], row["health"], row["why"]) == (
                "synced",
                "unhealthy",
                f"gitsync why {fleet.key(kind)}",
            )
            assert f"pod {crashed[kind]}, container app: exited with 2" in row["healthReason"]
        daemon.until(lambda: "| still ill" in why(fleet, "deployment").out)
        assert daemon.metrics()["gitsync_release_health", "dev", "unhealthy"] == len(LASTING)

        def told():
            return " ".join(request.body.decode() for request in chat.requests)

        daemon.until(lambda: all(f"pod {crashed[kind]}" in told() for kind in LASTING))
        assert f"gitsync why {fleet.key('deployment')}" in told() and "still ill" not in told()

        for name in crashed.values():
            real.delete(name, "pods")
        until_each(daemon, LASTING, lambda row: row["health"] == "healthy")
        for kind, resource in RESOURCES.items():
            real.delete(kind, resource)
        until_each(daemon, RESOURCES, lambda row: row["health"] == "unhealthy" and "it is gone" in row["healthReason"])


def test_later_wave_does_not_start_while_a_canary_that_soaked_long_ago_is_ill(fleet, real, planes):
    prod = fleet.cluster("prod", planes(0), labels={"env": "prod"}, suspend=True)
    fleet.profile(*one_release_each(fleet, fragile, ["deployment"], settle="1s"), rollout=[{"selector": "env=dev"}])
    fleet.sync(expect=3)
    name = crash(real, "deployment")
    eventually(lambda: not real.get("deployment", "deployments")["status"].get("readyReplicas"))
    fleet.cluster("prod", labels={"env": "prod"})
    step = fleet.sync(expect=3).step
    assert step["code"] == "unhealthy" and f"pod {name}" in step["reason"] and prod.history("deployment") == []
    daemon = fleet.daemon()
    daemon.settles(states={"prod/deployment": "unhealthy"})
    real.delete(name, "pods")
    daemon.settles()
