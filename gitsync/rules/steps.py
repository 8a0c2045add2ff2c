"""A step: the planner's answer for one key."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.model.schema import Approval
from gitsync.model.snapshot import Key
from gitsync.rules.approval_yaml import HOW_TO_APPROVE, approval_text
from gitsync.rules.facts import LiveObject
from gitsync.rules.needs import Summary

_ACTIVE = frozenset({Action.INSTALL, Action.UPGRADE, Action.HANDOFF, Action.UNINSTALL, Action.REPAIR})


@dataclass(frozen=True, slots=True)
class Wake:
    """What makes a key worth another look. Any one of these is enough.

    A change to the key's own records or ledger entry, to the objects whose health it has asked for, to its cluster, or
    to the fleet always is, and is not listed.
    """

    at: float | None = None
    keys: tuple[Key, ...] = ()  # a change to one of these
    summary: Summary | None = None  # a new answer to this
    commit: bool = False  # any new commit of the fleet's repository
    sources: tuple[str, ...] = ()  # the end of a fetch of one of these,
    fetched_since: float = 0  # which is started unless one has begun since then
    objects: bool = False  # it waits for objects, which no watch covers; `at` is only when they are read again

    def or_on(self, other: "Wake") -> "Wake":
        """A wake that fires for either. It holds one summary and one set of sources, and prefers those of `self`."""
        sooner = min(self, other, key=lambda wake: wake.at or float("inf"))
        fetching = self if self.sources else other
        return Wake(
            sooner.at,
            (*self.keys, *other.keys),
            self.summary or other.summary,
            self.commit or other.commit,
            fetching.sources,
            fetching.fetched_since,
            sooner.objects,
        )


@dataclass(frozen=True, slots=True)
class Handover:
    """An object that passes to another release, in place."""

    ref: Ref
    to: Key
    profile: str


@dataclass(frozen=True, slots=True)
class Step:
    key: Key
    action: Action
    code: Code
    reason: str
    profile: str | None = None
    previous_profile: str | None = None
    keep: tuple[Ref, ...] = ()  # what helm would delete, and must not
    approved_by: tuple[Approval, ...] = ()
    deletes: tuple[Ref, ...] = ()  # what must be gone afterwards; gitsync deletes what helm does not
    # Before helm changes anything:
    recreates: tuple[LiveObject, ...] = ()  # deleted, for helm to make them again
    clears: tuple[LiveObject, ...] = ()  # hooks of an earlier run, deleted likewise
    makes_way: tuple[tuple[Ref, tuple[str, ...]], ...] = ()  # these mappings lose the fields that no manifest sets
    gives: tuple[Handover, ...] = ()
    takes: tuple[Ref, ...] = ()  # objects that exist, and become this release's
    spared_crds: tuple[Ref, ...] = ()  # of crds/: another's, and so not applied
    no_hooks: bool = False
    waits_in_helm: bool = False  # since a hook is to run once the objects are ready
    lingers: bool = False  # helm may wait long, for that, a hook, a test or a finalizer; so it holds no worker
    awaits: bool = False  # after helm it has objects to wait for, so a later step marks it
    warnings: tuple[str, ...] = ()
    # For steps that do nothing yet:
    then: "Step | None" = None  # what is delayed or held
    approval: Approval | None = None  # the entry that would lift a hold
    wake: Wake = field(default_factory=Wake)

    @property
    def acts(self) -> bool:
        return self.action in _ACTIVE

    @property
    def until(self) -> float | None:
        """When the wait ends, if that is known. The time of an error's retry, or of a poll of objects, is no end."""
        return None if self.action is Action.ERROR or self.wake.objects else self.wake.at

    @property
    def message(self) -> str:
        return self.reason + (HOW_TO_APPROVE + approval_text(self.approval) if self.approval else "")

    def stopped(self, action: Action, code: Code, reason: str, wake: Wake | None = None) -> "Step":
        """The step that delays or holds this one."""
        return Step(self.key, action, code, reason, self.profile, self.previous_profile, then=self).woken(
            wake or Wake()
        )

    def warning(self, *warnings: str) -> "Step":
        """The step with these warnings added."""
        return replace(self, warnings=(*self.warnings, *warnings))

    def held_for(self, code: Code, reason: str, **approval: Any) -> "Step":
        """A hold on this step, with the entry of allowDelete that would lift it."""
        entry = Approval.model_construct(release=str(self.key), **approval)
        return replace(self.stopped(Action.HOLD, code, reason), approval=entry)

    def woken(self, wake: Wake) -> "Step":
        """The step with this wake in place of its own."""
        return replace(self, wake=wake)


def guarded(step: Step, *guards: Callable[[Step], Step]) -> Step:
    """Passes a step through guards, in order, until one stops it."""
    for guard in guards:
        if not (step := guard(step)).acts:
            break
    return step


@dataclass(frozen=True, slots=True)
class Setback:
    """An error that made no revision. It is remembered only by the process that met it."""

    step: Step  # the error
    attempt: str
    record_version: int | None  # the resourceVersion of the newest record afterwards
    count: int
    retry_at: float
    controlled_at: float = 0  # the time of the newest control then; a newer one ends the back-off
