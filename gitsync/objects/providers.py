"""Finds, among a release's objects, those that bring a kind or serve a webhook for the others. Pure."""

from collections.abc import Callable, Iterator

from gitsync.model import manifests
from gitsync.model.manifests import RBAC_GROUP, Json, Objects, Ref, list_at, mapping_at
from gitsync.objects import kinds

_MAY_MAKE_CRDS = (
    ("apiGroups", {"*", "apiextensions.k8s.io"}),
    ("resources", {"*", "customresourcedefinitions"}),
    ("verbs", {"*", "create"}),
)


def defines(objects: Objects, api_version: str, kind: str) -> bool:
    """Whether one of them is the CRD or the APIService of this kind."""
    group, _, version = api_version.rpartition("/")
    api_service = Ref("apiregistration.k8s.io", "APIService", "", f"{version}.{group}")
    return api_service in objects or (api_version, kind) in manifests.served_kinds(objects.values())


def maker_of_kinds(objects: Objects) -> Ref | None:
    """A workload among them that may make CRDs once it runs, since the others give out the right to that."""
    has_the_right = any(_grants_making_crds(ref, obj, objects) for ref, obj in objects.items())
    return next((ref for ref in objects if has_the_right and kinds.runs_code(ref)), None)


def may_bring(objects: Objects, wanted: Ref, is_served: Callable[[Ref, Json], bool]) -> Ref | None:
    """An object whose pods, or whose operator, may make the CRD for `wanted`.

    An operator does that for a Subscription or a ConstraintTemplate, but hardly for a well-known kind.
    """
    if "." not in wanted.group:
        return None
    of_operators = (ref for ref in objects if not (kinds.is_built_in(ref) or kinds.holds_no_data(ref)))
    others = (ref for ref in of_operators if ref.group != wanted.group and not kinds.holds_no_data(wanted))
    return maker_of_kinds(objects) or next((ref for ref in others if is_served(ref, objects[ref])), None)


def webhook_servers(objects: Objects) -> dict[str, tuple[Ref, ...]]:
    """For each API group that a webhook of theirs names, the workloads behind it. A wildcard is under "*"."""
    found: dict[str, dict[Ref, None]] = {}
    for group, service in (pair for ref, obj in objects.items() for pair in _called_for(ref, obj)):
        if behind := dict.fromkeys(_behind(service, objects)):
            found.setdefault(group, {}).update(behind)
    return {group: tuple(servers) for group, servers in found.items()}


def _grants_making_crds(ref: Ref, obj: Json, objects: Objects) -> bool:
    if (ref.group, ref.kind) != (RBAC_GROUP, "ClusterRoleBinding"):
        return False
    name = str(mapping_at(obj, "roleRef").get("name"))
    role = objects.get(Ref(RBAC_GROUP, "ClusterRole", "", name))
    if not role or role.get("aggregationRule"):  # its rules are elsewhere
        return not (name.startswith("system:") or name in ("view", "edit", "admin"))
    rules = list_at(role, "rules", dict)
    return any(all(words.intersection(list_at(rule, field, str)) for field, words in _MAY_MAKE_CRDS) for rule in rules)


def _called_for(ref: Ref, obj: Json) -> Iterator[tuple[str, Json]]:
    """Each API group for which the object has the server call a Service, with that Service."""
    if ref.has_webhooks:
        for webhook in list_at(obj, "webhooks", dict):
            groups = (group for rule in list_at(webhook, "rules", dict) for group in list_at(rule, "apiGroups", str))
            yield from ((group, mapping_at(webhook, "clientConfig", "service")) for group in groups)
    elif ref.is_crd:
        conversion = mapping_at(obj, "spec", "conversion", "webhook")
        yield manifests.defined_kind(obj)[0], mapping_at(conversion, "clientConfig", "service")
    elif ref.kind == "APIService":
        yield ref.name.partition(".")[2], mapping_at(obj, "spec", "service")


def _behind(service: Json, objects: Objects) -> Iterator[Ref]:
    named = Ref("", "Service", str(service.get("namespace")), str(service.get("name")))
    selector = mapping_at(objects.get(named, {}), "spec", "selector")
    for ref, obj in objects.items() if selector else ():
        labels = mapping_at(obj, "spec", "template", "metadata", "labels")
        if kinds.is_workload(ref) and ref.namespace == named.namespace and selector.items() <= labels.items():
            yield ref
