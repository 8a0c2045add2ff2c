"""Who is blamed, and what `log` says of each revision."""

import json

from tests.support.cluster import REFUSED, config_map


def test_failure_names_the_bad_commit_wherever_it_is_told(fleet, dev):
    fleet.sync_app()
    fleet.profile(fleet.release(objects=[REFUSED]))
    bad = fleet.commit("Add the service", "Mallory")
    fleet.write("README.md", "words")
    head = fleet.push("Reword the README")
    daemon = fleet.daemon("--log-format=json")
    daemon.settles(head, {"dev/app": "backoff"})
    for status in (daemon.status(), fleet.control("status", expect=1).json):
        (row,) = status["releases"]
        assert (row["wantedCommit"], row["wantedAuthor"], row["wantedSubject"]) == (bad, "Mallory", "Add the service")
    assert f'wanted by {bad[:7]} "Add the service" by Mallory' in fleet.gitsync("status", expect=1).out
    logged = json.loads(daemon.says('.*"result": "failed".*')[0])
    assert (logged["commit"], logged["author"], logged["subject"]) == (bad, "Mallory", "Add the service")
    named = f'UpgradeFailed: app at {bad[:12]} ("Add the service" by Mallory)'
    daemon.until(lambda: any(event.startswith(named) for event in dev.events()))
    assert {(event["commit"], event["wantedCommit"]) for event in daemon.status()["events"]} == {(head, bad)}


def test_log_says_what_each_revision_changed_and_who_wanted_it(fleet, dev):
    commits = []
    for subject, objects in (("First", [config_map("extra")]), ("Second", []), ("Third", [REFUSED])):
        fleet.profile(fleet.release(greeting=subject, objects=objects))
        commits.append(fleet.commit(subject, "Ada"))
        fleet.sync(expect=None)
    dev.helm("upgrade", "app", fleet.work / "charts/app", "--set", "greeting=typed-by-hand")
    (release,) = fleet.control("log", "dev").json["releases"]
    assert [(r["revision"], r["action"], r["result"], r["commit"], r["subject"]) for r in release["revisions"]] == [
        (5, "upgrade by hand", "deployed", None, None),
        (4, "rollback to revision 2", "superseded", commits[1], "Second"),
        (3, "upgrade", "failed", commits[2], "Third"),
        (2, "upgrade", "superseded", commits[1], "Second"),
        (1, "install", "superseded", commits[0], "First"),
    ]
    text = fleet.gitsync("log", "dev").out
    assert 'data.greeting: "First" -> "Second"' in text and "- ConfigMap/extra" in text
    assert '"Third" by Ada' in text and "Service/refused" in text and "typed-by-hand" not in text


def test_log_shows_the_values_of_a_rollback_to_a_rollback(fleet, dev):
    fleet.sync_app(greeting="good")
    for greeting in ("bad", "worse"):
        fleet.sync_app(REFUSED, greeting=greeting, expect=1)
    newest = fleet.gitsync("log", "dev").out.split("failed")[0]
    assert "rollback to revision 3" in newest and 'data.greeting: "worse" -> "good"' in newest


def test_log_shows_only_paths_of_a_release_with_secrets(fleet, dev, encrypt):
    for password in ("hunter2", "hunter3"):
        encrypt(f"greeting: {password}")
        fleet.sync_app(valuesFiles=["secret.yaml"])
    result = fleet.control("log", "dev")
    (change,) = result.json["releases"][0]["revisions"][0]["changes"]
    assert change["fields"][0]["hidden"] and "hunter" not in result.out


def test_status_its_wait_and_the_daemon_agree_on_drift_and_say_when_they_looked(fleet, dev):
    fleet.sync_app(values={"image": "web"})
    assert "no problems" in fleet.gitsync("status", "--problems").out
    daemon = fleet.daemon("--resync=2s")
    before = daemon.until(lambda: [row["checkedAt"] for row in daemon.status()["releases"] if row["checkedAt"]])
    dev.delete("app", "deployments")
    daemon.settles(states={"dev/app": "drift"})
    for status in (fleet.control("status").json, fleet.control("status", "--wait").json, daemon.status()):
        (row,) = status["releases"]
        assert row["state"] == "drifted" and row["checkedAt"] >= before[0]
    assert daemon.metrics()["gitsync_releases", "dev", "drifted"] == 1
