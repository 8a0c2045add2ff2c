"""The relay: the only way by which helm reaches a cluster.

Each run of helm gets a server of its own on loopback, and a token that is good for that server alone. The relay sends
helm's requests on with the credentials of one client, which helm never sees. A read of what the step has just read is
answered from memory. Other reads pass as they are, and watches and logs are streamed. A write passes only if the run's
`Permit` has its object. A deletion that the permit does not allow is answered as done, and is not done: gitsync deletes
objects itself, so no fault of helm's can.
"""

import base64
import contextlib
import contextvars
import hmac
import json
import secrets
import shutil
import socket
import socketserver
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import parse_qs, urlsplit

import urllib3

from gitsync.base import process
from gitsync.base.logs import describe
from gitsync.kube import discovery
from gitsync.kube.api import TIMEOUT, KubeError, interrupt
from gitsync.kube.client import Client
from gitsync.kube.config import write_kubeconfig
from gitsync.kube.loopback_tls import loopback_tls
from gitsync.kube.read_ahead import Document, ReadAhead
from gitsync.model.manifests import Json, Ref

DISCOVERY_CACHE = "discovery"  # helm's folder, beside the kubeconfig

# No other header of helm's is passed on, so it can neither choose whom it acts as nor open a tunnel.
_REQUEST_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "If-None-Match", "User-Agent")
_ANSWER_HEADERS = ("Cache-Control", "Content-Encoding", "Content-Type", "ETag", "Retry-After", "Vary", "Warning")
_LONGEST_SILENCE = 86400.0  # of a watch or a log; helm's own deadline ends those
_LARGEST_BODY = 2**24  # the server's own limit is lower


class Known(NamedTuple):
    api_version: str
    live: Json | None  # None: there is no such object


class Permit(Protocol):
    """What one run of helm may do. Its methods are called from the relay's threads, and may block or raise."""

    def read(self, ref: Ref) -> Known | None:
        """What helm is to be told of an object. None leaves that to the server."""

    def before_write(self, ref: Ref) -> bool:
        """Returns whether the write may pass. A `ref` with no name stands for a new object of that kind."""

    def before_delete(self, ref: Ref) -> bool:
        """Returns whether the deletion may pass."""

    def apply(self, ref: Ref, obj: Json, warn: Callable[[str], None]) -> Json:
        """Carries out a server-side apply of helm's, and returns the object as stored."""


class Relay(socketserver.ThreadingTCPServer):
    """Until it is given a `permit`, helm can only read. To helm, the kinds of `coming_crds` are served."""

    daemon_threads = True
    request_queue_size = 1024  # helm creates all objects of one kind at once

    def __init__(self, client: Client, cluster: str, folder: Path, coming_crds: Sequence[Json]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.client = client
        self.coming_crds = coming_crds
        self.read_ahead = ReadAhead(client.api)
        self.permit: Permit | None = None
        self.token: str | None = secrets.token_urlsafe()  # None once the run is over
        self.streams: set[Any] = set()  # the answers that are being passed on
        self.context = contextvars.copy_context()  # it says under which Lease helm writes
        self._tls, certificate = loopback_tls()
        address = f"https://127.0.0.1:{self.server_address[1]}"
        server = {"server": address, "certificate-authority-data": base64.b64encode(certificate).decode()}
        self.kubeconfig = write_kubeconfig(
            folder / "kubeconfig", {cluster: {"cluster": server, "user": {"token": self.token}}}
        )

    def get_request(self) -> tuple[ssl.SSLSocket, Any]:
        connection, address = super().get_request()
        return self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False), address

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Helm hangs up on its watches, and when it is killed."""

    def pretend(self, coming_crds: Sequence[Json]) -> None:
        """Replaces `coming_crds` in mid-run, and drops helm's discovery cache so that it asks again."""
        if coming_crds or self.coming_crds:
            self.coming_crds = coming_crds
            shutil.rmtree(self.kubeconfig.with_name(DISCOVERY_CACHE), ignore_errors=True)

    def end(self) -> None:
        self.token = None
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes the thread that accepts
        self.shutdown()
        for stream in self.streams.copy():
            interrupt(stream)


@contextlib.contextmanager
def relay_for(client: Client, cluster: str, coming_crds: Sequence[Json] = ()) -> Iterator[Relay]:
    with (
        tempfile.TemporaryDirectory(dir=process.scratch()) as folder,
        Relay(client, cluster, Path(folder), coming_crds) as relay,
    ):
        threading.Thread(target=relay.serve_forever, name="relay", daemon=True).start()
        try:
            yield relay
        finally:
            relay.end()


class _Handler(BaseHTTPRequestHandler):
    server: Relay
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    timeout = 600  # a connection that has been silent for so long is closed

    def serve(self) -> None:
        token, length = self.server.token, self.headers.get("Content-Length", "0")
        given = self.headers.get("Authorization", "").encode()
        if not (token and hmac.compare_digest(given, f"Bearer {token}".encode())):
            self._refuse(401, "this relay serves only the helm that gitsync has started for it")
        elif "Transfer-Encoding" in self.headers or not length.isdecimal() or int(length) > _LARGEST_BODY:
            self._refuse(413, f"the relay takes a body of a stated length, up to {_LARGEST_BODY} bytes")
        elif not self.path.startswith("/"):
            self._refuse(400, "the relay is no proxy")
        else:
            self.server.context.copy().run(self._answer, self.rfile.read(int(length)))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def _answer(self, body: bytes) -> None:
        warnings: list[str] = []
        try:
            answer = self._decide(body, warnings.append)
        except KubeError as error:
            status = error.status or 502
            self._send(status, _status(status, str(error)) | error.answer, warnings)
        except Exception as error:
            self._send(500, _status(500, describe(error)))
        else:
            if isinstance(answer, dict):
                self._send(200, answer, warnings)
            elif isinstance(answer, Document):
                self._send_document(200, answer)
            else:
                self._stream(answer)

    def _decide(self, body: bytes, warn: Callable[[str], None]) -> Any:
        """The relay's own answer, or the server's to the same request."""
        path, permit = urlsplit(self.path).path, self.server.permit
        if self.command == "GET":
            return self._read(path) or self._forward(body)
        ref = self.server.client.objects.discovery.ref_at(path, self.server.coming_crds if permit else ())
        if self.command == "DELETE":
            return self._forward(body) if permit and ref and permit.before_delete(ref) else _status(200, "")
        if not (permit and ref and permit.before_write(ref)):
            raise KubeError(f"gitsync does not let helm {self.command} {path}, which is no part of this step", 403)
        if self.command != "PATCH" or "dryRun" in self._query:
            return self._forward(body)
        if self.headers.get_content_type() == "application/apply-patch+yaml":
            return permit.apply(ref, json.loads(body), warn)
        # Helm's only other patch moves its client-side fields, defaults and all. gitsync moves them itself.
        return self.server.client.api.request("GET", path)

    @property
    def _query(self) -> dict[str, list[str]]:
        return parse_qs(urlsplit(self.path).query)

    def _read(self, path: str) -> Json | Document | None:
        """The relay's own answer, if it has one."""
        server, accept = self.server, self.headers.get("Accept", "application/json")
        document = server.read_ahead.take(path, accept)
        if server.coming_crds and path.startswith("/apis") and path.count("/") in (1, 3):
            return discovery.with_kinds_of(server.coming_crds, path, server.client.api.get(path, accept))
        if document or not server.permit or self._query or ";as=" in accept:  # such as a table
            return document
        ref = server.client.objects.discovery.ref_at(path, server.coming_crds)
        known = server.permit.read(ref) if ref else None
        if not (ref and known and path.startswith(f"{discovery.root(known.api_version)}/")):
            return None
        if not known.live:
            raise KubeError(f"{ref} not found", 404, {"reason": "NotFound"})
        return known.live

    def _forward(self, body: bytes) -> Any:
        headers = {name: self.headers[name] for name in _REQUEST_HEADERS if name in self.headers}
        timeout = _LONGEST_SILENCE if self._query.keys() & {"watch", "follow"} else TIMEOUT
        return self.server.client.api.forward(self.command, self.path, headers, body or None, timeout)

    def _stream(self, answer: urllib3.HTTPResponse) -> None:
        self.server.streams.add(answer)
        try:
            self.send_response(answer.status)
            for name in _ANSWER_HEADERS:
                for value in answer.headers.getlist(name):
                    self.send_header(name, value)
            if answer.status in (204, 304):
                self.end_headers()
                answer.drain_conn()
                return
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.flush()  # a watch has begun for helm once it has the headers
            for chunk in answer.stream(decode_content=False) if self.server.token else ():
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                self.wfile.flush()
            self.wfile.write(b"0\r\n\r\n")
        finally:
            self.server.streams.discard(answer)
            answer.close()
            answer.release_conn()

    def _refuse(self, status: int, message: str) -> None:
        self.close_connection = True  # its body is unread
        self._send(status, _status(status, message))

    def _send(self, status: int, answer: Json, warnings: Sequence[str] = ()) -> None:
        media_type = "application/json"
        if answer.get("kind") == "APIGroupDiscoveryList":  # helm goes by the header
            media_type += f";g=apidiscovery.k8s.io;v={answer['apiVersion'].rpartition('/')[2]};as={answer['kind']}"
        self._send_document(status, Document(media_type, json.dumps(answer).encode()), warnings)

    def _send_document(self, status: int, document: Document, warnings: Sequence[str] = ()) -> None:
        self.send_response(status)
        self.send_header("Content-Type", document.media_type)
        self.send_header("Content-Length", str(len(document.content)))
        for warning in dict.fromkeys(warnings):
            self.send_header("Warning", f"299 - {json.dumps(warning, ensure_ascii=False)}".encode().decode("latin-1"))
        self.end_headers()
        self.wfile.write(document.content)

    def log_message(self, format: str, *args: Any) -> None:
        """Helm reports what matters."""


def _status(code: int, message: str) -> Json:
    outcome = "Success" if code == 200 else "Failure"
    return {"apiVersion": "v1", "kind": "Status", "status": outcome, "code": code, "message": message}
