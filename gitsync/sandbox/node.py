"""Stands in for a kubelet and a cloud: reports pods ready, volumes bound and load balancers assigned.

A pod with "broken" in an image's name never starts. One with the annotation sandbox.gitsync.dev/hold does not
start until that is taken off.
"""

import contextlib
import threading
from collections.abc import Callable
from itertools import chain

from gitsync.base.errors import GitsyncError
from gitsync.kube.api import Api, Json

HOLD = "sandbox.gitsync.dev/hold"


class PretendNode:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._stopped = threading.Event()
        for resource, status_of in (("pods", _pod), ("persistentvolumeclaims", _claim), ("services", _service)):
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
                    if status := status_of(obj):
                        where = f"{obj['metadata']['namespace']}/{resource}/{obj['metadata']['name']}"
                        with contextlib.suppress(GitsyncError):  # it may be gone already
                            self._api.patch(f"/api/v1/namespaces/{where}/status", {"status": status})
            self._stopped.wait(0.5)


def _pod(pod: Json) -> Json | None:
    if pod["status"].get("containerStatuses") or HOLD in pod["metadata"].get("annotations", {}):
        return None
    containers, runs_once = pod["spec"]["containers"], pod["spec"]["restartPolicy"] != "Always"
    broken = any("broken" in container["image"] for container in containers)
    state: Json
    if runs_once:
        phase = "Failed" if broken else "Succeeded"
        state = {"terminated": {"exitCode": int(broken), "reason": "Error" if broken else "Completed"}}
    elif broken:
        phase, state = "Pending", {"waiting": {"reason": "ImagePullBackOff"}}
    else:
        phase, state = "Running", {"running": {}}
    ready = phase == "Running"
    return {
        "phase": phase,
        "conditions": [
            {"type": "Ready", "status": str(ready), "lastTransitionTime": pod["metadata"]["creationTimestamp"]}
        ],
        "containerStatuses": [
            {"name": c["name"], "image": c["image"], "imageID": "", "ready": ready, "restartCount": 0, "state": state}
            for c in containers
        ],
    }


def _claim(claim: Json) -> Json | None:
    return {"phase": "Bound"} if claim["status"].get("phase") == "Pending" else None


def _service(service: Json) -> Json | None:
    unassigned = service["spec"].get("type") == "LoadBalancer" and not service["status"]["loadBalancer"]
    return {"loadBalancer": {"ingress": [{"hostname": "sandbox.invalid"}]}} if unassigned else None
