"""The daemon's life: start, reload, tell systemd, stop."""

import contextlib
import logging
import os
import signal
import socket
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from gitsync import __version__
from gitsync.base import allocator, logs
from gitsync.base.alarms import Alarm
from gitsync.base.errors import GitsyncError
from gitsync.base.logs import log
from gitsync.base.text import without_credentials
from gitsync.engine.engine import Engine
from gitsync.kube.config import Kubeconfig, kubeconfig_paths
from gitsync.release.helm import Helm
from gitsync.settings import Settings, load_settings
from gitsync.sources.worktree import checked_out_branch
from gitsync.status.journal.keeper import keep_the_journal
from gitsync.status.outlets import Outlets
from gitsync.status.overview import Overview
from gitsync.status.replicas import Replicas
from gitsync.web.metrics import Metrics
from gitsync.web.server import Server

_TICK = 1.0
_BETWEEN_TRIMS = 20.0


class Daemon:
    def __init__(self, config: str | None, flags: Mapping[str, Any]) -> None:
        allocator.set_up()
        self._config = config
        self._flags = flags
        self._signals: SimpleQueue[int] = SimpleQueue()  # safe to fill from a signal handler
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._signals.put(number))
        self._notify_socket = os.environ.pop("NOTIFY_SOCKET", None)  # our children have no business with it
        self._first_branch = cache(checked_out_branch)
        self._overview = Overview(lambda: self._engine)
        self._metrics = Metrics(lambda: self._engine, self._overview)
        settings, kubeconfig, self._outlets = self._read()
        logs.configure(settings.log_format)
        self._engine = self._new_engine(settings, kubeconfig)
        self._replicas = Replicas(lambda: self._engine, self._overview)
        self._server = self._new_server(settings)
        self._files = self._candidate = self._file_states(settings)
        self._successor: tuple[Settings, Kubeconfig, Outlets] | None = None

    def run(self) -> None:
        settings = self._engine.settings
        where = f"; listening on {self._server.url}" if self._server.url else ""
        followed = without_credentials(settings.repository) + (f" at {settings.ref}" if settings.ref else "")
        log(logging.INFO, f"gitsync {__version__} follows {followed}{where}")
        self._engine.start()
        self._use(self._outlets)
        self._notify("READY=1")
        _trim_memory_regularly()
        while (received := self._next_signal()) not in (signal.SIGTERM, signal.SIGINT):
            if self._files_changed() or received == signal.SIGHUP:
                self._reload()
            if self._successor and not self._engine.clusters.busy:
                self._replace_engine(*self._successor)
            if stalled := self._engine.stalled():
                log(logging.ERROR, f"stalled: {stalled}")
            else:
                self._notify("WATCHDOG=1")
        self._notify("STOPPING=1")
        log(logging.INFO, "stopping")
        self._engine.drain()
        self._outlets.stop()
        self._replicas.close()
        self._engine.stop(self._engine.settings.grace_period)
        self._server.close()

    def _new_engine(self, settings: Settings, kubeconfig: Kubeconfig) -> Engine:
        engine = Engine(settings, kubeconfig, [self._metrics.count], on_change=self._status_changed)
        keep_the_journal(engine, self._overview)
        return engine

    def _new_server(self, settings: Settings) -> Server:
        return Server(settings.listen, lambda: self._engine, self._metrics, self._overview, self._replicas)

    def _use(self, outlets: Outlets) -> None:
        if outlets is not self._outlets:
            self._outlets.stop()
        self._outlets = outlets
        outlets.start(self._engine, self._overview, self._replicas)

    def _status_changed(self) -> None:
        self._replicas.follower.wake()
        self._outlets.wake()

    def _next_signal(self) -> int | None:
        with contextlib.suppress(Empty):
            return self._signals.get(timeout=_TICK)
        return None

    def _read(self) -> tuple[Settings, Kubeconfig, Outlets]:
        settings = load_settings(self._config, self._flags)
        _ = settings.repository, Helm(settings.helm).version  # say now what is missing
        # A checkout's HEAD moves with each `git switch`, which must not deploy a scratch branch.
        settings = settings.model_copy(update={"ref": settings.ref or self._first_branch(settings.repository)})
        for file in filter(None, (settings.token_file, settings.webhook_secret_file, settings.forge_token_file)):
            if not (os.access(file, os.R_OK) and file.is_file() and file.read_bytes().strip()):
                raise GitsyncError(f"{file} cannot be read or is empty; put the secret in it")
        for file in filter(None, (settings.allowed_signers, *settings.cosign_keys)):
            if not (os.access(file, os.R_OK) and file.is_file()):
                raise GitsyncError(f"{file} cannot be read; put the public keys in it")
        try:
            settings.cache_dir.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise GitsyncError(f"cannot create {settings.cache_dir}: {error.strerror}; set cacheDir") from None
        return settings, Kubeconfig(settings.kubeconfig), Outlets(settings)

    def _file_states(self, settings: Settings) -> list[object]:
        """Stats the files whose change causes a reload. It follows symlinks, so a swapped ConfigMap shows."""
        states: list[object] = []
        named = (Path(file) for file in (self._config, settings.notify_file) if file)
        for path in (*named, *kubeconfig_paths(settings.kubeconfig)):
            with contextlib.suppress(OSError):
                facts = path.stat()
                states.append((path, facts.st_ino, facts.st_size, facts.st_mtime_ns))
        return states

    def _files_changed(self) -> bool:
        """Whether they have changed, and then stood still for a tick: half a file can be a valid one."""
        before, self._candidate = self._candidate, self._file_states(self._engine.settings)
        return self._candidate == before != self._files

    def _reload(self) -> None:
        self._files = self._candidate
        try:
            settings, kubeconfig, outlets = self._read()
            if (
                self._engine.publisher.kubeconfig.contexts
                and not kubeconfig.contexts
                and settings == self._engine.settings
            ):
                raise GitsyncError("the kubeconfig has lost all its contexts")
            if settings.listen != self._server.address:
                server = self._new_server(settings)
                self._server.close()
                self._server = server
        except (GitsyncError, OSError) as error:
            log(logging.ERROR, f"the new settings are refused, and the old ones stay: {error}")
            return
        if settings == self._engine.settings and not self._successor:
            self._engine.publisher.use(kubeconfig)
            self._engine.sources.refresh_repositories()
            if outlets.chat_file != self._outlets.chat_file:
                self._use(outlets)
            log(logging.INFO, "reloaded")
        else:
            self._engine.drain()  # running helm finishes, however long it takes
            self._successor = settings, kubeconfig, outlets

    def _replace_engine(self, settings: Settings, kubeconfig: Kubeconfig, outlets: Outlets) -> None:
        self._engine.stop(settings.grace_period)
        logs.configure(settings.log_format)
        self._engine, self._successor = self._new_engine(settings, kubeconfig), None
        self._engine.start()
        self._use(outlets)
        log(logging.INFO, "reloaded, with new settings")

    def _notify(self, message: str) -> None:
        if address := self._notify_socket:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.setblocking(False)
                channel.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


def _trim_memory_regularly() -> None:
    allocator.give_back_what_is_free()
    Alarm(_trim_memory_regularly).set(_BETWEEN_TRIMS)
