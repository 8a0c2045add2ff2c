"""What the steps of one plan do to each other. The planner and the server see each release as if it went alone."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from gitsync.base.text import listing
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.model.snapshot import Key
from gitsync.objects import diff, refusals
from gitsync.status.plan import Entry

_BY_ANOTHER_RELEASE = "another step of this plan can alter the answer"


@dataclass(frozen=True)
class Planned:
    """An entry, with what is needed to tell how it meets the others."""

    entry: Entry
    after: Collection[Key] = ()  # its dependencies
    takes_ownership: bool = False
    cluster_dependent: Collection[Ref] = ()  # what it renders only as long as `lookup` finds the same
    under_quota: Collection[str] = ()
    objects: Collection[Ref] = ()  # all that it renders, changed or not

    @property
    def key(self) -> Key:
        return self.entry.step.key

    @property
    def created(self) -> list[Ref]:
        found = (change for change in self.entry.changes if change.op is diff.Op.CREATE and not change.source)
        return [change.ref for change in found if not change.ref.name.endswith("*")]


def together(planned: list[Planned]) -> Iterator[Entry]:
    """The entries in their order, as they are once the others on their cluster are allowed for."""
    by_cluster: dict[str, list[Planned]] = {}
    for one in planned:
        by_cluster.setdefault(one.key.cluster, []).append(one)
    revised: dict[int, Entry] = {}
    for steps in by_cluster.values():
        acting = [one for one in steps if one.entry.step.acts and (one.entry.changes or one.objects)]
        revised |= {id(one): _doubted(one.entry) for one in _met_by_another(steps)}
        revised |= {id(one): _doubted(entry) for one, entry in _on_one_cluster(acting)}
    return (revised.get(id(one), one.entry) for one in planned)


def _doubted(entry: Entry) -> Entry:
    return replace(entry, doubts=entry.doubts or (_BY_ANOTHER_RELEASE,))


def _met_by_another(steps: list[Planned]) -> Iterator[Planned]:
    """Yields the steps whose answer another step can change.

    Those are stopped steps about an object that another writes, and both ends of a handover if both have a step.
    """
    acting = [one for one in steps if one.entry.step.acts]
    written = {change.ref for one in acting for change in one.entry.changes}
    with_a_step = {one.key for one in steps if (one.entry.step.then or one.entry.step).acts}
    handovers = ((one.key, handover.to) for one in acting for handover in one.entry.step.gives)
    ends = {key for giver, heir in handovers if heir in with_a_step for key in (giver, heir)}
    for one in steps:
        is_overtaken = not one.entry.step.acts and any(change.ref in written for change in one.entry.changes)
        if is_overtaken or one.key in ends:
            yield one


def _on_one_cluster(steps: list[Planned]) -> Iterator[tuple[Planned, Entry]]:
    makers: dict[Ref, list[Planned]] = {}
    for one in sorted(steps, key=lambda one: (len(one.after), one.key)):
        for ref in one.created:
            makers.setdefault(ref, []).append(one)
    influences = [(one.key, change.ref) for one in steps for change in one.entry.changes if _is_influential(change)]
    contested = _contested(steps)
    for one in steps:
        others = [other for other in steps if other.key != one.key] if one.cluster_dependent or one.under_quota else []
        shared = {ref: makers[ref] for ref in one.created if any(other.key != one.key for other in makers[ref])}
        refs = [change.ref for change in one.entry.changes]
        is_influenced = any(key != one.key and refusals.bears_on(by, ref) for key, by in influences for ref in refs)
        shares_a_quota = any(set(one.under_quota) & set(other.under_quota) for other in others)
        if shared or one.key in contested or is_influenced or shares_a_quota or (one.cluster_dependent and others):
            yield one, _with_clashes(one, shared)


def _contested(steps: list[Planned]) -> set[Key]:
    """The steps that write an object which another of them renders too. There the last one wins."""
    renderers: dict[Ref, set[Key]] = {}
    for one in steps:
        for ref in one.objects:
            renderers.setdefault(ref, set()).add(one.key)
    updated = ((one.key, change.ref) for one in steps for change in one.entry.changes if change.op is diff.Op.UPDATE)
    return {key for writer, ref in updated if renderers.get(ref, set()) - {writer} for key in (writer, *renderers[ref])}


def _is_influential(change: diff.Change) -> bool:
    only_labels = change.op is diff.Op.UPDATE and all(field.path.startswith("metadata.") for field in change.fields)
    return refusals.is_influential(change.ref) and (change.ref.is_namespace or not only_labels)


def _with_clashes(one: Planned, shared: dict[Ref, list[Planned]]) -> Entry:
    """Of two releases that bring one object, the one that comes second fails. That is named on the later in order."""
    step, lost = one.entry.step, {ref: makers[0] for ref, makers in shared.items() if makers[0].key != one.key}
    if not lost:
        return one.entry
    first = next(iter(lost.values()))
    refs = [ref for ref, maker in lost.items() if maker is first]
    finding = f"{listing(refs)} is new in {first.key.release_name} too, and an object belongs to one release"
    if all(ref in one.cluster_dependent or ref in first.cluster_dependent for ref in refs):
        step = step.warning(f"{finding}; the second fails unless `lookup` makes it leave that out")
    elif one.takes_ownership or (first.takes_ownership and first.key not in one.after):
        step = step.warning(f"{finding}; takeOwnership helps only the one that comes second")
    else:
        step = step.stopped(Action.ERROR, Code.FAILED, f"{finding}; rename it in one of them, or leave it out there")
        return replace(one.entry, step=step, after=None)
    return replace(one.entry, step=step)
