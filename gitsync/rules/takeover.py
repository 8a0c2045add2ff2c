"""Taking a release over from Flux or Argo CD: its records in another namespace, and a tool that still manages it."""

from collections.abc import Iterable
from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model.codes import Action, Code
from gitsync.objects.other_tools import Grip
from gitsync.rules.facts import LiveObject
from gitsync.rules.needs import FindRecords, ReadManager
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step, Wake

_LOOK_AGAIN = 10.0  # seconds; no watch covers another tool's objects


def namespaces_to_search(s: Situation) -> list[str]:
    """Where a release of this name has records that may be this one's. Flux keeps them beside its HelmRelease."""
    if not all(record.moved_from and not record.fleet for record in s.cluster_state.histories.get(s.key.release, ())):
        return []
    namesakes = (
        (namespace, history) for (namespace, name), history in s.cluster_state.histories.items() if name == s.key.name
    )
    return sorted(
        namespace for namespace, history in namesakes if namespace != s.key.namespace and not history[-1].by_gitsync
    )


def find_records(s: Situation) -> Step | None:
    """Looks for the release's records in other namespaces; any that are found become its history.

    Returns a conflict if they are in a namespace that its tenant may not use.
    """
    found = s.need(FindRecords(s.key)) if not s.mode.offline and namespaces_to_search(s) else ()
    home, tenant = found[-1].kept_in if found else None, s.wanted and s.wanted.tenant
    if not (home and tenant) or tenant.has_namespace(home):
        return None
    reason = (
        f'its records are in {home}, outside the tenant "{tenant.name}"; let a profile of the platform adopt it first'
    )
    return s.step(Action.CONFLICT, Code.ANOTHER_TOOL, reason, wake=Wake(at=s.now + _LOOK_AGAIN))


def from_another_tool(s: Situation, step: Step, objects: Iterable[LiveObject]) -> Step:
    """Stops an adoption while the other tool would undo it, or could delete what it has adopted."""
    managed = [obj for obj in objects if obj.manager and not obj.owner]
    for manager in dict.fromkeys(obj.manager for obj in managed if obj.manager):
        names = listing((obj.ref for obj in managed if obj.manager == manager), 3)
        grip, how = s.need(ReadManager(manager)), f"`{manager.how_to_release}`"
        if grip is Grip.ACTIVE:
            reason = f"{manager} still manages {names}; see that nothing puts that back, and release it with {how}"
            return step.stopped(Action.CONFLICT, Code.ANOTHER_TOOL, reason, Wake(at=s.now + _LOOK_AGAIN, objects=True))
        if grip is Grip.NOT_FOUND:
            step = step.warning(
                f"{names} has the marks of {manager}; if that still manages it, first release it with {how}"
            )
        else:
            step = step.warning(
                f"is taken over from {manager}, which has let go; delete that as it is, and do not resume it"
            )
    return step


def as_an_adoption(step: Step, taken: list[LiveObject]) -> Step:
    """Turns an install into an adoption without hooks, if Flux or Argo CD made its objects and left no record."""
    manager = next((obj.manager for obj in taken if obj.manager and not obj.holder), None)
    if not (manager and step.code is Code.NOT_INSTALLED):
        return step
    return replace(
        step, code=Code.ADOPT, reason=f"installed by {manager}; adopted in place, without hooks", no_hooks=True
    )
