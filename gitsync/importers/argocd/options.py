"""How Argo CD was told to sync an Application, as gitsync's options."""

import json
import re
from collections.abc import Iterator

from gitsync.importers.argocd import known_fields
from gitsync.importers.drafts import KEEPING_ALL, Conversion, Draft, Manifest, given
from gitsync.model.manifests import Json, annotations, mapping_at
from gitsync.objects import diff
from gitsync.objects.drift import path_of_pointer
from gitsync.objects.other_tools import is_automated

_WHAT_GUARDS = "protect in fleet.yaml makes deleting more kinds need approval"
_JQ_STEP = re.compile(
    r"""[\s|?]*(?: \.(?P<word>\w+) | \.?\[(?P<key>"[^"]*")\] | \.(?P<quoted>"[^"]*")
                 | \.?\[\d*\] (?:[\s|?]*select\(\s*\.(?P<by>name)\s*==\s*"(?P<is>[^"]*)"\s*\))? )[\s?]*""",
    re.VERBOSE,
)


def add_options(draft: Draft, app: Json, conversion: Conversion) -> None:
    policy = mapping_at(app, "spec", "syncPolicy")
    automated = mapping_at(policy, "automated") if is_automated(policy) else {}
    switches = dict(str(switch).partition("=")[::2] for switch in policy.get("syncOptions") or ())
    known_fields.SYNC_OPTIONS.check(switches, draft, conversion, "syncOptions.")
    if not is_automated(policy):
        cure = "a wave with approve: true waits for a person"
        conversion.warn(draft.place, f"it was synced by hand, and gitsync applies each push; {cure}")
    elif not automated.get("prune") and switches.get("Prune") != "false":
        conversion.warn(draft.place, f"it did not prune by itself, and gitsync deletes what leaves Git; {_WHAT_GUARDS}")
    for name in (name for name in ("Prune", "Delete") if switches.get(name) == "confirm"):
        draft.missing.append(f"the sync option {name}=confirm has no counterpart; {_WHAT_GUARDS}")
    draft.patches += [KEEPING_ALL] if switches.get("Prune") == "false" else []
    draft.is_orphaned = switches.get("Delete") == "false"
    limit = mapping_at(policy, "retry").get("limit")
    draft.options |= given(
        takeOwnership=True,
        createNamespace=False if switches.get("CreateNamespace") == "false" else None,
        retries=limit if limit and limit > 0 else None,
        recreate=["*"] if switches.get("Force") == "true" else None,
        drift="correct" if automated.get("selfHeal") else None,
        driftIgnore=list(_ignored(draft, app, switches.get("RespectIgnoreDifferences") == "true", conversion)),
        suspend=annotations(app).get("argocd.argoproj.io/skip-reconcile") == "true" or None,
    )


def add_the_namespace(draft: Draft, app: Json) -> None:
    """Adds the Namespace to the release's objects, if Argo CD manages its labels and annotations."""
    policy = mapping_at(app, "spec", "syncPolicy")
    metadata = given(**mapping_at(policy, "managedNamespaceMetadata"))
    if metadata and "CreateNamespace=true" in (policy.get("syncOptions") or ()):
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": draft.namespace, **metadata}}
        draft.objects.append(Manifest("namespace.yaml", namespace))


def _ignored(draft: Draft, app: Json, keep: bool, conversion: Conversion) -> Iterator[Json]:
    for rule in app["spec"].get("ignoreDifferences") or ():
        paths = [
            *map(path_of_pointer, rule.get("jsonPointers") or ()),
            *map(_of_jq, rule.get("jqPathExpressions") or ()),
        ]
        which = given(kind=rule.get("kind"), name=rule.get("name"))
        if all(paths) and not rule.get("managedFieldsManagers"):
            yield from [which | given(paths=paths, keep=keep or None)] if paths else []
            continue
        what = (
            f"ignoreDifferences of {rule.get('kind')} has managedFieldsManagers, or jqPathExpressions that are no paths"
        )
        if keep:
            draft.missing.append(f"{what}; list the paths under driftIgnore, with keep: true")
        else:
            conversion.warn(draft.place, f"{what}, so all drift of those objects is ignored; add paths to driftIgnore")
            yield which


def _of_jq(expression: str) -> str | None:
    """A jq expression as a path of driftIgnore. None unless it only walks down."""
    path, position = "", 0
    while position < len(expression):
        if not (step := _JQ_STEP.match(expression, position)):
            return None
        if key := step["word"] or json.loads(step["key"] or step["quoted"] or '""'):
            path = diff.child(path, key)
        else:
            path += f"[{step['by']}={step['is']}]" if step["by"] else "[*]"
        position = step.end()
    return path
