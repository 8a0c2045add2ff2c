"""Says why a pod is not up, from its status and its events, and when waiting for it is in vain. Pure.

What a container has written never enters a symptom. So neither does its termination message, nor a probe's output.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import cache
from typing import Any, TypeAlias

from gitsync.base.text import one_line
from gitsync.model.manifests import Json, seconds, without_kustomize_hash
from gitsync.objects import pods
from gitsync.objects.kstatus import condition, status_of

ReadEvents: TypeAlias = Callable[[], list[Json] | None]  # those of one pod; None if they cannot be read

_CRASHES = 3
_LACKING_FOR = 60.0  # seconds
_TO_ANSWER = 30.0  # seconds that something with no probe may need, once it counts as ready
_NO_IMAGE = (
    "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError",
    "RegistryUnavailable", "SignatureValidationFailed",
)  # fmt: skip
_NOT_PULLED = ("Failed", "InspectFailed", "ErrImageNeverPull")  # the reasons of events
_ON_THE_WAY_UP = ("ContainerCreating", "PodInitializing")
_BEFORE_ANY_CONTAINER = ("FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox")
_MISSING = re.compile(r'(secret|configmap) "([-\w.]+)" not found')
_LACKS_A_KEY = re.compile(r"couldn't find key \S+ in \w+ \S+|references non-existent \w+ key: \S+")
_OF_A_PROBE = re.compile(r"(\w+) probe failed: (?:HTTP probe failed with statuscode: (\d+)|(?:Get|dial tcp) (.*))?")
_OF_A_CONNECTION = ("connection refused", "connection reset", "no route to host", "deadline exceeded", "i/o timeout")
_TIMES = {0: "", 1: "", 2: ", twice", 3: ", three times"}


class Cause(IntEnum):
    """The most telling first."""

    CRASH = auto()
    IMAGE = auto()
    CONFIGURATION = auto()
    FAULT = auto()  # any other thing that has gone wrong
    WAITING = auto()  # for a node, a volume or a probe
    STARTING = auto()


@dataclass(frozen=True, slots=True)
class Symptom:
    pod: str
    container: str | None
    cause: Cause
    text: str
    since: float | None = None  # for a crash, when that run began; for a lack, when it was first met, if that is known
    crashes: int = 0
    last_met: float | None = None  # of a lack: the kubelet's last try, if its events tell
    remark: str = ""
    runs_again: bool = False  # so the log that explains it is the previous one

    def __str__(self) -> str:
        return f"pod {self.pod}{f', container {self.container}' if self.container else ''}: {self.what}"

    @property
    def what(self) -> str:
        return f"{self.text}{_TIMES.get(self.crashes, f', {self.crashes} times')}{self.remark}"

    @property
    def is_a_fault(self) -> bool:
        return self.cause <= Cause.FAULT

    def hopeless_at(self, came_up: float) -> float | None:
        """From when on it counts as unable to mend, or None while that is open.

        `came_up` is when the last thing came up that it may have been waiting for. What it met before proves nothing.
        """
        if self.since is None:
            return None
        if self.cause is Cause.CRASH:
            return 0 if self.crashes - self.runs_again >= _CRASHES and self.since >= came_up + _TO_ANSWER else None
        over = max(self.since, came_up) + _LACKING_FOR
        # The kubelet looks for a Secret less and less often, and it may have come since.
        return over if self.last_met is None else 0 if self.last_met >= over else None


def of_a_pod(pod: Json, read_events: ReadEvents, *, quote: bool) -> list[Symptom]:
    """One for each container that keeps it from being up. With `quote`, the kubelet's own words are passed on."""
    return _Diagnosis(pod, cache(read_events), quote).symptoms()


def of_a_restart(pod: Json, container: Json, read_events: ReadEvents) -> Symptom:
    """For a container that runs again."""
    return _Diagnosis(pod, cache(read_events), quote=False).crash(container)


def last_container_up(pod: Json, read_events: ReadEvents) -> float:
    """For a pod that is not up: when the last of its sound containers came up, which only their probes' events tell."""
    ready = [one for one in pods.containers(pod) if one.get("ready") and "running" in one["state"]]
    sound = {one["name"]: one["state"]["running"].get("startedAt") for one in ready if not one.get("restartCount")}
    probed = (
        e
        for e in (read_events() or () if sound else ())
        if e.get("reason") == "Unhealthy" and _container_of(e) in sound
    )
    return max((*(seconds(started) or 0 for started in sound.values()), *map(last_seen, probed)), default=0)


def reason_in(state: Json, quote: bool) -> str:
    """The reason of a condition or a state, and with `quote` its message."""
    reason = one_line(str(state.get("reason") or ""), 100)
    if not (quote or re.fullmatch("[A-Z][a-z][A-Za-z]*", reason)):  # an operator may put anything there
        reason = ""
    message = f" ({one_line(str(state['message']), 200)})" if quote and state.get("message") else ""
    return f"{reason or 'no reason given'}{message}"


def last_seen(event: Json) -> float:
    newer_form = (event.get("series") or {}).get("lastObservedTime") or event.get("eventTime")
    return seconds(event.get("lastTimestamp") or newer_form) or 0


@dataclass(frozen=True)
class _Diagnosis:
    pod: Json
    read_events: ReadEvents
    quote: bool

    def symptoms(self) -> list[Symptom]:
        if unplaced := condition(self.pod, "PodScheduled", "False"):  # the scheduler quotes no value of the pod's
            words = one_line(str(unplaced.get("message") or unplaced.get("reason")).partition(". ")[0], 200)
            return [self._symptom(None, Cause.WAITING, f"no node takes it: {words}")]
        if found := list(filter(None, map(self._of_a_container, pods.containers(self.pod)))):
            return found
        status = status_of(self.pod)
        if status.get("phase") == "Failed":
            return [self._symptom(None, Cause.FAULT, reason_in(status, self.quote))]
        if status.get("phase") == "Running" and (unready := condition(self.pod, "Ready", "False")):
            return [self._symptom(None, Cause.WAITING, reason_in(unready, self.quote))]  # such as a readiness gate
        return [self._before_any_container() or self._symptom(None, Cause.STARTING, "is starting")]

    def crash(self, container: Json) -> Symptom:
        state, restarts = container.get("state") or {}, container.get("restartCount", 0)
        end = state.get("terminated") or (container.get("lastState") or {}).get("terminated") or {}
        if end.get("reason") == "OOMKilled":
            text = "ran out of memory"
        elif end.get("reason") in ("StartError", "ContainerCannotRun"):  # its message is the runtime's
            text = "could not be started" + self._quoted(end.get("message", "").rpartition("process: ")[2])
        else:
            text = self._killed_for_a_probe(container, end) or f"exited with {end.get('exitCode', 'an error')}"
        began = seconds(end.get("startedAt")) or seconds(end.get("finishedAt")) or 0  # 1970, if it never started
        crash = self._symptom(container, Cause.CRASH, text, since=began, crashes=restarts + 1)
        if "running" in state:
            return replace(crash, crashes=restarts, remark=", and runs again", runs_again=True)
        is_looping = (state.get("waiting") or {}).get("reason") == "CrashLoopBackOff"
        return replace(crash, remark=" (CrashLoopBackOff)") if is_looping else crash

    def _of_a_container(self, container: Json) -> Symptom | None:
        state, is_init = container.get("state") or {}, container in status_of(self.pod).get("initContainerStatuses", ())
        if ended := state.get("terminated"):
            has_done_its_job = ended.get("exitCode") == 0 and (is_init or pods.runs_once(self.pod))
            return None if has_done_its_job or (is_init and self._has_ended) else self.crash(container)
        if "running" in state:
            return self._of_one_that_runs(container, is_init)
        waiting = state.get("waiting") or {}
        reason = waiting.get("reason", "ContainerCreating")
        if reason in _ON_THE_WAY_UP:
            return None
        if reason in ("CrashLoopBackOff", "RunContainerError"):
            return self.crash(container)
        if reason in _NO_IMAGE:
            return self._without_its_image(container, waiting)
        if reason == "CreateContainerConfigError":
            said = waiting.get("message", "")
            tries = [event for event in self._events(container, "Failed") if said in event.get("message", "")]
            return self._lack(container, self._what_is_missing(said) or reason_in(waiting, self.quote), tries)
        return self._symptom(container, Cause.FAULT, reason_in({"reason": reason}, self.quote))

    @property
    def _has_ended(self) -> bool:
        """Whether a Job's own containers have, after which the kubelet stops its sidecars."""
        states = (one.get("state") or {} for one in status_of(self.pod).get("containerStatuses", ()))
        return pods.runs_once(self.pod) and all("terminated" in state for state in states)

    def _of_one_that_runs(self, container: Json, is_init: bool) -> Symptom | None:
        runs_once = pods.runs_once(self.pod)
        if container.get("ready") and (is_init or not runs_once):
            return None
        if container.get("restartCount"):
            return self.crash(container)
        if runs_once and self.pod["metadata"].get("deletionTimestamp"):  # as at its Job's deadline
            return self._symptom(container, Cause.FAULT, "was stopped before it had finished")
        probe = "readiness" if container.get("started", True) else "startup"
        for event in reversed(self._events(container, "Unhealthy")):
            if (said := _OF_A_PROBE.match(event.get("message", ""))) and said[1].lower() == probe:
                how = said[2] and f"HTTP {said[2]}"
                how = how or next((words for words in _OF_A_CONNECTION if words in (said[3] or "")), None)
                return self._symptom(
                    container, Cause.WAITING, f"its {probe} probe fails" + (f" ({how})" if how else "")
                )
        if is_init or runs_once:
            return self._symptom(container, Cause.STARTING, "is still running")
        return self._symptom(container, Cause.WAITING, f"its {probe} probe has not passed")

    def _without_its_image(self, container: Json, waiting: Json) -> Symptom:
        said = waiting.get("message", "")
        detail = "" if said.startswith("Back-off") and ": " not in said else self._quoted(said.rpartition(": ")[2])
        reason = waiting["reason"].replace("ErrImagePull", "ImagePullBackOff")  # the two take turns
        text = f"cannot pull the image {container.get('image')}{detail} ({reason})"
        failures = [event for event in self._events(container, *_NOT_PULLED) if "image" in event.get("message", "")]
        pulls = self._events(container, "Pulling")
        # The status keeps the last error while a pull is under way, and the kubelet limits its own rate of pulls.
        if (failures and pulls and last_seen(pulls[-1]) > last_seen(failures[-1])) or "QPS exceeded" in said:
            return self._symptom(container, Cause.FAULT, text)
        return self._symptom(container, Cause.IMAGE, text, since=self._first_met(failures))

    def _before_any_container(self) -> Symptom | None:
        """Only events tell of a volume that cannot be mounted. Any about a container says that this is over."""
        if not pods.containers(self.pod):
            return None
        failures = self._events(None, *_BEFORE_ANY_CONTAINER)
        latest = max((last_seen(event) for event in self.read_events() or () if _container_of(event)), default=0)
        if not (failures := [event for event in failures if last_seen(event) > latest]):
            return None
        if lacks := [event for event in failures if self._what_is_missing(event.get("message", ""))]:
            return self._lack(None, f"cannot mount a volume: {self._what_is_missing(lacks[-1]['message'])}", lacks)
        return self._symptom(None, Cause.WAITING, reason_in(failures[-1], self.quote))

    def _killed_for_a_probe(self, container: Json, end: Json) -> str | None:
        if end.get("exitCode") not in (0, 137, 143):  # how a container ends that is told to stop
            return None
        kills = (event for event in self._events(container, "Killing")[-1:])
        found = (re.search(r"failed (\w+) probe", event.get("message", "")) for event in kills)
        return next((f"was stopped, as its {match[1]} probe fails" for match in found if match), None)

    def _what_is_missing(self, said: str) -> str | None:
        if missing := _MISSING.search(said):
            kind = "Secret" if missing[1] == "secret" else "ConfigMap"
            name = without_kustomize_hash(missing[2]) if kind == "Secret" else missing[2]
            return f"{kind}/{name} does not exist"
        if key := _LACKS_A_KEY.search(said):
            return without_kustomize_hash(key[0]) if self.quote else "a key that it names is missing"
        return None

    def _lack(self, container: Json | None, text: str, tries: list[Json]) -> Symptom:
        last_met = last_seen(tries[-1]) if tries else None
        return self._symptom(container, Cause.CONFIGURATION, text, since=self._first_met(tries), last_met=last_met)

    def _first_met(self, tries: list[Json]) -> float | None:
        """The status does not say, as a slow pull may have come first. But events that have expired are old."""
        if tries:
            return min(seconds(event.get("firstTimestamp")) or last_seen(event) for event in tries)
        return pods.made_at(self.pod) if self.read_events() == [] else None

    def _events(self, container: Json | None, *reasons: str) -> list[Json]:
        """Oldest first."""
        name = container["name"] if container else None
        found = (event for event in self.read_events() or () if event.get("reason") in reasons)
        return sorted((event for event in found if _container_of(event) == name), key=last_seen)

    def _quoted(self, said: str) -> str:
        return f": {one_line(said, 160)}" if self.quote and said else ""

    def _symptom(self, container: Json | None, cause: Cause, text: str, **more: Any) -> Symptom:
        return Symptom(self.pod["metadata"]["name"], container["name"] if container else None, cause, text, **more)


def _container_of(event: Json) -> str | None:
    """Its `fieldPath` is such as spec.containers{web}."""
    return str(event["involvedObject"].get("fieldPath", "")).partition("{")[2].removesuffix("}") or None
