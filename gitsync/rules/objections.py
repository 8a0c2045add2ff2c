"""Stops a step that is known to fail, before it has changed anything. One that may fail goes on, with a warning."""

from collections.abc import Iterable
from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.rules import gates
from gitsync.rules.facts import Lack, Neighbour, Objection, Trial
from gitsync.rules.needs import ReadNeighbours
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step

_RUN_CODE = {"Deployment", "StatefulSet", "DaemonSet", "Job", "Pod"}


def check(s: Situation, step: Step, trial: Trial) -> Step:
    found = [*filter(None, (_unmet(s, lack) for lack in trial.lacks)), *(_in_time(s, o) for o in trial.objections)]
    if certain := [objection for objection in found if not objection.unless]:
        reason = "; ".join([listing((o.cause for o in certain), 3), *dict.fromkeys(o.cure for o in certain if o.cure)])
        return step.stopped(Action.ERROR, Code.FAILED, reason)
    return step.warning(*(f"{o.cause}; the {step.action} fails unless {o.unless}" for o in found))


def _in_time(s: Situation, objection: Objection) -> Objection:
    """Softens an objection to a warning if a rollback or a dependency comes first, and may remove its cause."""
    if objection.in_itself or objection.unless:
        return objection
    if s.record and s.record.copy_of:
        return replace(objection, unless="the rollback changes that")
    if pending := gates.pending_dependencies(s):
        return replace(objection, unless=f"its dependency {pending[0].release_name} changes that")
    return objection


def _unmet(s: Situation, lack: Lack) -> Objection | None:
    """The objection for a missing kind or namespace, or None if a dependency brings it.

    Only `plan` looks for the release that might. The daemon just tries again.
    """
    if lack.kind:
        cause = f'{lack.needed_by} cannot be made: no matches for kind "{lack.kind[1]}" in version "{lack.kind[0]}"'
        cure = "install its CRD and put that release in dependsOn, or use a version that is served"
    else:
        cause = f'{lack.needed_by} cannot be made: the namespace "{lack.namespace}" does not exist'
        cure = "create it, or set createNamespace: true" if lack.namespace == s.key.namespace else "create it"
    is_built_in = lack.kind is not None and "." not in lack.kind[0].rpartition("/")[0]
    if is_built_in:
        return Objection(cause, cure)
    if not s.mode.tries_all:
        return _in_time(s, Objection(cause, cure))
    neighbours = s.need(ReadNeighbours(s.key, s.snapshot.serial, everyone=False))
    before_it = gates.all_pending_dependencies(s)
    if bringers := [other for other in neighbours if _brings(s, other, lack)]:
        if any(other.key in before_it for other in bringers):
            return None
        return Objection(
            cause, unless=f"{bringers[0].key.release_name}, which brings that, goes first; add it to dependsOn"
        )
    if maker := next((other for other in neighbours if other.key in before_it and _may_make_anything(other)), None):
        return Objection(cause, unless=f"its dependency {maker.key.release_name} makes that once it runs")
    return Objection(f"{cause}, and no release brings it", cure)


def _brings(s: Situation, other: Neighbour, lack: Lack) -> bool:
    if lack.kind:
        return lack.kind in other.brings
    peer = s.of(other.key)
    for_its_records = other.key.namespace == lack.namespace and peer.options.create_namespace and not peer.installed
    return for_its_records or Ref("", "Namespace", "", lack.namespace or "") in other.rendered


def _may_make_anything(other: Neighbour) -> bool:
    return other.unrenderable or bool(other.unknown) or _has_an_operator(other.rendered | other.stored)


def _has_an_operator(refs: Iterable[Ref]) -> bool:
    return any(ref.is_custom or ref.kind in _RUN_CODE for ref in refs)
