"""Kubernetes Events about a release. Best effort: an event is never worth a failed step."""

import contextlib
import time

from gitsync.base.errors import GitsyncError
from gitsync.base.text import shortened, timestamp
from gitsync.kube.api import METADATA, Api
from gitsync.kube.records import secret_name
from gitsync.model.snapshot import Key


def announce(api: Api, key: Key, revision: int, reason: str, message: str, *, warning: bool = False) -> None:
    now = timestamp(time.time())
    record = {"apiVersion": "v1", "kind": "Secret", "namespace": key.namespace, "name": secret_name(key.name, revision)}
    event = {
        "metadata": {"generateName": f"{key.name}-"},
        "involvedObject": record,
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": shortened(message, 1000),
        "source": {"component": "gitsync"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with contextlib.suppress(GitsyncError):
        api.request("POST", f"/api/v1/namespaces/{key.namespace}/events", event, accept=METADATA, timeout=5)
