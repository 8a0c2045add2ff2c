"""The ConfigMap in which the Lease's holder tells the other replicas what it knows. It can be lost without harm."""

import contextlib
import json
from collections.abc import Callable

from gitsync.base.errors import GitsyncError
from gitsync.kube.api import Api, Json
from gitsync.kube.config_maps import ConfigMap

VERSION = "1"


class SharedReport:
    """`load` belongs to the heartbeat, and `store` to one other thread. `on_change` hears of what `load` has found."""

    def __init__(self, api: Api, namespace: str, fleet: str, on_change: Callable[[], None]) -> None:
        self.content: Json = {}  # replaced, never changed
        self._stored = ConfigMap(api, namespace, f"gitsync-{fleet}.report")
        self._on_change = on_change

    def load(self) -> None:
        """Without it a replica shows what it knows itself."""
        with contextlib.suppress(GitsyncError, ValueError, TypeError):
            data = self._stored.read().get("data") or {}
            content = dict(json.loads(data.get("report", "{}"))) if data.get("version") == VERSION else {}
            if content != self.content:
                self.content = content
                self._on_change()

    def store(self, content: Json) -> None:
        if content != self.content:
            self._stored.update({"version": VERSION, "report": json.dumps(content, separators=(",", ":"))})
            self.content = content
