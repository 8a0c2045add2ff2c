"""How Flux was told to apply something, as gitsync's options."""

import re
from collections.abc import Iterable, Iterator

from gitsync.base import cel
from gitsync.importers.drafts import Conversion, Draft, given
from gitsync.importers.flux.walk import Kustomization, policy
from gitsync.model.manifests import Json
from gitsync.objects.drift import path_of_pointer

_HELM_RELEASE = {
    "chart", "chartRef", "releaseName", "targetNamespace", "storageNamespace", "dependsOn", "timeout", "maxHistory",
    "suspend", "driftDetection", "install", "upgrade", "test", "valuesFrom", "values", "commonMetadata",
    "postRenderers", "healthCheckExprs",
    # These say only how the controller goes about its work.
    "interval", "persistentClient", "rollback", "uninstall", "waitStrategy", "postRenderStrategy",
}  # fmt: skip
_INSTALL_OR_UPGRADE = {
    "timeout", "remediation", "strategy", "disableWait", "disableWaitForJobs", "disableHooks", "crds", "skipCRDs",
    "createNamespace", "replace", "cleanupOnFail", "disableOpenAPIValidation", "disableTakeOwnership",
    "serverSideApply",
}  # fmt: skip
_KUSTOMIZATION = {
    "path", "sourceRef", "dependsOn", "postBuild", "patches", "images", "components", "ignoreMissingComponents",
    "targetNamespace", "namePrefix", "nameSuffix", "commonMetadata", "prune", "suspend", "timeout", "force", "wait",
    "healthChecks", "healthCheckExprs", "ignore",
    "interval", "retryInterval", "decryption", "deletionPolicy",
}  # fmt: skip
_ACCOUNT = "it is applied as a ServiceAccount, and will be with gitsync's own rights; a tenant keeps such a limit"


def of_helm_release(spec: Json, draft: Draft, conversion: Conversion) -> None:
    install, upgrade, detection = (spec.get(name) or {} for name in ("install", "upgrade", "driftDetection"))
    _leave_the_rest(spec, _HELM_RELEASE, draft, conversion)
    for name, action in (("install", install), ("upgrade", upgrade)):
        conversion.leave_unknown(draft.place, action, _INSTALL_OR_UPGRADE, f"{name}.")
    if install.get("disableHooks") or upgrade.get("disableHooks"):
        draft.missing.append(
            "it runs without hooks, and gitsync runs them; turn them off in its values, or patch them away"
        )
    test, uninstall = spec.get("test") or {}, spec.get("uninstall") or {}
    if test.get("enable") and test.get("ignoreFailures"):
        conversion.warn(draft.place, "its tests may fail, and under gitsync they may not; so they are not run")
    if (
        uninstall.get("disableHooks")
        or uninstall.get("keepHistory")
        or uninstall.get("deletionPropagation") == "orphan"
    ):
        cure = "when you remove it, see skipHooks in allowDelete, and orphan"
        conversion.warn(draft.place, f"its options for an uninstall are not carried over; {cure}")
    skips = install.get("crds") == "Skip" or install.get("skipCRDs")
    retries = (upgrade.get("remediation") or {}).get("retries")
    draft.options |= given(
        timeout=upgrade.get("timeout") or spec.get("timeout") or install.get("timeout"),
        wait=False if upgrade.get("disableWait") or install.get("disableWait") else None,
        waitForJobs=False if upgrade.get("disableWaitForJobs") or install.get("disableWaitForJobs") else None,
        health=list(health(spec, draft, conversion)),
        maxHistory=spec.get("maxHistory"),
        crds=None if upgrade.get("crds") == "CreateReplace" else "skip" if skips else "create",
        retries=retries if retries is not None and retries >= 0 else None,
        test=(test.get("enable") and not test.get("ignoreFailures")) or None,
        drift="correct" if detection.get("mode") == "enabled" else None,
        driftIgnore=list(_ignored(detection.get("ignore") or (), draft)),
        suspend=spec.get("suspend") or None,
    )


def of_kustomization(one: Kustomization, draft: Draft, conversion: Conversion) -> None:
    """For the release that has its plain objects."""
    spec, objects = one.spec, [manifest.obj for manifest in draft.objects]
    _leave_the_rest(spec, _KUSTOMIZATION, draft, conversion)
    checked = {(check["kind"], check["name"]) for check in spec.get("healthChecks") or ()}
    waits = (
        spec.get("wait")
        or (one.elsewhere and checked)
        or any((obj["kind"], obj["metadata"]["name"]) in checked for obj in objects)
    )
    left_alone = [
        obj
        for obj in objects
        if policy(obj, "reconcile") == "disabled" or policy(obj, "ssa") in ("ignore", "ifnotpresent")
    ]
    for obj in left_alone:
        what = f"{obj['kind']}/{obj['metadata']['name']}"
        conversion.warn(draft.place, f"Flux never updates {what}, and gitsync does; see in the plan what that changes")
    if (
        not spec.get("prune")
        or spec.get("deletionPolicy") == "Orphan"
        or any(policy(obj, "prune") == "disabled" and obj["kind"] != "Namespace" for obj in objects)
    ):
        cure = "the annotation helm.sh/resource-policy: keep spares an object"
        conversion.warn(draft.place, f"Flux did not prune all of it, and gitsync deletes what leaves Git; {cure}")
    forced = [f"{obj['kind']}/{obj['metadata']['name']}" for obj in objects if policy(obj, "force") == "enabled"]
    draft.options |= given(
        takeOwnership=True,
        timeout=spec.get("timeout") if waits else None,
        wait=None if waits else False,
        health=list(health(spec, draft, conversion)),
        recreate=["*"] if spec.get("force") else forced,
        drift="correct",
        driftIgnore=[
            *_ignored(spec.get("ignore") or (), draft),
            *({"kind": obj["kind"], "name": obj["metadata"]["name"]} for obj in left_alone),
        ],
        suspend=spec.get("suspend") or None,
    )


def health(spec: Json, draft: Draft, conversion: Conversion) -> Iterator[Json]:
    for rule in spec.get("healthCheckExprs") or ():
        kind = ".".join(filter(None, (rule["kind"], rule["apiVersion"].rpartition("/")[0])))
        ready = f"!({rule['inProgress']}) && ({rule['current']})" if rule.get("inProgress") else rule["current"]
        try:
            yield given(kind=kind, ready=cel.checked(ready), failed=rule.get("failed") and cel.checked(rule["failed"]))
        except ValueError as error:
            conversion.leave(draft.place, f"its health check of {kind} is left out: {error}")


def common_metadata(spec: Json) -> list[Json]:
    metadata = given(**(spec.get("commonMetadata") or {}))
    return [{"target": {"kind": ".*"}, "patch": {"metadata": metadata}}] if metadata else []


def _ignored(rules: Iterable[Json], draft: Draft) -> Iterator[Json]:
    """A rule that cannot be said alike suspends the release, whose drift repair would overwrite too much."""
    for rule in rules:
        target, paths = rule.get("target") or {}, list(filter(None, map(path_of_pointer, rule["paths"])))
        kinds, names = (_as_globs(target.get(part) or "") for part in ("kind", "name"))
        by_more = target.get("labelSelector") or target.get("annotationSelector")
        if by_more or not (kinds and names) or target.get("namespace", draft.namespace) != draft.namespace:
            draft.missing.append("it ignores drift by a target that driftIgnore cannot say; list kinds and names there")
        else:
            yield from (given(kind=kind, name=name, paths=paths) for kind in kinds for name in names)


def _as_globs(pattern: str) -> list[str]:
    """The globs that together match what a regular expression does, if it is that simple."""
    choices = re.sub(r"^\^?\(?|\)?\$?$", "", pattern).replace(".*", "*").replace("\\.", ".").split("|")
    return choices if all(re.fullmatch(r"[-\w.*:]*", choice) for choice in choices) else []


def _leave_the_rest(spec: Json, known: set[str], draft: Draft, conversion: Conversion) -> None:
    if spec.get("serviceAccountName"):
        conversion.leave(draft.place, _ACCOUNT)
    conversion.leave_unknown(draft.place, spec, known | {"serviceAccountName"})
