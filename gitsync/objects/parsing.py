"""Reads objects from the text of manifests, as Helm and Kubernetes do, and edits that text. Pure."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gitsync.base import goyaml, yamltext
from gitsync.base.errors import FileError, InputError
from gitsync.model import marks
from gitsync.model.manifests import (
    HookRun,
    IsNamespaced,
    Json,
    Objects,
    Ref,
    Rendered,
    annotations,
    defined_kind,
    is_hook,
    words_in,
)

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
_ORDER = (
    "PriorityClass", "Namespace", "NetworkPolicy", "ResourceQuota", "LimitRange", "PodDisruptionBudget",
    "ServiceAccount", "Secret", "ConfigMap", "StorageClass", "PersistentVolume", "PersistentVolumeClaim",
    "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "Service", "DaemonSet",
    "Pod", "ReplicationController", "ReplicaSet", "Deployment", "HorizontalPodAutoscaler", "StatefulSet", "Job",
    "CronJob", "IngressClass", "Ingress", "APIService", "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
)  # fmt: skip


def parse(manifest: str, namespace: str, is_namespaced: IsNamespaced = lambda *_: None) -> Objects:
    """Every object in the text, hook or not."""
    return _sorted_out(documents(manifest), [], namespace, is_namespaced).objects


def of_render(text: str, namespace: str, is_namespaced: IsNamespaced = lambda *_: None) -> Rendered:
    """Reads what `helm template` prints or a post-renderer gets, in which hooks stand among the rest.

    Only a whole document is a hook, never an item of a list. One with an event that helm does not know is dropped.
    """
    found = documents(text)
    plain = [document for document in found if not is_hook(document)]
    hooks = [d for d in found if is_hook(d) and words_in(d, marks.HELM_HOOK) <= _HOOK_EVENTS]
    return _sorted_out(plain, hooks, namespace, is_namespaced)


def of_release(release: Json, namespace: str, is_namespaced: IsNamespaced) -> Rendered:
    """Reads a record's payload, or a dry run's output."""
    hooks = [document for hook in release.get("hooks") or () for document in documents(hook["manifest"])]
    return _sorted_out(documents(release.get("manifest") or ""), hooks, namespace, is_namespaced)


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


def _as_text(obj: Json, source: str) -> str:
    return (source or "# Source: gitsync\n") + yamltext.dump(obj)


def documents(text: str) -> list[Json]:
    """Splits the text first, and reads only as far as the first document of each part, as Helm does."""
    found: list[Any] = []
    for part in SEPARATOR.split(text):
        try:
            found += map(goyaml.typed, goyaml.parse(part, goyaml.MAX_MANIFEST_NODES, only_first=True))
        except FileError as error:  # its message could quote a secret
            source = re.search(r"^# Source: (\S+)", part, re.MULTILINE)
            what = f"what {source[1] if source else 'the chart'} renders"
            raise InputError(f"line {error.line} of {what} is not valid YAML; fix the chart") from None
    return [document for document in found if isinstance(document, dict)]


def objects_in(text: str) -> list[Json]:
    """As they are written, and a hook that has only `generateName` with a name."""
    found = (obj for document in documents(text) for obj in _items(document))
    return [with_a_name(ref_of(obj, "", lambda *_: None), obj) for obj in found]


def with_scopes_of(objects: Iterable[Json], in_cluster: IsNamespaced) -> IsNamespaced:
    """Extends `in_cluster` with the kinds that the CRDs among these objects define."""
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
            if marks.HELM_POLICY in annotations(document) or annotations(obj).get(marks.HELM_POLICY) == "keep":
                kept.add(ref)
    for document in hooks:
        for obj in _items(document):
            hook_objects[ref := ref_of(obj, namespace, scope)] = obj
            events = words_in(document, marks.HELM_HOOK)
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
    deletes_first = by_default or "before-hook-creation" in words_in(hook, marks.HELM_HOOK_POLICY)
    return deletes_first and hook.get("kind") != "CustomResourceDefinition"


def install_rank(kind: str) -> int:
    """A kind's place in Helm's order of install. One that Helm does not know comes last."""
    return _ORDER.index(kind) if kind in _ORDER else len(_ORDER)


def with_a_name(ref: Ref, obj: Json) -> Json:
    """Names a hook that has only `generateName`, since server-side apply takes no object without a name.

    gitsync deletes a hook's last run, so one name will do.
    """
    if obj["metadata"].get("name") or not (ref.name and is_hook(obj)):
        return obj
    return obj | {"metadata": obj["metadata"] | {"name": f"{ref.name}hook"}}
