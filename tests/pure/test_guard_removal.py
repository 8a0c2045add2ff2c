"""The property test has teeth: without any one guard it fails, and for that guard's reason."""

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from gitsync import planner
from gitsync.fleet.snapshot import Snapshot
from gitsync.rules import approvals, backoff, freshness, gates, outcome, states
from gitsync.rules.cluster_state import RecordStatus
from gitsync.rules.situation import Mode, Situation
from gitsync.rules.steps import Step, Wake
from tests.pure.test_properties import SETTINGS, FleetMachine


def nothing(*_):
    return None


def always(value):
    """For a field of a frozen dataclass."""
    return property(lambda _: value, nothing)


NO_ORPHANS = (approvals, "left_running", nothing)
GUARDS = {
    "unfinished adoption": ([NO_ORPHANS], "what is not ours"),
    "suspension": ([(Situation, "suspended", always(False))], "suspended cluster"),
    "another fleet": ([(states, "other_fleets", nothing)], "another fleet's"),
    "unmarked": (
        [(states, "_may_be_ours", lambda s: bool(s.record)), (Situation, "owner", always("p0")), NO_ORPHANS],
        "what is not ours",
    ),
    "pending": ([(RecordStatus, "is_pending", always(False))], "pending release"),
    "staleness": ([(Mode, "pending_timeout", always(0)), (planner, "_STALE_AFTER_TIMEOUTS", 0)], "live helm"),
    "unreadable profile": ([(Snapshot, "unreadable_profiles", always(()))], "a sibling wants"),
    "stale repository": ([(freshness, "sibling_unknown", nothing)], "a sibling wants"),
    "protected objects": ([(approvals, "_unapproved", lambda *_: ())], "volume without approval"),
    "maxUninstalls": ([(approvals, "too_many", lambda _: False)], "too many uninstalls"),
    "dependencies": ([(gates, "_dependencies", nothing)], "before its dependency"),
    "waves": ([(gates, "_earlier_wave", nothing)], "skipped a wave|soak short"),
    "unreadable cluster": ([(Snapshot, "unreadable_clusters", always(()))], "file is broken"),
    "cycles": (
        [(gates, "closed_gate", gates._first_closed), (gates, "broken_dependencies", nothing)],
        "cycle|never settled",
    ),
    "digest": ([(Situation, "up_to_date", always(False))], "never settled|next step"),
    "back-off after a revision": ([(backoff, "wait_after_failure", nothing)], "back-off short"),
    "back-off after an error": ([(backoff, "standing_error", nothing)], "again at once"),
    "rollback's volumes": ([(approvals, "kept_by_rollback", lambda _: ())], "volume without approval"),
    "maxParallel": ([(gates, "_own_wave", nothing)], "too many clusters at once"),
    "waking": ([(Step, "wake", always(Wake()))], "would have woken"),
    "following a plan": ([(outcome, "_history_after", lambda s, _: s.history)], "next step"),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_property_test_fails_without(guard, monkeypatch):
    patches, reason = GUARDS[guard]
    for patch in patches:
        monkeypatch.setattr(*patch)
    search = settings(SETTINGS, max_examples=5000, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError, match=reason):
        run_state_machine_as_test(FleetMachine, settings=search)
