"""Lists the objects that may depend on others. Kubernetes has no index from an owner to what it owns."""

from collections.abc import Callable, Collection
from urllib.parse import quote

from gitsync.base.threads import side_by_side
from gitsync.kube.api import METADATA_LIST, Api, KubeError
from gitsync.kube.discovery import Discovery, root
from gitsync.model.manifests import Json, Ref
from gitsync.objects.dependents import Surroundings

Kind = tuple[str, str]  # its group and its name


def read(api: Api, namespaces: Collection[str], matters: Callable[[Ref], bool]) -> Surroundings:
    """The objects of each kind that `matters`, and of the kinds of their owners, and of those owners' owners.

    The namespace "" stands for the whole cluster.
    """
    is_everywhere = "" in namespaces
    served = {
        (version.rpartition("/")[0], resource["responseKind"]["kind"]): (version, resource["resource"])
        for version, resource in Discovery(api).everything(preferred_only=True)
        if {"list", "delete"} <= set(resource.get("verbs", ())) and resource["resource"] != "events"
        if is_everywhere or resource.get("scope") == "Namespaced"
    }
    scopes = [""] if is_everywhere else [f"/namespaces/{quote(name, safe='')}" for name in sorted(namespaces)]
    objects: dict[Ref, Json] = {}
    forbidden, failures = set(), {}

    def list_one(which: tuple[Kind, str]) -> None:
        (kind, scope), (version, resource) = which, served[which[0]]
        try:
            items = api.list(f"{root(version)}{scope}/{resource}", "", METADATA_LIST)[0]
        except KubeError as error:
            if error.status == 403:
                forbidden.add(kind[1])
            elif error.status not in (404, 405):  # its CRD has just gone, or is going
                failures[kind[1]] = str(error)
            return
        for metadata in (item["metadata"] for item in items):
            objects[Ref(*kind, metadata.get("namespace", ""), metadata["name"])] = {
                "apiVersion": version,
                "metadata": metadata,
            }

    listed: set[Kind] = set()
    due = {kind for kind in served if matters(Ref(*kind, "", ""))}
    while due:
        side_by_side(list_one, [(kind, scope) for kind in sorted(due) for scope in scopes])
        listed |= due
        owners = (owner for obj in objects.values() for owner in obj["metadata"].get("ownerReferences") or ())
        due = {(owner["apiVersion"].rpartition("/")[0], owner["kind"]) for owner in owners} & served.keys() - listed
    crd_names = {kind: f"{resource}.{kind[0]}" for kind, (_, resource) in served.items()}
    return Surroundings(objects, crd_names, tuple(sorted(forbidden)), failures)
