"""The costly facts behind a decision, kept so that another look at the same release costs no request."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from gitsync.model.codes import Action
from gitsync.rules.needs import AfterOvertaking, Inspect, Need, ReadContents, ReadValues, Render
from gitsync.rules.situation import Situation

_KEPT = (Inspect, Render, ReadContents)


@dataclass(frozen=True, slots=True)
class Recollection:
    basis: object
    facts: Mapping[Need[Any], Any]

    @classmethod
    def of(cls, s: Situation) -> "Recollection | None":
        facts: dict[Need[Any], Any] = {
            need: fact for need, fact in s.facts.items() if isinstance(need, _KEPT) and fact is not None
        }
        foreseen = s.known(need := AfterOvertaking(s.key))
        if foreseen and foreseen.action in (Action.HOLD, Action.ERROR):  # these last, and each cost a run of helm
            facts[need] = foreseen
        return cls(_basis(s), facts) if facts else None

    def added_to(self, s: Situation) -> Situation | None:
        """The situation with these facts, unless the release or what is wanted of it has changed since."""
        return replace(s, facts={**s.facts, **self.facts}) if _basis(s) == self.basis else None


def _basis(s: Situation) -> object:
    claims = s.snapshot.claims(s.key)
    values = [s.known(ReadValues.of(s.key, claim)) for claim in claims]
    return s.record, s.entry.failure, s.controls, s.cluster.deleting, claims, values
