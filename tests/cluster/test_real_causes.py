"""A command that cannot help says why, and does not send a person on to another."""

from tests.support.cluster import volume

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
