"""All that the planner can answer."""

import json
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from gitsync.fleet.schema import Approval
from gitsync.fleet.snapshot import Key
from gitsync.objects.manifests import Ref

HOW_TO_APPROVE = "; to approve, add to allowDelete in fleet.yaml: "


class Action(StrEnum):
    INSTALL = "install"
    UPGRADE = "upgrade"
    HANDOFF = "handoff"
    UNINSTALL = "uninstall"
    REPAIR = "repair"
    WAIT = "wait"
    HOLD = "hold"
    CONFLICT = "conflict"
    ERROR = "error"


class Code(StrEnum):
    """Stable: programs match on these. docs/troubleshooting.md explains each."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name.lower().replace("_", "-")

    # install, upgrade, handoff, uninstall
    NOT_INSTALLED = auto()
    CHART_CHANGED = auto()
    VALUES_CHANGED = auto()
    ADOPT = auto()
    PUT_BACK = auto()
    RETRY = auto()
    OWNER_CHANGED = auto()
    NOT_WANTED = auto()
    CLUSTER_DELETING = auto()
    # repair
    MARKS_MISSING = auto()
    STALE_LOCK = auto()
    ROLLBACK = auto()
    DRIFT = auto()
    ORPHAN = auto()
    # wait
    CONNECTING = auto()
    LEASE_HELD = auto()
    FETCHING = auto()
    PENDING = auto()
    PROFILE_UNREADABLE = auto()
    SOURCE_STALE = auto()
    UNINSTALL_DELAY = auto()
    COUNTING = auto()
    BACKOFF = auto()
    DEPENDENCY = auto()
    DEPENDANT = auto()
    TAKEOVER = auto()
    EARLIER_WAVE = auto()
    SOAK = auto()
    MAX_PARALLEL = auto()
    # hold
    SUSPENDED = auto()
    TOO_MANY_UNINSTALLS = auto()
    NO_PROFILES = auto()
    PROTECTED_OBJECTS = auto()
    CHART_REPLACED = auto()
    STILL_NEEDED = auto()
    ROLLOUT_STOPPED = auto()
    WRONG_CLUSTER = auto()
    # conflict
    ANOTHER_FLEET = auto()
    ANOTHER_PROFILE = auto()
    ANOTHER_TOOL = auto()
    # error
    BAD_RELEASE = auto()
    VALUES_FROM = auto()
    UNKNOWN_DEPENDENCY = auto()
    CYCLE = auto()
    CLUSTER_UNREACHABLE = auto()
    DUPLICATE_CLUSTER = auto()
    FAILED = auto()


class Need(Enum):
    """A fact that the planner cannot do without. The caller gathers it and asks again."""

    INSPECTION = auto()
    PREVIEW = auto()
    DRIFT = auto()


_ACTIVE = frozenset({Action.INSTALL, Action.UPGRADE, Action.HANDOFF, Action.UNINSTALL, Action.REPAIR})


@dataclass(frozen=True, slots=True)
class Step:
    key: Key
    action: Action
    code: Code
    reason: str
    profile: str | None = None
    previous_profile: str | None = None
    keep: tuple[Ref, ...] = ()  # what helm would delete, and must not
    approved_by: tuple[Approval, ...] = ()
    # For steps that do nothing yet:
    then: "Step | None" = None  # what is delayed or held
    approval: Approval | None = None  # the entry that would lift a hold
    blocker: Key | None = None  # look again when this key changes; without a cluster, when any of its name does
    until: float | None = None  # look again at this time
    fetch_from: tuple[str, ...] = ()  # look again after a fetch of these
    fetch_since: float | None = None  # that began since then

    @property
    def acts(self) -> bool:
        return self.action in _ACTIVE

    @property
    def message(self) -> str:
        return self.reason + (HOW_TO_APPROVE + approval_text(self.approval) if self.approval else "")


def approval_text(approval: Approval) -> str:
    """The entry as YAML."""
    fields = [f"release: {json.dumps(approval.release)}"]
    fields += [f"objects: [{', '.join(approval.objects)}]"] * bool(approval.objects)
    fields += [f"chart: {approval.chart}"] * bool(approval.chart)
    return "{" + ", ".join(fields) + "}" if len(fields) > 1 else json.dumps(approval.release)
