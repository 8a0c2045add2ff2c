"""Judges the writes that the server has refused in a dry run.

The server sees each object alone, and the cluster as it is now. So a refusal stops the step only if nothing that comes
first can lift it: another of its own objects, a hook, a rollback or a dependency. Otherwise it is a warning.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model.codes import Code
from gitsync.model.manifests import Ref
from gitsync.objects import refusals
from gitsync.objects.refusals import Ground
from gitsync.rules import gates
from gitsync.rules.changes import ChangeSet, Fate
from gitsync.rules.facts import Neighbour
from gitsync.rules.findings import Finding
from gitsync.rules.needs import ReadNeighbours
from gitsync.rules.situation import Situation

_RUN_CODE = {"Deployment", "StatefulSet", "DaemonSet", "Job", "Pod"}
_OTHER_RULES = (Ground.IMMUTABLE, Ground.IN_PLACE, Ground.NO_RIGHT)  # see `immutable` and `verification`
MISSING = (Ground.NO_KIND, Ground.NO_NAMESPACE)


def all_of(changes: ChangeSet) -> list[Finding]:
    of_objects = (change.refusal for change in changes.changes if change.refusal and change.fate is not Fate.KEPT)
    return [*of_objects, *(finding for finding in changes.findings if finding.ground)]


def would_fail(s: Situation, changes: ChangeSet, refused: Iterable[Finding], action: str) -> Iterator[Finding]:
    judged = (_judged(s, changes, refusal) for refusal in refused if refusal.ground not in _OTHER_RULES)
    found = list(dict.fromkeys(filter(None, judged)))
    if certain := [refusal for refusal, unless in found if not unless]:
        cures = "; ".join(dict.fromkeys(refusal.cure for refusal in certain if refusal.cure))
        objects = tuple(ref for refusal in certain for ref in refusal.objects)
        yield Finding.error(Code.FAILED, listing((refusal.cause for refusal in certain), 3), cures, objects=objects)
    yield from (Finding.warning(refusal.cause, f"the {action} fails unless {unless}") for refusal, unless in found)


def lifted_by_the_step(changes: ChangeSet, refusal: Finding) -> str | None:
    """Says what of the same step might make the server accept the write after all."""
    if refusal.ground is Ground.NO_CLUSTER:
        return "it renders otherwise on a cluster"
    if refusal.ground in (Ground.NO_ANSWER, Ground.EXISTS):
        return "that has changed by then"
    for ref in refusal.objects[:1] if refusal.ground in (Ground.SURROUNDINGS, Ground.INVALID) else ():
        by_surroundings = refusal.ground is Ground.SURROUNDINGS
        other = next((other for other in changes.influences if refusals.bears_on(other, ref)), None)
        if other and (by_surroundings or other.is_crd):
            return f"its change to {other} allows that"
        if (by_surroundings or ref.is_custom) and any(hook.runs_first and hook.ref != ref for hook in changes.hooks):
            return "one of its hooks changes that"
    return None


def _judged(s: Situation, changes: ChangeSet, refusal: Finding) -> tuple[Finding, str | None] | None:
    """The refusal, and what might lift it. None if something certainly will."""
    is_custom = any(ref.is_custom for ref in refusal.objects)
    if refusal.ground is Ground.NO_KIND and "." not in refusal.objects[0].group:
        return refusal, None
    if refusal.ground in MISSING and s.mode.tries_all:
        return _brought_by_a_neighbour(s, changes, refusal)
    if (unless := lifted_by_the_step(changes, refusal)) or (refusal.ground is Ground.INVALID and not is_custom):
        return refusal, unless
    if refusal.ground is Ground.CRD_TOO_LATE:
        return refusal, None
    if s.record and s.record.copy_of:
        return refusal, "the rollback changes that"
    pending = gates.pending_dependencies(s)
    return refusal, f"its dependency {pending[0].release_name} changes that" if pending else None


def _brought_by_a_neighbour(s: Situation, changes: ChangeSet, refusal: Finding) -> tuple[Finding, str | None] | None:
    """Looks for the release that brings a missing kind or namespace. Only `plan` does; the daemon just tries again."""
    others = s.need(ReadNeighbours(s.key, s.snapshot.serial, everyone=False))
    before_it = gates.all_pending_dependencies(s)
    if bringers := [other for other in others if _brings(s, other, changes, refusal)]:
        if any(other.key in before_it for other in bringers):
            return None
        return refusal, f"{bringers[0].key.release_name}, which brings that, goes first; add it to dependsOn"
    if maker := next((other for other in others if other.key in before_it and _may_make_anything(other)), None):
        return refusal, f"its dependency {maker.key.release_name} makes that once it runs"
    return replace(refusal, cause=f"{refusal.cause}, and no release brings it"), None


def _brings(s: Situation, other: Neighbour, changes: ChangeSet, refusal: Finding) -> bool:
    (ref,) = refusal.objects
    if refusal.ground is Ground.NO_KIND:
        return any((change.api_version, ref.kind) in other.brings for change in changes.changes if change.ref == ref)
    peer = s.of(other.key)
    for_its_records = other.key.namespace == ref.namespace and peer.options.create_namespace and not peer.installed
    return for_its_records or Ref("", "Namespace", "", ref.namespace) in other.rendered


def _may_make_anything(other: Neighbour) -> bool:
    has_an_operator = any(ref.is_custom or ref.kind in _RUN_CODE for ref in other.rendered | other.stored)
    return other.unrenderable or bool(other.unknown) or has_an_operator
