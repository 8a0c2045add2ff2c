"""A kubeconfig user's credentials, read as client-go reads them, and renewed before they expire."""

import base64
import contextlib
import json
import os
import threading
import time
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import urllib3

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.base.text import one_line
from gitsync.kube.config import Context, pem, server_url
from gitsync.kube.transport import Tls

LATEST = "latest"  # a key of a context's user: a function that gives its other fields as they are by now
_REREAD = 60.0  # seconds, for files that are rotated in place
_LONGEST_LEAD = 300.0
_AFTER_A_FAILURE = 5.0
# With any of these, client-go does not run the exec plugin.
_STATIC = ("token", "tokenFile", "username", "client-certificate", "client-certificate-data")
_TIMEOUT = 60
_FOR_THE_PLUGIN = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, slots=True)
class Credential:
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls: Tls
    renew_at: float


class Credentials:
    """Safe across threads. A caller waits only if there is no credential yet, or the server has refused it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._loading = threading.Lock()  # held during a load; only its holder writes `_current`
        self._current: Credential | None = None

    def current(self) -> Credential:
        credential = self._current
        if credential is None:
            return self.instead_of(None)
        if time.time() >= credential.renew_at and self._loading.acquire(blocking=False):
            threading.Thread(target=self._renew, args=(credential,), name="credentials", daemon=True).start()
        return credential

    def instead_of(self, refused: Credential | None) -> Credential:
        """Loads a new credential, unless another thread has just done so."""
        with self._loading:
            if self._current is None or self._current is refused:
                self._current = self._load()
            return self._current

    def _renew(self, old: Credential) -> None:
        """Runs with `_loading` held. After a failure the old one serves until it is refused, which shows the error."""
        renewed = replace(old, renew_at=time.time() + _AFTER_A_FAILURE)
        with contextlib.suppress(Exception):
            renewed = self._load()
        self._current = renewed
        self._loading.release()

    def _load(self) -> Credential:
        cluster, user = self._context["cluster"], self._context["user"]
        if callable(latest := user.get(LATEST)):
            user = latest() | user
        if not server_url(self._context).startswith("https:"):  # client-go sends no secret in clear either
            return Credential(_impersonation(user), Tls(), float("inf"))
        began, expires = time.time(), None
        if provider := user.get("auth-provider"):
            token, expires = self._ask_provider(provider)
            user = user | {"token": token, "tokenFile": None}
        elif user.get("exec") and not any(map(user.get, _STATIC)):
            issued, expires = run_plugin(user["exec"], cluster)
            user = user | issued
        tls = Tls(
            pem(cluster, "certificate-authority"),
            pem(user, "client-certificate"),
            pem(user, "client-key"),
        )
        return Credential(
            (*_authorization(user), *_impersonation(user)), tls, renewal_time(began, time.time(), expires)
        )

    def _ask_provider(self, provider: dict[str, Any]) -> tuple[str, float]:
        if provider.get("name") != "oidc":
            raise GitsyncError(f'gitsync knows no auth-provider "{provider.get("name")}"; use its exec plugin instead')
        from gitsync.kube.oidc import login_of  # few kubeconfigs need it

        origin = self._context["origin"]
        return login_of(origin["file"], origin["user"]).id_token(provider.get("config") or {})


def renewal_time(began: float, now: float, expires: float | None) -> float:
    """When to load a credential again: early enough that a load as slow as the last one ends before it expires."""
    if expires is None:
        return now + _REREAD
    lead = max(min((expires - now) / 2, _LONGEST_LEAD), 2 * (now - began) + _AFTER_A_FAILURE)
    return max(expires - lead, now + 1)


def _authorization(user: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    token = user.get("token")
    if file := user.get("tokenFile"):
        try:
            token = Path(file).read_text().strip()
        except OSError as error:
            if not token:
                raise GitsyncError(f"cannot read the token file {file}: {error.strerror}") from None
    if token:
        # The HTTP library would refuse such a token too, and quote it in its error.
        if not (str(token).isascii() and str(token).isprintable()):
            raise GitsyncError("the kubeconfig's token holds a line break or another stray character; remove it")
        return (("Authorization", f"Bearer {token}"),)
    if user.get("username"):
        login = f"{user['username']}:{user.get('password', '')}"
        return tuple(urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8").items())
    return ()


def _impersonation(user: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    """The headers for the kubeconfig's `as` fields."""
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for name, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(name, safe='')}", value) for value in values]
    return tuple((name, str(value)) for name, value in headers if value)


def run_plugin(plugin: dict[str, Any], cluster: dict[str, Any]) -> tuple[dict[str, str], float]:
    """What the plugin issued, as fields of a kubeconfig's user, and when that expires."""
    spec: dict[str, Any] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        extensions = {item["name"]: item["extension"] for item in cluster.get("extensions") or ()}
        spec["cluster"] = cluster | {"config": extensions.get(_FOR_THE_PLUGIN)}
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    env = os.environ | {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
    cure = one_line(plugin.get("installHint") or "the kubeconfig needs it for credentials")
    program = process.find(plugin.get("command", ""), cure)
    command = [program, *map(str, plugin.get("args") or ())]
    done = process.run(command, timeout=_TIMEOUT, env=env | {"KUBERNETES_EXEC_INFO": json.dumps(request)})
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
        return issued, datetime.fromisoformat(expiry).timestamp() if expiry else float("inf")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise GitsyncError(f"the credential plugin {program} printed no ExecCredential; run it by hand") from None
