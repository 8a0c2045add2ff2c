"""What a fleet keeps in one cluster: its Lease, its ledger, its controls, the holder's status and Helm's records."""

import contextlib
import json
from collections.abc import Callable

from gitsync.base.errors import GitsyncError
from gitsync.kube.api import METADATA, Api
from gitsync.kube.config_maps import ConfigMap
from gitsync.kube.controls import StoredControls
from gitsync.kube.lease import HEARTBEAT_TIMEOUT, Lease
from gitsync.kube.ledger import Ledger
from gitsync.kube.records import Records
from gitsync.model.control import Control
from gitsync.model.manifests import Json
from gitsync.model.schema import Fleet
from gitsync.model.snapshot import ReleaseId

VERSION = "1"


class SharedReport:
    """The ConfigMap in which the Lease's holder shares its status with the other replicas.

    `load` belongs to the heartbeat, and `store` to one other thread. `on_change` hears of what `load` has found.
    """

    def __init__(self, api: Api, namespace: str, fleet: str, on_change: Callable[[], None]) -> None:
        self.content: Json = {}  # replaced, never changed
        self._stored = ConfigMap(api, namespace, f"gitsync-{fleet}.report")
        self._on_change = on_change

    def load(self) -> None:
        """Reads the report. If that fails, a replica shows what it knows itself."""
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


class FleetState:
    """`on_change` hears of each change to a release's records or ledger entry, our own writes included.

    The other three are for `StoredControls` and `SharedReport`.
    """

    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        on_change: Callable[[ReleaseId], None],
        on_controls: Callable[[set[Control], bool], None],
        on_news: Callable[[], None],
        on_report: Callable[[], None],
    ) -> None:
        self.records = Records(api, on_change)
        self.ledger = Ledger(api, fleet.state_namespace, fleet.name, on_change)
        self.controls = StoredControls(api, fleet.state_namespace, fleet.name, on_controls, on_news)
        self.report = SharedReport(api, fleet.state_namespace, fleet.name, on_report)
        self.lease = Lease(api, fleet.state_namespace, fleet.name)
        self.uid: str | None = None  # tells this cluster from every other, whatever its address
        self._api = api

    def identify(self) -> None:
        found = self._api.request("GET", "/api/v1/namespaces/kube-system", accept=METADATA, timeout=HEARTBEAT_TIMEOUT)
        match found:
            case {"metadata": {"uid": str(uid)}}:
                self.uid = uid
            case _:
                raise self._api.not_kubernetes()
