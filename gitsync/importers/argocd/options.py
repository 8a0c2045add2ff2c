"""How Argo CD was told to sync an Application, as gitsync's options."""

from collections.abc import Iterator

from gitsync.importers.drafts import Conversion, Draft, given
from gitsync.objects.drift import path_of_pointer
from gitsync.objects.manifests import Json, annotations
from gitsync.objects.old_tools import is_automated

# These are converted, or say only how Argo CD goes about its work.
_UNDERSTOOD = {
    "CreateNamespace", "Force", "RespectIgnoreDifferences", "ServerSideApply", "Validate", "ApplyOutOfSyncOnly",
    "PruneLast", "PrunePropagationPolicy", "SkipDryRunOnMissingResource", "FailOnSharedResource",
    "ClientSideApplyMigration",
}  # fmt: skip
_WHAT_GUARDS = "protect in fleet.yaml makes deleting more kinds need approval"


def add_options(draft: Draft, app: Json, conversion: Conversion) -> None:
    policy = app["spec"].get("syncPolicy") or {}
    automated = policy.get("automated") or {}
    switches = dict(str(switch).partition("=")[::2] for switch in policy.get("syncOptions") or ())
    conversion.leave_unknown(draft.place, policy, {"automated", "syncOptions", "retry"}, "syncPolicy.")
    if not is_automated(policy):
        cure = "a wave with approve: true waits for a person"
        conversion.warn(draft.place, f"it was synced by hand, and gitsync applies each push; {cure}")
    elif not automated.get("prune"):
        conversion.warn(draft.place, f"it did not prune, and gitsync deletes what leaves Git; {_WHAT_GUARDS}")
    for name in sorted(switches.keys() - _UNDERSTOOD):
        cure = _WHAT_GUARDS if name in ("Prune", "Delete") else "see whether you can do without it"
        conversion.leave(draft.place, f"the sync option {name}={switches[name]} has no counterpart; {cure}")
    limit = (policy.get("retry") or {}).get("limit")
    draft.options |= given(
        takeOwnership=True,
        createNamespace=False if switches.get("CreateNamespace") == "false" else None,
        retries=limit if limit and limit > 0 else None,
        recreate=["*"] if switches.get("Force") == "true" else None,
        drift="correct" if automated.get("selfHeal") else None,
        driftIgnore=list(_ignored(draft, app, switches.get("RespectIgnoreDifferences") == "true", conversion)),
        suspend=annotations(app).get("argocd.argoproj.io/skip-reconcile") == "true" or None,
    )


def _ignored(draft: Draft, app: Json, keep: bool, conversion: Conversion) -> Iterator[Json]:
    for rule in app["spec"].get("ignoreDifferences") or ():
        known = {"group", "kind", "name", "jsonPointers"}
        known |= {"namespace"} if rule.get("namespace") == draft.namespace else set()
        conversion.leave_unknown(draft.place, rule, known, "ignoreDifferences.")
        if paths := list(map(path_of_pointer, rule.get("jsonPointers") or ())):
            yield given(kind=rule.get("kind"), name=rule.get("name"), paths=paths, keep=keep or None)
