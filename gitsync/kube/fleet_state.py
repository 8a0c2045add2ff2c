"""What a fleet keeps in one cluster: its Lease, its ledger, its controls, the holder's report and Helm's records."""

from collections.abc import Callable

from gitsync.fleet.schema import Fleet
from gitsync.fleet.snapshot import ReleaseId
from gitsync.kube.api import METADATA, Api
from gitsync.kube.controls import Controls
from gitsync.kube.lease import HEARTBEAT_TIMEOUT, Lease
from gitsync.kube.ledger import Ledger
from gitsync.kube.records import Records
from gitsync.kube.report import SharedReport
from gitsync.rules.control import Control


class FleetState:
    """`on_change` hears of each change to a release's records or ledger entry, our own writes included.

    The other three are for `Controls` and `SharedReport`.
    """

    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        on_change: Callable[[ReleaseId], None],
        on_controls: Callable[[set[Control]], None],
        on_news: Callable[[], None],
        on_report: Callable[[], None],
    ) -> None:
        self.records = Records(api, on_change)
        self.ledger = Ledger(api, fleet.state_namespace, fleet.name, on_change)
        self.controls = Controls(api, fleet.state_namespace, fleet.name, on_controls, on_news)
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
