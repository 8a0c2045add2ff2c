"""The ledger: a ConfigMap with what fits in no label. A stored format; losing it loses no release."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache

from gitsync.base.errors import GitsyncError
from gitsync.base.sharing import shared
from gitsync.kube.api import METADATA, Api, KubeError
from gitsync.kube.lease import HEARTBEAT_TIMEOUT
from gitsync.model import marks
from gitsync.model.cluster_state import LastCommit
from gitsync.model.hubs import Description
from gitsync.model.ledger_entry import NO_ENTRY, LedgerEntry
from gitsync.model.manifests import Json, annotations
from gitsync.model.snapshot import ReleaseId

VERSION = "1"
_DESCRIPTION = "description-"  # before its id; a key with a dot is a release's
_decoded = lru_cache(maxsize=1024)(LedgerEntry.decode)  # most entries are the same on every cluster, and share one copy


class Ledger:
    """Safe across threads. Only the holder of the Lease writes, one key for each release."""

    def __init__(self, api: Api, namespace: str, fleet: str, on_change: Callable[[ReleaseId], None]) -> None:
        self.cluster: str | None = None
        self.last_commit: LastCommit | None = None
        self.entries: dict[ReleaseId, LedgerEntry] = {}  # replaced, never changed, so it can be read without the lock
        self.descriptions: dict[str, Description] = {}  # the same
        self._api = api
        self._on_change = on_change
        self._name = f"gitsync-{fleet}"
        self._folder = f"/api/v1/namespaces/{namespace}/configmaps"
        self._path = f"{self._folder}/{self._name}"
        self._lock = threading.Lock()  # held during each read and write, so that memory follows the server's order
        self._seen: str | None = None

    def load(self) -> None:
        with self._lock:
            found = self._api.get(self._path, timeout=HEARTBEAT_TIMEOUT) or {}
            seen = found.get("metadata", {}).get("resourceVersion")
            if seen and seen == self._seen:
                return
            data = found.get("data") or {}
            if data.get("version", VERSION) != VERSION:
                raise GitsyncError(f"ConfigMap/{self._name} has format {data['version']}; upgrade this gitsync")
            entries = {}
            for key, text in data.items():
                namespace, _, name = key.partition(".")
                if name:
                    entries[shared((namespace, name))] = _decoded(text)
            self.descriptions = dict(_descriptions_in(data))
            notes = annotations(found)
            self.last_commit = (
                LastCommit(notes[marks.COMMIT], notes.get(marks.UNRELATED)) if marks.COMMIT in notes else None
            )
            before, self.entries, self.cluster, self._seen = self.entries, entries, data.get("cluster"), seen
        for release in before.keys() | entries.keys():
            if before.get(release) != entries.get(release):
                self._on_change(release)

    def claim(self, cluster: str) -> None:
        """Names the cluster, and writes the ledger again if it has been deleted."""
        with self._lock:
            self._write({"version": VERSION, "cluster": cluster})
            self.cluster = cluster

    def note_commit(self, last: LastCommit) -> None:
        with self._lock:
            if last != self.last_commit:
                self._write({}, last)
                self.last_commit = last

    def get(self, release: ReleaseId) -> LedgerEntry:
        return self.entries.get(release, NO_ENTRY)

    def put(self, release: ReleaseId, entry: LedgerEntry, description: Description | None = None) -> None:
        """Stores a release's entry, and the description if it names that. Only the key's worker may call this."""
        before = self.get(release)
        if entry is before or entry == before:
            return
        with self._lock:
            entries = self.entries | {release: entry}
            if entry == NO_ENTRY:
                del entries[release]
            known = self.descriptions | ({description.id: description} if description else {})
            named = {one.described for one in entries.values()} if known else set()
            kept = {name: one for name, one in known.items() if name in named}
            changes = {_DESCRIPTION + name: _text(kept.get(name)) for name in kept.keys() ^ self.descriptions.keys()}
            self._write(changes | {".".join(release): None if entry == NO_ENTRY else entry.encode()})
            self.descriptions, self.entries = kept, entries
        self._on_change(release)

    def _write(self, changes: Json, last: LastCommit | None = None) -> None:
        self._seen = None
        last = last or self.last_commit
        notes = {marks.COMMIT: last.commit, marks.UNRELATED: last.unrelated_to} if last else {}
        try:
            self._api.patch(self._path, {"metadata": {"annotations": notes}, "data": changes})
        except KubeError as error:
            if error.status != 404:
                raise
            data: Json = {".".join(release): entry.encode() for release, entry in self.entries.items()}
            data |= {_DESCRIPTION + name: _text(one) for name, one in self.descriptions.items()}
            data |= {"version": VERSION, "cluster": self.cluster} | changes
            metadata = {"name": self._name, "annotations": {name: text for name, text in notes.items() if text}}
            body = {"metadata": metadata, "data": {key: text for key, text in data.items() if text}}
            self._api.request("POST", self._folder, body, accept=METADATA)


def _text(description: Description | None) -> str | None:
    return description.model_dump_json() if description else None


def _descriptions_in(data: Json) -> Iterator[tuple[str, Description]]:
    for key in (key for key in data if key.startswith(_DESCRIPTION) and "." not in key):
        with contextlib.suppress(ValueError):  # as without any, a deletion is then held
            yield key.removeprefix(_DESCRIPTION), Description.model_validate_json(data[key])
