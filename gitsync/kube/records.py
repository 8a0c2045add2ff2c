"""Helm's release records: a cache of their metadata that a watch keeps fresh, and the few edits made to them."""

import base64
import gzip
import json
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime

from gitsync.base.errors import GitsyncError
from gitsync.base.sharing import shared
from gitsync.kube.api import METADATA, METADATA_LIST, Api, KubeError
from gitsync.kube.watches import Subject, Watch
from gitsync.model import marks
from gitsync.model.cluster_state import History, Record, RecordStatus
from gitsync.model.manifests import Json
from gitsync.model.snapshot import ReleaseId
from gitsync.model.tenants import Identity

_SELECTOR = "owner=helm"


class Records:
    """Safe across threads. What we read or wrote ourselves is never undone by an older event of the watch."""

    def __init__(self, api: Api, on_change: Callable[[ReleaseId], None]) -> None:
        self.histories: dict[ReleaseId, History] = {}  # replaced, never changed, so it can be read without the lock
        self.were_listed = False
        self._api = api
        self._on_change = on_change
        self._lock = threading.Lock()  # guards writes to `histories` and to the two fields below
        # resourceVersions: how far the watch has come, and how far our own reads of a release are ahead of it.
        self._watched = 0
        self._ahead: dict[ReleaseId, int] = {}

    def history(self, release: ReleaseId) -> History:
        return self.histories.get(release, ())

    def list_all(self) -> str:
        """Reads every record again, and returns the resourceVersion to watch from."""
        with self._lock:
            self._watched, self._ahead = 0, {}  # a restored cluster counts from an earlier number
        items, version = self._api.list("/api/v1/secrets", _SELECTOR, METADATA_LIST)
        listed = _histories(items)
        with self._lock:
            self._watched = int(version)
            self._ahead = {release: seen for release, seen in self._ahead.items() if seen > self._watched}
            listed |= {release: self.history(release) for release in self._ahead}  # read again during the list
            changed = self._store(dict.fromkeys(self.histories, ()) | listed)
            self.were_listed = True
        self._announce(changed)
        return version

    def watch(
        self, version: str, ended: Callable[[Exception | None], None], before_an_uninstall: Callable[[], None]
    ) -> Watch:
        """Opens one watch. `before_an_uninstall` is called before the end of one is made known, and may be slow."""

        def heard(event: Json) -> None:
            if _ends_an_uninstall(event):
                before_an_uninstall()
            for release, record in _parse([event["object"]]):
                with self._lock:
                    changed = self._put(release, record, deleted=event["type"] == "DELETED")
                    self._watched = record.resource_version
                self._announce(changed)

        query = {"labelSelector": _SELECTOR}
        return Watch(Subject(self._api, "/api/v1/secrets", query, heard, METADATA, _ends_an_uninstall), version, ended)

    def reread(self, release: ReleaseId) -> History:
        """Reads one release's records from the server, which may be ahead of the watch."""
        path = f"/api/v1/namespaces/{release[0]}/secrets"
        items, version = self._api.list(path, f"{_SELECTOR},name={release[1]}", METADATA_LIST)
        changed = []
        with self._lock:
            if int(version) > self._watched:
                self._ahead[release] = int(version)
                changed = self._store({release: _histories(items).get(release, ())})
        self._announce(changed)
        return self.history(release)

    def payload(self, release: ReleaseId, version: int) -> Json:
        secret = self._api.request("GET", _path(release, version))
        self._note(secret)
        return _decode(secret)

    def payloads(self, versions: Mapping[ReleaseId, int]) -> Iterator[tuple[ReleaseId, Json]]:
        """One deployed or failed revision of each of these releases, in a few requests; unless it is gone."""
        names, namespaces = sorted({name for _, name in versions}), {namespace for namespace, _ in versions}
        path = f"/api/v1/namespaces/{min(namespaces)}/secrets" if len(namespaces) == 1 else "/api/v1/secrets"
        for page in self._api.pages(
            path, f"{_SELECTOR},status in (deployed,failed),name in ({','.join(names)})", size=50
        ):
            for secret in page.get("items") or ():
                for release, record in _parse([secret]):
                    if versions.get(release) == record.version:
                        yield release, _decode(secret)

    def label(self, release: ReleaseId, version: int, labels: Json, annotations: Json | None = None) -> None:
        self._note(
            self._api.patch(_path(release, version), {"metadata": {"labels": labels, "annotations": annotations or {}}})
        )

    def rewrite(self, release: ReleaseId, record: Record, edit: Callable[[Json], None]) -> None:
        """Edits a record's payload, unless anyone has touched the record since it was seen."""
        secret = self._api.request("GET", _path(release, record.version))
        if int(secret["metadata"]["resourceVersion"]) != record.resource_version:
            raise KubeError(f"revision {record.version} changed while gitsync was looking at it", 409)
        payload = _decode(secret)
        edit(payload)
        secret["metadata"]["labels"]["status"] = payload["info"]["status"]
        packed = base64.b64encode(gzip.compress(json.dumps(payload).encode()))
        secret["data"]["release"] = base64.b64encode(packed).decode()
        self._note(self._api.request("PUT", _path(release, record.version), secret, accept=METADATA))

    def copy(self, release: ReleaseId, version: int, source: str) -> None:
        """Copies a record from the namespace in which it is kept, unless that has been done."""
        secret = self._api.request("GET", _path((source, release[1]), version))
        labels = secret["metadata"]["labels"] | {marks.MOVED_FROM: source}
        body = {
            "metadata": {"name": secret["metadata"]["name"], "labels": labels},
            "type": secret["type"],
            "data": secret["data"],
        }
        try:
            self._api.request("POST", _path(release, version).rpartition("/")[0], body, accept=METADATA)
        except KubeError as error:
            if error.status != 409:
                raise

    def delete(self, release: ReleaseId, record: Record) -> None:
        """Deletes a record, unless anyone has touched it since it was seen. `reread` shows that it is gone."""
        unchanged = {"preconditions": {"resourceVersion": str(record.resource_version)}}
        try:
            self._api.request("DELETE", _path(release, record.version), unchanged)
        except KubeError as error:
            if error.status != 404:
                raise

    def _note(self, secret: Json) -> None:
        for release, record in _parse([secret]):
            with self._lock:
                changed = self._put(release, record, deleted=False)
            self._announce(changed)

    def _put(self, release: ReleaseId, record: Record, deleted: bool) -> list[ReleaseId]:
        records = {known.version: known for known in self.history(release)}
        known = records.pop(record.version, None)
        seen = max(self._watched, self._ahead.get(release, 0), known.resource_version if known else 0)
        if record.resource_version <= seen:
            return []
        return self._store({release: _in_order(records.values() if deleted else [*records.values(), record])})

    def _store(self, histories: dict[ReleaseId, History]) -> list[ReleaseId]:
        """Replaces these histories, and returns the releases for which that is a change."""
        changed = {release: history for release, history in histories.items() if history != self.history(release)}
        if changed:
            stored = self.histories | changed
            for release in (release for release, history in changed.items() if not history):
                del stored[release]
            self.histories = stored
        return list(changed)

    def _announce(self, changed: list[ReleaseId]) -> None:
        for release in changed:
            self._on_change(release)


def secret_name(name: str, version: int) -> str:
    return f"{marks.HELM_RECORD}{name}.v{version}"


def _path(release: ReleaseId, version: int) -> str:
    return f"/api/v1/namespaces/{release[0]}/secrets/{secret_name(release[1], version)}"


def _ends_an_uninstall(event: Json) -> bool:
    labels = event["object"].get("metadata", {}).get("labels") or {}
    return bool(event["type"] == "DELETED" and labels.get("status") == RecordStatus.UNINSTALLED)


def _decode(secret: Json) -> Json:
    try:
        packed = base64.b64decode(base64.b64decode(secret["data"]["release"]))
        payload: Json = json.loads(gzip.decompress(packed) if packed[:2] == b"\x1f\x8b" else packed)
    except (KeyError, ValueError, OSError, EOFError, zlib.error):
        name = secret["metadata"]["name"]
        raise GitsyncError(f"Helm's record Secret/{name} cannot be decoded; restore or delete it") from None
    return payload


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _identity(labels: Mapping[str, str]) -> Identity | None:
    if marks.TENANT not in labels:
        return None
    return Identity(labels[marks.TENANT], labels.get(marks.ACCOUNT, "").replace(".", "/", 1))


def _other_commits(labels: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    names = sorted(name for name in labels if name.startswith(marks.COMMIT_OF))
    return tuple((name.removeprefix(marks.COMMIT_OF), labels[name]) for name in names)


def commit_labels(history: History, commits: Iterable[tuple[str, str]] = ()) -> dict[str, str | None]:
    """The labels for these commits, and None for each other one that a record of the history has."""
    old = {branch: None for record in history for branch, _ in record.other_commits}
    return {marks.COMMIT_OF + branch: commit for branch, commit in (old | dict(commits)).items()}


def identity_labels(identity: Identity | None) -> dict[str, str | None]:
    return {marks.TENANT: identity and identity.tenant, marks.ACCOUNT: identity and identity.account.replace("/", ".")}


def _in_order(records: Iterable[Record]) -> History:
    return tuple(sorted(records, key=lambda record: record.version))


def _histories(secrets: Iterable[Json]) -> dict[ReleaseId, History]:
    found: dict[ReleaseId, list[Record]] = {}
    for release, record in _parse(secrets):
        found.setdefault(release, []).append(record)
    return {release: _in_order(records) for release, records in found.items()}


def _parse(secrets: Iterable[Json]) -> Iterable[tuple[ReleaseId, Record]]:
    for secret in secrets:
        metadata = secret["metadata"]
        labels = {name: sys.intern(value) for name, value in (metadata.get("labels") or {}).items()}
        version = _number(labels.get("version"))
        if version is None or metadata.get("name") != secret_name(labels.get("name", ""), version):
            continue
        # The server's own times: an upgrade can inherit Helm's createdAt and modifiedAt labels.
        times = [metadata["creationTimestamp"], *(f.get("time", "") for f in metadata.get("managedFields") or ())]
        changed = datetime.fromisoformat(max(times)).timestamp()
        yield (
            shared((metadata["namespace"], labels["name"])),
            Record(
                version=version,
                status=RecordStatus(labels.get("status", "")),
                changed=changed,
                created=datetime.fromisoformat(metadata["creationTimestamp"]).timestamp(),
                since=_number((metadata.get("annotations") or {}).get(marks.SINCE)) or changed,
                resource_version=int(metadata["resourceVersion"]),
                fleet=labels.get(marks.FLEET),
                profile=labels.get(marks.PROFILE),
                digest=labels.get(marks.DIGEST),
                git_digest=labels.get(marks.GIT_DIGEST),
                revision=_number(labels.get(marks.REVISION)),
                marked=_number(labels.get(marks.MARKED)),
                chart_id=labels.get(marks.CHART),
                values_id=labels.get(marks.VALUES),
                has_secrets=labels.get(marks.SECRETS) == "true",
                chart_version=labels.get(marks.VERSION),
                commit=labels.get(marks.COMMIT),
                other_commits=_other_commits(labels),
                identity=_identity(labels),
                moved_from=labels.get(marks.MOVED_FROM),
                previous=labels.get(marks.PREVIOUS),
            ),
        )
