"""One writer for each cluster and fleet.

The holder trusts its Lease for less time than others wait for it, and the guardian kills its helm processes when that
time is up. So it stops even while the API hangs, or while it is frozen itself.
"""

import contextlib
import math
import os
import secrets
import socket
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.kube.api import TIMEOUT, Api, KubeError, NoAnswer
from gitsync.model.manifests import Json

RENEW_EVERY = 3.0  # seconds, unless there are too many clusters for that
HEARTBEAT_TIMEOUT = 15.0  # a server that takes longer to read one small object is hung
_LEEWAY = 7  # how late a renewal may be before the holder stops
_MARGIN = 5  # how much longer others wait
_PROCESS = "gitsync.dev/process"
_SALT = secrets.token_hex(2)  # pods in several clusters may have one name and one pid


class Lease:
    """`renew` and `look` belong to one thread; the rest is safe across threads."""

    def __init__(self, api: Api, namespace: str, fleet: str) -> None:
        self.identity = _of_this_process() + secrets.token_hex(3)
        self.other_holder: str | None = None
        self.acquired_at = 0.0
        self.contested = False  # another has held it, or may have, since we started
        self.stood_by = False  # we have seen another hold it; a worker clears this once our commit has caught up
        self.other_seen_at = 0.0  # when we last saw another hold it
        self._api = api
        self._process = _this_process()
        self._namespace = namespace
        self._name = f"gitsync-{fleet}"
        self._folder = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._folder}/{self._name}"
        self._lock = threading.Lock()  # held while the Lease is being written
        self._ours: Json | None = None
        self._trusted_until = 0.0
        self._write_took = 0.0
        self._closed = False

    @property
    def held(self) -> bool:
        return time.monotonic() < self._trusted_until

    def look(self) -> Json | None:
        """Reads the Lease, and notes who holds it."""
        lease = self._api.get(self._path, timeout=HEARTBEAT_TIMEOUT)
        self.other_holder = self._live_holder(lease) if lease else None
        if self.other_holder:
            self.stood_by, self.other_seen_at = True, time.time()
        self.contested |= bool(self.other_holder or (self.acquired_at and not self.held))
        return lease

    def renew(self, next_in: float) -> None:
        """Renews the Lease, or takes it if it is free. The next renewal is due in so many seconds."""
        with self._lock:
            lease = self._ours if self.held else self._look_again()
            for _ in range(4):
                if self.other_holder or self._closed:
                    return
                try:
                    self._write(lease, next_in)
                except NoAnswer:
                    pass  # the read below tells a server that is slow to write from one that hangs
                except KubeError as error:
                    if error.status not in (404, 409):
                        raise
                    if error.status == 404 and lease is None:
                        self._api.request("POST", "/api/v1/namespaces", {"metadata": {"name": self._namespace}})
                else:
                    if self.held:
                        return
                lease = self._look_again()
            raise KubeError(f"Lease/{self._name} cannot be written in time; check the API server's load")

    def release(self, *, for_good: bool = False) -> None:
        """Kills any helm that still runs under it, then lets the next holder in."""
        self._closed |= for_good
        patience = min(3 + 2 * self._write_took, HEARTBEAT_TIMEOUT)
        if not self._lock.acquire(timeout=patience):  # a renewal hangs; the Lease will expire
            self._lapse()
            return
        try:
            lease, was_held = self._ours, self.held
            self._lapse()
            if lease and was_held:
                with contextlib.suppress(GitsyncError):  # then it expires
                    self._api.request("PUT", self._path, lease | {"spec": {}}, timeout=patience)
        finally:
            self._lock.release()

    def _look_again(self) -> Json | None:
        """Reads the Lease, and stops trusting it unless it still names us. An edited label, say, changes nothing."""
        lease = self.look()
        if ((lease or {}).get("spec") or {}).get("holderIdentity") != self.identity:
            self._lapse()
            self.contested |= bool(self.acquired_at)
        return lease

    def _lapse(self) -> None:
        if self._trusted_until:
            self._trusted_until = 0
            process.set_fence(self.identity, 0)

    def _write(self, lease: Json | None, next_in: float) -> None:
        began = time.monotonic()
        # Where writes are slow the Lease lasts longer, or each renewal would come too late.
        trust = math.ceil(next_in + max(_LEEWAY, 4 * self._write_took))
        now = datetime.fromtimestamp(self._api.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        metadata: Json = lease["metadata"] if lease else {"name": self._name}
        metadata = metadata | {"annotations": (metadata.get("annotations") or {}) | {_PROCESS: self._process}}
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": trust + _MARGIN,
            "acquireTime": lease["spec"].get("acquireTime", now) if lease and self.held else now,
            "renewTime": now,
        }
        method, path = ("PUT", self._path) if lease else ("POST", self._folder)
        timeout = max(self._trusted_until - began, 1) if self.held else TIMEOUT
        try:
            self._ours = self._api.request(method, path, {"metadata": metadata, "spec": spec}, timeout=timeout)
        finally:
            # Forgets a slow write only gradually, since the next may be slow again.
            self._write_took = max(min(time.monotonic() - began, HEARTBEAT_TIMEOUT), self._write_took * 0.9)
        if not self.held:
            self.acquired_at = time.time()
        process.set_fence(self.identity, began + trust)
        self._trusted_until = began + trust

    def _live_holder(self, lease: Json) -> str | None:
        spec = lease.get("spec") or {}
        holder: str | None = spec.get("holderIdentity")
        if not holder or holder == self.identity:
            return None
        renewed = datetime.fromisoformat(spec.get("renewTime") or lease["metadata"]["creationTimestamp"])
        if self._api.now() > renewed.timestamp() + spec.get("leaseDurationSeconds", RENEW_EVERY + _LEEWAY + _MARGIN):
            return None
        return (
            None if _provably_dead((lease["metadata"].get("annotations") or {}).get(_PROCESS, ""), holder) else holder
        )


def _machine() -> str:
    """Equal only for processes that see the same PIDs."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}:{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return ""


def _state_and_start(pid: int) -> tuple[str, str] | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return fields[0], fields[19]


def _this_process() -> str:
    facts = _state_and_start(os.getpid())
    return f"{_machine()} {os.getpid()} {facts[1]}" if facts else ""


def _provably_dead(description: str, holder: str) -> bool:
    parts = description.split()
    if len(parts) != 3 or parts[0] != _machine() or not parts[1].isdecimal() or f"_{parts[1]}_" not in holder:
        return False
    try:
        os.kill(int(parts[1]), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    facts = _state_and_start(int(parts[1]))
    return facts is not None and (facts[0] == "Z" or facts[1] != parts[2])


def is_of_this_process(holder: str) -> bool:
    return holder.startswith(_of_this_process())


def _of_this_process() -> str:
    return f"{socket.gethostname()}_{os.getpid()}_{_SALT}".replace(" ", "-")
