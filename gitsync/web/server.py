"""The HTTP routes. All of them only read, except that a webhook triggers a fetch."""

import base64
import contextlib
import hmac
import ipaddress
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, jsonify, request, send_from_directory
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server

from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError
from gitsync.engine.engine import Engine
from gitsync.model.snapshot import Key
from gitsync.status.overview import Overview
from gitsync.status.replicas import Replicas
from gitsync.web.histories import Histories, NoSuchRelease
from gitsync.web.metrics import Metrics

_OLDEST_SIGNATURE = 300  # seconds
MAX_BODY_BYTES = 5 * 2**20
_BETWEEN_HOOK_FETCHES = 1.0
_MOST_CONNECTIONS = 200
_PAGE = Path(__file__).with_name("page")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Throttle:
    """Runs an action at once for the first call of a burst, and once more for all the rest. Safe across threads."""

    def __init__(self, action: Callable[[], None], pause: float, clock: Clock) -> None:
        self._action = action
        self._pause = pause
        self._clock = clock
        self._scheduled = threading.Lock()  # held from a call until its action begins
        self._last_run = -pause

    def call(self) -> None:
        if self._scheduled.acquire(blocking=False):
            self._clock.call_later(max(self._last_run + self._pause - self._clock.monotonic(), 0), self._run)

    def _run(self) -> None:
        self._last_run = self._clock.monotonic()
        self._scheduled.release()
        self._action()


class Server:
    def __init__(
        self, address: str, engine: Callable[[], Engine], metrics: Metrics, overview: Overview, replicas: Replicas
    ) -> None:
        self.address = address
        self.url: str | None = None
        self._engine = engine
        self._metrics = metrics
        self._overview = overview
        self._replicas = replicas
        self._histories = Histories(engine)
        self._fetch = Throttle(self._fetch_everywhere, _BETWEEN_HOOK_FETCHES, Clock())
        self._channels: dict[int, Any] = {}
        if address == "off":
            return
        host, _, port = address.rpartition(":")
        self._loopback = _is_loopback(host)
        try:
            self._server: Any = create_server(
                self._app(),
                map=self._channels,
                listen=f"{'127.0.0.1' if host == 'localhost' else host or '0.0.0.0'}:{port}",
                max_request_body_size=MAX_BODY_BYTES,
                connection_limit=2 * _MOST_CONNECTIONS,  # at this it would accept no more, so `_serve` stays below
                ident="gitsync",
            )
        except (OSError, ValueError) as error:
            raise GitsyncError(f"cannot listen on {address}: {error}; choose another with --listen") from None
        self.url = f"http://{host or '0.0.0.0'}:{getattr(self._server, 'effective_port', port)}"
        threading.Thread(target=self._serve, name="http", daemon=True).start()

    def close(self) -> None:
        if self.url:
            self._server.task_dispatcher.shutdown(timeout=1)
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))

    def _fetch_everywhere(self) -> None:
        self._engine().sources.refresh_repositories()
        self._replicas.pass_on_a_webhook()

    def _serve(self) -> None:
        """Runs waitress's loop, and closes the connection that has been idle longest when there are too many."""
        while self._channels:
            # With poll(), since a large fleet has more sockets than select() can number.
            wasyncore.loop(timeout=1, use_poll=True, map=self._channels, count=1)
            if len(self._channels) > _MOST_CONNECTIONS:
                idle = [one for one in self._channels.values() if isinstance(one, HTTPChannel) and not one.requests]
                if idle:
                    min(idle, key=lambda one: one.last_activity).handle_close()

    def _app(self) -> Flask:
        app = Flask("gitsync", static_folder=None)

        @app.get("/healthz")
        def healthy() -> Response:
            stalled = self._engine().stalled()
            return _text(stalled or "ok", 503 if stalled else 200)

        @app.get("/readyz")
        def ready() -> Response:
            loaded = self._engine().publisher.snapshot
            return _text("ok") if loaded else _text("the fleet is not loaded yet; see the log", 503)

        @app.get("/metrics")
        def metrics() -> Response:
            return Response(generate_latest(self._metrics.registry), content_type=CONTENT_TYPE_LATEST)

        @app.get("/api/v1/status")
        def status() -> Response:
            self._check_reader()
            return Response(self._overview.as_json(), mimetype="application/json")

        @app.get("/api/v1/<any(log, journal):source>/<cluster>/<namespace>/<name>")
        def history(source: str, cluster: str, namespace: str, name: str) -> Response:
            self._check_reader()
            read = self._histories.revisions if source == "log" else self._histories.journal
            try:
                return jsonify(read(Key(cluster, namespace, name)))
            except GitsyncError as error:
                return _text(str(error), 404 if isinstance(error, NoSuchRelease) else 503)

        @app.get("/")
        @app.get(f"/<any({', '.join(repr(file.name) for file in _PAGE.iterdir())}):name>")
        def page(name: str = "index.html") -> Response:
            self._check_reader()
            return send_from_directory(_PAGE, name)

        @app.post("/hook")
        def hook() -> Response:
            self._check_sender()
            self._fetch.call()
            return _text("fetching", 202)

        @app.after_request
        def harden(response: Response) -> Response:
            response.headers.update(_HEADERS)
            return response

        return app

    def _check_reader(self) -> None:
        settings = self._engine().settings
        if settings.token_file:
            login = request.authorization
            given = (login.token or login.password or "") if login else ""
            if not _equal(given, _secret(settings.token_file)):
                refusal = _text("send the token as a Bearer token, or as the password of any user name", 401)
                if not (given and "X-Requested-With" in request.headers):  # or an open page would prompt at each poll
                    refusal.headers["WWW-Authenticate"] = 'Basic realm="gitsync"'
                abort(refusal)
        # The Host header too, or any web site could read the page by pointing its own name at 127.0.0.1.
        elif not (
            settings.allow_anonymous or (self._loopback and _is_loopback(urlsplit(f"//{request.host}").hostname))
        ):
            abort(_text("beyond loopback this needs a token; set tokenFile, or allowAnonymous: true", 403))

    def _check_sender(self) -> None:
        file = self._engine().settings.webhook_secret_file
        if file is None:
            abort(_text("webhooks are off; set webhookSecretFile", 404))
        secret, headers = _secret(file), request.headers
        signature = hmac.new(secret, request.get_data(), "sha256").hexdigest().encode()
        proofs = {
            "X-Hub-Signature-256": b"sha256=" + signature,
            "X-Gitea-Signature": signature,
            "X-Gitlab-Token": secret,
        }
        is_proven = any(_equal(headers.get(name, ""), proof) for name, proof in proofs.items())
        if not (is_proven or _is_signed_with(secret)):
            abort(_text("the signature or token does not match", 401))


def _is_signed_with(token: bytes) -> bool:
    """By the rules of Standard Webhooks, which GitLab follows for a signing token."""
    name, sent, signatures = (request.headers.get(f"webhook-{part}", "") for part in ("id", "timestamp", "signature"))
    try:
        key, age = base64.b64decode(token.removeprefix(b"whsec_")), abs(time.time() - int(sent))
    except (ValueError, OverflowError):
        return False
    proof = b"v1," + base64.b64encode(hmac.digest(key, f"{name}.{sent}.".encode() + request.get_data(), "sha256"))
    return bool(key) and age <= _OLDEST_SIGNATURE and any(_equal(given, proof) for given in signatures.split())


def _text(message: str, status: int = 200) -> Response:
    return Response(f"{message}\n", status, mimetype="text/plain")


def _secret(file: Path) -> bytes:
    """Read each time, so that it can be rotated."""
    with contextlib.suppress(OSError):
        if secret := file.read_bytes().strip():
            return secret
    return abort(_text("the file that holds the secret is empty or cannot be read", 503))


def _equal(given: str, secret: bytes) -> bool:
    return hmac.compare_digest(given.encode(), secret)


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address((host or "").strip("[]")).is_loopback
    except ValueError:
        return False
