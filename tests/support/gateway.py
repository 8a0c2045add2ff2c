"""A TLS server on loopback that stands before a real API server, and that a test makes slow or faulty."""

import base64
import contextlib
import json
import socket
import ssl
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

from tests.support.servers import certificate

DROP = "drop the connection"
TOO_MANY = (
    429,
    {"Retry-After": "1"},
    {"kind": "Status", "apiVersion": "v1", "code": 429, "message": "too many requests"},
)


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def from_gitsync(self):
        return self.headers.get("User-Agent", "").startswith("gitsync/")

    @property
    def is_watch(self):
        return "watch=" in self.path

    @property
    def lists_all_records(self):
        return self.path.startswith("/api/v1/secrets?") and not self.is_watch


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        request = Request(
            self.command, self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))
        )
        self.server.requests.append(request)
        match self.server.intercept(request):
            case None:
                self.forward(request)
            case (status, headers, body):
                content = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.begin(status, headers | {"Content-Type": "application/json", "Content-Length": len(content)})
                self.wfile.write(content)
            case _:
                self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def forward(self, request):
        headers = urllib3.HTTPHeaderDict(request.headers.items())
        url = self.server.plane.api.server + request.path
        answer = self.server.pool.urlopen(
            request.method, url, body=request.body or None, headers=headers, preload_content=False, retries=False
        )
        passed = {n: v for n, v in answer.headers.items() if n in ("Content-Type", "Content-Encoding", "Retry-After")}
        self.begin(answer.status, passed | {"Transfer-Encoding": "chunked"})
        for chunk in answer.stream(decode_content=False):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients hang up in these tests all the time."""


@contextlib.contextmanager
def gateway(folder, plane=None, intercept=lambda _: None, tls=None, plain=False):
    """`intercept` gets each request, and returns None to pass it on, `DROP`, or (status, headers, JSON or bytes)."""
    server = _Server(("127.0.0.1", 0), _Handler)
    server.plane, server.intercept, server.requests = plane, intercept, []
    crt, key = tls or certificate(folder)
    if not plain:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(crt, key)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.url = f"{'http' if plain else 'https'}://127.0.0.1:{server.server_port}"
    user = plane.context["user"] if plane else {"token": "any"}
    server.context = {"cluster": {"server": server.url, "certificate-authority": str(crt)}, "user": user}
    if plane:
        server.pool = urllib3.PoolManager(maxsize=32, ca_certs=plane.context["cluster"]["certificate-authority"])
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.socket.close()


@contextlib.contextmanager
def proxy(kind):
    """An HTTP or SOCKS5 proxy that leads only to loopback. Yields its port, and each client's login and host."""
    seen = []

    def socks_handshake(client, stream):
        def field():
            return stream.read(stream.read(1)[0]).decode()

        stream.read(1)
        field()  # the ways of logging in that the client knows
        client.sendall(b"\x05\x02")
        stream.read(1)
        login = f"{field()}:{field()}"
        client.sendall(b"\x01\x00")
        host = field() if stream.read(4)[3] == 3 else socket.inet_ntoa(stream.read(4))
        return login, host, int.from_bytes(stream.read(2)), b"\x05\x00\x00\x01" + bytes(6)

    def http_handshake(client, stream):
        host, port = stream.readline().decode().split()[1].split(":")
        headers = dict(line.decode().strip().split(": ", 1) for line in iter(stream.readline, b"\r\n"))
        login = headers.get("Proxy-Authorization") or headers["proxy-authorization"]
        return base64.b64decode(login.split()[1]).decode(), host, int(port), b"HTTP/1.1 200 OK\r\n\r\n"

    def pump(source, sink):
        with contextlib.suppress(OSError), sink:
            while data := source.recv(65536):
                sink.sendall(data)

    def serve(listener):
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                with client.makefile("rb", buffering=0) as stream:
                    login, host, port, reply = (socks_handshake if kind == "socks5" else http_handshake)(client, stream)
                seen.append((login, host))
                upstream = socket.create_connection(("127.0.0.1", port))
                client.sendall(reply)
                for pair in ((client, upstream), (upstream, client)):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        yield listener.getsockname()[1], seen
