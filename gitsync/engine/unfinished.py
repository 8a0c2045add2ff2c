"""What this process remembers of a key from one look to the next. Losing it loses nothing but time."""

from dataclasses import dataclass

from gitsync.objects import diff
from gitsync.observe.recollection import Recollection
from gitsync.rules.steps import Setback, Step, Wake


@dataclass(frozen=True, slots=True)
class Awaited:
    """An install or upgrade that helm has finished. It is reported once its revision is ready, or has failed."""

    version: int
    commit: str
    step: Step
    changes: tuple[diff.Change, ...]


@dataclass(slots=True)
class Unfinished:
    """What is remembered of a key until it comes to rest. It belongs to the worker that has the key."""

    check_drift: bool = False
    setback: Setback | None = None
    renders_first: bool = False  # the gate has stopped helm once, so the next look starts with a dry run
    step: Step | None = None  # the last decision,
    recollection: Recollection | None = None  # and the costly facts behind it
    awaited: Awaited | None = None
    soak: Wake | None = None  # what else is to wake it, while its wave soaks
