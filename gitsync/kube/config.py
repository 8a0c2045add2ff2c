"""Kubeconfig files, merged as kubectl does, and cut down to one context for each cluster."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from gitsync.base import goyaml
from gitsync.base.errors import FileError, GitsyncError
from gitsync.base.text import listing
from gitsync.kube import library
from gitsync.model.schema import Cluster

# The kubeconfig's "cluster" and "user" entries. A user with an auth provider also has an "origin": its file and name.
Context: TypeAlias = dict[str, dict[str, Any]]

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
OIDC_TOKENS = ("id-token", "refresh-token")
FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class NoCredentials(GitsyncError):
    """gitsync has been given none for this cluster."""


def kubeconfig_paths(setting: str | None) -> list[Path]:
    paths = setting or os.environ.get("KUBECONFIG") or "~/.kube/config"
    return [Path(path).expanduser().absolute() for path in paths.split(os.pathsep) if path]


class Kubeconfig:
    """Read once, so that a file broken later changes nothing."""

    def __init__(self, setting: str | None) -> None:
        self._paths = kubeconfig_paths(setting)
        self._entries: dict[tuple[str, str], dict[str, Any]] = {}
        self._files: dict[tuple[str, str], Path] = {}
        files = {path: _read(path) for path in self._paths if setting or path.exists()}
        for section, entry, path in library.merge_kubeconfigs(files):
            kind = section.removesuffix("s")
            self._entries[kind, entry["name"]], self._files[kind, entry["name"]] = entry[kind], path

    @property
    def contexts(self) -> list[str]:
        return sorted(name for kind, name in self._entries if kind == "context")

    def context(self, cluster: Cluster) -> Context:
        if cluster.in_cluster:
            return _in_cluster()
        name = cluster.context or cluster.name
        context = self._entries.get(("context", name))
        if context is None:
            raise NoCredentials(
                f'{listing(self._paths)} has no context "{name}" (it has: {listing(self.contexts) or "none"}); '
                "add it there, or set context: in the cluster's file"
            )
        server = self._entries.get(("cluster", str(context.get("cluster"))), {})
        if not server.get("server"):
            raise GitsyncError(f'the kubeconfig context "{name}" names no cluster with a server; fix it')
        user_name = str(context.get("user"))
        found = {"cluster": server, "user": self._entries.get(("user", user_name), {})}
        if found["user"].get("auth-provider"):
            found["origin"] = {"file": str(self._files["user", user_name]), "user": user_name}
        return found


def server_url(context: Context) -> str:
    """The server's address. One with no scheme is plain HTTP, as it is for helm."""
    server = str(context["cluster"]["server"]).rstrip("/")
    scheme, has_scheme, rest = server.partition("://")
    return f"{scheme.lower()}://{rest}" if has_scheme else f"http://{server}"


def pem(entry: dict[str, Any], field: str) -> bytes | None:
    """The entry's certificate or key."""
    try:
        return library.certificate(entry, field)
    except (OSError, ValueError) as error:
        raise GitsyncError(f"cannot read the kubeconfig's {field}: {error}") from None


def write_private(path: Path, content: bytes) -> None:
    """Replaces a file in one step, with one that only this user can read."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    os.replace(file.name, path)


def write_kubeconfig(path: Path, contexts: Mapping[str, Context]) -> Path:
    """Writes a private kubeconfig. The first context is its current one."""
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": next(iter(contexts), ""),
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
        "clusters": [{"name": name, "cluster": context["cluster"]} for name, context in contexts.items()],
        "users": [{"name": name, "user": context["user"]} for name, context in contexts.items()],
    }
    write_private(path, json.dumps(config).encode())
    return path


def _read(path: Path) -> dict[str, list[dict[str, Any]]]:
    """The entries of one file, by section."""

    def normalised(entry: dict[str, Any], kind: str) -> dict[str, Any]:
        content = _without_oidc_tokens(_with_absolute_paths(entry.get(kind) or {}, path.parent))
        return {"name": str(entry["name"]), kind: content}

    try:
        documents = goyaml.parse(path.read_bytes())
        config = goyaml.typed(documents[0]) if documents else {}
        return {
            section: [normalised(entry, section.removesuffix("s")) for entry in config.get(section) or ()]
            for section in library.SECTIONS
        }
    except OSError as error:
        raise GitsyncError(f"cannot read the kubeconfig {path}: {error.strerror}; check --kubeconfig") from None
    except FileError as error:
        raise GitsyncError(str(error.problem(str(path)))) from None
    except (AttributeError, KeyError, TypeError):
        raise GitsyncError(f"{path} is not a kubeconfig; check it with `kubectl config view`") from None


def _with_absolute_paths(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    entry = entry | {field: str(folder / entry[field]) for field in FILE_FIELDS if entry.get(field)}
    if os.sep in (entry.get("exec") or {}).get("command", ""):
        entry["exec"] = entry["exec"] | {"command": str(folder / entry["exec"]["command"])}
    return entry


def _without_oidc_tokens(entry: dict[str, Any]) -> dict[str, Any]:
    """Drops a user's OIDC tokens, so that renewing them does not make this another context. `oidc` reads them."""
    if not (provider := entry.get("auth-provider")):
        return entry
    config = {name: value for name, value in (provider.get("config") or {}).items() if name not in OIDC_TOKENS}
    return entry | {"auth-provider": provider | {"config": config}}


def _in_cluster() -> Context:
    token, ca = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "ca.crt"
    server = library.own_cluster(token, ca)
    if server is None:
        raise NoCredentials("inCluster is set, but gitsync runs in no pod with a ServiceAccount; set context: instead")
    return {"cluster": {"server": server, "certificate-authority": str(ca)}, "user": {"tokenFile": str(token)}}
