"""The pretend node, which all other tests trust, against the real one."""

from gitsync.kube.watches import LastingWatch, Subject
from gitsync.objects import pods
from gitsync.sandbox.node import CRASH_AFTER, HOLD
from tests.pods.workloads import mounting, workload
from tests.support.cluster import Cluster
from tests.support.real_node import REGISTRY
from tests.support.waiting import eventually

BROKEN = f"{REGISTRY}/broken:1"
# For each: the pod for the real node, and what differs for the pretend one.
CASES = {
    "running": (workload("deployment"), {}),
    "after-its-init-container": (workload("init", "true"), {}),
    "being-created": (workload("deployment", **mounting(configMap={"name": "none"})), {HOLD: "true"}),
    "without-its-image": (workload("deployment", image=BROKEN), {}),
    "init-container-without-its-image": (workload("init", image=BROKEN), {}),
    "crashing": (workload("deployment", "exit 1"), {CRASH_AFTER: "0s"}),
    "finished": (workload("job", "true"), {}),
}


def shape(pod):
    """All that gitsync reads of a status, with only the presence of each time."""

    def of_a_state(state):
        return {name: (it.get("reason"), it.get("exitCode"), "startedAt" in it) for name, it in state.items()}

    containers = [
        (
            one["name"],
            one["ready"],
            one["started"],
            one["restartCount"],
            of_a_state(one["state"]),
            of_a_state(one.get("lastState", {})),
        )
        for one in pods.containers(pod)
    ]
    status = pod["status"]
    return status["phase"], "startTime" in status, pods.is_up(pod), bool(pods.changed_at(pod, "Ready")), containers


def test_pretend_node_reports_only_what_the_real_one_does(fleet, real, planes):
    pretend, seen = Cluster(planes(0), fleet.name, None), {"real": [], "pretend": []}
    watches = []
    for name, cluster in (("real", real), ("pretend", pretend)):
        cluster.ensure_namespace()
        eventually(lambda cluster=cluster: cluster is pretend or cluster.get("default", "serviceaccounts"))
        heard = seen[name].append
        watches.append(
            LastingWatch(
                Subject(cluster.api, cluster.path("pods"), {}, heard),
                cluster.api.list(cluster.path("pods"), "")[1],
                heard,
            )
        )
        for case, (made, notes) in CASES.items():
            metadata = {"name": case, "annotations": notes}
            cluster.create("pods", case, metadata=metadata, spec=made["spec"]["template"]["spec"])

    def shapes(name):
        return [
            (e["object"]["metadata"]["name"], shape(e["object"])) for e in seen[name] if pods.containers(e["object"])
        ]

    eventually(
        lambda: (
            any("ImagePullBackOff" in str(one) for one in shapes("pretend")) and len(shapes("pretend")) > len(CASES) + 3
        )
    )
    pretended = shapes("pretend")
    assert {case for case, _ in pretended} == CASES.keys()
    eventually(
        lambda: all(one in shapes("real") for one in pretended),
        90,
        lambda: [one for one in pretended if one not in shapes("real")] + shapes("real"),
    )
    for watch in watches:
        watch.stop()
