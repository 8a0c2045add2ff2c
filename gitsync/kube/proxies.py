"""Chooses the proxy for an API server by Go's rules, so that gitsync and helm take the same way."""

import contextlib
import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit


def proxy_from_environment(server: str, environment: Mapping[str, str]) -> str | None:
    """HTTPS_PROXY or HTTP_PROXY, unless the server is on loopback or NO_PROXY covers it."""

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy = variable(f"{url.scheme}_proxy")
    exceptions = ["127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if not proxy or host == "localhost" or any(_covers(entry.strip(), host, port) for entry in exceptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY names the host. Python's own rules know no `*.` and no networks."""
    if entry == "*":
        return True
    name, colon, only_port = entry.rpartition(":")
    if not colon or (":" in name and not name.endswith("]")):  # no port, or a bare IPv6 address
        name, only_port = entry, ""
    if not name or only_port not in ("", str(port)):
        return False
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(name.strip("[]"), strict=False)
    if name.startswith(("*.", ".")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")
