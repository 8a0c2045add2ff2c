"""What the objects on a hub say of their clusters: name, labels, variables and phase."""

import base64
import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from gitsync.base.text import as_a_name, without_credentials
from gitsync.model.hubs import Description, Discovered, HubKind, Phase
from gitsync.model.manifests import Json, annotations, list_at, mapping_at, seconds
from gitsync.model.schema import NAME_LABEL

ARGO_CD_LABEL = "argocd.argoproj.io/secret-type"
_MOST_LETTERS = 63
_NOT_TO_BE_DELETED = ("cluster.x-k8s.io/paused", "clusterctl.cluster.x-k8s.io/delete-for-move")
# kubectl, kapp, Rancher and others keep a copy of the whole object there, with its data.
_COPY_OF_THE_OBJECT = re.compile(r"last-applied|/(original|applied)$")
_CREDENTIALS = ("config", "kubeconfig")
_SECRET_PART = re.compile(r"""(?i)(?:token|password|key-?data)["']?\s*:\s*["']?([^\s"'\\]{8,})""")


def data_of(secret: Json, key: str) -> bytes:
    return base64.b64decode(mapping_at(secret, "data").get(key) or "")


def of_a_cluster(hub: str, cluster: Json) -> Discovered:
    """For Cluster API's Cluster, of v1beta1 or v1beta2."""
    status, metadata = mapping_at(cluster, "status"), cluster["metadata"]
    conditions = (one for one in list_at(status, "conditions", dict) if one.get("status") == "True")
    came_up = next((one for one in conditions if one.get("type") == "ControlPlaneInitialized"), {})
    is_up = (
        came_up
        or status.get("controlPlaneReady")
        or mapping_at(status, "initialization").get("controlPlaneInitialized")
    )
    # `clusterctl move` pauses it, and makes it on another hub with no status. Then it deletes this one.
    is_paused = mapping_at(cluster, "spec").get("paused") or any(
        mark in annotations(cluster) for mark in _NOT_TO_BE_DELETED
    )
    phase = Phase.READY if is_up or is_paused else Phase.PROVISIONING
    phase = Phase.DELETING if metadata.get("deletionTimestamp") and not is_paused else phase
    found = _discovered(hub, "cluster-api", cluster, as_a_name(metadata["name"], _MOST_LETTERS))
    came_at = max(found.came_at, seconds(came_up.get("lastTransitionTime")) or 0)
    return found.model_copy(update={"phase": phase, "came_at": came_at, "joined_at": max(found.joined_at, came_at)})


def of_a_secret(hub: str, secret: Json) -> Discovered:
    return _discovered(hub, "secret", secret, as_a_name(secret["metadata"]["name"], _MOST_LETTERS))


def of_argo_cd(hub: str, secret: Json) -> Discovered:
    """The Secret for Argo CD's own cluster adds to the hub."""
    name, server, project = (data_of(secret, key).decode(errors="replace") for key in ("name", "server", "project"))
    own = hub if is_argo_cds_own(server) else name_in_argo_cd(name, server or f"//{secret['metadata']['name']}")
    variables = {"name": name, "server": without_credentials(server), "project": project}
    return _discovered(hub, "argocd", secret, own, variables)


def is_argo_cds_own(server: str) -> bool:
    return bool(re.match(r"\w+://kubernetes\.default\b", server))


def name_in_argo_cd(name: str, server: str) -> str:
    return as_a_name(name or address_of(server), _MOST_LETTERS)


def address_of(server: str) -> str:
    """Behind a proxy such as Rancher's, only the path tells clusters apart."""
    try:
        url = urlsplit(server)
    except ValueError:  # connecting says what is wrong with it
        return server.rpartition("@")[2]
    host = url.netloc.rpartition("@")[2].removesuffix(":443")
    return host + url.path if host else ""


def _discovered(hub: str, kind: HubKind, obj: Json, name: str, more: Mapping[str, str] | None = None) -> Discovered:
    metadata = obj["metadata"]
    labels = {key: text for key, text in mapping_at(metadata, "labels").items() if key != NAME_LABEL}
    made_at, writes = seconds(metadata.get("creationTimestamp")) or 0, list(_writes_to_labels(metadata))
    return Discovered(
        name=name,
        hub=hub,
        kind=kind,
        namespace=metadata["namespace"],
        object_name=metadata["name"],
        uid=metadata["uid"],
        description=Description(labels=labels, vars={**(more or {}), **_variables(obj)}),
        came_at=made_at,
        joined_at=max([made_at, *(at for at, nothing_else in writes if nothing_else)]),
        relabelled_at=max([made_at, *(at for at, _ in writes)]),
    )


def _variables(obj: Json) -> dict[str, str]:
    held = [text for key in _CREDENTIALS for text in (mapping_at(obj, "data").get(key), _text(obj, key)) if text]
    held += [part for key in _CREDENTIALS for part in _SECRET_PART.findall(_text(obj, key))]  # a copy may be escaped
    return {
        name: text
        for name, text in annotations(obj).items()
        if not (_COPY_OF_THE_OBJECT.search(name) or any(secret in text for secret in held))
    }


def _text(secret: Json, key: str) -> str:
    return data_of(secret, key).decode(errors="replace").strip()


def _writes_to_labels(metadata: Json) -> Iterator[tuple[float, bool]]:
    """When each writer that owns a label has last changed anything, and whether it owns nothing but metadata."""
    for entry in metadata.get("managedFields") or ():
        fields = mapping_at(entry, "fieldsV1")
        if mapping_at(fields, "f:metadata", "f:labels"):
            yield seconds(entry.get("time")) or 0, fields.keys() == {"f:metadata"}
