"""The words for what a step does, why, and how it ended. They are stable: programs match on them."""

from enum import StrEnum, auto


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
    """docs/reference.md explains each."""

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
    FORCED = auto()
    OWNER_CHANGED = auto()
    NOT_WANTED = auto()
    CLUSTER_DELETING = auto()
    # repair
    MARKS_MISSING = auto()
    PRUNE = auto()
    STALE_LOCK = auto()
    ROLLBACK = auto()
    DRIFT = auto()
    ORPHAN = auto()
    NEVER_READY = auto()
    CAME_UP = auto()
    OVERTAKEN = auto()
    # wait
    CONNECTING = auto()
    PROVISIONING = auto()
    HEARTBEAT_STALE = auto()
    LEASE_HELD = auto()
    FETCHING = auto()
    PENDING = auto()
    NOT_READY = auto()
    MAX_WAITING = auto()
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
    UNHEALTHY = auto()
    MAX_PARALLEL = auto()
    QUEUED = auto()
    WINDOW_CLOSED = auto()
    FINALIZER = auto()
    NEIGHBOUR_UNKNOWN = auto()
    DEPENDENTS_UNKNOWN = auto()
    CONTROLS_UNREADABLE = auto()
    SUCCESSOR = auto()  # also a hold
    NOT_LISTED = auto()  # also a hold
    # hold
    SUSPENDED = auto()
    TOO_MANY_UNINSTALLS = auto()
    NO_PROFILES = auto()
    PROTECTED_OBJECTS = auto()
    CHART_REPLACED = auto()
    STILL_NEEDED = auto()
    ROLLOUT_STOPPED = auto()
    CHECK_FAILED = auto()
    WRONG_CLUSTER = auto()
    OLDER_COMMIT = auto()
    CRD_UNSAFE = auto()
    IMMUTABLE = auto()
    IMPLIED_REMOVAL = auto()
    UNMATCHED_WAVE = auto()
    RETRIES_EXHAUSTED = auto()
    PAUSED = auto()
    ROLLED_BACK = auto()
    ROLLBACK_FAILED = auto()
    NEEDS_PROMOTION = auto()
    ADOPTION_DIFFERS = auto()
    # conflict
    ANOTHER_FLEET = auto()
    ANOTHER_PROFILE = auto()
    ANOTHER_TOOL = auto()
    # error
    BAD_RELEASE = auto()
    CANDIDATE_LOST = auto()
    VALUES_FROM = auto()
    TENANT_ACCOUNT = auto()
    BAD_MANIFEST = auto()
    UNKNOWN_DEPENDENCY = auto()
    CYCLE = auto()
    CLUSTER_UNREACHABLE = auto()
    DUPLICATE_CLUSTER = auto()
    FAILED = auto()


class Verified(StrEnum):
    """What a step of a plan rests on."""

    SERVER = auto()  # dry runs of all that it writes
    RENDER = auto()  # the cluster as it was read
    OFFLINE = auto()  # another commit


class Result(StrEnum):
    DONE = auto()
    FAILED = auto()
    SKIPPED = auto()  # `sync` left it undone
