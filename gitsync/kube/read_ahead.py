"""Asks for what every run of helm begins with, while helm starts: the server's version, and the kinds that it serves.

Helm would ask for these one after another. They are read for each run anew, so no answer is older than its step.
"""

import contextlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from gitsync.kube.api import TIMEOUT, Api, KubeError

_VERSION = "/version"
_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_ACCEPT = {_VERSION: "application/json", "/api": _AGGREGATED, "/apis": _AGGREGATED}


class Document(NamedTuple):
    media_type: str
    content: bytes


class ReadAhead:
    """For one run of helm. Safe across threads."""

    def __init__(self, api: Api) -> None:
        self._api = api
        reader = ThreadPoolExecutor(1, "read-ahead")
        self._coming: dict[str, Future[Document | None]] = {path: reader.submit(self._read, path) for path in _ACCEPT}
        reader.shutdown(wait=False)

    def take(self, path: str, accept: str) -> Document | None:
        """None if the server has to be asked. Kinds are told only once: helm asks again when it expects new ones."""
        coming = self._coming.get(path) if path == _VERSION else self._coming.pop(path, None)
        return coming.result() if coming and _ACCEPT[path] in map(str.strip, accept.split(",")) else None

    def _read(self, path: str) -> Document | None:
        with contextlib.suppress(KubeError), self._api.translated():  # helm's own request then meets the fault
            headers = {"Accept": f"{_ACCEPT[path]},application/json", "Accept-Encoding": "gzip"}
            answer = self._api.forward("GET", path, headers, None, TIMEOUT)
            if (content := answer.data) and answer.status == 200:
                return Document(answer.headers.get("Content-Type", "application/json"), content)
        return None
