"""Answers what one key asks about the health of others: its neighbours, or its earlier waves. Safe across threads."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError
from gitsync.base.threads import AnswerCache, side_by_side
from gitsync.engine.summaries import KnownClusters
from gitsync.model.snapshot import Key
from gitsync.objects.health import HealthState
from gitsync.rules.facts import Health
from gitsync.rules.needs import OthersHealth, WaveIllness
from gitsync.rules.situation import Situation

T = TypeVar("T")

_GOOD_FOR = 3.0  # seconds; hundreds of keys may ask the same


@dataclass
class OthersHealthReader:
    """`followed` gives a key's health if this process hears of every change to that."""

    clusters: KnownClusters
    clock: Clock
    followed: Callable[[Key], Health | None]
    _answers: tuple[float, AnswerCache] = field(default_factory=lambda: (0, AnswerCache()))  # replaced whole

    def answer(self, need: OthersHealth, situation_of: Callable[[Key], Situation]) -> object:
        if isinstance(need, WaveIllness):
            others = (situation_of(Key(cluster, *need.release)) for cluster in need.clusters)
            return self._lately(need, lambda: next(filter(None, side_by_side(self._illness, others)), None))
        return tuple(side_by_side(self._of_a_neighbour, map(situation_of, need.keys)))

    def _illness(self, s: Situation) -> tuple[str, str] | None:
        if s.observed.access.other_holder or not (s.record and s.options.wait):  # a holder notes it in the ledger
            return None
        try:
            health = self.followed(s.key)
            health = health if health and health.version == s.record.version else self.clusters.read_health(s)
        except GitsyncError as error:
            return s.key.cluster, f"its objects cannot be read: {error}"
        return (s.key.cluster, health.reason) if health.state is HealthState.UNHEALTHY else None

    def _of_a_neighbour(self, s: Situation) -> Health | None:
        try:
            return self._lately((s.key, s.record), lambda: self.clusters.read_health(s))
        except GitsyncError:
            return None

    def _lately(self, name: Hashable, work_out: Callable[[], T]) -> T:
        if self._answers[0] < (now := self.clock.time()):
            self._answers = now + _GOOD_FOR, AnswerCache()
        return self._answers[1].get(name, None, work_out)
