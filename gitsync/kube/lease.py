"""One writer for each cluster and fleet.

Not the library's leader election, which goes on leading while the API hangs. The holder trusts its Lease for
less time than others wait for it, and the guardian kills its helm processes when that time is up.
"""

import contextlib
import os
import secrets
import socket
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from gitsync.base import process
from gitsync.kube.api import Api, Json, KubeError

DURATION = 15  # how long others wait
TRUSTED = 10.0  # how long the holder goes on without renewing
RENEW_EVERY = 3.0
_PROCESS = "gitsync.dev/process"


class Lease:
    """`renew` and `look` belong to one thread; the rest is safe across threads."""

    def __init__(self, api: Api, namespace: str, fleet: str) -> None:
        self.identity = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(3)}".replace(" ", "-")
        self.other_holder: str | None = None
        self.acquired_at = 0.0
        self.contested = False  # another has held it, or may have, since we started
        self._api = api
        self._namespace = namespace
        self._name = f"gitsync-{fleet}"
        self._folder = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._lock = threading.RLock()
        self._ours: Json | None = None
        self._trusted_until = 0.0
        self._closed = False

    @property
    def held(self) -> bool:
        return time.monotonic() < self._trusted_until

    def look(self) -> Json | None:
        lease = self._api.get(f"{self._folder}/{self._name}")
        self.other_holder = self._live_holder(lease) if lease else None
        self.contested |= bool(self.other_holder or self.acquired_at)
        return lease

    def renew(self) -> None:
        """Renews the Lease, or takes it if it is free."""
        with self._lock:
            for _ in range(3):
                lease = self._ours if self.held else self.look()
                if self.other_holder or self._closed:
                    return
                try:
                    self._write(lease)
                    return
                except KubeError as error:
                    if error.status not in (404, 409):
                        raise
                    self._lapse()  # someone changed or deleted it
                    if error.status == 404 and lease is None:
                        self._api.request("POST", "/api/v1/namespaces", {"metadata": {"name": self._namespace}})

    def release(self, *, for_good: bool = False) -> None:
        """Kills any helm that still runs under it, then lets the next holder in."""
        self._closed |= for_good
        with self._lock:
            lease, was_held = self._ours, self.held
            self._lapse()
            if lease and was_held:
                with contextlib.suppress(KubeError):  # then it expires
                    self._api.request("PUT", f"{self._folder}/{self._name}", lease | {"spec": {}}, timeout=3)

    def _lapse(self) -> None:
        if self._trusted_until:
            self._trusted_until = 0
            process.set_fence(self.identity, 0)

    def _write(self, lease: Json | None) -> None:
        began = time.monotonic()
        now = datetime.fromtimestamp(self._api.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        metadata = (lease["metadata"] if lease else {"name": self._name}) | {"annotations": {_PROCESS: _this_process()}}
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": DURATION,
            "acquireTime": lease["spec"]["acquireTime"] if lease and self.held else now,
            "renewTime": now,
        }
        method, path = ("PUT", f"{self._folder}/{self._name}") if lease else ("POST", self._folder)
        self._ours = self._api.request(method, path, {"metadata": metadata, "spec": spec}, timeout=TRUSTED / 2)
        if not self.held:
            self.acquired_at = time.time()
        process.set_fence(self.identity, began + TRUSTED)
        self._trusted_until = began + TRUSTED

    def _live_holder(self, lease: Json) -> str | None:
        spec = lease.get("spec") or {}
        holder: str | None = spec.get("holderIdentity")
        if not holder or holder == self.identity:
            return None
        renewed = datetime.fromisoformat(spec.get("renewTime") or lease["metadata"]["creationTimestamp"])
        if self._api.now() > renewed.timestamp() + spec.get("leaseDurationSeconds", DURATION):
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
