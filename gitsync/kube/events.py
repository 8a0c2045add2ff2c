"""Kubernetes Events for the steps taken. Best effort: an event is never worth a failed step."""

import contextlib
import time

from gitsync.base.errors import GitsyncError
from gitsync.base.text import shortened, timestamp
from gitsync.kube.api import METADATA, Api
from gitsync.kube.records import secret_name
from gitsync.rules.steps import Step


def announce(api: Api, step: Step, revision: int, commit: str, error: str | None) -> None:
    key, now = step.key, timestamp(time.time())
    record = {"apiVersion": "v1", "kind": "Secret", "namespace": key.namespace, "name": secret_name(key.name, revision)}
    event = {
        "metadata": {"generateName": f"{key.name}-"},
        "involvedObject": record,
        "type": "Warning" if error else "Normal",
        "reason": step.action.title() + ("Failed" if error else ""),
        "message": shortened(f"{key.name} at {commit[:12]}: {error or step.reason}", 1000),
        "source": {"component": "gitsync"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with contextlib.suppress(GitsyncError):
        api.request("POST", f"/api/v1/namespaces/{key.namespace}/events", event, accept=METADATA, timeout=5)
