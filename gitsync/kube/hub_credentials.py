"""Turns the credentials that a hub keeps for a cluster into a context.

Whoever can write such a Secret must not thereby read gitsync's files or run programs as gitsync. So only the fields
that are known to be safe are taken. No error quotes a value.
"""

import json
import os
import re
from collections.abc import Collection
from typing import Any

from gitsync.base import goyaml
from gitsync.base.errors import GitsyncError
from gitsync.base.text import printable
from gitsync.kube.config import FILE_FIELDS, Context
from gitsync.model.manifests import Json

_OF_THE_SERVER = ("server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name", "proxy-url")
_OF_THE_USER = ("token", "username", "password", "client-certificate-data", "client-key-data")
_OF_A_PLUGIN = ("apiVersion", "command", "args", "env", "provideClusterInfo")
_NOT_TAKEN = ("auth-provider", "as", "as-uid", "as-groups", "as-user-extra")
# Others, such as LD_PRELOAD or AWS_CONFIG_FILE, could have a plugin load code or read files.
_SAFE_VARIABLE = re.compile(
    "AWS_(PROFILE|REGION|DEFAULT_REGION|STS_REGIONAL_ENDPOINTS)|AAD_(LOGIN_METHOD|ENVIRONMENT_NAME)"
    "|AAD_SERVICE_PRINCIPAL_CLIENT_(ID|SECRET)|AZURE_(TENANT_ID|CLIENT_ID|CLIENT_SECRET)"
)
_ARGO_CDS_TLS = {
    "insecure": "insecure-skip-tls-verify",
    "serverName": "tls-server-name",
    "caData": "certificate-authority-data",
    "certData": "client-certificate-data",
    "keyData": "client-key-data",
}
_NAMES_A_FILE = re.compile("fileb?://")  # to `aws`, in the place of any value
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def of_a_kubeconfig(content: bytes, plugins: Collection[str]) -> Context:
    """Its current context, or its only one."""
    try:
        config = goyaml.typed(goyaml.parse(content)[0])
        clusters, users, contexts = (
            {entry["name"]: entry.get(kind) or {} for entry in config.get(f"{kind}s") or ()}
            for kind in ("cluster", "user", "context")
        )
        (name,) = [config["current-context"]] if config.get("current-context") else contexts
        server, user = clusters[contexts[name]["cluster"]], users.get(contexts[name].get("user"), {})
        everything = server | user
    except (GitsyncError, *_MALFORMED):
        raise GitsyncError("it holds no kubeconfig with a current context; check it with kubectl") from None
    if field := next(filter(everything.get, FILE_FIELDS), None):
        raise GitsyncError(f"its kubeconfig names a file under {field}, which is not read; put the content there")
    if field := next(filter(user.get, _NOT_TAKEN), None):
        raise GitsyncError(f"its kubeconfig has {field}, which is not followed; use a token, a certificate or exec")
    return _context(server, user, plugins)


def of_argo_cd(server: str, content: bytes, plugins: Collection[str]) -> Context:
    """`content` is the Secret's `config`."""
    try:
        config = json.loads(content)
        tls = config.get("tlsClientConfig") or {}
        fields = {ours: tls.get(theirs) for theirs, ours in _ARGO_CDS_TLS.items()}
        fields |= {"server": server, "proxy-url": config.get("proxyUrl"), "token": config.get("bearerToken")}
        fields |= {"username": config.get("username"), "password": config.get("password")}
        fields["exec"] = _plugin_of_argo_cd(config)
    except _MALFORMED:
        raise GitsyncError("its config is not Argo CD's JSON; mend that") from None
    return _context(fields, fields, plugins)


def _plugin_of_argo_cd(config: Json) -> Json | None:
    if aws := config.get("awsAuthConfig"):  # Argo CD has a program of its own for this, which does what `aws` does
        flags = {
            "--cluster-name": aws["clusterName"],
            "--role-arn": aws.get("roleARN"),
            "--profile": aws.get("profile"),
        }
        arguments = ["eks", "get-token", "--output=json", *(f"{flag}={text}" for flag, text in flags.items() if text)]
        return {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "aws", "args": arguments}
    if plugin := config.get("execProviderConfig"):
        return dict(plugin, env=[{"name": name, "value": text} for name, text in (plugin.get("env") or {}).items()])
    return None


def _context(server: Json, user: Json, plugins: Collection[str]) -> Context:
    if not (server.get("server") and isinstance(server["server"], str)):
        raise GitsyncError("it names no server; add that")
    plugin = {"exec": _allowed(user["exec"], plugins)} if user.get("exec") else {}
    return {"cluster": _only(server, _OF_THE_SERVER), "user": _only(user, _OF_THE_USER) | plugin}


def _allowed(plugin: Any, plugins: Collection[str]) -> Json:
    try:
        command, variables = str(plugin["command"]), {one["name"]: one["value"] for one in plugin.get("env") or ()}
        words = [command, *map(str, plugin.get("args") or ())]
    except _MALFORMED:
        raise GitsyncError("its credential plugin has no command, or an env that cannot be read; mend that") from None
    if not any(_begins_with(words, entry.split()) for entry in plugins):
        cure = "add that to execPlugins, with the arguments that it must begin with"
        raise GitsyncError(f'its credentials come from the program "{printable(command)}"; {cure}')
    if any(_NAMES_A_FILE.search(word) for word in words):
        raise GitsyncError(f"it has {command} read a local file; write the value itself")
    for name, value in ((str(name), str(value)) for name, value in variables.items()):
        if not (_SAFE_VARIABLE.fullmatch(name) or os.environ.get(name) == value):
            raise GitsyncError(f"it sets {printable(name)} for {command}; set that in gitsync's own environment")
    return _only(plugin, _OF_A_PLUGIN)


def _begins_with(words: list[str], allowed: list[str]) -> bool:
    """A `*` stands for any one word."""
    is_long_enough = 0 < len(allowed) <= len(words)
    return is_long_enough and all(one in (word, "*") for word, one in zip(words, allowed, strict=False))


def _only(fields: Json, names: tuple[str, ...]) -> Json:
    return {name: fields[name] for name in names if fields.get(name)}
