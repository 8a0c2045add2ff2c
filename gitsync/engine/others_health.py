"""Answers what one key asks about the health of others: its neighbours, or its earlier waves. Safe across threads."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError
from gitsync.base.logs import describe
from gitsync.base.threads import AnswerCache, side_by_side
from gitsync.engine.summaries import KnownClusters
from gitsync.model.snapshot import Key
from gitsync.objects.health import HealthState
from gitsync.rules import trials
from gitsync.rules.facts import Health
from gitsync.rules.needs import OthersHealth, WaveIllness
from gitsync.rules.situation import Situation

T = TypeVar("T")

_BRIEFLY, _WHILE_WELL = 3.0, 60.0  # seconds for which an answer is kept; hundreds of keys may ask the same


@dataclass
class OthersHealthReader:
    """`noted` gives a key's health as this process has last found it, and `is_followed` whether that is up to date."""

    clusters: KnownClusters
    clock: Clock
    noted: Callable[[Key], Health | None]
    is_followed: Callable[[Key], bool]
    _answers: dict[float, tuple[float, AnswerCache]] = field(default_factory=dict)  # each is replaced whole

    def answer(self, need: OthersHealth, situation_of: Callable[[Key], Situation]) -> object:
        if isinstance(need, WaveIllness):
            others = _those_that_run_it(need, situation_of)
            return self._lately(_BRIEFLY, need, lambda: next(filter(None, side_by_side(self._illness, others)), None))
        return tuple(side_by_side(self._of_a_neighbour, map(situation_of, need.keys)))

    def _illness(self, s: Situation) -> tuple[str, str] | None:
        if s.observed.access.other_holder or not (s.record and s.options.wait):  # a holder notes it in the ledger
            return None
        try:
            health = (self.is_followed(s.key) and self._as_noted(s)) or self.clusters.read_health(s)
        except GitsyncError as error:
            return s.key.cluster, f"its objects cannot be read: {error}"
        return (s.key.cluster, health.reason) if health.state is HealthState.UNHEALTHY else None

    def _of_a_neighbour(self, s: Situation) -> Health | None:
        """The health of another release on the cluster, from its notes or a recent read where those will do.

        Its own wait keeps what is down up to date. What has come up stays so, and is not read again and again.
        """
        noted = self._as_noted(s)
        is_waited_for = s.awaited or (s.observed.status and s.observed.status.is_pending)
        if is_waited_for and noted and noted.down:
            return noted
        if s.observed.busy:
            return None
        read = partial(self.clusters.read_health, s)
        try:
            found = self._lately(_WHILE_WELL, (s.key, s.record), read)
            return self._lately(_BRIEFLY, (s.key, s.record), read) if found.unready or found.may_get_help else found
        except Exception as error:  # one odd release must not keep another from failing
            describe(error, cluster=s.key.cluster)
            return None

    def _as_noted(self, s: Situation) -> Health | None:
        noted = self.noted(s.key)
        return noted if noted and noted.version == s.observed.newest_version else None

    def _lately(self, seconds: float, name: Hashable, work_out: Callable[[], T]) -> T:
        until, answers = self._answers.get(seconds, (0, AnswerCache()))
        if until < (now := self.clock.time()):
            until, answers = self._answers[seconds] = now + seconds, AnswerCache()
        return answers.get(name, None, work_out)


def _those_that_run_it(need: WaveIllness, situation_of: Callable[[Key], Situation]) -> Iterator[Situation]:
    """The wave's keys that run the candidate in question.

    The others have gone on to a newer candidate, or are passed over by minReachable.
    """
    for number, cluster in enumerate(need.clusters):
        s = situation_of(Key(cluster, *need.release))
        if trials.running_digest(s) == need.older.digests[number] if need.older else s.in_sync:
            yield s
