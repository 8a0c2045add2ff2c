"""What the ledger holds for one release. A stored format: add fields, never change one.

The ConfigMap has `version`, the `cluster`'s name, an entry as JSON under each `<namespace>.<name>`, and what a hub has
said of the cluster under `description-<id>`. Fields are in camel case, and times are Unix seconds.
"""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import (
    Field,
    PlainSerializer,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from gitsync.model.candidate import Trial
from gitsync.model.fields import SelectorField
from gitsync.model.schema import Wave
from gitsync.model.selectors import Selector
from gitsync.model.stored import SHARED, Stored
from gitsync.model.tenants import Identity

_UID_DIGITS = 8
DIGEST_DIGITS = 8
TOLERATED = "~"


class Failure(Stored):
    attempt: str  # what was tried: a digest and its options, or "uninstall"
    message: str
    count: int = 0  # failures in a row that made a revision
    retry_at: float = 0
    revision: int | None = None  # the revision that failed
    good: int | None = None  # the revision to roll back to
    took_ownership: bool = False  # so what is new in the failed revision may be much older than it
    may_come_up: bool = False  # all was applied, and only its readiness was lacking
    rollback_errors: int = 0  # tries of the rollback that failed before helm made a revision
    ordered: float | None = None  # it is no failure, but the rollback that a person ordered at that time
    # Never stored: the newest record's resourceVersion and the newest control's time then. A change ends the back-off.
    seen: tuple[int | None, float] = Field((None, 0), exclude=True)


class Pruning(Stored):
    """The objects that a revision drops, and that gitsync has yet to delete."""

    revision: int
    uids: tuple[str, ...]  # how each begins, which tells apart the objects of one name, and keeps the ledger small

    @classmethod
    def of(cls, revision: int, uids: Iterable[str]) -> "Pruning | None":
        short = tuple(sorted(uid[:_UID_DIGITS] for uid in uids))
        return cls(revision=revision, uids=short) if short else None

    def has(self, uid: str) -> bool:
        return uid[:_UID_DIGITS] in self.uids


class Repair(Stored):
    """A field that a controller has changed, and that a repair has put back."""

    field: str  # a hash of the revision, the object and the path
    count: int
    at: float


class Soak(Stored):
    """How a revision that is in sync has fared in its wave's soak, and since."""

    revision: int
    unhealthy: str | None = None  # what is wrong with it now
    healthy_since: float = 0  # when it last recovered
    passed: bool = False
    breach: str | None = None  # the check that it has failed, which ends the soak
    unanswered: str | None = None  # a check that has no data or no answer just now
    checks: str | None = None  # a hash of those that were asked; with others, the soak starts again


def _write_selector(selector: Selector) -> Any:
    """As kubectl's text where that says the same. A label such as `eu/west` fits only the structured form."""
    with contextlib.suppress(ValueError):
        if not selector.requirements or Selector.parse(str(selector)) == selector:
            return str(selector)
    operators = {(True, False): "In", (True, True): "NotIn", (False, False): "Exists", (False, True): "DoesNotExist"}
    return {
        "matchExpressions": [
            {"key": term.key, "operator": operators[bool(term.values), term.negated], "values": term.values or ()}
            for term in selector.requirements
        ]
    }


def _read_selector(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Also reads the text that earlier releases wrote for labels that kubectl's syntax cannot hold."""
    try:
        return validate(value)
    except ValidationError:
        if not isinstance(value, str):
            raise
        return Selector.parse_loosely(value)


class StoredWave(Stored):
    selector: Annotated[SelectorField, WrapValidator(_read_selector), PlainSerializer(_write_selector)]
    soak: float = 0
    max_parallel: str | None = None
    approve: bool = False
    min_reachable: str | None = None

    @classmethod
    def of(cls, wave: Wave) -> "StoredWave":
        return cls.model_construct(**{name: getattr(wave, name) for name in cls.model_fields})


class LedgerEntry(Stored):
    # What an uninstall needs to know, once Git no longer says it.
    depends_on: tuple[str, ...] = ()
    rollout: Annotated[tuple[StoredWave, ...], SHARED] = ()
    timeout: float | None = None
    wait: bool | None = None
    identity: Identity | None = None
    of_the_platform: bool | None = None  # although it is in a tenant's namespace

    removed_at: float | None = None  # when it was first seen to be unwanted
    held: bool = False  # it was part of too many uninstalls
    gone_at: float | None = None  # when it was uninstalled; kept while its wave soaks
    removed_in: str | None = None  # the commit at `removed_at`

    # To find a release's successor. "*" stands for too many to list.
    arrived: bool = False  # it has been seen wanted, and has never been in sync
    counterparts: tuple[str, ...] = ()  # those that came when it left, or left when it came

    failure: Failure | None = None
    rollback: int | None = None  # the revision made by gitsync's own rollback
    altered: int | None = None  # only read: a revision whose record does not say what the chart rendered
    pruning: Pruning | None = None
    # The CRDs outside Helm's record, each with its stamp when it was last as Git wants it. The stamp of one that was
    # left as it was begins with `TOLERATED`. None if they are not known, or if it plainly has none.
    crds: tuple[tuple[str, str], ...] | None = None
    crds_for: tuple[str, ...] = ()  # once one has been changed: how the digests begin for which they are right
    repairs: tuple[Repair, ...] = ()
    untested: int | None = None  # a revision not yet ready, which was an exact adoption
    took_over: int | None = None  # a revision not yet ready, whose new objects may be older than it
    resumed: tuple[int, float] | None = None  # a revision whose wait went on long after its deadline, and since when
    ready: tuple[int, float] | None = None  # a revision that settles, and when all of it was first seen ready
    down: tuple[int, tuple[str, ...]] | None = None  # a revision, and its workloads that have yet to come up
    overtaken: int | None = None  # a revision whose wait a newer change ended, which inherits its place in the wave
    soak: Soak | None = None
    trials: tuple[Trial, ...] = ()  # the last candidates that it has got, in that order
    stuck: str | None = None  # how the digest begins of a candidate that its wave has, and that it could not get
    held_promotion: float | None = None  # the time of a promotion whose candidate was held, or met an error
    put_back: tuple[tuple[int, float], ...] = ()  # revisions made by others, and when each was undone
    retried: float | None = None  # the time of the `gitsync retry` that has been heeded
    described: str | None = None  # the id of the hub's description of the cluster when it was last in sync

    @classmethod
    def decode(cls, text: str) -> "LedgerEntry":
        """Reads a stored entry. A field that cannot be read is left out, and does not take a hold with it."""
        try:
            fields = dict(json.loads(text))
        except (ValueError, TypeError):
            return NO_ENTRY
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            unreadable = {fault["loc"][0] for fault in error.errors()}
            return cls.model_validate({name: value for name, value in fields.items() if name not in unreadable})

    def encode(self) -> str:
        return json.dumps(self.model_dump(by_alias=True, exclude_defaults=True), separators=(",", ":"))

    @property
    def waves(self) -> tuple[Wave, ...]:
        return tuple(Wave.model_construct(**dict(wave)) for wave in self.rollout)

    def has_these_crds(self, stamps: Mapping[str, str]) -> bool:
        """Whether each is as it was noted, by the stamps of those that exist."""
        return all(stamps.get(name) == stamp.removeprefix(TOLERATED) for name, stamp in self.crds or ())

    def but(self, **changes: object) -> "LedgerEntry":
        return self.model_copy(update=changes)


NO_ENTRY = LedgerEntry.model_construct()
UNINSTALL = "uninstall"
