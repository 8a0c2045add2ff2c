"""The few states that a release can be in. The planner names the state first, and then decides."""

from enum import Enum, auto

from gitsync.model.cluster_state import RecordStatus
from gitsync.rules.situation import Situation

_NOT_UPGRADABLE = (RecordStatus.UNINSTALLING, RecordStatus.UNKNOWN)


class ReleaseState(Enum):
    UNKNOWN = auto()  # its cluster cannot be seen, which is never the same as absent
    IN_SYNC = auto()
    NOT_OURS = auto()  # no profile wants it, and this fleet has not marked it; or there is nothing
    FOREIGN = auto()  # another fleet has marked it
    LOCKED = auto()  # a helm is at work on it, or was when it died
    UNWANTED = auto()  # it is ours, and no profile wants it
    OUT_OF_SYNC = auto()  # it is wanted, and is missing, failed, out of date or not fully marked


def classify(s: Situation) -> ReleaseState:
    """The state, by the records' labels, and by the objects' annotations too once they have been inspected."""
    if s.trouble:
        return ReleaseState.UNKNOWN
    if s.in_sync:
        return ReleaseState.IN_SYNC
    if not s.wanted and not _may_be_ours(s):
        return ReleaseState.NOT_OURS
    if s.installed and other_fleets(s, s.owners):
        return ReleaseState.FOREIGN
    if s.status and (s.status.is_pending or (s.wanted and s.status in _NOT_UPGRADABLE)):
        return ReleaseState.LOCKED
    return ReleaseState.OUT_OF_SYNC if s.wanted else ReleaseState.UNWANTED


def other_fleets(s: Situation, owners: list[str]) -> list[str]:
    return [owner for owner in owners if owner.partition("/")[0] != s.snapshot.fleet.name]


def _may_be_ours(s: Situation) -> bool:
    """A manual rollback to before the adoption leaves no label on the newest record, but leaves the annotation."""
    fleet = s.snapshot.fleet.name
    if not (s.record and s.record.fleet in (fleet, None) and any(old.fleet == fleet for old in s.history)):
        return False
    return s.inspection is None or bool(s.owner or (s.installed and s.record.fleet))
