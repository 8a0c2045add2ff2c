"""Applies the judge of readiness, `objects.health`, to all objects of one revision."""

from collections.abc import Callable
from dataclasses import dataclass

from gitsync.model import manifests
from gitsync.model.cluster_state import Record, RecordStatus
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.objects import drift
from gitsync.objects.health import Standard, Unready
from gitsync.rules.situation import Situation


@dataclass(frozen=True, slots=True)
class Judged:
    """The objects of a revision on which its health depends."""

    api_versions: dict[Ref, str]
    may_be_gone: frozenset[Ref]

    @classmethod
    def of(cls, objects: Objects, standard: Standard) -> "Judged":
        found = {ref: obj for ref, obj in objects.items() if standard.judges(ref)}
        api_versions = {ref: str(obj.get("apiVersion")) for ref, obj in found.items()}
        return cls(api_versions, frozenset(ref for ref, obj in found.items() if drift.removes_itself(obj)))


def record_to_judge(s: Situation) -> Record | None:
    """The revision whose objects are live, unless helm is at work or the release is not this fleet's."""
    is_at_rest = s.observed.status in (RecordStatus.DEPLOYED, RecordStatus.FAILED)
    return s.record if s.record and is_at_rest and s.record.fleet == s.snapshot.fleet.name else None


def standard_for(s: Situation, record: Record) -> Standard:
    new_since = max(s.now - s.options.timeout, record.since - 1 if record.was_in_sync else 0)
    return Standard(s.options, record.created, new_since, quote=not s.has_secrets)


def unready(
    s: Situation, standard: Standard, judged: Judged, live: Objects, read_pods: Callable[[Ref, Json], list[Json] | None]
) -> tuple[Unready, ...]:
    """An object that another release has taken over no longer counts."""
    refs = (ref for ref in judged.api_versions if ref in live or ref not in judged.may_be_gone)
    ours = (ref for ref in refs if manifests.holder(live.get(ref, {})) in (None, s.key.release))
    return tuple(filter(None, (standard.unready(ref, live.get(ref), read_pods) for ref in ours)))
