"""A finding: one thing that a rule has noticed about a step, with how much it matters and what to do about it."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Self

from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.model.schema import Approval
from gitsync.model.snapshot import Key
from gitsync.objects.refusals import Ground
from gitsync.rules.needs import Summary


class Severity(Enum):
    # These stop the step. Their values are the actions that plans show.
    ERROR = Action.ERROR
    CONFLICT = Action.CONFLICT
    HOLD = Action.HOLD
    WAIT = Action.WAIT
    # These let it go on.
    WARNING = "warning"
    UNVERIFIED = "unverified"  # the server has not had the last word on it, so `sync` may do otherwise
    APPROVED = "approved"  # an entry of allowDelete has let it through


@dataclass(frozen=True, slots=True)
class Wake:
    """What makes a key worth another look. Any one of these is enough.

    A change to the key's own records or ledger entry, to the objects whose health it has asked for, to its cluster, or
    to the fleet always is, and is not listed.
    """

    at: float | None = None
    keys: tuple[Key, ...] = ()  # a change to one of these
    summaries: tuple[Summary, ...] = ()  # a new answer to one of these
    commit: bool = False  # any new commit of the fleet's repository
    sources: tuple[str, ...] = ()  # the end of a fetch of one of these,
    fetched_since: float = 0  # which is started unless one has begun since then
    objects: bool = False  # it waits for objects, which no watch covers; `at` is only when they are read again

    def or_on(self, other: "Wake") -> "Wake":
        """A wake that fires for either. It holds one set of sources, and prefers that of `self`."""
        if other is NO_WAKE:
            return self
        sooner = min(self, other, key=lambda wake: wake.at or float("inf"))
        fetching = self if self.sources else other
        return Wake(
            sooner.at,
            (*self.keys, *other.keys),
            tuple(dict.fromkeys((*self.summaries, *other.summaries))),
            self.commit or other.commit,
            fetching.sources,
            fetching.fetched_since,
            sooner.objects,
        )


NO_WAKE = Wake()


@dataclass(frozen=True, slots=True)
class Finding:
    severity: Severity
    code: Code | None  # only for one that stops the step
    cause: str
    cure: str = ""
    objects: tuple[Ref, ...] = ()
    wake: Wake = NO_WAKE
    approval: Approval | None = None  # the entry of allowDelete that would lift a hold, or that has
    waits_for: Key | None = None  # the key that has to move first; these are followed to find a cycle
    ground: Ground | None = None  # for a write that the server refuses: what that rests on

    @classmethod
    def error(cls, code: Code, cause: str, cure: str = "", **more: Any) -> Self:
        return cls(Severity.ERROR, code, cause, cure, **more)

    @classmethod
    def conflict(cls, code: Code, cause: str, cure: str = "", **more: Any) -> Self:
        return cls(Severity.CONFLICT, code, cause, cure, **more)

    @classmethod
    def hold(cls, code: Code, cause: str, cure: str = "", **more: Any) -> Self:
        return cls(Severity.HOLD, code, cause, cure, **more)

    @classmethod
    def wait(cls, code: Code, cause: str, cure: str = "", **more: Any) -> Self:
        return cls(Severity.WAIT, code, cause, cure, **more)

    @classmethod
    def warning(cls, cause: str, cure: str = "", **more: Any) -> Self:
        return cls(Severity.WARNING, None, cause, cure, **more)

    @classmethod
    def unverified(cls, cause: str) -> Self:
        return cls(Severity.UNVERIFIED, None, cause)

    @property
    def stops(self) -> bool:
        return isinstance(self.severity.value, Action)

    @property
    def message(self) -> str:
        return f"{self.cause}; {self.cure}" if self.cure else self.cause

    def joined(self, other: "Finding") -> "Finding":
        """One hold for two that each ask for an approval. It keeps the code and the cure of the first."""
        assert self.approval and other.approval
        return replace(
            self,
            cause=f"{self.cause}; {other.cause}",
            cure=self.cure or other.cure,
            objects=tuple(dict.fromkeys(self.objects + other.objects)),
            wake=self.wake.or_on(other.wake),
            approval=self.approval.joined(other.approval),
        )

    def waking_also(self, *keys: Key) -> Self:
        return replace(self, wake=replace(self.wake, keys=(*self.wake.keys, *keys)))
