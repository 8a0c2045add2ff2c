"""Requests to one API server, as plain dicts, each with a deadline. Safe across threads.

Retries follow client-go: a 429, or a 5xx with Retry-After, says that the server did nothing, so any request is sent
again. A connection that breaks says nothing, so only a GET is.

This is the one door to a cluster: helm's requests come through it too, from the relay. So it is here that a step's
writes are stopped once its Lease is in doubt.
"""

import contextlib
import copy
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode

import urllib3

from gitsync import __version__
from gitsync.base import messages
from gitsync.base.errors import GitsyncError
from gitsync.base.text import one_line, without_credentials
from gitsync.kube.config import Context, server_url
from gitsync.kube.credentials import Credential, Credentials
from gitsync.kube.transport import Transport
from gitsync.model.manifests import Json

TIMEOUT = 65.0  # the server gives a request a minute, and should be the one to say that it is over
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
MERGE_PATCH = "application/merge-patch+json"
_CONNECT_TIMEOUT = 10.0
_MOST_RETRIES = 10
_DEFAULT_PAUSE = 1.0
_ESCAPED = re.compile(r"[\x7f-\uffff]")


_lease_check: ContextVar[Callable[[], None]] = ContextVar("lease_check", default=lambda: None)


@contextlib.contextmanager
def writing_under(check: Callable[[], None]) -> Iterator[None]:
    """Calls `check` before each write of this block is sent, whichever client sends it. It raises to stop the write."""
    token = _lease_check.set(check)
    try:
        yield
    finally:
        _lease_check.reset(token)


class KubeError(GitsyncError):
    """`status` is the HTTP status, or 0 if no answer came. `said` and `causes` may quote what was sent."""

    def __init__(self, message: str, status: int = 0, answer: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.answer = answer or {}  # the server's Status
        self.said = str(self.answer.get("message", ""))
        self.details: Json = self.answer.get("details") or {}

    @property
    def causes(self) -> list[tuple[str, str]]:
        """The field and the message of each."""
        return [(cause.get("field", ""), cause.get("message", "")) for cause in self.details.get("causes") or ()]


class NoAnswer(KubeError):
    """The deadline passed with the server silent."""


@dataclass(frozen=True, slots=True)
class _Request:
    method: str
    path: str
    query: Mapping[str, str] | None
    headers: dict[str, str]
    body: bytes | None = None
    is_streamed: bool = False

    @property
    def writes(self) -> bool:
        return self.method != "GET" and not (self.query and self.query.get("dryRun"))


class Api:
    def __init__(self, context: Context) -> None:
        self.server = server_url(context)
        self._credentials = Credentials(context)
        self._transport = Transport(self.server, context["cluster"])
        self._acts_as: str | None = None
        # Each of these is replaced whole, by any thread.
        self._date: tuple[str, float] | None = None  # the last Date header, and our monotonic time then
        self._given_up_at = 0.0

    def acting_as(self, user: str) -> "Api":
        """One that impersonates the user. It shares the credentials and the connections, however many there are."""
        other = copy.copy(self)
        other._acts_as = user
        return other

    def now(self) -> float:
        """The server's clock, to the second: the one clock that all replicas share."""
        if self._date is None:
            return time.time()
        return parsedate_to_datetime(self._date[0]).timestamp() + 0.5 + time.monotonic() - self._date[1]

    def get(self, path: str, accept: str = "application/json", timeout: float = TIMEOUT) -> Json | None:
        """The object, or None if the server says that it does not exist."""
        try:
            return self.request("GET", path, accept=accept, timeout=timeout)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    def patch(self, path: str, patch: Json) -> Json:
        return self.request("PATCH", path, patch, accept=METADATA, content=MERGE_PATCH)

    def list(self, path: str, selector: str, accept: str = "application/json") -> tuple[list[Json], str]:
        """All items, and the resourceVersion to watch from."""
        pages = [*self.pages(path, selector, accept)]
        return [item for page in pages for item in page.get("items") or ()], pages[-1]["metadata"]["resourceVersion"]

    def pages(
        self,
        path: str,
        selector: str,
        accept: str = "application/json",
        size: int = 2000,
        more: Mapping[str, str] | None = None,
    ) -> Iterator[Json]:
        """A list in parts of so many items, each asked for only when its turn has come."""
        query = {"labelSelector": selector, "limit": str(size), **(more or {})}
        while True:
            page = self.request("GET", path, query=query, accept=accept)
            metadata = page.get("metadata")
            if not (isinstance(metadata, dict) and metadata.get("resourceVersion")):
                raise self.not_kubernetes()
            yield page
            if not metadata.get("continue"):
                return
            query["continue"] = metadata["continue"]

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
        warn: Callable[[str], None] = lambda _: None,
    ) -> Json:
        """Sends a request, again if that is safe, for at most `timeout` seconds in all. `warn` hears its warnings."""
        headers = {"Accept": accept, "Content-Type": content, "Accept-Encoding": "gzip"}
        request = _Request(method, path, query, headers, None if body is None else _encoded(body))
        with self.translated():
            response = self._accepted(request, self._send_with_retries(request, timeout))
            result = response.json()
        for warning in messages.warnings_in_header(response.headers.get("Warning", "")):
            warn(warning)
        if not isinstance(result, dict):
            raise self.not_kubernetes()
        return result

    def text(self, path: str, query: Mapping[str, str], timeout: float = TIMEOUT) -> str:
        """An answer that is no JSON, such as a pod's log."""
        request = _Request("GET", path, query, {"Accept": "*/*"})
        with self.translated():
            return str(self._accepted(request, self._send_with_retries(request, timeout)).data.decode(errors="replace"))

    def open_watch(self, path: str, query: Mapping[str, str], accept: str) -> Any:
        """The answer, unread. It is asked for once, since the caller backs off."""
        request = _Request("GET", path, query, {"Accept": accept}, is_streamed=True)
        with self.translated():
            response = self._accepted(request, self._send(request, TIMEOUT))
            if response.length_remaining is not None:  # nobody knows the length of a watch
                response.drain_conn()
                raise self.not_kubernetes()
        return response

    def forward(self, method: str, target: str, headers: dict[str, str], body: bytes | None, timeout: float) -> Any:
        """Sends another client's request with our credentials. Returns the answer unread, whatever its status."""
        with self.translated():
            return self._send_with_retries(_Request(method, target, None, headers, body, is_streamed=True), timeout)

    def give_up(self) -> None:
        """Fails every request that is under way. For a server that is known to hang, so that no worker waits on it."""
        self._given_up_at = time.monotonic()
        self._transport.cut_off()

    def close(self) -> None:
        self._given_up_at = time.monotonic()
        self._transport.close()

    def not_kubernetes(self) -> KubeError:
        server = without_credentials(self.server)
        return KubeError(f"{server} does not answer as a Kubernetes API server; check the kubeconfig's server")

    def _send_with_retries(self, request: _Request, timeout: float) -> Any:
        self._credentials.current()  # a plugin's first run has a deadline of its own
        began, retries = time.monotonic(), 0

        def may_retry_after(pause: float) -> bool:
            in_time = time.monotonic() + pause + _DEFAULT_PAUSE < began + timeout
            return in_time and retries < _MOST_RETRIES and self._given_up_at < began

        while True:
            try:
                response = self._send(request, max(began + timeout - time.monotonic(), _DEFAULT_PAUSE))
                pause = _pause_asked_for(response)
                if pause is None or not may_retry_after(pause):
                    return response
                response.drain_conn()
            except urllib3.exceptions.ProtocolError:  # reset, or closed before the answer was whole
                pause = _DEFAULT_PAUSE
                if request.method != "GET" or not may_retry_after(pause):
                    raise
            retries += 1
            time.sleep(pause)

    def _send(self, request: _Request, timeout: float) -> Any:
        credential = self._credentials.current()
        response = self._send_as(credential, request, timeout)
        if response.status == 401:  # it may have been rotated or revoked early
            response.drain_conn()
            response = self._send_as(self._credentials.instead_of(credential), request, timeout)
        if date := response.headers.get("Date"):
            self._date = date, time.monotonic()
        return response

    def _send_as(self, credential: Credential, request: _Request, timeout: float) -> Any:
        if request.writes:
            _lease_check.get()()
        headers = urllib3.HTTPHeaderDict({"User-Agent": f"gitsync/{__version__}"} | request.headers)
        headers.extend(credential.headers)
        if self._acts_as:
            for name in [name for name in headers if name.lower().startswith("impersonate-")]:  # the kubeconfig's own
                del headers[name]
            headers["Impersonate-User"] = self._acts_as
        return self._transport.manager(credential.tls).urlopen(
            request.method,
            self.server + request.path + (f"?{urlencode(request.query)}" if request.query else ""),
            body=request.body,
            headers=headers,
            timeout=urllib3.Timeout(connect=min(timeout, _CONNECT_TIMEOUT), read=timeout),
            retries=False,
            preload_content=not request.is_streamed,
        )

    def _accepted(self, request: _Request, response: Any) -> Any:
        if response.status < 300:
            return response
        answer = _status_in(response.data)
        said = str(answer.get("message", ""))
        sent_a_secret = request.body is not None and "/secrets" in request.path
        reason = messages.explained(said, sent_a_secret) if said else "no reason given"
        if self.server.startswith("http:") and response.status in (400, 401, 403):
            reason += "; credentials are sent only over TLS, so begin the kubeconfig's server with https://"
        elif response.status == 401:
            reason += "; check the kubeconfig's credentials"
        elif response.status == 403 and not said:
            reason += "; grant it in RBAC"
        message = f"{request.method} {request.path} was refused ({response.status}): {reason}"
        raise KubeError(message, response.status, answer)

    @contextlib.contextmanager
    def translated(self) -> Iterator[None]:
        """Turns the errors of the network, and of reading an answer, into a `KubeError`."""
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            kind = KubeError
            if isinstance(error, urllib3.exceptions.NewConnectionError):
                cause = str(error).rpartition(": ")[2]
            elif isinstance(error, urllib3.exceptions.TimeoutError):
                kind, cause = NoAnswer, "no answer in time"
            else:
                cause = "the answer is not JSON" if type(error) is json.JSONDecodeError else one_line(str(error), 200)
            server = without_credentials(self.server)
            raise kind(f"cannot reach {server}: {cause}; check the cluster and its kubeconfig context") from None


def _encoded(body: Json) -> bytes:
    """JSON that is also YAML, as which the server reads an apply. YAML has no pair of escapes for an emoji."""
    return _ESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(body, ensure_ascii=False)).encode()


def _pause_asked_for(response: Any) -> float | None:
    """The seconds after which the server wants the request again, or None if it does not."""
    after = response.headers.get("Retry-After", "")
    if after.isdecimal() and (response.status == 429 or response.status >= 500):
        return float(after)
    return _DEFAULT_PAUSE if response.status == 429 else None


def interrupt(response: Any) -> None:
    """Ends the reading of a streamed answer, from another thread."""
    with contextlib.suppress(ValueError, RuntimeError, OSError):  # it has ended already
        response.shutdown()


def _status_in(body: bytes) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(status := json.loads(body), dict):
            return status
    return {}
