"""Which candidate each wave runs, and which ones wait: the fields that all views share, and their words."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypedDict

from gitsync.base.sharing import shared
from gitsync.base.text import listing
from gitsync.model.candidate import SHORT_COMMIT
from gitsync.model.manifests import Json
from gitsync.model.snapshot import wave_of
from gitsync.rules import stages, trials
from gitsync.rules.candidates import Outlook
from gitsync.rules.situation import Situation


class WaitingCandidate(TypedDict):
    candidate: str
    passed: bool  # the earlier waves


class Place(TypedDict):
    """Where one cluster stands in a release's rollout."""

    wave: int | None
    candidate: str | None  # the one that it runs
    follows: str | None  # the one that it is to get next, if that is not the newest
    waiting: list[WaitingCandidate]  # newest first


def place(s: Situation, outlook: Outlook) -> Place:
    rollout = stages.rollout_of(s)
    return {
        "wave": wave_of(rollout, s.cluster) + 1 if rollout else None,
        "candidate": _running(s),
        "follows": outlook.following.candidate.name if outlook.following else None,
        "waiting": _listed(outlook.waiting),
    }


@lru_cache(maxsize=1024)  # a whole wave has the same, and nobody changes a row
def _listed(waiting: tuple[tuple[str, bool], ...]) -> list[WaitingCandidate]:
    return [{"candidate": name, "passed": has_passed} for name, has_passed in waiting]


def _running(s: Situation) -> str | None:
    """With no trial of it, the revision's own commit names it."""
    record = s.observed.deployed
    if not (record and (record.by_gitsync or s.memory.rollback == record.version)):
        return None
    trial = trials.of(s.memory.trials, record.candidate_digest)
    return shared(trial.candidate.name if trial else record.commit and record.commit[:SHORT_COMMIT])


def by_wave(places: Iterable[Mapping[str, Any]]) -> list[Json]:
    """For the places of one release."""
    waves: dict[int, tuple[dict[str, None], dict[str, None]]] = {}
    for one in places:
        runs, waiting = waves.setdefault(one["wave"] or 1, ({}, {}))
        runs |= dict.fromkeys(filter(None, [one["candidate"]]))
        waiting |= dict.fromkeys(found["candidate"] for found in one["waiting"])
    return [{"wave": wave, "runs": list(runs), "waiting": list(rest)} for wave, (runs, rest) in sorted(waves.items())]


def has_several(waves: list[Json]) -> bool:
    """Whether more is on its way than the newest candidate."""
    return len({name for wave in waves for name in wave["waiting"]}) > 1


def in_words(waves: list[Json]) -> str:
    def of(wave: Json) -> str:
        runs = (f"{name} (not done yet)" if name in wave["waiting"] else name for name in wave["runs"])
        waiting = listing((name for name in wave["waiting"] if name not in wave["runs"]), 3)
        return f"wave {wave['wave']} runs {listing(runs, 3) or 'nothing'}{waiting and f', awaits {waiting}'}"

    return "; ".join(map(of, waves))
