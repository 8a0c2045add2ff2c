"""The objects that a release is made of, parsed from Helm's manifests. Pure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from gitsync.base import goyaml
from gitsync.base.errors import FileError, GitsyncError
from gitsync.objects import marks

Json: TypeAlias = dict[str, Any]
IsNamespaced: TypeAlias = Callable[[str, str], bool | None]  # by apiVersion and kind; None if not known

_PROTECTED = {
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
}
# For when there is no cluster to ask.
_CLUSTER_SCOPED = {
    "APIService", "CSIDriver", "ClusterRole", "ClusterRoleBinding", "CustomResourceDefinition", "FlowSchema",
    "IngressClass", "MutatingWebhookConfiguration", "Namespace", "PersistentVolume", "PriorityClass",
    "PriorityLevelConfiguration", "RuntimeClass", "StorageClass", "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration",
}  # fmt: skip


class Ref(NamedTuple):
    """An object's identity, which its API version is no part of."""

    group: str
    kind: str
    namespace: str
    name: str

    @property
    def protected(self) -> bool:
        """Deleting it loses data, or all that lives in it."""
        return (self.group, self.kind) in _PROTECTED

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


Objects: TypeAlias = dict[Ref, Json]


@dataclass(frozen=True, slots=True)
class Rendered:
    objects: Objects = field(default_factory=dict)
    hooks: Objects = field(default_factory=dict)
    crds: Objects = field(default_factory=dict)  # from crds/


def annotations(obj: Json) -> Json:
    found = (obj.get("metadata") or {}).get("annotations")
    return found if isinstance(found, dict) else {}


def is_kept(obj: Json) -> bool:
    return annotations(obj).get(marks.HELM_POLICY) == "keep"


def parse(manifest: str, namespace: str, is_namespaced: IsNamespaced = lambda *_: None) -> Objects:
    try:
        documents = [goyaml.typed(node) for node in goyaml.parse(manifest, 20 * goyaml.MAX_NODES)]
    except FileError as error:  # its message could quote a secret
        raise GitsyncError(f"line {error.line} of the rendered chart is not valid YAML; fix the chart") from None
    objects = {}
    for obj in _flattened(documents):
        version, kind, metadata = str(obj.get("apiVersion", "")), str(obj["kind"]), obj["metadata"]
        namespaced = is_namespaced(version, kind)
        if namespaced is None:
            namespaced = kind not in _CLUSTER_SCOPED
        home = str(metadata.get("namespace") or namespace) if namespaced else ""
        name = str(metadata.get("name") or metadata.get("generateName") or "")
        objects[Ref(version.rpartition("/")[0], kind, home, name)] = obj
    return objects


def _flattened(documents: list[Any]) -> Iterator[Json]:
    for document in documents:
        if not isinstance(document, dict):
            continue
        if isinstance(document.get("items"), list):
            yield from _flattened(document["items"])
        elif document.get("kind") and isinstance(document.get("metadata"), dict):
            yield document


def of_release(release: Json, namespace: str, is_namespaced: IsNamespaced) -> Rendered:
    """From a record's payload, or a dry run's output."""
    hooks = "\n---\n".join(hook["manifest"] for hook in release.get("hooks") or ())
    return Rendered(
        parse(release.get("manifest") or "", namespace, is_namespaced), parse(hooks, namespace, is_namespaced)
    )


def of_template(objects: Objects) -> Rendered:
    """From `helm template`, which prints hooks among the rest."""
    hooks = {ref: obj for ref, obj in objects.items() if marks.HELM_HOOK in annotations(obj)}
    return Rendered({ref: obj for ref, obj in objects.items() if ref not in hooks}, hooks)


def protected_hooks(rendered: Rendered, verb: str) -> Objects:
    """Those that helm would delete, to run them again, on an install, upgrade, rollback or delete. It spares CRDs."""
    return {
        ref: hook
        for ref, hook in rendered.hooks.items()
        if ref.protected and not ref.group and f"-{verb}" in str(annotations(hook).get(marks.HELM_HOOK))
    }
