"""One cluster's API, with everything that gitsync reads and writes there."""

import base64

from gitsync.base.errors import GitsyncError
from gitsync.fleet.schema import Fleet, ValuesFrom
from gitsync.fleet.snapshot import Key
from gitsync.helm.program import Target
from gitsync.kube.api import METADATA, Api, KubeError
from gitsync.kube.config import Context
from gitsync.kube.lease import Lease
from gitsync.kube.ledger import Ledger
from gitsync.kube.objects import LiveObjects
from gitsync.kube.records import Records


class Connection:
    def __init__(self, context: Context, fleet: Fleet) -> None:
        self.api = Api(context)
        self.objects = LiveObjects(self.api)
        self.records = Records(self.api)
        self.ledger = Ledger(self.api, fleet.state_namespace, fleet.name)
        self.lease = Lease(self.api, fleet.state_namespace, fleet.name)
        self.uid: str | None = None
        self._values: dict[tuple[str, ValuesFrom], tuple[str, bytes] | str] = {}

    def identify(self) -> None:
        self.uid = self.api.request("GET", "/api/v1/namespaces/kube-system", accept=METADATA)["metadata"]["uid"]

    def target(self, key: Key, *, writing: bool = False) -> Target:
        fence = {"fence": self.lease.identity} if writing else {}
        return Target(key.namespace, key.name, self.api.kubeconfig, **fence)

    def values_from(self, namespace: str, source: ValuesFrom, *, afresh: bool = False) -> tuple[str, bytes]:
        """The object's UID and the key's content. Remembered, so that the digest and helm see the same."""
        found = None if afresh else self._values.get((namespace, source))
        if found is None:
            found = self._values[namespace, source] = self._read_values(namespace, source)
        if isinstance(found, str):
            raise GitsyncError(found)
        return found

    def forget(self) -> None:
        self._values = {}
        self.objects.forget()

    def _read_values(self, namespace: str, source: ValuesFrom) -> tuple[str, bytes] | str:
        where = f"secrets/{source.secret}" if source.secret else f"configmaps/{source.config_map}"
        try:
            obj = self.api.get(f"/api/v1/namespaces/{namespace}/{where}")
        except KubeError as error:
            return f"valuesFrom: {error}"
        text = ((obj or {}).get("data") or {}).get(source.key)
        if obj and text is not None:
            return obj["metadata"]["uid"], base64.b64decode(text) if source.secret else text.encode()
        if source.optional:
            return "", b""
        what = f'has no key "{source.key}"' if obj else "does not exist"
        return f"valuesFrom: {source} in {namespace} {what}; create it, or mark it optional: true"
