"""Runs a kubeconfig's credential plugin, with a deadline and no terminal."""

import base64
import json
import os
from datetime import datetime
from typing import Any

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.base.text import one_line

_TIMEOUT = 60
_FOR_THE_PLUGIN = "client.authentication.k8s.io/exec"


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
