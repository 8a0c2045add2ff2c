"""The marks that Flux and Argo CD leave on an object, and what it takes for them to let go of it. Pure."""

import contextlib
import json
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from gitsync.model import marks
from gitsync.model.manifests import Json, annotations
from gitsync.objects import diff

INSTANCE = "app.kubernetes.io/instance"  # Argo CD's label, but many charts' too
FIELD_MANAGERS = ("kustomize-controller", "argocd-controller")
_TRACKING_ID, _ARGO_INSTANCE = "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"
_FLUX = {"HelmRelease": "helm.toolkit.fluxcd.io", "Kustomization": "kustomize.toolkit.fluxcd.io"}
_MARKS = {
    "labels": (*(f"{group}/{part}" for group in _FLUX.values() for part in ("name", "namespace")), _ARGO_INSTANCE),
    "annotations": (_TRACKING_ID, "argocd.argoproj.io/installation-id"),
}
_PATHS = {diff.child(f"metadata.{where}", name) for where, names in _MARKS.items() for name in names}


class Grip(Enum):
    """Whether Flux or Argo CD still acts on an object that has its marks."""

    ACTIVE = auto()
    LET_GO = auto()  # it is there, but will neither change nor delete them
    NOT_FOUND = auto()  # it is gone, is on another cluster, or may not be read


class Manager(NamedTuple):
    """The object of another tool that manages, or has managed, one of ours."""

    group: str
    kind: str
    namespace: str | None  # an Application's is not always known
    name: str

    @property
    def is_argo_cd(self) -> bool:
        return self.kind == "Application"

    @property
    def how_to_release(self) -> str:
        if not self.is_argo_cd:
            return f"flux suspend {self.kind.lower()} {self.name} -n {self.namespace}"
        patch = """'{"metadata":{"finalizers":null},"spec":{"syncPolicy":{"automated":null}}}'"""
        application = f"applications.{self.group} {self.name} -n {self.namespace or 'argocd'}"
        return f"kubectl patch {application} --type=merge -p {patch}"

    @property
    def how_to_remove(self) -> str:
        """Once it has let go."""
        if not self.is_argo_cd:
            return "keep that suspended until you remove Flux, as docs/migrating.md says"
        return "remove that as docs/migrating.md says, since `argocd app delete` would delete the objects"

    def grip(self, own: Json) -> Grip:
        """Judges by `own`, the manager's live object. A suspended Flux object deletes nothing, even when deleted."""
        spec = own.get("spec") or {}
        if not self.is_argo_cd:
            return Grip.LET_GO if spec.get("suspend") else Grip.ACTIVE
        cascades = any(name.startswith("resources-finalizer.") for name in own["metadata"].get("finalizers") or ())
        return Grip.ACTIVE if cascades or is_automated(spec.get("syncPolicy") or {}) else Grip.LET_GO

    def __str__(self) -> str:
        tool = "Argo CD" if self.is_argo_cd else "Flux"
        return f"{tool}'s {self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}"


def manager_of(live: Json) -> Manager | None:
    labels = live["metadata"].get("labels") or {}
    for kind, group in _FLUX.items():
        if f"{group}/name" in labels:
            return Manager(group, kind, labels.get(f"{group}/namespace"), labels[f"{group}/name"])
    if not (application := application_of(live)):
        return None
    namespace, _, name = application.rpartition("_")
    return Manager("argoproj.io", "Application", namespace or None, name)


def application_of(obj: Json) -> str | None:
    labels, writers = obj["metadata"].get("labels") or {}, obj["metadata"].get("managedFields") or ()
    by_its_label = any(writer.get("manager", "").startswith("argocd") for writer in writers) and labels.get(INSTANCE)
    return (
        annotations(obj).get(_TRACKING_ID, "").partition(":")[0] or labels.get(_ARGO_INSTANCE) or by_its_label or None
    )


def flux_policy(obj: Json, name: str) -> str:
    """What an object's label or annotation tells kustomize-controller, in lower case."""
    notes = (obj["metadata"].get("labels") or {}) | annotations(obj)
    return str(notes.get(f"{_FLUX['Kustomization']}/{name}", "")).lower()


def is_automated(sync_policy: Json) -> bool:
    """Whether Argo CD syncs an Application without being asked."""
    automated = sync_policy.get("automated")
    return automated is not None and automated.get("enabled") is not False


def unmarking(live: Json) -> Json:
    """The labels and annotations to remove from an object that is taken over, as a merge patch of its metadata.

    Flux and Argo CD prune only what has their marks. kubectl's annotation would be out of date, and may hold a secret.
    """
    going = {"labels": _MARKS["labels"], "annotations": (*_MARKS["annotations"], marks.LAST_APPLIED)}
    metadata = live["metadata"]
    return {
        where: {name: None for name in names if name in (metadata.get(where) or ())} for where, names in going.items()
    }


def is_a_mark(field: diff.Field, manager: Manager | None) -> bool:
    """Whether a change only takes one of those marks off, which says nothing about the object."""
    if field.after is not None and not field.hidden:
        return False
    if manager and manager.is_argo_cd and field.path == diff.child("metadata.labels", INSTANCE):
        return bool(field.before == manager.name)
    return field.path in _PATHS or bool(
        manager and field.path == diff.child("metadata.annotations", marks.LAST_APPLIED)
    )


def last_applied(live: Json) -> Iterator[Json]:
    """What `kubectl apply`, Flux or Argo CD was last given: by the annotation, or by what it owns on the server."""
    with contextlib.suppress(ValueError, KeyError):
        last = json.loads(annotations(live)[marks.LAST_APPLIED])
        if isinstance(last, dict) and isinstance(last.get("metadata"), dict):
            yield last
    for entry in live["metadata"].get("managedFields") or ():
        is_an_apply = entry.get("operation") == "Apply" and entry.get("fieldsV1")
        if is_an_apply and entry.get("manager") in ("kubectl", *FIELD_MANAGERS):
            yield {"metadata": {}} | _managed_part(live, entry["fieldsV1"])


def _managed_part(value: Any, fields: Json) -> Any:
    if isinstance(value, dict) and fields:
        return {key: _managed_part(item, fields[f"f:{key}"]) for key, item in value.items() if f"f:{key}" in fields}
    keyed = [(json.loads(key[2:]), inner) for key, inner in fields.items() if key.startswith("k:")]
    if not (isinstance(value, list) and keyed):
        return value
    return [
        _managed_part(item, inner) | identity
        for item in value
        for identity, inner in keyed
        if all(item.get(name) == wanted for name, wanted in identity.items())
    ]
