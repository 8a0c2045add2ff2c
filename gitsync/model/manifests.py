"""The objects that a release is made of: their identity, their marks, and which are hooks. Pure."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias, TypeVar

from gitsync.base.messages import KUSTOMIZE_HASH
from gitsync.model import marks

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]
IsNamespaced: TypeAlias = Callable[[str, str], bool | None]  # by apiVersion and kind; None if not known

RBAC_GROUP = "rbac.authorization.k8s.io"
_KUSTOMIZE_HASH = re.compile(f"(?<=-){KUSTOMIZE_HASH}$")
# The labels or annotations by which each tool is told not to delete an object, with their values in lower case.
_KEEP_MARKS = {
    marks.HELM_POLICY: {"keep"},
    "kustomize.toolkit.fluxcd.io/prune": {"disabled"},
    "kustomize.toolkit.fluxcd.io/reconcile": {"disabled"},
    "kustomize.toolkit.fluxcd.io/ssa": {"ignore"},
    "argocd.argoproj.io/sync-options": {"prune=false", "delete=false", "prune=confirm", "delete=confirm"},
    "kapp.k14s.io/delete-strategy": {"orphan"},
}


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

    @property
    def is_secret(self) -> bool:
        return (self.group, self.kind) == ("", "Secret")

    @property
    def is_stateful_set(self) -> bool:
        return (self.group, self.kind) == ("apps", "StatefulSet")

    @property
    def has_webhooks(self) -> bool:
        return self.group == "admissionregistration.k8s.io" and self.kind.endswith("WebhookConfiguration")

    @property
    def is_custom(self) -> bool:
        return "." in self.group and not self.group.endswith(".k8s.io")

    @property
    def holds_others(self) -> bool:
        return self.is_namespace or self.is_crd

    @property
    def runs_once(self) -> bool:
        return (self.group, self.kind) in (("batch", "Job"), ("", "Pod"))

    @property
    def shown_name(self) -> str:
        """The name, with * for the hash of a Secret's data that Kustomize ends it with."""
        return without_kustomize_hash(self.name) if self.is_secret else self.name

    def seen_from(self, namespace: str) -> str:
        """Kind/name in that namespace or in none, and Kind/namespace/name in any other."""
        return str(self) if self.namespace in ("", namespace) else f"{self.kind}/{self.namespace}/{self.shown_name}"

    def __str__(self) -> str:
        return f"{self.kind}/{self.shown_name}"


Objects: TypeAlias = dict[Ref, Json]


@dataclass(frozen=True, slots=True)
class Rendered:
    objects: Objects = field(default_factory=dict)
    hooks: Objects = field(default_factory=dict)
    crds: Objects = field(default_factory=dict)  # from crds/
    kept: frozenset[Ref] = frozenset()  # objects that their manifest asks an uninstall to leave
    # For each hook: on which of install, upgrade, rollback, delete and test it runs,
    runs_on: dict[Ref, frozenset[str]] = field(default_factory=dict)
    # and on which of them helm deletes it before it makes it again.
    replaced_on: dict[Ref, frozenset[str]] = field(default_factory=dict)
    skipped: frozenset[Ref] = frozenset()  # hooks of Argo CD's that never run; one that is live is left as it is
    warnings: tuple[str, ...] = ()  # helm's, as it rendered this; they may quote values
    remarks: tuple[str, ...] = ()  # gitsync's own warnings
    may_differ: str | None = None  # why the real render may differ from this one
    text: str = field(default="", compare=False, repr=False)  # only of a fresh render

    @property
    def everything(self) -> Objects:
        return self.crds | self.objects | self.hooks

    def hooks_on(self, *verbs: str) -> Objects:
        return {ref: self.hooks[ref] for ref, on in self.runs_on.items() if on.intersection(verbs)}

    def hooks_before(self, verb: str) -> list[Ref]:
        return [ref for ref, hook in self.hooks.items() if is_hook(hook, f"pre-{verb}")]

    def hooks_after(self, verb: str) -> list[Ref]:
        hooks = self.hooks_on(verb).items()  # an item of a list does not say when it runs
        return [ref for ref, hook in hooks if is_hook(hook, f"post-{verb}") or not is_hook(hook)]

    def lasting_hooks(self, *verbs: str) -> frozenset[Ref]:
        """Those that stay in the cluster once they have run, as an object does."""
        hooks = self.hooks_on(*verbs).items()
        return frozenset(ref for ref, hook in hooks if not (ref.runs_once or is_transient_hook(hook)))

    def hooks_replaced_on(self, *verbs: str) -> Objects:
        return {ref: self.hooks[ref] for ref, on in self.replaced_on.items() if on.intersection(verbs)}


class HookRun(NamedTuple):
    """How a hook fared the last time that a revision ran it."""

    ref: Ref
    events: frozenset[str]
    started: bool
    passed: bool


def mapping_at(obj: Json, *path: str) -> Json:
    """The mapping at a path; an empty one if there is none. A manifest that no server has seen can hold anything."""
    for name in path:
        obj = found if isinstance(found := obj.get(name), dict) else {}
    return obj


def list_at(obj: Json, name: str, of: type[T]) -> list[T]:
    """The items of one type in a field's list."""
    return [item for item in found if isinstance(item, of)] if isinstance(found := obj.get(name), list) else []


def annotations(obj: Json) -> Json:
    return mapping_at(obj, "metadata", "annotations")


def holder(live: Json) -> tuple[str, str] | None:
    """The namespace and name of the release that Helm's own marks give the object to."""
    notes = annotations(live)
    return (notes.get(marks.HELM_NAMESPACE, ""), notes[marks.HELM_NAME]) if marks.HELM_NAME in notes else None


def with_helms_marks(obj: Json, release: tuple[str, str]) -> Json:
    """The object as helm applies it for this release."""
    labels = obj["metadata"].get("labels") or {}
    if isinstance(labels, dict):  # of anything else, the server says what is wrong
        labels = labels | {marks.MANAGED_BY: "Helm"}
    ours = {marks.HELM_NAMESPACE: release[0], marks.HELM_NAME: release[1]}
    return annotated(obj | {"metadata": obj["metadata"] | {"labels": labels}}, ours)


def with_marks(obj: Json, release: tuple[str, str], owner: str) -> Json:
    """The object with Helm's marks and gitsync's. gitsync's is never applied as helm, whose next apply drops it."""
    return annotated(with_helms_marks(obj, release), {marks.OWNER: owner})


def annotated(obj: Json, more: Json) -> Json:
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations(obj) | more}}


def seconds(timestamp: str | None) -> float | None:
    """One of the server's timestamps as a Unix time."""
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def is_hook(obj: Json, event: str | None = None) -> bool:
    return marks.HELM_HOOK in annotations(obj) and (event is None or event in words_in(obj, marks.HELM_HOOK))


def is_transient_hook(hook: Json) -> bool:
    """Whether helm deletes it once it has passed."""
    return marks.HELM_HOOK_POLICY in annotations(hook) and "hook-succeeded" in words_in(hook, marks.HELM_HOOK_POLICY)


def is_kept_live(live: Json) -> bool:
    """Whether it has the mark by which Helm, Flux, Argo CD or kapp is told not to delete it."""
    labels = live["metadata"].get("labels")
    for notes in (annotations(live), labels if isinstance(labels, dict) else {}):
        for name in notes.keys() & _KEEP_MARKS.keys():
            if _KEEP_MARKS[name] & {word.strip().lower() for word in str(notes[name]).split(",")}:
                return True
    return False


def crd_named(name: str) -> Ref:
    return Ref("apiextensions.k8s.io", "CustomResourceDefinition", "", name)


def stamp_of(crd: Json) -> str:
    """A short text that changes whenever its `spec` does."""
    metadata = crd["metadata"]
    return f"{str(metadata.get('uid'))[:6]}.{metadata.get('generation')}"


def served_kinds(objects: Iterable[Json]) -> set[tuple[str, str]]:
    """The API version and kind of everything that the CRDs among these objects serve."""
    crds = (obj for obj in objects if obj.get("kind") == "CustomResourceDefinition")
    return {(f"{defined_kind(crd)[0]}/{name}", defined_kind(crd)[1]) for crd in crds for name in served_versions(crd)}


def served_versions(crd: Json) -> list[str]:
    return [
        str(version.get("name")) for version in (crd.get("spec") or {}).get("versions") or () if version.get("served")
    ]


def defined_kind(crd: Json) -> tuple[str, str]:
    """The group and kind of a CRD's objects."""
    spec = crd.get("spec") or {}
    return str(spec.get("group")), str((spec.get("names") or {}).get("kind"))


def words_in(document: Json, annotation: str) -> set[str]:
    """The comma-separated words of an annotation, in lower case."""
    return {word.strip().lower() for word in str(annotations(document)[annotation]).split(",")}


def without_kustomize_hash(text: str) -> str:
    """With * for the hash of a Secret's data, if the text ends in one."""
    return _KUSTOMIZE_HASH.sub("*", text)


def name_of(obj: Json) -> str:
    """For a message."""
    metadata = obj["metadata"]
    return f"{obj['kind']}/{metadata['name']}" + (f" in {metadata['namespace']}" if "namespace" in metadata else "")
