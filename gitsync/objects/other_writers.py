"""What others than helm have written to an object: which of it is theirs to keep, and which is drift. Pure."""

import base64
import contextlib
import re
from collections.abc import Iterator, Sequence

from gitsync.model import marks
from gitsync.model.manifests import Json, Ref, annotations, list_at, mapping_at, seconds
from gitsync.objects import comparison, diff, drift, field_owners, kinds
from gitsync.objects.field_owners import CRD_MANAGER, HELM, Fields

REPLICAS = "spec.replicas"
_RESTARTED_AT = 'spec.template.metadata.annotations["kubectl.kubernetes.io/restartedAt"]'
_BY_HAND = ("kubectl", "k9s", "Mozilla")  # the last is how the server names a browser
_NO_CERTIFICATE = (None, "", "Cg==")  # the last is a newline, which kubebuilder used to write
_ASKS_FOR_INJECTION = re.compile(r"/inject-.*ca")  # as the annotations of cert-manager and OpenShift do


def may_have_drifted(ref: Ref, live: Json, manifest: Json, ignored: Sequence[str]) -> bool:
    """False if a repair would surely change nothing. Only the server can tell whether it would."""

    def differs(skipped: Sequence[str]) -> bool:
        if not comparison.has_all_of(ref, live, manifest, skipped) or added_by_hand(ref, live, manifest, skipped):
            return True
        return field_owners.has_lost_fields(ref, live, drift.with_values_of(ref, manifest, {}, skipped))

    # The second costs more, and is rarely needed.
    return differs(ignored) and differs([*ignored, *left_to_controllers(ref, live, [manifest])])


def added_by_hand(ref: Ref, live: Json, manifest: Json, ignored: Sequence[str]) -> Fields:
    """What kubectl has added to its `spec`, but for a count of replicas and a restart."""
    if not (entries := _hand_edits(live)):
        return {}
    allowed = drift.with_values_of(ref, manifest, live, [*ignored, REPLICAS, _RESTARTED_AT], or_own=True)
    in_the_spec = field_owners.not_set_by(allowed, entries).get("f:spec")
    added = {"f:spec": in_the_spec} if in_the_spec else {}
    return added if field_owners.lacking(live, added) != live else {}


def last_hand_edit(live: Json) -> float:
    return max((seconds(entry.get("time")) or 0 for entry in _hand_edits(live)), default=0)


def is_a_person(manager: str | None) -> bool:
    return bool(manager and manager.startswith(_BY_HAND))


def writers_of(live: Json, paths: Sequence[str]) -> dict[str, str]:
    """The manager that has each of these paths, if that is not gitsync. Nobody has one that has been removed."""
    found: dict[str, str] = {}
    for entry in _entries(live) if paths else ():
        if entry.get("manager") not in (HELM, CRD_MANAGER) and entry.get("subresource") != "status":
            own = [one.path for one in diff.fields(live, field_owners.lacking(live, entry.get("fieldsV1") or {}))]
            found |= {path: str(entry.get("manager")) for path in paths if any(diff.overlap(path, one) for one in own)}
    return found


def is_autoscaled(live: Json) -> bool:
    """Whether its replicas were last set through the subresource that is there for autoscalers."""
    managers = (entry.get("manager") for entry in _entries(live) if entry.get("subresource") == "scale")
    return not all(map(is_a_person, managers))


def left_to_controllers(ref: Ref, live: Json, manifests: Sequence[Json]) -> list[str]:
    """The paths that an apply would reset, although none of the manifests means to. The last is the wanted one."""
    differing = [{found.path: found for found in diff.fields(live, manifest)} for manifest in manifests]
    by_path = ([one[path] for one in differing] for path in differing[-1] if all(path in one for one in differing))
    paths = [fields[0].path for fields in by_path if _is_theirs(ref, live, fields)]
    return [*paths, *_of_its_kind(ref, live, manifests)]


def _is_theirs(ref: Ref, live: Json, fields: Sequence[diff.Field]) -> bool:
    """`fields` say how one field differs from each manifest."""
    steps, in_git = fields[-1].steps, [found.after for found in fields]
    if steps[-1] == ".caBundle" and fields[-1].before:
        calls_a_service = ref.has_webhooks or ref.is_crd or ref.kind == "APIService"
        return all(one in _NO_CERTIFICATE for one in in_git) or (calls_a_service and _is_injected(live, fields))
    # The server takes a selector as one value, and Argo Rollouts adds a key to it.
    is_in_a_selector = (ref.group, ref.kind) == ("", "Service") and steps[:2] == ("spec", ".selector")
    return is_in_a_selector and all(one is None for one in in_git)


def _is_injected(live: Json, fields: Sequence[diff.Field]) -> bool:
    """A certificate in Git may be a dummy too. But one that Git changes, or that a person has changed, is meant."""
    wanted = fields[-1]
    if not _is_a_certificate(wanted.after) or any(map(_ASKS_FOR_INJECTION.search, annotations(live))):
        return True
    writer = writers_of(live, [wanted.path]).get(wanted.path)
    return bool(writer) and not is_a_person(writer) and all(found.after == wanted.after for found in fields)


def _is_a_certificate(bundle: object) -> bool:
    with contextlib.suppress(ValueError):
        return b"BEGIN CERTIFICATE" in base64.b64decode(str(bundle))
    return False


def _of_its_kind(ref: Ref, live: Json, manifests: Sequence[Json]) -> Iterator[str]:
    wanted = manifests[-1]
    if ref.kind == "ClusterRole" and wanted.get("aggregationRule"):
        yield "rules"
    if (ref.group, ref.kind) == ("", "ServiceAccount"):  # OpenShift appends to this list, which is one value
        *before, after, now = (list_at(one, "imagePullSecrets", dict) for one in (*manifests, live))
        is_appended_to = after and now != after and all(one == after for one in (*before, now[: len(after)]))
        if is_appended_to and not any(map(is_a_person, writers_of(live, ["imagePullSecrets"]).values())):
            yield "imagePullSecrets"
    *counts, count = (mapping_at(one, "spec").get("replicas") for one in manifests)
    is_helms = "f:replicas" in field_owners.owned_by_helm(_entries(live)).get("f:spec", {})
    was_in_git = is_helms or any(one is not None for one in counts)
    if is_autoscaled(live) or (count is None and was_in_git and kinds.is_workload(ref)):
        yield REPLICAS


def _hand_edits(live: Json) -> list[Json]:
    """The `managedFields` entries of people's edits. Not that of the command that made it, which has the defaults."""
    makers = ("kubectl-create", *([] if marks.LAST_APPLIED in annotations(live) else ["kubectl-client-side-apply"]))
    by_people = (
        entry for entry in _entries(live) if is_a_person(entry.get("manager")) and not entry.get("subresource")
    )
    return [entry for entry in by_people if entry["manager"] not in makers]


def _entries(live: Json) -> list[Json]:
    return list(live["metadata"].get("managedFields") or ())
