"""The ledger: a ConfigMap with what fits in no label. A stored format; losing it loses no release."""

import contextlib
import threading

from pydantic import ValidationError

from gitsync.errors import GitsyncError
from gitsync.fleet.snapshot import ReleaseId
from gitsync.kube.api import METADATA, Api, Json, KubeError
from gitsync.rules.memo import NO_MEMO, Memo

VERSION = "1"


class Ledger:
    """Safe across threads. Only the holder of the Lease writes, one key for each release."""

    def __init__(self, api: Api, namespace: str, fleet: str) -> None:
        self.cluster: str | None = None
        self.memos: dict[ReleaseId, Memo] = {}  # replaced, never changed, so it can be read without the lock
        self._api = api
        self._name = f"gitsync-{fleet}"
        self._folder = f"/api/v1/namespaces/{namespace}/configmaps"
        self._path = f"{self._folder}/{self._name}"
        self._lock = threading.Lock()
        self._seen: str | None = None

    def load(self) -> set[ReleaseId]:
        """Returns the releases whose memo changed."""
        with self._lock:
            found = self._api.get(self._path) or {}
            seen = found.get("metadata", {}).get("resourceVersion")
            if seen and seen == self._seen:
                return set()
            data = found.get("data") or {}
            if data.get("version", VERSION) != VERSION:
                raise GitsyncError(f"ConfigMap/{self._name} has format {data['version']}; upgrade this gitsync")
            memos = {}
            for key, text in data.items():
                namespace, _, name = key.partition(".")
                with contextlib.suppress(ValidationError):  # as good as lost, which is safe
                    if name:
                        memos[namespace, name] = Memo.model_validate_json(text)
            before, self.memos, self.cluster, self._seen = self.memos, memos, data.get("cluster"), seen
        return {release for release in before.keys() | memos.keys() if before.get(release) != memos.get(release)}

    def claim(self, cluster: str) -> None:
        """Names the cluster, and writes the ledger again if it has been deleted."""
        with self._lock:
            self._write({"version": VERSION, "cluster": cluster})
            self.cluster = cluster

    def get(self, release: ReleaseId) -> Memo:
        return self.memos.get(release, NO_MEMO)

    def put(self, release: ReleaseId, memo: Memo) -> None:
        """Only for the worker that has the key."""
        before = self.get(release)
        if memo is before or memo == before:
            return
        with self._lock:
            self._write({".".join(release): None if memo == NO_MEMO else _encode(memo)})
            memos = self.memos | {release: memo}
            if memo == NO_MEMO:
                del memos[release]
            self.memos = memos

    def _write(self, changes: Json) -> None:
        self._seen = None
        try:
            self._api.patch(self._path, {"data": changes})
        except KubeError as error:
            if error.status != 404:
                raise
            data: Json = {".".join(release): _encode(memo) for release, memo in self.memos.items()}
            data |= {"version": VERSION, "cluster": self.cluster} | changes
            body = {"metadata": {"name": self._name}, "data": {key: text for key, text in data.items() if text}}
            self._api.request("POST", self._folder, body, accept=METADATA)


def _encode(memo: Memo) -> str:
    return memo.model_dump_json(by_alias=True, exclude_defaults=True)
