"""What becomes of the objects that a release stops rendering. Every kind of step, and every command, asks here."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from gitsync.base.text import listing
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.model.schema import Fleet
from gitsync.model.snapshot import Key
from gitsync.rules import accounts, tenancy
from gitsync.rules.facts import Hooks, LiveObject, Neighbour
from gitsync.rules.needs import ReadNeighbours
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Handover, Step, Wake
from gitsync.rules.successors import leaving

_LOOK_AGAIN = 10.0  # seconds; no watch tells when a render would succeed
_PROTECTED = {
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apps", "StatefulSet"),  # its retention policy may take its claims along
}


def is_protected(fleet: Fleet, ref: Ref) -> bool:
    """Whether deleting it needs an approval that names it."""
    return (ref.group, ref.kind) in _PROTECTED or is_listed(fleet, ref)


def is_listed(fleet: Fleet, ref: Ref) -> bool:
    return any(fnmatchcase(name, glob) for glob in fleet.protect for name in (ref.kind, f"{ref.kind}.{ref.group}"))


def holds_data(ref: Ref) -> bool:
    """Whether deleting it may lose what no render brings back: a Secret, a StatefulSet or a custom resource."""
    return ref.is_custom or ref.is_stateful_set or ref.is_secret


@dataclass
class Effect:
    deleted: list[Ref] = field(default_factory=list)
    kept: list[Ref] = field(default_factory=list)
    given: list[Handover] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unrenderable: list[Key] = field(default_factory=list)  # wanted releases that may or may not need `deleted`
    unknown: list[Neighbour] = field(default_factory=list)  # likewise, for a reason that may pass
    # A leaving release that lives in a Namespace or CRD of `deleted`. It must go first, under its own guards.
    occupant: tuple[Key, Ref] | None = None
    user: tuple[Key, Ref] | None = None  # likewise a tenant's, whose account or rights are among `deleted`

    def added_to(self, step: Step) -> Step:
        reason = step.reason
        for key in dict.fromkeys(handover.to for handover in self.given):
            reason += f"; {key.release_name} gets {listing(h.ref for h in self.given if h.to == key)}"
        keep = tuple(dict.fromkeys((*step.keep, *self.kept)))
        gives, deletes = (*step.gives, *self.given), (*step.deletes, *self.deleted)
        return replace(step, reason=reason, keep=keep, gives=gives, deletes=deletes).warning(*self.warnings)

    def check_known(self, s: Situation, step: Step) -> Step:
        return _while_unknown(s, step, self.deleted, self.unknown)

    def check_occupant(self, s: Situation, step: Step) -> Step:
        if self.user:
            key, why = self.user[0], f"may need {self.user[1]} for its uninstall"
        elif self.occupant and not s.cluster.deleting:
            key, why = self.occupant[0], f"has objects in {self.occupant[1]}"
        else:
            return step
        reason = f"waits until {key.release_name}, which {why}, is gone or is listed under orphan"
        return step.stopped(Action.WAIT, Code.DEPENDANT, reason, Wake(keys=(key,)))


def of_dropping(s: Situation, dropped: Iterable[LiveObject], spared: Collection[Ref], own: Iterable[Ref]) -> Effect:
    """Decides which of the objects that a step takes out of the release are deleted, kept or passed on.

    `spared` are never deleted. `own` is what the release has afterwards.
    """
    effect, dropped = Effect(), list(dropped)
    effect.kept = [obj.ref for obj in dropped if obj.taken]
    ours = [obj for obj in dropped if not obj.taken]
    if not ours:
        return effect
    neighbours = _neighbours(s, everyone=any(map(_holds_others, ours)))
    effect.unrenderable = [other.key for other in neighbours if other.unrenderable]
    for obj in ours:
        if heir := _heir(s, obj.ref, neighbours):
            effect.given.append(heir)
        if heir or obj.ref in spared:
            effect.kept.append(obj.ref)
            continue
        staying, going = _occupants(s, obj, neighbours, own)
        if staying:
            effect.kept.append(obj.ref)
            effect.warnings.append(
                f"{obj.ref} is kept, as it holds objects of {listing(key.release_name for key in staying)}"
            )
        else:
            effect.deleted.append(obj.ref)
            effect.occupant = effect.occupant or next(((key, obj.ref) for key in going), None)
    effect.unknown = [other for other in neighbours if other.unknown]
    effect.user = accounts.leaving_user(s, effect.deleted)
    return effect


def check_hooks(s: Situation, step: Step, hooks: Hooks) -> Step:
    """Holds a step whose hook has the name of an object that another release needs. No policy would keep that."""
    # Helm marks no hook, so one without marks is the hook's own last run.
    at_stake = [obj for obj in hooks.deleted if obj.holder or _holds_others(obj)]
    neighbours = _neighbours(s, everyone=True) if at_stake else []
    for obj in at_stake:
        staying, going = _occupants(s, obj, neighbours, ())
        if users := [other.key for other in neighbours if obj.ref in other.stored | other.rendered] + staying + going:
            reason = f"its hook would delete {obj.ref}, which {users[0].release_name} needs; give the hook another name"
            return step.stopped(Action.HOLD, Code.STILL_NEEDED, reason, Wake(keys=(users[0],)))
    if not (step := _while_unknown(s, step, [obj.ref for obj in at_stake], neighbours)).acts:
        return step
    if hooks.stale:
        step = replace(step, reason=f"{step.reason}; deletes the old hook {listing(obj.ref for obj in hooks.stale)}")
    return replace(step, clears=hooks.stale, lingers=step.lingers or hooks.run_pods)


def _while_unknown(s: Situation, step: Step, deleted: list[Ref], neighbours: list[Neighbour]) -> Step:
    """Delays a deletion for as long as it cannot be told whether another release needs the objects."""
    unknown = [other for other in neighbours if other.unknown and tenancy.may_need_any(s, other.key, deleted)]
    if not unknown or s.cluster.deleting:
        return step
    what = f"waits to delete {listing(deleted)} until it is known what {unknown[0].key.release_name} needs"
    wake = Wake(at=s.now + _LOOK_AGAIN, keys=tuple(other.key for other in unknown), objects=True)
    return step.stopped(Action.WAIT, Code.NEIGHBOUR_UNKNOWN, f"{what}: {unknown[0].unknown}", wake)


def _neighbours(s: Situation, *, everyone: bool) -> list[Neighbour]:
    return tenancy.as_they_count(s, s.need(ReadNeighbours(s.key, s.snapshot.serial, everyone)))


def _holds_others(obj: LiveObject) -> bool:
    return obj.ref.is_namespace or obj.ref.is_crd


def _heir(s: Situation, ref: Ref, neighbours: Iterable[Neighbour]) -> Handover | None:
    """The wanted release that gets an object: one that has it already, or else one that is about to."""
    having = (other for other in neighbours if ref in other.stored or ref in other.rendered)
    for other in sorted(having, key=lambda other: (ref not in other.stored, other.key)):
        if wanted := s.of(other.key).wanted:
            return Handover(ref, other.key, wanted.profile)
    return None


def _occupants(
    s: Situation, obj: LiveObject, neighbours: Iterable[Neighbour], own: Iterable[Ref]
) -> tuple[list[Key], list[Key]]:
    """The releases that would lose objects with a Namespace or CRD: those that stay, and those that are leaving too."""
    if not _holds_others(obj):
        return [], []

    def lives_in_it(key: Key, refs: Iterable[Ref]) -> bool:
        if obj.ref.is_namespace:  # Helm's records are there too
            return key.namespace == obj.ref.name or any(ref.namespace == obj.ref.name for ref in refs)
        return any((ref.group, ref.kind) == obj.defines for ref in refs)

    occupants = [other.key for other in neighbours if lives_in_it(other.key, other.stored | other.rendered)]
    if s.wanted and lives_in_it(s.key, own):
        occupants.append(s.key)
    going = {other.key for other in leaving(s)}
    return [key for key in occupants if key not in going], [key for key in occupants if key in going]
