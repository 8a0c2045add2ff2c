"""A cluster's clients: gitsync's own, and one for each tenant's account. Safe across threads."""

import base64
import threading
from urllib.parse import quote

from gitsync.base.errors import InputError
from gitsync.kube.api import METADATA, METADATA_LIST, Api, KubeError
from gitsync.kube.config import Context
from gitsync.kube.objects import LiveObjects
from gitsync.model.schema import ValuesFrom
from gitsync.model.tenants import Identity


class Client:
    def __init__(self, way: Context | Api) -> None:
        self.api = way if isinstance(way, Api) else Api(way)
        self.objects = LiveObjects(self.api)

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
        raise InputError(f"{source} in {namespace} {what}; create it, or mark it optional: true")


class Clients:
    """gitsync's own client for one cluster, and one for each tenant's account, which it impersonates."""

    def __init__(self, context: Context) -> None:
        self.own = Client(context)
        self._lock = threading.Lock()  # guards the field below
        self._of_tenants: dict[str, Client] = {}

    def of(self, identity: Identity | None) -> Client:
        if identity is None:
            return self.own
        with self._lock:
            if identity.user not in self._of_tenants:
                self._of_tenants[identity.user] = Client(self.own.api.acting_as(identity.user))
            return self._of_tenants[identity.user]

    def all(self) -> list[Client]:
        with self._lock:
            return [self.own, *self._of_tenants.values()]

    def account_trouble(self, identity: Identity, namespace: str) -> str | None:
        """Says why a tenant's account cannot be used in the namespace, or None if it can.

        Whether it exists is asked first, since the server lets one impersonate an account that does not.
        """
        home, _, name = (quote(part, safe="") for part in identity.account.partition("/"))
        account = f'the ServiceAccount {identity.account} of the tenant "{identity.tenant}"'
        if not (home and name and self.own.api.get(f"/api/v1/namespaces/{home}/serviceaccounts/{name}", METADATA)):
            return f"{account} does not exist; create it"
        try:
            next(self.of(identity).api.pages(f"/api/v1/namespaces/{namespace}/secrets", "owner=helm", METADATA_LIST, 1))
        except KubeError as error:
            if error.status != 403:
                raise
            if "cannot impersonate" in error.said:
                return f"these credentials may not act as {account}; grant them the verb impersonate on it"
            return (
                f"{account} may not list Secrets in {namespace}, where Helm keeps its records; bind a Role to it there"
            )
        return None
