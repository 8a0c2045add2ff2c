"""The objects that a release is made of, read from its manifests as Helm and Kubernetes read them. Pure."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from gitsync.base import goyaml, yamltext
from gitsync.base.errors import FileError, GitsyncError
from gitsync.objects import marks

Json: TypeAlias = dict[str, Any]
IsNamespaced: TypeAlias = Callable[[str, str], bool | None]  # by apiVersion and kind; None if not known

_HOOK_EVENTS = {f"{when}-{verb}" for when in ("pre", "post") for verb in ("install", "upgrade", "rollback", "delete")}
_HOOK_EVENTS |= {"test", "test-success"}
SEPARATOR = re.compile(r"^---(?=\s|\Z)", re.MULTILINE)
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

    @property
    def is_secret(self) -> bool:
        return (self.group, self.kind) == ("", "Secret")

    @property
    def is_stateful_set(self) -> bool:
        return (self.group, self.kind) == ("apps", "StatefulSet")

    @property
    def is_custom(self) -> bool:
        return "." in self.group and not self.group.endswith(".k8s.io")

    @property
    def runs_once(self) -> bool:
        return (self.group, self.kind) in (("batch", "Job"), ("", "Pod"))

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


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
    warnings: tuple[str, ...] = ()  # helm's, as it rendered this; they may quote values
    doubts: tuple[str, ...] = ()  # gitsync's own warnings
    weaker: str | None = None  # why the real render may differ from this one
    text: str = field(default="", compare=False, repr=False)  # only of a fresh render

    def hooks_on(self, *verbs: str) -> Objects:
        return {ref: self.hooks[ref] for ref, on in self.runs_on.items() if on.intersection(verbs)}

    def hooks_before(self, verb: str) -> list[Ref]:
        return [ref for ref, hook in self.hooks.items() if is_hook(hook, f"pre-{verb}")]

    def has_hook_after(self, verb: str) -> bool:
        hooks = self.hooks_on(verb).values()  # an item of a list does not say when it runs
        return any(is_hook(hook, f"post-{verb}") or not is_hook(hook) for hook in hooks)

    def hooks_replaced_on(self, *verbs: str) -> Objects:
        return {ref: self.hooks[ref] for ref, on in self.replaced_on.items() if on.intersection(verbs)}


class HookRun(NamedTuple):
    """How a hook fared the last time that a revision ran it."""

    ref: Ref
    events: frozenset[str]
    started: bool
    passed: bool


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
    return annotated(obj | {"metadata": obj["metadata"] | {"labels": labels}}, ours)


def with_marks_of(obj: Json, other: Json) -> Json:
    """The object with the marks that another has. A manifest may set them too, and then stop."""
    metadata = dict(obj["metadata"])
    for where, names in (("labels", [marks.MANAGED_BY]), ("annotations", [marks.HELM_NAME, marks.HELM_NAMESPACE])):
        if found := {name: text for name, text in (other["metadata"].get(where) or {}).items() if name in names}:
            metadata[where] = (metadata.get(where) or {}) | found
    return obj | {"metadata": metadata}


def annotated(obj: Json, more: Json) -> Json:
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations(obj) | more}}


def seconds(timestamp: str | None) -> float | None:
    """One of the server's timestamps as a Unix time."""
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def is_hook(obj: Json, event: str | None = None) -> bool:
    return marks.HELM_HOOK in annotations(obj) and (event is None or event in _words(obj, marks.HELM_HOOK))


def is_transient_hook(hook: Json) -> bool:
    """Whether helm deletes it once it has passed."""
    return marks.HELM_HOOK_POLICY in annotations(hook) and "hook-succeeded" in _words(hook, marks.HELM_HOOK_POLICY)


def is_kept_live(live: Json) -> bool:
    """Whether an upgrade or a rollback leaves the object. They look at the live one, and only for this very word."""
    return annotations(live).get(marks.HELM_POLICY) == "keep"


def served_kinds(objects: Objects) -> set[tuple[str, str]]:
    """The API version and kind of each that the CRDs among these objects bring."""
    return {
        (f"{defined_kind(crd)[0]}/{version.get('name')}", defined_kind(crd)[1])
        for ref, crd in objects.items()
        if ref.is_crd
        for version in (crd.get("spec") or {}).get("versions") or ()
        if version.get("served")
    }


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
    plain = [document for document in documents if not is_hook(document)]
    hooks = [d for d in documents if is_hook(d) and _words(d, marks.HELM_HOOK) <= _HOOK_EVENTS]
    return _sorted_out(plain, hooks, namespace, is_namespaced)


def of_release(release: Json, namespace: str, is_namespaced: IsNamespaced) -> Rendered:
    """Reads a record's payload, or a dry run's output."""
    hooks = [document for hook in release.get("hooks") or () for document in _documents(hook["manifest"])]
    return _sorted_out(_documents(release.get("manifest") or ""), hooks, namespace, is_namespaced)


def hook_runs(release: Json, namespace: str, is_namespaced: IsNamespaced) -> tuple[HookRun, ...]:
    """Reads from a record's payload how far its hooks came."""
    return tuple(
        HookRun(ref, frozenset(hook.get("events") or ()), started=bool(phase), passed=phase == "Succeeded")
        for hook in release.get("hooks") or ()
        for phase in [(hook.get("last_run") or {}).get("phase")]
        for ref in parse(hook["manifest"], namespace, is_namespaced)
    )


def edited(text: str, edit: Callable[[Ref, Json], Json | None], namespace: str, is_namespaced: IsNamespaced) -> str:
    """The manifest with each object as `edit` returns it, and without those for which that is None.

    A document that does not change keeps its text, and one that does keeps the comment that names its template.
    """
    parts = []
    for part in SEPARATOR.split(text):
        objects = parse(part, namespace, is_namespaced)
        results = [edit(ref, obj) for ref, obj in objects.items()]
        if all(new is old for new, old in zip(results, objects.values(), strict=True)):
            parts.append(part)
        else:
            source = "".join(re.findall(r"^# Source: .*\n", part, re.MULTILINE)[:1])
            parts += [f"\n{_as_text(obj, source)}" for obj in results if obj]
    return "---".join(parts)


def extended(text: str, objects: Iterable[Json]) -> str:
    """The manifest with more objects at its end."""
    return text + "".join(f"\n---\n{_as_text(obj)}" for obj in objects)


def _as_text(obj: Json, source: str = "") -> str:
    return (source or "# Source: gitsync\n") + yamltext.dump(obj)


def _documents(text: str) -> list[Json]:
    """Splits the text first, and reads only as far as the first document of each part, as Helm does."""
    documents: list[Any] = []
    for part in SEPARATOR.split(text):
        try:
            documents += map(goyaml.typed, goyaml.parse(part, 20 * goyaml.MAX_NODES, only_first=True))
        except FileError as error:  # its message could quote a secret
            source = re.search(r"^# Source: (\S+)", part, re.MULTILINE)
            what = f"what {source[1] if source else 'the chart'} renders"
            raise GitsyncError(f"line {error.line} of {what} is not valid YAML; fix the chart") from None
    return [document for document in documents if isinstance(document, dict)]


def with_scopes_of(objects: Iterable[Json], in_cluster: IsNamespaced) -> IsNamespaced:
    """Also knows the kinds that the CRDs among these objects are to bring."""
    crds = (obj for obj in objects if obj["kind"] == "CustomResourceDefinition")
    scopes = {defined_kind(crd): (crd.get("spec") or {}).get("scope") != "Cluster" for crd in crds}

    def is_namespaced(version: str, kind: str) -> bool | None:
        known = in_cluster(version, kind)
        return scopes.get((version.rpartition("/")[0], kind)) if known is None else known

    return is_namespaced


def ref_of(obj: Json, namespace: str, is_namespaced: IsNamespaced) -> Ref:
    version, kind, metadata = str(obj.get("apiVersion", "")), str(obj["kind"]), obj["metadata"]
    namespaced = is_namespaced(version, kind)
    has_home = kind not in _CLUSTER_SCOPED if namespaced is None else namespaced
    home = str(metadata.get("namespace") or namespace) if has_home else ""
    return Ref(version.rpartition("/")[0], kind, home, str(metadata.get("name") or metadata.get("generateName") or ""))


def _sorted_out(plain: list[Json], hooks: list[Json], namespace: str, is_namespaced: IsNamespaced) -> Rendered:
    scope = with_scopes_of((obj for document in plain + hooks for obj in _items(document)), is_namespaced)
    objects, kept, hook_objects = {}, set(), {}
    runs_on: dict[Ref, frozenset[str]] = {}
    replaced_on: dict[Ref, frozenset[str]] = {}
    for document in plain:
        for obj in _items(document):
            objects[ref := ref_of(obj, namespace, scope)] = obj
            # An uninstall leaves a document with any policy at all. It overlooks that of a list's item; we do not.
            if marks.HELM_POLICY in annotations(document) or is_kept_live(obj):
                kept.add(ref)
    for document in hooks:
        for obj in _items(document):
            hook_objects[ref := ref_of(obj, namespace, scope)] = obj
            events = _words(document, marks.HELM_HOOK)
            verbs = {"test" if event.startswith("test") else event.partition("-")[2] for event in events}
            runs_on[ref] = runs_on.get(ref, frozenset()) | verbs
            if _is_replaced(document):
                replaced_on[ref] = replaced_on.get(ref, frozenset()) | verbs
    return Rendered(objects, hook_objects, kept=frozenset(kept), runs_on=runs_on, replaced_on=replaced_on)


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
