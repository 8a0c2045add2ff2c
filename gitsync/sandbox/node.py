"""Stands in for a kubelet and a cloud: reports pods ready, volumes bound and load balancers assigned.

A pod with "broken" in an image's name never starts, and a Job's pod finishes as soon as it starts. Annotations on a
pod change its course: see `HOLD`, `START_AFTER` and `CRASH_AFTER`.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from itertools import chain

from gitsync.base.errors import GitsyncError
from gitsync.base.text import parse_duration
from gitsync.kube.api import Api
from gitsync.model.manifests import Json, annotations

HOLD = "sandbox.gitsync.dev/hold"  # it does not start until this is taken off
START_AFTER = "sandbox.gitsync.dev/start-after"  # it takes so long to start, such as 15s
CRASH_AFTER = "sandbox.gitsync.dev/crash-after"  # from that age on it crashes, until this is taken off


class PretendNode:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._stopped = threading.Event()
        self._lock = threading.Lock()  # guards the two fields below, which are by a pod's UID
        self._first_seen: dict[str, float] = {}
        self._timers: set[tuple[str, float]] = set()
        for resource, status_of in (("pods", self._pod), ("persistentvolumeclaims", _claim), ("services", _service)):
            threading.Thread(target=self._follow, args=(resource, status_of), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _follow(self, resource: str, status_of: Callable[[Json], Json | None]) -> None:
        while not self._stopped.is_set():
            with contextlib.suppress(GitsyncError):
                existing, version = self._api.list(f"/api/v1/{resource}", "")
                events = self._api.watch(
                    f"/api/v1/{resource}", {"resourceVersion": version}, "application/json", lambda _: None
                )
                changed = (event["object"] for event in events if event["type"] in ("ADDED", "MODIFIED"))
                for obj in chain(existing, changed):
                    self._report(resource, obj, status_of(obj))
            self._stopped.wait(0.5)

    def _report(self, resource: str, obj: Json, status: Json | None) -> None:
        if status:
            with contextlib.suppress(GitsyncError):  # it may be gone already
                self._api.patch(f"{_path(resource, obj)}/status", {"status": status})

    def _pod(self, pod: Json) -> Json | None:
        if HOLD in annotations(pod) or (START_AFTER in annotations(pod) and not self._has_reached(pod, START_AFTER)):
            return None
        status = _pod_status(pod, crashes=CRASH_AFTER in annotations(pod) and self._has_reached(pod, CRASH_AFTER))
        reported = pod["status"].get("containerStatuses")
        is_news = not reported or _is_crashing(reported[0]) != _is_crashing(status["containerStatuses"][0])
        return status if is_news else None

    def _has_reached(self, pod: Json, annotation: str) -> bool:
        """Whether the pod is as old as the annotation says. If not, it is looked at again then."""
        uid = pod["metadata"]["uid"]
        try:
            age = parse_duration(annotations(pod)[annotation])
        except ValueError:
            return True
        with self._lock:
            left = self._first_seen.setdefault(uid, time.monotonic()) + age - time.monotonic()
            if left > 0 and (uid, age) not in self._timers:
                self._timers.add((uid, age))
                timer = threading.Timer(left, self._look_again, [pod])
                timer.daemon = True
                timer.start()
        return left <= 0

    def _look_again(self, was: Json) -> None:
        with contextlib.suppress(GitsyncError):
            if not self._stopped.is_set() and (pod := self._api.get(_path("pods", was))):
                self._report("pods", pod, self._pod(pod))


def _path(resource: str, obj: Json) -> str:
    return f"/api/v1/namespaces/{obj['metadata']['namespace']}/{resource}/{obj['metadata']['name']}"


def _is_crashing(container: Json) -> bool:
    return bool(container["state"].get("waiting", {}).get("reason") == "CrashLoopBackOff")


def _pod_status(pod: Json, *, crashes: bool) -> Json:
    containers, runs_once = pod["spec"]["containers"], pod["spec"]["restartPolicy"] != "Always"
    broken = any("broken" in container["image"] for container in containers)
    state: Json
    if runs_once:
        phase = "Failed" if broken else "Succeeded"
        state = {"terminated": {"exitCode": int(broken), "reason": "Error" if broken else "Completed"}}
    elif broken:
        phase, state = "Pending", {"waiting": {"reason": "ImagePullBackOff"}}
    else:
        phase, state = "Running", {"waiting": {"reason": "CrashLoopBackOff"}} if crashes else {"running": {}}
    ready = "running" in state
    alike = {"imageID": "", "ready": ready, "restartCount": int(crashes), "state": state}
    return {
        "phase": phase,
        "conditions": [
            {"type": "Ready", "status": str(ready), "lastTransitionTime": pod["metadata"]["creationTimestamp"]}
        ],
        "containerStatuses": [{"name": c["name"], "image": c["image"]} | alike for c in containers],
    }


def _claim(claim: Json) -> Json | None:
    return {"phase": "Bound"} if claim["status"].get("phase") == "Pending" else None


def _service(service: Json) -> Json | None:
    unassigned = service["spec"].get("type") == "LoadBalancer" and not service["status"]["loadBalancer"]
    return {"loadBalancer": {"ingress": [{"hostname": "sandbox.invalid"}]}} if unassigned else None
