"""Credentials that stay fresh.

Exec plugins and token files are handled here, because the kubernetes library gives a plugin no deadline, goes on
anonymously when one fails, and never reads a token file again. It is left the rest (OIDC and other auth providers,
passwords), and is imported only for those: the import is a sixth of a sync that has nothing to do.
"""

import base64
import hashlib
import json
import os
import tempfile
import threading
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.base.text import one_line
from gitsync.kube.config import Context, as_kubeconfig

_REREAD = 60.0  # seconds, for files that are rotated in place
_library = threading.Lock()  # it keeps its temporary files in an unguarded global


@dataclass(frozen=True, slots=True)
class Tls:
    ca: str | None
    certificate: str | None
    key: str | None


@dataclass(frozen=True, slots=True)
class Credential:
    headers: dict[str, str]
    tls: Tls
    expires: float


class Credentials:
    """Safe across threads."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._current: Credential | None = None

    def current(self) -> Credential:
        with self._lock:
            if self._current is None or time.time() >= self._current.expires:
                self._current = self._load()
            return self._current

    def refused(self, credential: Credential) -> None:
        with self._lock:
            if self._current is credential:
                self._current = None

    def _load(self) -> Credential:
        user = dict(self._context["user"])
        expires = time.time() + _REREAD
        if plugin := user.pop("exec", None):
            issued, expires = self._run_plugin(plugin)
            user |= issued
        if token_file := user.pop("tokenFile", None):
            try:
                user["token"] = Path(token_file).read_text().strip()
            except OSError as error:
                raise GitsyncError(f"cannot read the token file {token_file}: {error.strerror}") from None
        token = f"Bearer {user['token']}" if user.get("token") else None
        if user.get("auth-provider") or user.get("username"):
            token = self._ask_library()
        # Helm honours `as`, and must see what we see.
        headers = {
            name: value for name, value in (("Authorization", token), ("Impersonate-User", user.get("as"))) if value
        }
        ca = _file(self._context["cluster"], "certificate-authority")
        return Credential(headers, Tls(ca, _file(user, "client-certificate"), _file(user, "client-key")), expires)

    def _ask_library(self) -> str | None:
        with _library:
            from kubernetes.client import Configuration
            from kubernetes.config.kube_config import KubeConfigLoader

            found, config = Configuration(), as_kubeconfig(self._context)
            try:
                KubeConfigLoader(config, temp_file_path=str(process.scratch())).load_and_set(found)
            except Exception as error:  # it raises whatever its parsers do
                raise GitsyncError(
                    f"the kubeconfig's auth provider failed ({type(error).__name__}); log in again"
                ) from None
        return next(iter(found.api_key.values()), None)

    def _run_plugin(self, plugin: dict[str, Any]) -> tuple[dict[str, str], float]:
        spec: dict[str, Any] = {"interactive": False}
        if plugin.get("provideClusterInfo"):
            cluster = self._context["cluster"]
            extensions = {item["name"]: item["extension"] for item in cluster.get("extensions") or ()}
            spec["cluster"] = cluster | {"config": extensions.get("client.authentication.k8s.io/exec")}
        request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        env = os.environ | {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
        program = process.find(plugin.get("command", ""), "the kubeconfig needs it for credentials")
        command = [program, *map(str, plugin.get("args") or ())]
        done = process.run(command, timeout=30, env=env | {"KUBERNETES_EXEC_INFO": json.dumps(request)})
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace"), 300)
            raise GitsyncError(f"the credential plugin {program} failed: {said}; log in again")
        try:
            status = json.loads(done.stdout)["status"]
            issued = {"token": status["token"]} if status.get("token") else {}
            if not issued or status.get("clientKeyData"):
                issued["client-certificate-data"] = base64.b64encode(status["clientCertificateData"].encode()).decode()
                issued["client-key-data"] = base64.b64encode(status["clientKeyData"].encode()).decode()
            expiry = status.get("expirationTimestamp")
            return issued, datetime.fromisoformat(expiry).timestamp() - 10 if expiry else float("inf")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise GitsyncError(f"the credential plugin {program} printed no ExecCredential; run it by hand") from None


def _file(entry: dict[str, Any], field: str) -> str | None:
    """TLS takes only files. Each is named for its content, so that a rotated one makes a new connection."""
    try:
        if data := entry.get(f"{field}-data"):
            content = base64.b64decode(data)
        elif entry.get(field):
            content = Path(entry[field]).read_bytes()
        else:
            return None
    except (OSError, ValueError) as error:
        raise GitsyncError(f"cannot read the kubeconfig's {field}: {error}") from None
    path = process.scratch() / f"{hashlib.sha256(content).hexdigest()}.pem"
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    os.replace(file.name, path)
    return str(path)


def write_for_helm(context: Context) -> Path:
    """Helm gets a private copy of the one context, so it cannot reach another cluster than we do."""
    with tempfile.NamedTemporaryFile("w", dir=process.scratch(), suffix=".kubeconfig", delete=False) as file:
        json.dump(as_kubeconfig(context), file)
    return Path(file.name)
