"""Requests to one API server, as plain dicts, each with a deadline and no hidden retries. Safe across threads."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from gitsync import __version__
from gitsync.base.errors import GitsyncError
from gitsync.base.text import one_line, without_credentials
from gitsync.kube.config import Context
from gitsync.kube.credentials import Credentials, Tls, write_for_helm

Json: TypeAlias = dict[str, Any]

TIMEOUT = 10.0
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_WATCH_SECONDS = 120


class KubeError(GitsyncError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, context: Context) -> None:
        self.server = str(context["cluster"]["server"]).rstrip("/")
        self._context = context
        self._credentials = Credentials(context)
        self._lock = threading.Lock()
        self._pools: tuple[Tls, urllib3.PoolManager] | None = None
        self._kubeconfig: Path | None = None
        self._date: tuple[str, float] | None = None

    @property
    def kubeconfig(self) -> Path:
        with self._lock:
            if self._kubeconfig is None or not self._kubeconfig.exists():
                self._kubeconfig = write_for_helm(self._context)
            return self._kubeconfig

    def now(self) -> float:
        """The server's clock, to the second: the one clock that all replicas share."""
        if self._date is None:
            return time.time()
        return parsedate_to_datetime(self._date[0]).timestamp() + 0.5 + time.monotonic() - self._date[1]

    def get(self, path: str, accept: str = "application/json", timeout: float = TIMEOUT) -> Json | None:
        """None only when the server says that it does not exist."""
        try:
            return self.request("GET", path, accept=accept, timeout=timeout)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    def patch(self, path: str, patch: Json) -> Json:
        return self.request("PATCH", path, patch, accept=METADATA, content="application/merge-patch+json")

    def list(self, path: str, selector: str, accept: str = "application/json") -> tuple[list[Json], str]:
        """All items, and the resourceVersion to watch from."""
        items: list[Json] = []
        query = {"labelSelector": selector, "limit": "2000"}
        while True:
            page = self.request("GET", path, query=query, accept=accept)
            items += page.get("items") or ()
            if not page["metadata"].get("continue"):
                return items, page["metadata"].get("resourceVersion", "")
            query["continue"] = page["metadata"]["continue"]

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Mapping[str, str] | None = None,
        accept: str = "application/json",
        content: str = "application/json",
        timeout: float = TIMEOUT,
    ) -> Json:
        headers = {"Accept": accept, "Content-Type": content, "Accept-Encoding": "gzip"}
        data = None if body is None else json.dumps(body).encode()
        with self._translated():
            result: Json = self._open(method, path, query, headers, data, timeout, stream=False).json()
        return result

    def watch(
        self, path: str, query: Mapping[str, str], accept: str, opened: Callable[[Callable[[], None]], None]
    ) -> Iterator[Json]:
        """Events until the server ends the watch. `opened` gets a function that ends it from another thread."""
        query = {**query, "watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        with self._translated():
            response = self._open("GET", path, query, {"Accept": accept}, None, _WATCH_SECONDS + 15, stream=True)
            try:
                opened(lambda: _interrupt(response))
                for line in response:
                    event = json.loads(line)
                    if event["type"] == "ERROR":  # an expired watch is HTTP 200 with such an event
                        raise KubeError(event["object"].get("message", ""), event["object"].get("code", 0))
                    yield event
            finally:
                response.close()
                response.release_conn()

    def close(self) -> None:
        with self._lock:
            if self._pools:
                self._pools[1].clear()
            if self._kubeconfig:
                self._kubeconfig.unlink(missing_ok=True)

    def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        headers: dict[str, str],
        data: bytes | None,
        timeout: float,
        *,
        stream: bool,
    ) -> Any:
        url = self.server + path + (f"?{urlencode(query)}" if query else "")
        for last_try in (False, True):
            credential = self._credentials.current()
            response = self._pool(credential.tls).urlopen(
                method,
                url,
                body=data,
                headers=headers | credential.headers | {"User-Agent": f"gitsync/{__version__}"},
                timeout=urllib3.Timeout(connect=min(timeout, TIMEOUT), read=timeout),
                retries=False,
                preload_content=not stream,
            )
            if response.status != 401 or last_try:
                break
            response.drain_conn()
            self._credentials.refused(credential)  # it may have been rotated or revoked early
        if date := response.headers.get("Date"):
            self._date = date, time.monotonic()
        if response.status >= 300:
            raise _refusal(method, path, response.status, response.data)
        return response

    def _pool(self, tls: Tls) -> urllib3.PoolManager:
        with self._lock:
            if self._pools is None or self._pools[0] != tls:
                cluster = self._context["cluster"]
                options: Json = {"maxsize": 16}
                if self.server.startswith("https:"):
                    options |= {"ca_certs": tls.ca, "cert_file": tls.certificate, "key_file": tls.key}
                    options["server_hostname"] = cluster.get("tls-server-name")
                    if cluster.get("insecure-skip-tls-verify"):
                        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
                        options["cert_reqs"] = "CERT_NONE"
                proxy = cluster.get("proxy-url") or _proxy_from_environment(self.server)
                self._pools = tls, _through(proxy, options) if proxy else urllib3.PoolManager(**options)
            return self._pools[1]

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            if isinstance(error, urllib3.exceptions.NewConnectionError):
                cause = str(error).rpartition(": ")[2]
            elif isinstance(error, urllib3.exceptions.TimeoutError):
                cause = "no answer in time"
            else:
                cause = "the answer is not JSON" if type(error) is json.JSONDecodeError else one_line(str(error), 200)
            server = without_credentials(self.server)
            raise KubeError(f"cannot reach {server}: {cause}; check the cluster and its kubeconfig context") from None


def _proxy_from_environment(server: str) -> str | None:
    """As helm does: HTTPS_PROXY, unless NO_PROXY covers the host by name or by network."""
    url = urlsplit(server)
    proxy, host = getproxies().get(url.scheme), url.hostname or ""
    if not proxy or host == "localhost" or proxy_bypass(host):
        return None
    import ipaddress

    for network in ("127.0.0.0/8", "::1/128", *getproxies().get("no", "").split(",")):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return None
    return proxy


def _through(proxy: str, options: Json) -> urllib3.PoolManager:
    login = urllib3.util.parse_url(proxy).auth
    return urllib3.ProxyManager(proxy, proxy_headers=urllib3.make_headers(proxy_basic_auth=login), **options)


def _interrupt(response: Any) -> None:
    with contextlib.suppress(ValueError, RuntimeError, OSError):  # it has ended already
        response.shutdown()


def _refusal(method: str, path: str, status: int, body: bytes) -> KubeError:
    message = ""
    with contextlib.suppress(ValueError, AttributeError):
        details = json.loads(body)
        if status in (400, 422, 500) and method != "GET":  # these quote what was sent, which may be secret
            causes = (details.get("details") or {}).get("causes") or ()
            message = ", ".join(f"{cause.get('field')}: {cause.get('reason')}" for cause in causes)
        else:
            message = details.get("message", "")
    cure = {401: "; check the kubeconfig's credentials", 403: "; grant it in RBAC"}.get(status, "")
    return KubeError(f"{method} {path} was refused ({status}): {one_line(message) or 'no reason given'}{cure}", status)
