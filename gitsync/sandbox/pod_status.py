"""A pod's status in each of the states that the pretend node knows, in the shape that a real kubelet gives it.

Each function returns None if the pod says that already. `tests/pods/test_pretend_node.py` compares the two.
"""

from collections.abc import Callable

from gitsync.base.text import timestamp
from gitsync.model.manifests import Json
from gitsync.objects import pods
from gitsync.objects.kstatus import condition

_INITIALIZING = {"state": {"waiting": {"reason": "PodInitializing"}}}


def has_a_broken_image(pod: Json) -> bool:
    return any(map(_is_broken, (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])))


def being_created(pod: Json, now: float) -> Json | None:
    return _status(pod, now, "Pending", lambda _: {"state": {"waiting": {"reason": "ContainerCreating"}}})


def running(pod: Json, now: float) -> Json | None:
    return _status(pod, now, "Running", lambda container: _running(pod, container, now))


def ended(pod: Json, now: float) -> Json | None:
    phase = "Failed" if has_a_broken_image(pod) else "Succeeded"
    return _status(pod, now, phase, lambda container: {"state": _exit(int(_is_broken(container)), now)})


def without_its_image(pod: Json, now: float, *, backs_off: bool) -> Json | None:
    def state(container: Json) -> Json:
        if not _is_broken(container):
            return _running(pod, container, now)
        said = f'failed to pull and unpack image "{container["image"]}": not found'
        return {"state": {"waiting": {"reason": "ImagePullBackOff" if backs_off else "ErrImagePull", "message": said}}}

    return _status(pod, now, "Pending", state)


def crashing(pod: Json, now: float, crashes: int) -> Json | None:
    """Between its tries a container shows as terminated, and only later as in CrashLoopBackOff."""
    state = {"waiting": {"reason": "CrashLoopBackOff"}} if crashes > 1 else _exit(1, now)
    last = {"lastState": _exit(1, now)} if crashes > 1 else {}
    return _status(pod, now, "Running", lambda _: {"state": state, "restartCount": crashes - 1} | last)


def _is_broken(container: Json) -> bool:
    return "broken" in container["image"]


def _exit(code: int, now: float) -> Json:
    times = dict.fromkeys(("startedAt", "finishedAt"), timestamp(now))
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed"} | times}


def _running(pod: Json, container: Json, now: float) -> Json:
    before = next((one for one in pods.containers(pod) if one["name"] == container["name"]), {})
    if "running" in before.get("state", ()):
        return before
    state: Json = {"state": {"running": {"startedAt": timestamp(now)}}, "ready": True, "started": True}
    if crashed := before.get("lastState") or ("terminated" in before.get("state", ()) and before["state"]):
        state |= {"lastState": crashed, "restartCount": before["restartCount"] + 1}
    return state


def _status(pod: Json, now: float, phase: str, state_of: Callable[[Json], Json]) -> Json | None:
    def listed(containers: list[Json], state_of: Callable[[Json], Json]) -> list[Json]:
        blank = {"imageID": "", "ready": False, "started": False, "restartCount": 0}
        return [{"name": one["name"], "image": one["image"]} | blank | state_of(one) for one in containers]

    def of_an_init_container(container: Json) -> Json:
        is_stuck = _is_broken(container) or (phase == "Pending" and not has_a_broken_image(pod))
        return state_of(container) if is_stuck else {"state": _exit(0, now), "ready": True}

    first = listed(pod["spec"].get("initContainers", []), of_an_init_container)
    is_initialized = all(one["ready"] for one in first)
    main = listed(pod["spec"]["containers"], state_of if is_initialized else lambda _: _INITIALIZING)
    if _gist([*first, *main]) == _gist(pods.containers(pod)):
        return None
    is_ready = str(all(one["ready"] for one in main))
    ready = condition(pod, "Ready", is_ready) or {"type": "Ready", "status": is_ready}
    return {
        "phase": phase,
        "startTime": pod["status"].get("startTime", timestamp(now)),
        "conditions": [{"lastTransitionTime": timestamp(now)} | ready],
        "initContainerStatuses": first,
        "containerStatuses": main,
    }


def _gist(containers: list[Json]) -> list[object]:
    return [
        (one["restartCount"], name, state.get("reason")) for one in containers for name, state in one["state"].items()
    ]
