"""One identity's way into one cluster: what it can read and change, and how helm acts as it. Safe across threads."""

import base64
from collections.abc import Callable

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.fleet.schema import ValuesFrom
from gitsync.fleet.snapshot import Key
from gitsync.helm.program import Target
from gitsync.kube.api import Api
from gitsync.kube.config import Context
from gitsync.kube.objects import LiveObjects


class Client:
    def __init__(self, context: Context) -> None:
        self.api = Api(context)
        self.objects = LiveObjects(self.api)

    def target(self, key: Key, warn: Callable[[str], None], fence: str = process.UNFENCED) -> Target:
        """Where helm is to work. A helm that writes runs under the `fence` of the cluster's Lease."""
        return Target(key.namespace, key.name, self.api.kubeconfig, fence, warn)

    def read_values(self, namespace: str, source: ValuesFrom) -> tuple[str, bytes]:
        """The UID of the object that valuesFrom names, and the content of its key."""
        namespace = source.namespace or namespace
        where = f"secrets/{source.secret}" if source.secret else f"configmaps/{source.config_map}"
        obj = self.api.get(f"/api/v1/namespaces/{namespace}/{where}")
        text = ((obj or {}).get("data") or {}).get(source.key)
        if obj and text is not None:
            return obj["metadata"]["uid"], base64.b64decode(text) if source.secret else text.encode()
        if source.optional:
            return "", b""
        what = f'has no key "{source.key}"' if obj else "does not exist"
        raise GitsyncError(f"{source} in {namespace} {what}; create it, or mark it optional: true")
