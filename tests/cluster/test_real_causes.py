"""A command that cannot help says why, and does not send a person on to another."""

from tests.support.cluster import REFUSED, volume

WAVES = [{"selector": "env=staging"}, {"selector": "env=prod", "approve": True}]


def test_promote_and_status_name_the_missing_secret_that_keeps_a_wave_shut(fleet, two):
    staging, _ = two
    staging.create("secrets", "db", stringData={"values.yaml": "greeting: hello"})
    fleet.profile(fleet.release(valuesFrom=[{"secret": "db"}]), rollout=WAVES)
    fleet.sync(expect=1)
    (row,) = fleet.control("status", "prod", expect=1).json["releases"]
    assert row["code"] == "values-from" and "promote" not in row["reason"]
    assert row["reason"] in fleet.control("promote", "prod", expect=1).errors


def test_promote_names_the_hold_of_the_earlier_wave(fleet, two):
    fleet.sync_app(overrides=[{"selector": "env=staging", "values": {"objects": [volume()]}}], wait=False)
    fleet.profile(fleet.release(greeting="two"), rollout=WAVES)
    fleet.push()
    said = fleet.gitsync("promote", "prod", "--repo", fleet.url, "--dry-run").out
    assert f"stopped by {fleet.key(cluster='staging')} (protected-objects): would delete" in said


def test_routine_approval_does_not_ship_what_has_failed_on_the_canary(fleet, two):
    fleet.sync_app()
    fleet.profile(fleet.release(objects=[REFUSED]), rollout=WAVES)
    fleet.sync(expect=1)
    prod, staging = fleet.control("status", expect=1).json["releases"]
    assert "it was rolled back, and will be tried again at" in staging["reason"]
    assert prod["command"] == f"gitsync promote --reason WHY {fleet.key(cluster='prod')}"
    assert "add --reason" in fleet.control("promote", "prod", expect=1).errors and len(two[1].history()) == 1
    (promoted,) = fleet.control("promote", "prod", "--reason", "meant", "--dry-run", expect=None).json["releases"]
    assert "despite the trouble in wave 1" in promoted["does"]


def test_uninstall_that_needs_approval_is_named_from_the_plan_until_it_is_gone(fleet, two):
    fleet.profile(fleet.release(), rollout=WAVES)
    fleet.sync(expect=3)
    fleet.control("promote", "prod")
    fleet.profile(rollout=WAVES)
    assert [step.get("needsPromotion") for step in fleet.plan().json["steps"]] == [True, None]
    assert "after that it needs approval" in fleet.gitsync("plan").out
    assert "needs approval for its uninstall" in fleet.sync(expect=3).out
    fleet.control("promote", "prod")
    assert "removed and gone" in fleet.control("status", fleet.key(cluster="prod"), "--wait").warnings
    assert "no release matches" in fleet.control("status", fleet.key("ap", "prod"), "--wait", expect=1).errors


def test_status_of_a_promoted_commit_says_that_the_hold_is_a_newer_ones(fleet, two):
    commits = []
    for greeting in ("one", "two"):
        fleet.profile(fleet.release(greeting=greeting), rollout=WAVES)
        commits.append(fleet.push())
        fleet.sync(push=False, expect=3)
    fleet.control("promote", "prod", "--commit", commits[0])
    (row,) = fleet.control("status", "prod", "--wait", "--commit", commits[0]).json["releases"]
    assert row["reason"].startswith(f"{commits[0][:7]} has arrived, and a newer candidate waits")
