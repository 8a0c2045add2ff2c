"""What happens in the engine, as typed events, and the queues that carry them to each sink."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from gitsync.base.logs import describe
from gitsync.base.threads import Mailbox
from gitsync.model.cluster_state import History
from gitsync.model.codes import Code, Result
from gitsync.model.snapshot import Key
from gitsync.objects.diff import ObjectDiff
from gitsync.rules.facts import Health
from gitsync.rules.steps import Step

BACKLOG = 50_000  # events that one sink may be behind; beyond that its oldest are dropped


@dataclass(frozen=True, slots=True)
class StepTaken:
    time: float
    commit: str
    step: Step
    error: str | None = None
    revision: int | None = None  # the newest afterwards; None if the step did not get as far as the cluster
    changes: tuple[ObjectDiff, ...] = ()
    since_push: float | None = None  # seconds since the fetch that brought the change
    has_evidence: bool = False  # of its failure, for `gitsync why`
    history: History = ()  # afterwards; for an uninstall, before

    @property
    def result(self) -> Result:
        return Result.FAILED if self.error else Result.DONE


@dataclass(frozen=True, slots=True)
class StepStopped:
    """A key has come to a new wait, hold, conflict or error."""

    time: float
    commit: str
    step: Step
    is_as_found: bool = False  # this process has seen neither a push for it, nor any other wait


@dataclass(frozen=True, slots=True)
class DriftFound:
    key: Key
    commit: str
    message: str


@dataclass(frozen=True, slots=True)
class HealthChanged:
    """Something new has gone wrong with a release's objects, or all is well again."""

    time: float
    key: Key
    health: Health


@dataclass(frozen=True, slots=True)
class HelmRan:
    command: str
    seconds: float
    succeeded: bool


@dataclass(frozen=True, slots=True)
class Notice:
    """News of a cluster or of the fleet's sources."""

    level: int
    message: str
    cluster: str | None = None
    commit: str | None = None
    code: Code | None = None


@dataclass(frozen=True, slots=True)
class ReportRead:
    """Another replica has news of a cluster. No sink acts on it: like any event, it has the status looked at again."""


Event: TypeAlias = StepTaken | StepStopped | DriftFound | HealthChanged | HelmRan | Notice | ReportRead
Sink: TypeAlias = Callable[[Event], None]


class Events:
    """Gives each event to every sink, in order, on that sink's own thread. Safe across threads."""

    def __init__(self, sinks: Iterable[Sink]) -> None:
        self._queues = [Mailbox[Event]("sink", partial(_deliver, sink), BACKLOG) for sink in sinks]

    def publish(self, event: Event) -> None:
        """Never blocks."""
        for queue in self._queues:
            queue.put(event)

    def close(self, patience: float) -> None:
        """Gives the sinks so many seconds, together, to catch up."""
        give_up = time.monotonic() + patience
        for queue in self._queues:
            queue.close()
        for queue in self._queues:
            queue.join(max(give_up - time.monotonic(), 0))


def _deliver(sink: Sink, event: Event) -> None:
    try:
        sink(event)
    except Exception as error:  # one event that a sink cannot take must not end the rest
        describe(error)
