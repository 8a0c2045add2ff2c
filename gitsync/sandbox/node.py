"""Stands in for a kubelet and a cloud: reports pods ready, volumes bound and load balancers assigned.

A pod with "broken" in an image's name cannot pull it. A Job's pod ends as soon as it starts, and with such an image it
exits with 1. Annotations on a pod change its course: see `HOLD`, `START_AFTER` and `CRASH_AFTER`.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from gitsync.base.errors import GitsyncError
from gitsync.base.text import parse_duration
from gitsync.kube.api import Api
from gitsync.kube.watches import LastingWatch, Subject
from gitsync.model.manifests import Json, annotations
from gitsync.sandbox import pod_status

HOLD = "sandbox.gitsync.dev/hold"  # it does not start until this is taken off
START_AFTER = "sandbox.gitsync.dev/start-after"  # it takes so long to start, such as 15s
CRASH_AFTER = "sandbox.gitsync.dev/crash-after"  # from that age on it crashes, until this is taken off

_CRASHES_AT = (0, 1, 11, 31, 71, 151)  # seconds after the first; a kubelet restarts at once, and then backs off
_BACKS_OFF_AT = 10  # seconds after the first failed pull


class PretendNode:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._stopped = threading.Event()
        self._lock = threading.Lock()  # guards the two fields below, which are by a pod's UID and an annotation
        self._first_seen: dict[tuple[str, str], float] = {}
        self._timers: set[tuple[str, str, float]] = set()
        for resource, status_of in (("pods", self._pod), ("persistentvolumeclaims", _claim), ("services", _service)):
            threading.Thread(target=self._follow, args=(resource, status_of), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _follow(self, resource: str, status_of: Callable[[Json], Json | None]) -> None:
        while not self._stopped.is_set():
            with contextlib.suppress(GitsyncError):
                existing, version = self._api.list(f"/api/v1/{resource}", "")
                events: SimpleQueue[Json | Exception] = SimpleQueue()
                LastingWatch(Subject(self._api, f"/api/v1/{resource}", {}, events.put), version, events.put)
                for obj in existing:
                    self._report(resource, obj, status_of(obj))
                while isinstance(event := events.get(), dict):
                    if event["type"] != "DELETED":
                        self._report(resource, event["object"], status_of(event["object"]))
            self._stopped.wait(0.5)

    def _report(self, resource: str, obj: Json, status: Json | None) -> None:
        if status:
            with contextlib.suppress(GitsyncError):  # it is gone, or has changed, which is then the next event
                as_seen = {"resourceVersion": obj["metadata"]["resourceVersion"]}
                self._api.patch(f"{_path(resource, obj)}/status", {"metadata": as_seen, "status": status})

    def _pod(self, pod: Json) -> Json | None:
        if pod["status"].get("phase") in ("Succeeded", "Failed"):
            return None
        if HOLD in annotations(pod) or (START_AFTER in annotations(pod) and not self._passed(pod, START_AFTER, 0)):
            return None if pod["status"].get("containerStatuses") else pod_status.being_created(pod, time.time())
        if pod["spec"]["restartPolicy"] != "Always":
            return pod_status.ended(pod, time.time())
        if pod_status.has_a_broken_image(pod):
            return pod_status.without_its_image(pod, time.time(), backs_off=self._passed(pod, "", _BACKS_OFF_AT) > 0)
        if CRASH_AFTER in annotations(pod) and (crashes := self._passed(pod, CRASH_AFTER, *_CRASHES_AT)):
            return pod_status.crashing(pod, time.time(), crashes)
        return pod_status.running(pod, time.time())

    def _passed(self, pod: Json, annotation: str, *offsets: float) -> int:
        """How many of these times have passed, which count from the annotation's. At the next, it looks again."""
        which = pod["metadata"]["uid"], annotation
        try:
            start = parse_duration(annotations(pod).get(annotation, "0"))
        except ValueError:
            start = 0
        with self._lock:
            first = self._first_seen.setdefault(which, time.monotonic()) + start
            coming = [at for offset in offsets if (at := first + offset) > time.monotonic()]
            if coming and (*which, coming[0]) not in self._timers:
                self._timers.add((*which, coming[0]))
                timer = threading.Timer(coming[0] - time.monotonic(), self._look_again, [pod])
                timer.daemon = True
                timer.start()
        return len(offsets) - len(coming)

    def _look_again(self, was: Json) -> None:
        with contextlib.suppress(GitsyncError):
            if not self._stopped.is_set() and (pod := self._api.get(_path("pods", was))):
                self._report("pods", pod, self._pod(pod))


def _path(resource: str, obj: Json) -> str:
    return f"/api/v1/namespaces/{obj['metadata']['namespace']}/{resource}/{obj['metadata']['name']}"


def _claim(claim: Json) -> Json | None:
    return {"phase": "Bound"} if claim["status"].get("phase") == "Pending" else None


def _service(service: Json) -> Json | None:
    unassigned = service["spec"].get("type") == "LoadBalancer" and not service["status"]["loadBalancer"]
    return {"loadBalancer": {"ingress": [{"hostname": "sandbox.invalid"}]}} if unassigned else None
