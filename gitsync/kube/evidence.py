"""The Secret beside a release that holds the evidence of its last failure. It is the only place where logs go."""

import base64
import json

from pydantic import TypeAdapter

from gitsync.base.errors import GitsyncError
from gitsync.kube.api import METADATA, Api, KubeError
from gitsync.kube.records import secret_name
from gitsync.model import marks
from gitsync.model.evidence import Evidence
from gitsync.model.snapshot import ReleaseId

VERSION = "1"
_TYPE = "gitsync.dev/evidence"


def load(api: Api, release: ReleaseId) -> list[Evidence]:
    """Oldest first: a failure, and then that of its rollback if there was one."""
    secret = api.get(_path(release))
    if not secret or secret.get("type") != _TYPE:
        return []
    try:
        data = {name: base64.b64decode(text).decode() for name, text in secret["data"].items()}
        if data["version"] != VERSION:
            raise GitsyncError(f"Secret/{name_of(release)} has format {data['version']}; upgrade this gitsync")
        return TypeAdapter(list[Evidence]).validate_json(data["failures"])
    except (KeyError, ValueError):
        raise GitsyncError(f"Secret/{name_of(release)} cannot be decoded; delete it") from None


def store(api: Api, release: ReleaseId, failures: list[Evidence]) -> None:
    """The failed revision's record owns it, so that Kubernetes deletes it after an uninstall, whoever runs that."""
    folder, record = _path(release).rpartition("/")[0], secret_name(release[1], failures[-1].revision)
    uid = api.request("GET", f"{folder}/{record}", accept=METADATA)["metadata"]["uid"]
    text = json.dumps([one.model_dump(by_alias=True, exclude_defaults=True) for one in failures], ensure_ascii=False)
    owner = {"apiVersion": "v1", "kind": "Secret", "name": record, "uid": uid}
    metadata = {"name": name_of(release), "ownerReferences": [owner]}
    secret = {"metadata": metadata, "type": _TYPE, "stringData": {"version": VERSION, "failures": text}}
    try:
        api.request("POST", folder, secret, accept=METADATA)
    except KubeError as error:
        if error.status != 409:
            raise
        api.request("PUT", _path(release), secret, accept=METADATA)


def delete(api: Api, release: ReleaseId) -> None:
    try:
        api.request("DELETE", _path(release))
    except KubeError as error:
        if error.status != 404:
            raise


def name_of(release: ReleaseId) -> str:
    return f"{marks.EVIDENCE}{release[1]}"


def _path(release: ReleaseId) -> str:
    return f"/api/v1/namespaces/{release[0]}/secrets/{name_of(release)}"
