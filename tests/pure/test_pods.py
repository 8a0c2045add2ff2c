"""When pods have settled, and when waiting for them is in vain. The statuses have the shapes of a real kubelet's."""

import pytest

from gitsync.base.text import timestamp
from gitsync.model.manifests import Ref
from gitsync.model.schema import Options
from gitsync.objects.health import Lookup, Standard
from gitsync.release.readiness import Parts
from tests.pure.test_readiness import DONE, counts

BEGAN = 1_800_000_000  # when the revision was made; all other times here count from then
WEB, DB = (Ref("apps", "Deployment", "n", name) for name in ("web", "db"))
NEVER = None


def at(seconds):
    return timestamp(BEGAN + seconds)


def running(since=1, *, ready=True, restarts=0):
    last = {"lastState": exited(since - 1)["state"]} if restarts else {}
    return {"state": {"running": {"startedAt": at(since)}}, "ready": ready, "restartCount": restarts} | last


def exited(when, crashes=1, **more):
    end = {"exitCode": 1, "startedAt": at(when), "finishedAt": at(when)} | more
    return {"state": {"terminated": end}, "restartCount": crashes - 1}


def waiting(reason="ContainerCreating", message=""):
    return {"state": {"waiting": {"reason": reason, "message": message}}}


def pod(*containers, made=0, of="web", template="new", changed=None, events=(), **status):
    is_ready = all(one.get("ready") for one in containers)
    if changed is None:
        changed = max(one["state"]["running"]["startedAt"] for one in containers) if is_ready else at(made)
    else:
        changed = at(changed)
    metadata = {"name": f"{of}-x", "creationTimestamp": at(made), "labels": {"pod-template-hash": template}}
    metadata["ownerReferences"] = [{"kind": "ReplicaSet", "name": f"{of}-{template}", "uid": of}]
    listed = [{"name": f"c{n}", "image": "web:2"} | one for n, one in enumerate(containers)]
    ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": changed}
    status = {"startTime": at(made), "conditions": [ready], "containerStatuses": listed} | status
    return {"metadata": metadata, "spec": {}, "status": status, "events": list(events)}


def event(reason, message, first, last=None, container="c0"):
    about = {"fieldPath": f"spec.containers{{{container}}}"} if container else {}
    times = {"firstTimestamp": at(first), "lastTimestamp": at(first if last is None else last)}
    return {"reason": reason, "message": message, "involvedObject": about} | times


class Pods(Lookup):
    def __init__(self, all_pods):
        self.all_pods = all_pods

    def pods(self, ref, workload):
        return self.all_pods

    def events(self, obj):
        return obj["events"]


def judged(all_pods, now, *, ready_at=None, in_sync=False, quote=True, more=(), **options):
    def workload(ref):
        own = [one for one in all_pods if one["metadata"]["name"] == f"{ref.name}-x" and "phase" not in one["status"]]
        ready = sum(one["status"]["conditions"][0]["status"] == "True" for one in own)
        status = counts(len(own), len(own), ready) | DONE
        return {"metadata": {"uid": ref.name}, "spec": {"replicas": len(own)}, "status": status}

    since, ready_at = None if in_sync else BEGAN, ready_at and BEGAN + ready_at
    standard, objects = (
        Standard(Options(**options), BEGAN + now, BEGAN, quote, since, ready_at),
        {ref: workload(ref) for ref in (WEB, DB)},
    )
    return Parts(objects | dict(more)).health(1, standard, Pods(all_pods), closely=objects)


EVICTED = pod(exited(3), phase="Failed", reason="Evicted")
SETTLING = {
    "the last new pod counts": ([pod(running(1)), pod(running(5))], {}, 16),
    "no pod is new": ([pod(running(-1), made=-2)], {}, NEVER),
    "a restart begins it again": ([pod(running(6, restarts=1), changed=1)], {"ready_at": 1}, 17),
    "an autoscaler's pod is starting": ([pod(running(1)), pod(waiting(), made=3)], {"ready_at": 1}, 12),
    "an autoscaler's pod is ready": ([pod(running(1)), pod(running(6), made=3)], {"ready_at": 1}, 12),
    "an autoscaler's pod has crashed": ([pod(running(1)), pod(running(6, restarts=1), made=3)], {"ready_at": 1}, 17),
    "one was evicted": ([pod(running(1)), EVICTED, pod(waiting(), made=3)], {"ready_at": 1}, 12),
    "the only one was evicted": ([EVICTED, pod(running(6), made=3)], {"ready_at": 1}, 17),
    "a hook's pod has the same labels": ([pod(running(1)), pod(exited(2), of="migrate")], {}, 12),
    "in sync, and scaled up": ([pod(running(6), made=3)], {"in_sync": True}, NEVER),
    "in sync, and restarted": ([pod(running(6, restarts=1))], {"in_sync": True}, 17),
}


@pytest.mark.parametrize("case", SETTLING)
def test_when_pods_have_settled(case):
    all_pods, facts, expected = SETTLING[case]
    found = judged(all_pods, 7, **facts)
    assert not found.down and (found.settles_at and found.settles_at - BEGAN) == expected
    assert not judged(all_pods, expected or 0, **facts).unready


def test_pod_that_was_ready_and_fails_its_probe_is_ill_however_young():
    assert judged([pod(running(1, ready=False))], 7).state == "progressing"
    assert judged([pod(running(1, ready=False), changed=5)], 7).state == "unhealthy"


NO_IMAGE, NO_SECRET = waiting("ImagePullBackOff"), waiting("CreateContainerConfigError", 'secret "db" not found')
NOT_PULLED = event("Failed", 'Failed to pull image "web:2": not found', 5)
NOT_MOUNTED = 'MountVolume.SetUp failed for volume "v" : secret "db" not found'
UNPLACED = pod(waiting(), conditions=[{"type": "PodScheduled", "status": "False", "message": "0/1 nodes"}])
AT_ONCE = -BEGAN
HOPELESS = {
    "two crashes": ([pod(exited(11, 2))], NEVER),
    "three crashes": ([pod(exited(11, 3))], AT_ONCE),
    "a fourth try runs": ([pod(running(40, ready=False, restarts=3))], NEVER),
    "one replica is still starting": ([pod(exited(11, 3)), pod(waiting())], NEVER),
    "one replica waits for a node": ([pod(exited(11, 3)), UNPLACED], NEVER),
    "its sidecar is still starting": ([pod(exited(11, 3), running(ready=False))], NEVER),
    "its sidecar is ready": ([pod(exited(31, 4), running())], AT_ONCE),
    "its sidecar has only just passed its probe": (
        [pod(exited(31, 4), running(), events=[event("Unhealthy", "", 1, 35, "c1")])],
        NEVER,
    ),
    "its database is starting": ([pod(exited(11, 3)), pod(waiting(), of="db")], NEVER),
    "its database came up after its last try": ([pod(exited(31, 4)), pod(running(35), of="db")], NEVER),
    "its database has only just come up": ([pod(exited(40, 4)), pod(running(35), of="db")], NEVER),
    "it still crashes with its database up": ([pod(exited(71, 5)), pod(running(35), of="db")], AT_ONCE),
    "it is the last revision's pod, which this one may mend": ([pod(exited(71, 5), made=-5)], NEVER),
    "it is the last revision's pod, and is not mended": ([pod(exited(91, 6), made=-5)], AT_ONCE),
    "it has the last revision's template": ([pod(exited(11, 3), template="old"), pod(running(), made=1)], NEVER),
    "no image": ([pod(NO_IMAGE)], 60),
    "no image, after a slow pull": ([pod(NO_IMAGE, events=[NOT_PULLED])], 65),
    "a slow pull has only just failed": ([pod(NO_IMAGE, events=[event("Pulling", "", 0)])], NEVER),
    "no image, and events may not be read": ([pod(NO_IMAGE) | {"events": None}], NEVER),
    "the next pull is under way": ([pod(NO_IMAGE, events=[NOT_PULLED, event("Pulling", "", 0, 20)])], NEVER),
    "no Secret, and no events": ([pod(NO_SECRET)], 60),
    "no Secret when last tried": ([pod(NO_SECRET, events=[event("Failed", 'secret "db" not found', 1, 55)])], NEVER),
    "no Secret for a minute": ([pod(NO_SECRET, events=[event("Failed", 'secret "db" not found', 1, 64)])], AT_ONCE),
    "no Secret to mount": ([pod(waiting(), events=[event("FailedMount", NOT_MOUNTED, 0, 64, None)])], AT_ONCE),
    "it was mounted after all": (
        [pod(waiting(), events=[event("FailedMount", NOT_MOUNTED, 0, 64, None), event("Pulling", "", 70)])],
        NEVER,
    ),
    "a volume is slow": ([pod(waiting(), events=[event("FailedAttachVolume", "busy", 0, 99, None)])], NEVER),
    "a probe fails": ([pod(running(ready=False))], NEVER),
}


@pytest.mark.parametrize("case", HOPELESS)
def test_when_a_wait_is_in_vain(case):
    all_pods, expected = HOPELESS[case]
    hopeless_at = judged(all_pods, 100).hopeless_at()
    assert (None if hopeless_at is None else hopeless_at - BEGAN) == expected


@pytest.mark.parametrize(
    ("kind", "status", "made", "gets_its_time"),
    [
        ("external-secrets.io/ExternalSecret", {}, 0, True),
        ("external-secrets.io/ExternalSecret", {"conditions": [{"type": "Ready", "status": "True"}]}, 0, False),
        ("acid.zalan.do/postgresql", {"PostgresClusterStatus": "Creating"}, 0, True),
        ("acid.zalan.do/postgresql", {}, -86400, False),
        ("monitoring.coreos.com/ServiceMonitor", {}, 0, False),
    ],
)
def test_operator_that_may_be_at_work_is_waited_for(kind, status, made, gets_its_time):
    resource = {Ref(*kind.split("/"), "n", "db"): {"metadata": {"creationTimestamp": at(made)}, "status": status}}
    assert (judged([pod(NO_SECRET)], 100, more=resource).hopeless_at() is None) == gets_its_time


@pytest.mark.parametrize("time", [at(90), "2024-01-01 00:00:00 +0000 UTC", 7])
def test_custom_resource_that_has_just_come_up_gives_a_crashing_pod_another_try(time):
    ref, crashing = Ref("example.com", "Database", "n", "db"), [pod(exited(31, 4))]
    synced = {
        "metadata": {},
        "status": {"conditions": [{"type": "Synced", "status": "True", "lastTransitionTime": time}]},
    }
    assert (judged(crashing, 100, more={ref: synced}).hopeless_at() is None) == (time == at(90))
    by_a_rule = {"metadata": {"managedFields": [{"time": at(90)}]}, "status": {"phase": "Up"}}
    health = [{"kind": "Database", "ready": "status.phase == 'Up'"}]
    assert judged(crashing, 100, more={ref: by_a_rule}, health=health).hopeless_at() is None


@pytest.mark.parametrize(
    "leaky",
    [
        pod(exited(1, message="hunter2")),
        pod(running(ready=False), events=[event("Unhealthy", "Readiness probe failed: hunter2", 1)]),
        pod(running(ready=False), events=[event("Unhealthy", 'Readiness probe failed: Get "/?hunter2": EOF', 1)]),
        pod(waiting("PostStartHookError", "hunter2")),
    ],
)
def test_what_a_container_has_written_is_never_quoted(leaky):
    reason = judged([leaky], 7).reason
    assert "container c0" in reason and "hunter2" not in reason


def test_release_with_secrets_still_names_what_is_missing_and_quotes_nothing_else():
    generated = waiting("CreateContainerConfigError", 'secret "db-5tc2k9f7hm" not found')
    never_started = exited(1, reason="StartError", message='process: exec: "hunter2": not found')
    assert judged([pod(generated)], 7, quote=False).reason.endswith("Secret/db-* does not exist")
    assert judged([pod(never_started)], 7, quote=False).reason.endswith("could not be started")


def test_stateful_set_whose_pods_are_refused_is_not_just_starting():
    live = {"metadata": {"generation": 1}, "spec": {"replicas": 3}, "status": {"observedGeneration": 1}}
    found = Standard(Options()).unready(Ref("apps", "StatefulSet", "n", "x"), live, Pods([]))
    assert (found.reason, found.starting) == ("0 of 3 pods", False)


def of_a_job(*containers, spec=(), count=1, **status):
    one = pod(*containers, phase="Failed", **status) | {"spec": {"restartPolicy": "Never"}}
    one["metadata"]["ownerReferences"] = [{"uid": "job"}]
    job = {"metadata": {"uid": "job"}, "spec": dict(spec)}
    return Standard(Options(), BEGAN + 100, BEGAN).unready(Ref("batch", "Job", "n", "x"), job, Pods([one] * count))


@pytest.mark.parametrize(
    ("at_once", "failed", "is_hopeless"), [(1, 2, False), (1, 3, True), (3, 3, False), (3, 9, True)]
)
def test_failed_pods_of_a_job_count_for_each_that_runs_side_by_side(at_once, failed, is_hopeless):
    found = of_a_job(exited(50), spec={"parallelism": at_once, "completions": at_once}, count=failed)
    assert (found.hopeless_at(0) is not None) == is_hopeless


def test_sidecar_that_the_kubelet_has_stopped_is_not_blamed():
    found = of_a_job(exited(5), initContainerStatuses=[{"name": "proxy"} | exited(5, exitCode=137)])
    assert [str(symptom) for symptom in found.symptoms] == ["pod web-x, container c0: exited with 1"]
