"""Gathers the events and the last log lines of what is not ready. All of it is bounded, and none of it can fail."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import quote

from gitsync.base.errors import GitsyncError
from gitsync.base.text import shortened
from gitsync.kube.api import KubeError
from gitsync.kube.client import Client
from gitsync.kube.lookups import path_of
from gitsync.model.evidence import ContainerLog, Evidence, ObjectEvent
from gitsync.model.manifests import Json, Ref
from gitsync.objects.health import Unready
from gitsync.objects.symptoms import Cause, Symptom, last_seen

_MOST_CONTAINERS, _MOST_OBJECTS, _MOST_EVENTS = 5, 10, 30
_MOST_LINES, _LONGEST_LINE = 40, 400
_MOST_BYTES = 2**20  # that are asked for, of one container's last lines
_TIMEOUT = 5.0  # seconds; a node that is down must not delay a rollback


@dataclass
class Witness:
    """It may be shown a wait as that goes on, since a Job deletes a pod that has crashed too often, log and all."""

    _seen: dict[tuple[str, str, str | None], tuple[Symptom, ContainerLog]] = field(default_factory=dict)

    def see(self, client: Client, unready: Iterable[Unready], *, whatever_the_cause: bool = False) -> None:
        """Reads the log of each container that has gone wrong since the last call."""
        for namespace, symptom in _telling(unready):
            before = self._seen.get((namespace, symptom.pod, symptom.container))
            is_new = symptom.is_a_fault and not (before and before[0].crashes == symptom.crashes)
            if is_new or whatever_the_cause:
                self._read(client, namespace, symptom)

    def evidence(self, client: Client, unready: list[Unready], revision: int, now: float, cause: str) -> Evidence:
        self.see(client, unready, whatever_the_cause=True)
        logs = tuple(log for _, log in self._seen.values())
        about = [*(Ref("", "Pod", log.namespace, log.pod) for log in logs), *(found.ref for found in unready)]
        events = (event for ref in list(dict.fromkeys(about))[:_MOST_OBJECTS] for event in _events(client, ref))
        newest = sorted(events, key=lambda event: event.time)[-_MOST_EVENTS:]
        return Evidence(revision=revision, time=now, cause=cause, logs=logs, events=tuple(newest))

    def _read(self, client: Client, namespace: str, symptom: Symptom) -> None:
        which, log = (namespace, symptom.pod, symptom.container), _log(client, namespace, symptom)
        _, before = self._seen.pop(which, (None, None))
        if before and before.lines and not log.lines:
            log = log.model_copy(update={"lines": before.lines, "unread": None})
        self._seen = dict([*self._seen.items(), (which, (symptom, log))][-_MOST_CONTAINERS:])


def _telling(unready: Iterable[Unready]) -> list[tuple[str, Symptom]]:
    """Each with its namespace. Replicas that fail alike count once."""
    found = {
        (one.ref, symptom.container, symptom.cause): (one.ref.namespace, symptom)
        for one in unready
        for symptom in reversed(one.symptoms)
    }
    return sorted(found.values(), key=lambda pair: pair[1].cause)[:_MOST_CONTAINERS]


def _log(client: Client, namespace: str, symptom: Symptom) -> ContainerLog:
    log = ContainerLog(namespace=namespace, pod=symptom.pod, container=symptom.container, symptom=symptom.what)
    if not symptom.container or symptom.cause in (Cause.IMAGE, Cause.CONFIGURATION):
        return log
    query = {"container": symptom.container, "tailLines": str(_MOST_LINES), "limitBytes": str(_MOST_BYTES)}
    query |= {"previous": "true"} if symptom.runs_again else {}
    try:
        text = client.api.text(f"{path_of(namespace, 'pods')}/{quote(symptom.pod, safe='')}/log", query, _TIMEOUT)
    except KubeError as error:
        is_refused = error.status == 403
        return log.model_copy(update={"unread": "grant `get` on pods/log" if is_refused else error.said or str(error)})
    if not text:
        return log.model_copy(update={"unread": "it is empty"})
    lines = text.removesuffix("\n").split("\n")[-_MOST_LINES:]
    return log.model_copy(update={"lines": tuple(shortened(line.rstrip("\r"), _LONGEST_LINE) for line in lines)})


def _events(client: Client, ref: Ref) -> Iterator[ObjectEvent]:
    listed: list[Json] = []
    with contextlib.suppress(GitsyncError):
        name = re.sub(r"[\\,=]", r"\\\g<0>", ref.name)
        query = {"fieldSelector": f"involvedObject.kind={ref.kind},involvedObject.name={name}"}
        path = path_of(ref.namespace or "default", "events")
        listed = client.api.request("GET", path, query=query, timeout=_TIMEOUT).get("items") or []
    for event in listed:
        yield ObjectEvent(
            time=last_seen(event),
            about=str(ref),
            type=event.get("type", ""),
            reason=shortened(event.get("reason", ""), _LONGEST_LINE),
            message=shortened(event.get("message", "").strip(), _LONGEST_LINE),
            count=event.get("count") or 1,
        )
