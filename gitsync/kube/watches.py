"""Watches of API servers. One thread reads them all, so a watch that is silent costs only its connection.

A watch is opened like any other request, by a thread that may block. Its socket is then made non-blocking and handed
to the reader, which passes each event to the watch's `heard`. So `heard` must be quick, and must send no request.
"""

import contextlib
import functools
import json
import os
import random
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import h11

from gitsync.base.alarms import soon
from gitsync.kube.api import Api, KubeError
from gitsync.model.manifests import Json

TOO_SHORT = 1.0  # seconds; a watch that ends sooner has failed, whatever the server says
_SECONDS = (120, 240)  # a range, so that the watches of many clusters do not all end together
_OVERDUE = 15  # seconds after which a watch that the server should have ended counts as lost
_LONGEST_PAUSE = 300.0
_PIECE = 2**16


@dataclass(frozen=True, slots=True)
class Subject:
    """What is watched, and who hears of it."""

    api: Api
    path: str
    query: Mapping[str, str]
    heard: Callable[[Json], None]
    accept: str = "application/json"
    is_slow: Callable[[Json], bool] = lambda _: False  # `heard` may send a request for such an event


class Watch:
    """One request. `ended` is called once, on a thread that may block, with the error or None. Safe across threads."""

    def __init__(self, subject: Subject, version: str, ended: Callable[[Exception | None], None]) -> None:
        """Returns once the server has accepted the watch, and raises if it has not. `start` begins to read it."""
        seconds = random.randint(*_SECONDS)
        query = {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        query |= {**subject.query, "resourceVersion": version}
        self.version = version  # where the next watch should begin
        self.overdue_at = time.monotonic() + seconds + _OVERDUE
        self._subject = subject
        self._ended = ended
        self._lock = threading.Lock()  # keeps `close` from a connection that has gone back to its pool
        self._body: _Body | None = _Body(subject.api.open_watch(subject.path, query, subject.accept))
        self._fileno = self._body.fileno

    def fileno(self) -> int:
        return self._fileno

    def start(self) -> None:
        self.read(may_block=True)

    def close(self) -> None:
        """Shuts the connection down. The reader then finds it at its end."""
        with self._lock, contextlib.suppress(OSError):
            if self._body:
                with socket.socket(fileno=os.dup(self._fileno)) as connection:
                    connection.shutdown(socket.SHUT_RDWR)

    def read(self, *, may_block: bool = False, events: list[Json] | None = None) -> None:
        """Passes on what has arrived, and has the reader wait for more. Only one thread at a time has the watch."""
        assert self._body
        try:
            if events is None:
                with self._subject.api.translated():
                    events = list(map(self._event_in, self._body.lines()))
            if not may_block and any(map(self._subject.is_slow, events)):
                soon(functools.partial(self.read, may_block=True, events=events))
                return
            for event in events:
                self._pass_on(event)
            if self._body.is_cut_off:
                raise KubeError("the connection of a watch was lost")
        except Exception as error:
            self._end(error)
        else:
            if self._body.is_complete:
                self._end(None)
            else:
                _reader.wait_for(self)

    def _event_in(self, line: bytes) -> Json:
        match event := json.loads(line):
            case {"type": str(), "object": {"metadata": dict()}} | {"type": "ERROR", "object": dict()}:
                return dict(event)
        raise self._subject.api.not_kubernetes()

    def _pass_on(self, event: Json) -> None:
        obj = event["object"]
        if event["type"] == "ERROR":  # an expired watch is HTTP 200 with this
            raise KubeError(obj.get("message", ""), obj.get("code", 0))
        if event["type"] != "BOOKMARK":
            self._subject.heard(event)
        self.version = obj["metadata"]["resourceVersion"]

    def _end(self, error: Exception | None) -> None:
        with self._lock:
            assert self._body
            self._body.release()
            self._body = None
        soon(functools.partial(self._ended, error))


class LastingWatch:
    """One watch after another, from a resourceVersion on, until it is stopped or `lost` is called. Never blocks."""

    def __init__(self, subject: Subject, version: str, lost: Callable[[Exception], None]) -> None:
        self.first_version = version
        self._subject = subject
        self._lost = lost
        self._is_stopped = False
        self._watch: Watch | None = None
        self._began = 0.0
        soon(functools.partial(self._open, version))

    def stop(self) -> None:
        self._is_stopped = True
        if watch := self._watch:
            watch.close()

    def _open(self, version: str) -> None:
        self._began = time.monotonic()
        try:
            self._watch = Watch(self._subject, version, self._ended)
        except Exception as error:
            self._ended(error)
            return
        if self._is_stopped:
            self._watch.close()
        self._watch.start()

    def _ended(self, error: Exception | None) -> None:
        if self._is_stopped:
            return
        if error or time.monotonic() - self._began < TOO_SHORT:
            self._lost(error or KubeError("the server ends each watch at once"))
        elif self._watch:
            self._open(self._watch.version)


def is_a_refusal(error: Exception) -> bool:
    return isinstance(error, KubeError) and error.status in (403, 405)


def pause_after(error: Exception, earlier_failures: int = 0) -> float:
    """The seconds until something whose watch was lost is watched again."""
    return _LONGEST_PAUSE if is_a_refusal(error) else min(2.0 ** min(earlier_failures + 1, 30), _LONGEST_PAUSE)


class _Body:
    """The rest of a streamed answer, read without blocking. urllib3 cannot do that, so h11 takes over from it."""

    def __init__(self, response: Any) -> None:
        self.is_complete = self.is_cut_off = False
        self._pool, self._connection, self._is_chunked = response._pool, response.connection, response.chunked
        buffered = response._fp.fp
        self._socket = buffered.raw._sock
        self._socket.settimeout(0)
        self.fileno: int = self._socket.fileno()
        self._line = bytearray()
        self._http = h11.Connection(h11.CLIENT)
        self._http.send(h11.Request(method="GET", target="/", headers=[("Host", "-")]))
        framing = b"Transfer-Encoding: chunked\r\n" if self._is_chunked else b""
        self._http.receive_data(b"HTTP/1.1 200 OK\r\n%b\r\n" % framing)
        with contextlib.suppress(OSError):  # `lines` meets any real fault again
            if came_with_the_headers := buffered.read1(_PIECE):
                self._http.receive_data(came_with_the_headers)
        # The answer's own buffers go, as thousands of watches would keep them. Until this is closed, the socket stays.
        self._hold = self._socket.makefile("rb", buffering=0)
        response._fp.close()
        response._connection = None

    def lines(self) -> list[bytes]:
        """Those that have been completed since the last call."""
        lines: list[bytes] = []
        while not (self.is_complete or self.is_cut_off):
            try:
                part = self._http.next_event()
                if isinstance(part, h11.Data):
                    self._line += part.data
                    if b"\n" in part.data:
                        *whole, self._line = self._line.split(b"\n")
                        lines += map(bytes, whole)
                elif part is h11.NEED_DATA:
                    self._http.receive_data(self._socket.recv(_PIECE))
                self.is_complete = isinstance(part, h11.EndOfMessage)
            except (BlockingIOError, ssl.SSLWantReadError):
                break
            except (h11.RemoteProtocolError, OSError):
                self.is_cut_off = True
        return [*lines, bytes(self._line)] if self.is_complete and self._line else lines

    def release(self) -> None:
        """A connection whose answer is complete serves the next request."""
        self._hold.close()
        if not (self.is_complete and self._is_chunked):
            self._connection.close()
        self._pool._put_conn(self._connection)


class _Reader:
    """Its thread starts with the first watch."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # guards the field below, and its table
        self._selector: selectors.BaseSelector | None = None

    def wait_for(self, watch: Watch) -> None:
        """Has the watch read once more, when something has arrived."""
        with self._lock:
            if self._selector is None:
                self._selector = selectors.EpollSelector()  # unlike the others, it sees what is added while it waits
                threading.Thread(target=self._run, args=(self._selector,), name="watches", daemon=True).start()
            self._selector.register(watch, selectors.EVENT_READ, watch)

    def _run(self, selector: selectors.BaseSelector) -> None:
        next_check = 0.0
        while True:
            for key, _ in selector.select(_OVERDUE):
                with self._lock:
                    selector.unregister(key.fd)
                key.data.read()
            if (now := time.monotonic()) > next_check:
                next_check = now + _OVERDUE
                with self._lock:
                    overdue = [key.data for key in selector.get_map().values() if key.data.overdue_at < now]
                for watch in overdue:
                    watch.close()


_reader = _Reader()
