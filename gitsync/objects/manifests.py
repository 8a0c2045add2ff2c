"""The objects that a release is made of, read from its manifests as Helm and Kubernetes read them. Pure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from gitsync.base import goyaml
from gitsync.base.errors import FileError, GitsyncError
from gitsync.objects import marks

Json: TypeAlias = dict[str, Any]
IsNamespaced: TypeAlias = Callable[[str, str], bool | None]  # by apiVersion and kind; None if not known

_HOOK_EVENTS = {f"{when}-{verb}" for when in ("pre", "post") for verb in ("install", "upgrade", "rollback", "delete")}
_HOOK_EVENTS |= {"test", "test-success"}
# For when there is no cluster to ask.
_CLUSTER_SCOPED = {
    "APIService", "CSIDriver", "ClusterRole", "ClusterRoleBinding", "CustomResourceDefinition", "FlowSchema",
    "IngressClass", "MutatingWebhookConfiguration", "Namespace", "PersistentVolume", "PriorityClass",
    "PriorityLevelConfiguration", "RuntimeClass", "StorageClass", "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration", "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding", "DeviceClass", "VolumeAttributesClass", "VolumeSnapshotClass",
}  # fmt: skip


class Ref(NamedTuple):
    """An object's identity, which its API version is no part of."""

    group: str
    kind: str
    namespace: str
    name: str

    @property
    def is_crd(self) -> bool:
        return (self.group, self.kind) == ("apiextensions.k8s.io", "CustomResourceDefinition")

    @property
    def is_namespace(self) -> bool:
        return (self.group, self.kind) == ("", "Namespace")

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


Objects: TypeAlias = dict[Ref, Json]


@dataclass(frozen=True, slots=True)
class Rendered:
    objects: Objects = field(default_factory=dict)
    hooks: Objects = field(default_factory=dict)
    crds: Objects = field(default_factory=dict)  # from crds/
    kept: frozenset[Ref] = frozenset()  # objects that their manifest asks an uninstall to leave
    # For each hook that helm deletes before it makes it again: on which of install, upgrade, rollback, delete and test.
    replaced_on: dict[Ref, frozenset[str]] = field(default_factory=dict)

    def hooks_replaced_on(self, *verbs: str) -> Objects:
        return {ref: self.hooks[ref] for ref, on in self.replaced_on.items() if on.intersection(verbs)}


def annotations(obj: Json) -> Json:
    metadata = obj.get("metadata")
    found = metadata.get("annotations") if isinstance(metadata, dict) else None
    return found if isinstance(found, dict) else {}


def holder(live: Json) -> tuple[str, str] | None:
    """The namespace and name of the release that Helm's own marks give the object to."""
    notes = annotations(live)
    return (notes.get(marks.HELM_NAMESPACE, ""), notes[marks.HELM_NAME]) if marks.HELM_NAME in notes else None


def with_marks(obj: Json, release: tuple[str, str], owner: str) -> Json:
    """The object with Helm's marks and gitsync's, as one of this release."""
    ours = {marks.HELM_NAMESPACE: release[0], marks.HELM_NAME: release[1], marks.OWNER: owner}
    labels = (obj["metadata"].get("labels") or {}) | {marks.MANAGED_BY: "Helm"}
    return obj | {"metadata": obj["metadata"] | {"labels": labels, "annotations": annotations(obj) | ours}}


def is_kept_live(live: Json) -> bool:
    """Whether an upgrade or a rollback leaves the object. They look at the live one, and only for this very word."""
    return annotations(live).get(marks.HELM_POLICY) == "keep"


def defined_kind(crd: Json) -> tuple[str, str]:
    """The group and kind of a CRD's objects."""
    spec = crd.get("spec") or {}
    return str(spec.get("group")), str((spec.get("names") or {}).get("kind"))


def parse(manifest: str, namespace: str, is_namespaced: IsNamespaced = lambda *_: None) -> Objects:
    """Every object in the text, hook or not."""
    return _sorted_out(_documents(manifest), [], namespace, is_namespaced).objects


def of_render(text: str, namespace: str, is_namespaced: IsNamespaced = lambda *_: None) -> Rendered:
    """Reads what `helm template` prints or a post-renderer gets, in which hooks stand among the rest.

    Only a whole document is a hook, never an item of a list. One with an event that helm does not know is dropped.
    """
    documents = _documents(text)
    plain = [document for document in documents if marks.HELM_HOOK not in annotations(document)]
    hooks = [d for d in documents if marks.HELM_HOOK in annotations(d) and _words(d, marks.HELM_HOOK) <= _HOOK_EVENTS]
    return _sorted_out(plain, hooks, namespace, is_namespaced)


def of_release(release: Json, namespace: str, is_namespaced: IsNamespaced) -> Rendered:
    """Reads a record's payload, or a dry run's output."""
    hooks = [document for hook in release.get("hooks") or () for document in _documents(hook["manifest"])]
    return _sorted_out(_documents(release.get("manifest") or ""), hooks, namespace, is_namespaced)


def _documents(text: str) -> list[Json]:
    try:
        documents = [goyaml.typed(node) for node in goyaml.parse(text, 20 * goyaml.MAX_NODES)]
    except FileError as error:  # its message could quote a secret
        raise GitsyncError(f"line {error.line} of the rendered chart is not valid YAML; fix the chart") from None
    return [document for document in documents if isinstance(document, dict)]


def _sorted_out(plain: list[Json], hooks: list[Json], namespace: str, is_namespaced: IsNamespaced) -> Rendered:
    crds = (obj for document in plain + hooks for obj in _items(document) if obj["kind"] == "CustomResourceDefinition")
    scopes = {defined_kind(crd): (crd.get("spec") or {}).get("scope") != "Cluster" for crd in crds}

    def ref_of(obj: Json) -> Ref:
        version, kind, metadata = str(obj.get("apiVersion", "")), str(obj["kind"]), obj["metadata"]
        group = version.rpartition("/")[0]
        namespaced = is_namespaced(version, kind)
        if namespaced is None:
            namespaced = scopes.get((group, kind), kind not in _CLUSTER_SCOPED)
        home = str(metadata.get("namespace") or namespace) if namespaced else ""
        return Ref(group, kind, home, str(metadata.get("name") or metadata.get("generateName") or ""))

    objects, kept, hook_objects, replaced_on = {}, set(), {}, dict[Ref, frozenset[str]]()
    for document in plain:
        for obj in _items(document):
            objects[ref := ref_of(obj)] = obj
            # An uninstall leaves a document with any policy at all. It overlooks that of a list's item; we do not.
            if marks.HELM_POLICY in annotations(document) or is_kept_live(obj):
                kept.add(ref)
    for document in hooks:
        for obj in _items(document):
            hook_objects[ref := ref_of(obj)] = obj
            if _is_replaced(document):
                events = _words(document, marks.HELM_HOOK)
                verbs = {"test" if event.startswith("test") else event.partition("-")[2] for event in events}
                replaced_on[ref] = replaced_on.get(ref, frozenset()) | verbs
    return Rendered(objects, hook_objects, kept=frozenset(kept), replaced_on=replaced_on)


def _items(document: Json) -> Iterator[Json]:
    """The document, or its items: to Kubernetes anything with `items` is a list."""
    if isinstance(items := document.get("items"), list):
        # The items of a ConfigMapList need not say what they are.
        implied = {"apiVersion": document.get("apiVersion"), "kind": str(document.get("kind")).removesuffix("List")}
        for item in items:
            if isinstance(item, dict):
                yield from _items(item if item.get("kind") or item.get("apiVersion") else item | implied)
    elif document.get("kind") and isinstance(document.get("metadata"), dict):
        yield document


def _is_replaced(hook: Json) -> bool:
    """Whether helm deletes an object of this hook's name that exists already. It does by default, except for CRDs."""
    by_default = marks.HELM_HOOK_POLICY not in annotations(hook)
    deletes_first = by_default or "before-hook-creation" in _words(hook, marks.HELM_HOOK_POLICY)
    return deletes_first and hook.get("kind") != "CustomResourceDefinition"


def _words(document: Json, annotation: str) -> set[str]:
    return {word.strip().lower() for word in str(annotations(document)[annotation]).split(",")}
