"""What the steps of one plan do to each other. Each was planned, and tried by the server, as if it went alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gitsync.base.lazy import lazy
from gitsync.base.text import listing
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.model.snapshot import Key
from gitsync.objects import refusals
from gitsync.objects.diff import Source
from gitsync.rules import gates
from gitsync.rules.changes import ChangeSet, Fate
from gitsync.rules.findings import Finding
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Blocked, Step

_DOUBT = Finding.unverified("another step of this plan can alter the answer")


@dataclass(frozen=True, eq=False)
class Planned:
    """A step of a plan, with the situation in which it is taken."""

    s: Situation
    step: Step

    @property
    def key(self) -> Key:
        return self.step.key

    @property
    def changes(self) -> ChangeSet:
        return (self.step.then or self.step).changes

    @property
    def goes_ahead(self) -> bool:
        """Whether it is taken, now or after a wait."""
        return self.step.acts or bool(self.step.action is Action.WAIT and self.step.then)

    @lazy
    def dependencies(self) -> set[Key]:
        return gates.all_pending_dependencies(self.s) if self.changes.objects else set()

    @lazy
    def created(self) -> list[Ref]:
        return [ref for ref, change in self.changes.objects.items() if change.fate is Fate.MADE]

    @lazy
    def written(self) -> set[Ref]:
        changing = self.changes.having(Fate.MADE, Fate.CHANGED, Fate.MADE_AGAIN, Fate.DELETED)
        return {change.ref for change in changing if change.source is not Source.HOOK}


def on_one_cluster(planned: Sequence[Planned]) -> Iterator[Step]:
    """The steps in their order, as they are once the others are allowed for."""
    acting = [one for one in planned if one.goes_ahead]
    makers: dict[Ref, list[Planned]] = {}
    for one in sorted(acting, key=lambda one: (len(one.dependencies), one.key)):
        for ref in one.created:
            makers.setdefault(ref, []).append(one)
    written = {ref for one in acting for ref in one.written}
    entangled = _contested(acting) | _ends_of_handovers(planned, acting) | _influenced(acting)
    for one in planned:
        if not one.goes_ahead:
            yield one.step.noting(_DOUBT) if one.key in entangled or one.written & written else one.step
        elif shared := {ref: makers[ref] for ref in one.created if any(other.key != one.key for other in makers[ref])}:
            yield _with_clashes(one, shared).noting(_DOUBT)
        else:
            yield one.step.noting(_DOUBT) if one.key in entangled else one.step


def _ends_of_handovers(planned: Sequence[Planned], acting: list[Planned]) -> set[Key]:
    with_a_step = {one.key for one in planned if (one.step.then or one.step).acts}
    handovers = ((one.key, change.heir) for one in acting for change in one.changes.changes if change.heir)
    return {key for giver, heir in handovers if heir in with_a_step for key in (giver, heir)}


def _contested(acting: list[Planned]) -> set[Key]:
    """The steps that change an object which another of them renders too. There the last one wins."""
    renderers: dict[Ref, set[Key]] = {}
    for one in acting:
        for ref in one.changes.objects:
            renderers.setdefault(ref, set()).add(one.key)
    changed = ((one.key, change.ref) for one in acting for change in one.changes.having(Fate.CHANGED, Fate.MADE_AGAIN))
    return {key for writer, ref in changed if renderers.get(ref, set()) - {writer} for key in (writer, *renderers[ref])}


def _influenced(acting: list[Planned]) -> set[Key]:
    """The steps whose answer rests on a policy, a CRD, a quota or a `lookup` that another of them may change."""
    writing = [one for one in acting if one.written or one.changes.objects]
    influences = [
        (one.key, ref)
        for one in writing
        for ref in {*one.changes.influences, *filter(refusals.is_influential, one.changes.deleted)}
    ]
    found = set()
    for one in writing:
        own = one.changes
        others = (
            [other.changes for other in writing if other.key != one.key] if own.looked_up or own.under_quota else []
        )
        is_borne_on = any(
            key != one.key and refusals.bears_on(by, ref) for key, by in influences for ref in one.written
        )
        if is_borne_on or any(own.looked_up or own.under_quota & other.under_quota for other in others):
            found.add(one.key)
    return found


def _with_clashes(one: Planned, shared: dict[Ref, list[Planned]]) -> Step:
    """Of two releases that bring one object, the one that comes second fails. That is named on the later in order."""
    lost = {ref: makers[0] for ref, makers in shared.items() if makers[0].key != one.key}
    if not lost:
        return one.step
    step, first = one.step.then or one.step, next(iter(lost.values()))
    refs = tuple(ref for ref, maker in lost.items() if maker is first)
    cause = f"{listing(refs)} is new in {first.key.release_name} too, and an object belongs to one release"
    if set(refs) <= one.changes.looked_up | first.changes.looked_up:
        step = step.noting(Finding.warning(cause, "the second fails unless `lookup` makes it leave that out"))
    elif one.s.options.take_ownership or (first.s.options.take_ownership and first.key not in one.dependencies):
        step = step.noting(Finding.warning(cause, "takeOwnership helps only the one that comes second"))
    else:
        cure = "rename it in one of them, or leave it out there"
        return step.blocked_by(Finding.error(Code.FAILED, cause, cure, objects=refs))
    return replace(one.step, delayed=step) if isinstance(one.step, Blocked) else step
