"""Which objects need an approval to be deleted: all but those that Git can make again, and what would go with them.

The list is of what is known to be safe. A kind or a Secret of which nothing is known is protected.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from gitsync.base.text import listing
from gitsync.model.approval_yaml import HOW_TO_APPROVE, approval_text
from gitsync.model.codes import Code
from gitsync.model.manifests import Ref
from gitsync.model.schema import Approval, Fleet
from gitsync.objects import kinds
from gitsync.objects.secret_data import Origin
from gitsync.rules import approvals, successors
from gitsync.rules.changes import ChangeSet, Fate
from gitsync.rules.facts import Examination, Examined, LiveObject
from gitsync.rules.findings import Finding, Wake
from gitsync.rules.needs import Examine, ReadContents
from gitsync.rules.situation import Situation

_LOOK_AGAIN = 10.0  # seconds; no watch tells when a kind can be listed again
_MOST_DESCRIBED = 5
_OF_A_SECRET = {
    Origin.GENERATED: "its chart would not render the same data again",
    Origin.OUTSIDE_GIT: "its data is not from Git",
    Origin.UNKNOWN: "what it was made from cannot be rendered again",
}


@dataclass(frozen=True, slots=True)
class Loss:
    """A protected object that a step would delete."""

    ref: Ref
    why: str = ""  # unless its kind says that


def is_disposable(fleet: Fleet, ref: Ref) -> bool:
    """Whether every object of its kind may go."""
    return (kinds.holds_no_data(ref) or kinds.is_among(ref, fleet.disposable)) and not kinds.is_among(
        ref, fleet.protect
    )


def is_of_an_unknown_kind(fleet: Fleet, ref: Ref) -> bool:
    """Whether only the object itself, and what it owns, can tell if it may go."""
    return not (kinds.is_built_in(ref) or is_disposable(fleet, ref))


def losses(s: Situation, changes: ChangeSet) -> list[Loss]:
    """The protected objects that the step deletes, itself or through Kubernetes; but not those it recreates."""
    scaled_down = (
        Loss(claim, f"{change.ref} deletes it as it is scaled down")
        for change in changes.having(Fate.CHANGED, Fate.MADE_AGAIN)
        for claim in change.claims_lost
        if not is_disposable(s.snapshot.fleet, claim)
    )
    deleted = {loss.ref: loss for found in by_object(s, changes.lost).values() for loss in found}
    return [*deleted.values(), *scaled_down]


def by_object(s: Situation, objects: Iterable[LiveObject]) -> dict[Ref, list[Loss]]:
    """For each object: itself if it is protected, and the protected ones that would go with it."""
    examination = _examined(s, objects)
    own, found = {one.obj.ref for one in examination.objects}, {}
    # The guards of such a release have their say before a Namespace or CRD goes.
    leaving = {old.key.release for old in successors.leaving(s)} - {s.key.release} if own else ()
    for one in examination.objects:
        ref, fleet = one.obj.ref, s.snapshot.fleet
        is_passing = one.obj.is_unproven or one.obj.is_hook
        why = _if_a_volume(fleet, one) if is_passing else _why_protected(fleet, one, examination)
        found[ref] = [Loss(ref, why)] if why is not None else []
        for other in one.dependents:
            if other.obj.ref not in own and not (ref.holds_others and other.obj.holder in leaving):
                judge = _if_a_volume if is_passing and not ref.holds_others else _why_protected
                why = judge(fleet, other)
                found[ref] += [Loss(other.obj.ref, f"it goes with {ref}")] if why is not None else []
    return found


def unapproved_losses(s: Situation, changes: ChangeSet) -> Iterator[Finding]:
    """Holds a step that deletes protected objects, unless entries name them all."""
    found = losses(s, changes)
    if missing := [loss for loss in found if not approvals.names(s, loss.ref)]:
        taker, refs = approvals.pending_takeover(s), tuple(loss.ref for loss in missing)
        cure = f"what {taker.release_name} takes over first is kept, and needs no approval" if taker else ""
        cause = f"would delete {described(s, missing)}"
        hold = approvals.asking(s, Code.PROTECTED_OBJECTS, cause, cure, objects=approvals.names_of(s, refs))
        yield replace(hold, objects=refs).waking_also(*filter(None, [taker]))
    yield from approvals.used(approvals.naming(s, (*(loss.ref for loss in found), *changes.deleted)))
    yield from _only_a_cluster_can_tell(s, changes, {loss.ref for loss in found}) if s.mode.offline else ()


def dependents_are_unknown(s: Situation, objects: Iterable[LiveObject]) -> Iterator[Finding]:
    """Delays a deletion while a kind that may be protected cannot be listed."""
    examination = _examined(s, objects)
    for kind, why in examination.failures.items():
        refs = tuple(one.obj.ref for one in examination.objects)
        cause = f"waits to delete {listing(refs)} until it is known whether a {kind} would go along: {why}"
        wake = Wake(at=s.now + _LOOK_AGAIN, objects=True)
        yield Finding.wait(Code.DEPENDENTS_UNKNOWN, cause, f"mend that, or list {kind} under disposable", wake=wake)


def described(s: Situation, found: list[Loss]) -> str:
    """Lists objects, each with why it is protected, or with what is in it."""

    def one(loss: Loss) -> str:
        ref = loss.ref
        contents = s.need(ReadContents(s.key, ref)) if ref.holds_others else ()
        why = f"with {listing(contents)}" if contents else loss.why
        return ref.seen_from(s.key.namespace) + (f" ({why})" if why else "")

    return listing((one(loss) if n < _MOST_DESCRIBED else "" for n, loss in enumerate(found)), _MOST_DESCRIBED)


def _examined(s: Situation, objects: Iterable[LiveObject]) -> Examination:
    """A hook of an ordinary kind is not looked at, or each upgrade would pay for a search."""
    fleet = s.snapshot.fleet

    def is_an_ordinary_hook(obj: LiveObject) -> bool:
        is_ordinary = (kinds.holds_no_data(obj.ref) and kinds.is_built_in(obj.ref)) or obj.ref.is_secret
        return obj.is_hook and is_ordinary and not kinds.is_among(obj.ref, fleet.protect)

    due = tuple(dict.fromkeys(obj for obj in objects if not is_an_ordinary_hook(obj)))
    return s.need(Examine(s.key, due, (fleet.protect, fleet.disposable))) if due else Examination()


def _if_a_volume(fleet: Fleet, one: Examined) -> str | None:
    """For a hook, and for what only a revision that never was in sync has made."""
    ref = one.obj.ref
    return (
        "" if kinds.is_among(ref, fleet.protect) or (kinds.is_volume(ref) and not is_disposable(fleet, ref)) else None
    )


def _why_protected(fleet: Fleet, one: Examined, examination: Examination | None = None) -> str | None:
    """None if Git can make it again, and an empty text if its kind is reason enough."""
    ref = one.obj.ref
    if kinds.is_among(ref, fleet.protect):
        return ""
    if one.generates and not kinds.is_among(ref, fleet.disposable):
        return "it generates a secret"
    if is_disposable(fleet, ref):
        return None
    if one.origin:
        return _OF_A_SECRET.get(one.origin)
    if kinds.is_built_in(ref) or kinds.is_volume(ref) or one.obj.kept_live:
        return ""
    if one.dependents:
        return f"it owns {listing((other.obj.ref for other in one.dependents), 3)}"
    if one.obj.finalizers:
        return f"it has the finalizer {one.obj.finalizers[0]}"
    if examination and examination.forbidden:
        return f"it may own a {examination.forbidden[0]}, which gitsync may not list"
    return "it has a status, so a controller may keep something for it" if one.has_status else None


def _only_a_cluster_can_tell(s: Situation, changes: ChangeSet, protected: set[Ref]) -> Iterator[Finding]:
    """For `plan --base`: warns of what may be held after the merge."""
    for one in (one for one in _examined(s, changes.lost).objects if not one.obj.is_hook):
        ref = one.obj.ref
        is_unknown = is_of_an_unknown_kind(s.snapshot.fleet, ref)
        if ref.holds_others or (is_unknown and (ref in protected or approvals.names(s, ref))):
            cause = f"what is protected among the objects that go with {ref} needs an approval too"
            yield Finding.warning(cause, "a plan against the clusters names it")
        elif (is_unknown or one.may_differ) and ref not in protected and not approvals.names(s, ref):
            what = "a status, a finalizer or dependents" if is_unknown else "data from `lookup`"
            entry = approval_text(Approval.model_construct(release=str(s.key), objects=approvals.names_of(s, [ref])))
            yield Finding.warning(
                f"is held if {ref} has {what}, which only the cluster can tell{HOW_TO_APPROVE}{entry}"
            )
