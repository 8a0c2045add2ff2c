"""The property test has teeth: without any one guard it fails, and for that guard's reason."""

import re

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from gitsync import planner
from gitsync.model.cluster_state import RecordStatus
from gitsync.model.snapshot import Snapshot
from gitsync.objects import kinds
from gitsync.objects.dependents import Surroundings
from gitsync.release import change_set
from gitsync.rules import (
    adoption,
    after_a_step,
    backoff,
    crds,
    deletion_guards,
    deploy,
    fates,
    freshness,
    gates,
    older_commits,
    protection,
    removal,
    rollback,
    rollout,
    successors,
    uninstall,
    unwanted,
    windows,
)
from gitsync.rules.changes import ChangeSet
from gitsync.rules.controls import Controls
from gitsync.rules.desired import Desired
from gitsync.rules.facts import CrdChange
from gitsync.rules.findings import Wake
from gitsync.rules.labels import Relabelling
from gitsync.rules.observed import Observed
from gitsync.rules.situation import Mode, Situation
from gitsync.rules.steps import Blocked
from gitsync.rules.waves import Standing
from gitsync.sources import file_mishaps
from tests.pure import test_promotion_properties, test_slip_properties
from tests.pure.object_world import WorldReader
from tests.pure.test_object_properties import run_histories
from tests.pure.test_properties import SETTINGS, FleetMachine

pytestmark = pytest.mark.extended


def nothing(*_):
    return None


def unguarded(*_, **__):
    return ()


def blind_to_volumes(s, spared):
    """A rollback's change set with nothing in it."""
    return ChangeSet()


def as_it_was(reader, s, record):
    return reader.revision(s, record).rendered


def always(value):
    """For a field of a frozen dataclass."""
    return property(lambda _: value, nothing)


NO_ORPHANS = (unwanted, "left_running", nothing)
GUARDS = {
    "unfinished adoption": ([NO_ORPHANS], "what is not ours"),
    "suspension": ([(Desired, "suspended_in_git", always(False))], "suspended cluster"),
    "pause": ([(Controls, "pause", always(None))], "paused release"),
    "a rollback by hand": ([(Controls, "rollback", always(None))], "undid a rollback"),
    "its volumes": (
        [(rollback, "_going_back", blind_to_volumes), (rollback, "after_a_failure", nothing)],
        "volume without approval",
    ),
    "a wave's approval": ([(rollout, "unapproved", nothing)], "without approval"),
    "another fleet": ([(Observed, "other_fleets", unguarded)], "another fleet's"),
    "unmarked": (
        [(planner, "_may_be_ours", lambda s: bool(s.record)), (Observed, "owner", always("p0")), NO_ORPHANS],
        "what is not ours",
    ),
    "pending": ([(RecordStatus, "is_pending", always(False))], "pending release"),
    "staleness": ([(Mode, "pending_timeout", always(0)), (planner, "_STALE_AFTER_TIMEOUTS", 0)], "live helm"),
    "unreadable profile": ([(Snapshot, "unreadable_profiles", always(()))], "a sibling wants"),
    "stale repository": ([(freshness, "sibling_unknown", nothing)], "a sibling wants"),
    "protected objects": ([(protection, "unapproved_losses", unguarded)], "volume without approval"),
    "maxUninstalls": ([(unwanted, "too_many", lambda _: False)], "too many uninstalls"),
    "dependencies": ([(gates, "_dependencies", nothing)], "before its dependency"),
    "waves": ([(rollout, "_earlier_wave", nothing)], "skipped a wave|soak short"),
    "unreadable cluster": ([(Snapshot, "unreadable_clusters", always(()))], "file is broken"),
    "cycles": (
        [(gates, "closed_gate", gates._first_closed), (gates, "broken_dependencies", nothing)],
        "cycle|never settled",
    ),
    "digest": ([(Situation, "up_to_date", always(False))], "never settled|next step"),
    "back-off after a revision": ([(backoff, "wait_after_failure", nothing)], "back-off short"),
    "back-off after an error": ([(backoff, "standing_error", nothing)], "again at once"),
    "rollback's volumes": ([(rollback, "_going_back", blind_to_volumes)], "volume without approval"),
    "maxParallel": ([(rollout, "_own_wave", nothing)], "too many clusters at once"),
    "readiness": ([(Situation, "awaited", always(False))], "marked what is not ready|too many clusters"),
    "waking": ([(Blocked, "wake", always(Wake()))], "would have woken"),
    "following a plan": ([(after_a_step, "_history_after", lambda s, _: s.history)], "next step"),
}
# These find a history that needs the guard in seconds, where other seeds can take minutes.
SEEDS = {
    "unfinished adoption": 7, "its volumes": 2, "unreadable profile": 1, "unreadable cluster": 6, "maxParallel": 1,
    "back-off after an error": 1, "back-off after a revision": 1, "unmarked": 3, "stale repository": 1, "cycles": 17,
    "maxUninstalls": 19, "rollback's volumes": 15, "readiness": 1, "another fleet": 1, "dependencies": 2,
}  # fmt: skip
OBJECT_GUARDS = {
    "needed elsewhere": ([(fates, "_heir", nothing)], "object that a release renders"),
    "occupants": ([(fates, "occupants", lambda *_: ([], []))], "holds a release's objects"),
    "leaving occupants": ([(deletion_guards, "another_must_leave_first", unguarded)], "leaving release's objects"),
    "hooks' names": ([(deletion_guards, "hook_is_needed_elsewhere", unguarded)], "object that a release renders"),
    "adoption": ([(adoption, "_may_take", lambda *_: True)], "without takeOwnership"),
    "a rollback after a move": (
        [(deploy, "may_have_older_objects", lambda s, step: bool(step.changes.taken_over))],
        "a rollback",
    ),
    "a move with a typo": ([(deletion_guards, "may_be_a_botched_move", unguarded)], "a move a deletion"),
    "protect": ([(kinds, "is_among", nothing)], "Widget without approval|was not confirmed"),
    "a coming successor": ([(uninstall, "_successor_is_coming", unguarded)], "before its successor"),
    "a successor in the same change": ([(successors, "_in_the_same_change", nothing)], "before its successor"),
    "delete hooks": ([(uninstall, "_has_been_replaced", nothing)], "ran a delete hook"),
    "older commit": ([(older_commits, "check_deletion", unguarded)], "an older commit (uninstalled|deleted)"),
    "standby": ([(older_commits, "would_go_back", nothing)], "a standby applied"),
    "another's CRD": ([(crds, "_anothers", nothing)], "from crds/"),
    "stored versions": ([(CrdChange, "dropped_versions", always(()))], "dropped a stored version"),
    "fields in use": ([(crds, "_losing_fields", unguarded)], "dropped a field"),
    "dependents": ([(Surroundings, "dependents", lambda *_: [])], "(took along a|deleted a Widget)"),
    "generated secrets": ([(WorldReader, "installed_again", as_it_was)], "deleted a Secret without approval"),
    "stateful sets": (
        [(kinds, "_BUILT_IN_WITHOUT_DATA", kinds._BUILT_IN_WITHOUT_DATA | {("apps", "StatefulSet")})],
        "StatefulSet without approval",
    ),
    "deleting": ([(uninstall, "_is_not_confirmed", unguarded)], "was not confirmed"),
    "ciphertext": ([(change_set, "is_encrypted", nothing)], "ciphertext"),
}
PROMOTION_GUARDS = {
    "passing": (
        [(rollout, "why_not_passed", nothing), (rollout, "_earlier_wave", nothing)],
        "skipped a wave|soak short",
    ),
    "withdrawals": ([(Standing, "withdrawal", nothing)], "has been withdrawn|went back with no order"),
    "approval": ([(rollout, "unapproved", nothing)], "without approval"),
    "windows": ([(windows, "closed", nothing)], "closed window"),
}
# Without each of these, a slip deletes what no commit has plainly removed.
SLIP_GUARDS = {
    "labels": (Relabelling, "of_a_label", unguarded),
    "selectors": (Relabelling, "_is_known", lambda *_: True),
    "a profile's file": (file_mishaps, "of_the_profile", unguarded),
    "emptied and cut-off files": (file_mishaps, "damage", nothing),
    "moved files": (file_mishaps, "_written", unguarded),
    "optional paths": (file_mishaps, "missing_paths", unguarded),
    "the last workload": (removal, "_why_no_edit_explains_it", unguarded),
}


@pytest.mark.timeout(1800)  # after a change to the machine, a seed may take long to find its history
@pytest.mark.parametrize("guard", GUARDS)
def test_property_test_fails_without(guard, monkeypatch):
    patches, reason = GUARDS[guard]
    for patch in patches:
        monkeypatch.setattr(*patch)
    search = settings(SETTINGS, max_examples=5000, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError, match=reason):
        run_state_machine_as_test(seed(SEEDS.get(guard, 0))(lambda: FleetMachine()), settings=search)


@pytest.mark.parametrize("guard", OBJECT_GUARDS)
def test_property_test_of_objects_fails_without(guard, monkeypatch):
    patches, reason = OBJECT_GUARDS[guard]
    for patch in patches:
        monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError) as failure:
        run_histories(range(600))
    assert re.search(reason, str(failure.value).partition("\n")[0])


@pytest.mark.parametrize("guard", PROMOTION_GUARDS)
def test_property_test_of_promotions_fails_without(guard, monkeypatch):
    patches, reason = PROMOTION_GUARDS[guard]
    for patch in patches:
        monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=reason):
        for number in range(150):
            test_promotion_properties.run_history(number)


@pytest.mark.parametrize("guard", SLIP_GUARDS)
def test_property_test_of_slips_fails_without(guard, monkeypatch):
    monkeypatch.setattr(*SLIP_GUARDS[guard])
    with pytest.raises(AssertionError, match=r"no commit has plainly removed|took the last workload"):
        run_histories(range(1500), test_slip_properties.History)
