"""A key's place in its rollout, and the questions that it can ask about each wave."""

import math
from dataclasses import dataclass

from gitsync.model.build import Build
from gitsync.model.candidate import Candidate
from gitsync.model.schema import Wave
from gitsync.model.snapshot import wave_of
from gitsync.rules.facts import Tried
from gitsync.rules.needs import BuildCandidate, Older, WaveActivity, WaveProgress, WaveTrials
from gitsync.rules.situation import Situation, once


@dataclass(frozen=True, slots=True)
class Stage:
    """One wave of one release, with its clusters. A candidate of None stands for the newest."""

    number: int  # counted from 1
    wave: Wave | None  # None for the clusters that are in no wave
    clusters: tuple[str, ...]

    def __str__(self) -> str:
        return f"wave {self.number} ({self.wave.selector})" if self.wave else f"wave {self.number}"

    @property
    def soak(self) -> float:
        return self.wave.soak if self.wave else 0

    def progress(self, s: Situation, candidate: Candidate | None) -> WaveProgress:
        return WaveProgress(s.key.release, self.clusters, not s.wanted, self._older(s, candidate), self._min_reachable)

    def activity(self, s: Situation, candidate: Candidate | None) -> WaveActivity:
        limit = self.wave and self.wave.max_parallel
        at_once = max(math.floor(self._share(limit)), 1) if limit else None
        return WaveActivity(
            s.key.release, self.clusters, at_once, self._older(s, candidate), self._min_reachable if s.wanted else None
        )

    def tried(self, s: Situation) -> Tried:
        return s.need(WaveTrials(s.key.release, self.clusters))

    @property
    def _min_reachable(self) -> int | None:
        least = self.wave and self.wave.min_reachable
        return min(math.ceil(self._share(least)), len(self.clusters)) if least else None

    def _share(self, text: str) -> float:
        return len(self.clusters) * int(text[:-1]) / 100 if text.endswith("%") else int(text)

    def _older(self, s: Situation, candidate: Candidate | None) -> Older | None:
        if not (candidate and s.wanted) or is_the_newest(s, candidate):
            return None
        built = build(s, candidate)
        digests = ("",) * len(self.clusters) if built.lost else built.digests(self.clusters, s.wanted)
        return Older(digests, frozenset(built.surely_joined))


def rollout_of(s: Situation) -> tuple[Wave, ...]:
    """The waves that this key's next change goes through."""
    if s.wanted:
        return s.wanted.rollout
    if s.cluster.deleting:
        return ()
    return s.observed.owning_profile.rollout if s.observed.owning_profile else s.memory.waves


@once
def all_of(s: Situation) -> list[Stage]:
    """The last has the clusters that are in no wave; with no rollout, that is all of them."""
    rollout = rollout_of(s)
    members = s.snapshot.waves(rollout, s.wanted.profile if s.wanted else None, s.key.release)
    return [Stage(n, *pair) for n, pair in enumerate(zip((*rollout, None), members, strict=True), 1)]


@once
def own(s: Situation) -> Stage:
    return all_of(s)[wave_of(rollout_of(s), s.cluster)]


@once
def earlier(s: Situation) -> list[Stage]:
    """Those that have clusters."""
    return [stage for stage in all_of(s)[: own(s).number - 1] if stage.clusters]


def followed(s: Situation) -> Candidate | None:
    return s.following.candidate if s.following else None


def is_the_newest(s: Situation, candidate: Candidate) -> bool:
    """Whether the newest commit wants the same of the release, on every cluster."""
    return candidate.content == s.snapshot.candidate(s.key.release).content


def build(s: Situation, candidate: Candidate) -> Build:
    return s.need(BuildCandidate(s.key.release, candidate, s.snapshot.frame_serial))


def digest_under(s: Situation, candidate: Candidate) -> str | None:
    """The `candidate_digest` that a candidate gives this key. None if it gives it nothing that can be deployed."""
    newest = s.at_the_newest.wanted
    claim = newest if not newest or is_the_newest(s, candidate) else build(s, candidate).claim(s.key.cluster, newest)
    return claim.candidate_digest if claim else None
