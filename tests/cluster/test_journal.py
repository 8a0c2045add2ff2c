"""The journal: what it is told, that it is told each thing once, and `audit`."""

import shutil
import time

import pytest

from gitsync.sandbox.node import CRASH_AFTER
from tests.support.cluster import REFUSED, volume
from tests.support.hub import Hub
from tests.support.journal import Journal
from tests.support.waiting import eventually
from tests.support.workloads import annotate_pods, web

OUTSIDE = "read old new ref; unset GIT_QUARANTINE_PATH GIT_OBJECT_DIRECTORY"  # in a hook
ON_TOP = "-m other -p $old $old^{tree}"


@pytest.fixture
def journal(fleet):
    return Journal(fleet)


def outbox(cluster):
    return (cluster.get(f"gitsync-{cluster.namespace}.journal", namespace="kube-system") or {}).get("data", {})


def test_audit_says_who_changed_approved_and_stopped_what(fleet, dev, journal):
    fleet.profile(fleet.release(), fleet.release("db", objects=[volume()]))
    first = fleet.push("Start", "Ada")
    fleet.sync(push=False)
    fleet.control("pause", f"dev/{fleet.name}/a*", "--reason", "an incident")
    fleet.control("resume", "dev")
    fleet.profile(fleet.release())
    removal = fleet.push("Drop the database", "Ben")
    fleet.approve(fleet.sync(push=False, expect=3))
    fleet.sync(push=False, expect=3)
    approval = fleet.push("Let the volume go", "Cy")
    fleet.write("fleet.yaml", (fleet.work / "fleet.yaml").read_text() + "\nmaxUninstalls: 3\n")
    fleet.push("Something else", "Di")
    fleet.sync(push=False)

    entries = fleet.gitsync("audit", "-o", "json").json["entries"]
    said = [(entry["kind"], entry.get("action"), entry.get("name")) for entry in entries]
    assert said.index(("step", "install", "db")) < said.index(("step", "uninstall", "db"))
    assert sorted(said, key=str) == [  # a control has the cluster's time, which is known only to the second
        ("control", "pause", "a*"),
        ("control", "resume", "a*"),
        ("hold", "hold", "db"),
        ("labels", None, None),
        ("step", "install", "app"),
        ("step", "install", "db"),
        ("step", "uninstall", "db"),
    ]
    install, pause, gone = (next(e for e in entries if e.get("action") == a) for a in ("install", "pause", "uninstall"))
    assert (install["commit"], install["by"], install["revision"], install["chartVersion"]) == (
        first,
        "Ada",
        1,
        "1.0.0",
    )
    assert pause["by"].startswith("admin (") and "an incident" in pause["message"]
    assert (gone["commit"], gone["by"]) == (removal, "Ben")
    assert [(one["commit"], one["by"]) for one in gone["approvals"]] == [(approval, "Cy")]

    text = fleet.gitsync("audit", f"dev/{fleet.name}/db", "--since", "1h").out
    assert f"approved in {approval[:7]} by Cy" in text and "/app" not in text and "an incident" not in text
    assert "an incident" in fleet.gitsync("audit", "*/*/app").out
    assert journal.branches() == [f"{fleet.name}/dev"] and not outbox(dev)["entries"]


def test_passes_promotions_failures_and_health_are_entries(fleet, two, journal):
    staging, _ = two
    rollout = [{"selector": "env=staging", "soak": "1s"}, {"selector": "env=prod", "approve": True}]
    fleet.profile(fleet.release(objects=[web()]), rollout=rollout)
    daemon = fleet.daemon()
    daemon.settles(commit := fleet.push(), {"prod/app": "needs-promotion"})
    fleet.control("promote", "prod")
    daemon.settles()
    for marks, times in (({CRASH_AFTER: "0s"}, 1), ({CRASH_AFTER: None}, 2)):
        annotate_pods(staging, marks)
        daemon.until(lambda times=times: len(journal.entries("staging", "health")) == times)
    fleet.profile(fleet.release(objects=[web(), REFUSED], retries=0), rollout=rollout)
    daemon.settles(fleet.push(), {"staging/app": "retries-exhausted", "prod/app": "rollout-stopped"})
    daemon.stop()

    assert [entry["result"] for entry in journal.entries("staging", "health")] == ["unhealthy", "healthy"]
    assert [entry["candidate"] for entry in journal.entries("staging", "pass")] == [commit[:7]]
    assert journal.steps("staging") == ["install app 1 done", "upgrade app 2 failed", "repair app 3 done"]
    assert [(one["action"], one["candidate"]) for one in journal.entries("prod", "control")] == [
        ("promote", commit[:7])
    ]
    assert [entry["code"] for entry in journal.entries("prod", "hold")] == ["needs-promotion", "rollout-stopped"]


def test_restarts_and_replicas_repeat_nothing(fleet, dev, journal):
    fleet.profile(fleet.release(), fleet.release("db", objects=[volume()]))
    fleet.sync()
    fleet.control("pause", fleet.key(), "--reason", "standing")
    fleet.profile(fleet.release())
    first = fleet.daemon()
    first.settles(fleet.push(), {"dev/db": "protected-objects"})
    first.until(lambda: journal.entries(kind="hold"))
    before = journal.entries()

    standby = fleet.daemon()
    standby.says("standing by")
    first.kill()
    standby.says("hold .*/db")
    standby.stop()
    shutil.rmtree(fleet.cache)
    fleet.sync(push=False, expect=3)
    assert journal.entries() == before and len(before) == 5


def test_journal_that_is_down_delays_no_release_and_loses_nothing(fleet, dev, journal):
    fleet.conditions.timers["gitsync.kube.outbox._MOST_BYTES"] = 1000
    journal.go_down()
    daemon = fleet.daemon()
    for number in range(6):
        fleet.profile(fleet.release(greeting=f"round {number}"))
        daemon.settles(fleet.push())
        daemon.until(lambda number=number: f'"revision":{number + 1}' in outbox(dev).get("noted", ""))
    daemon.says("the journal cannot be written")
    assert outbox(dev)["parts"] and daemon.metrics()["gitsync_journal_backlog",]
    daemon.kill()
    shutil.rmtree(fleet.cache)

    journal.come_back()
    daemon = fleet.daemon()
    daemon.until(lambda: not (outbox(dev)["entries"] or outbox(dev)["parts"]))
    assert journal.steps() == ["install app 1 done", *(f"upgrade app {n} done" for n in range(2, 7))]
    names = (one["metadata"]["name"] for one in dev.api.list(dev.path("configmaps", namespace="kube-system"), "")[0])
    assert not [name for name in names if ".journal." in name]


@pytest.mark.parametrize(
    "script",
    [
        "echo no >&2; exit 1",
        # Another writer is first.
        f"{OUTSIDE}; git update-ref $ref $(git -c user.name=x -c user.email=x@example.com commit-tree {ON_TOP})",
        # The push is taken, and its answer is lost.
        f"cp -r $GIT_QUARANTINE_PATH/* objects/; {OUTSIDE}; git update-ref $ref $new; exit 1",
    ],
)
def test_push_that_is_rejected_is_made_again_and_writes_each_entry_once(fleet, dev, journal, script):
    fleet.sync_app()
    journal.hook(f"rm hooks/pre-receive; {script}")
    assert "the journal cannot be written" in fleet.sync_app(greeting="two").err
    fleet.sync(push=False)
    assert journal.steps() == ["install app 1 done", "upgrade app 2 done"] and not outbox(dev)["entries"]


def test_what_was_done_by_hand_or_with_no_journal_is_found(fleet, dev, journal):
    fleet.profile(fleet.release(), fleet.release("other"))
    fleet.sync()
    fleet.profile(fleet.release(greeting="two"))
    commit = fleet.push("Unrecorded", "Ada")
    fleet.sync(push=False, GITSYNC_JOURNAL="")
    dev.helm("upgrade", "app", fleet.work / "charts/app", "--set=greeting=by hand", "--force-conflicts")
    fleet.sync(push=False)
    fleet.sync(push=False)
    steps = {(e["name"], e.get("revision"), e["action"]): e for e in journal.entries(kind="step")}
    assert len(steps) == len(journal.steps()) == 6 and ("other", None, "uninstall") in steps
    assert (steps["app", 2, "upgrade"]["commit"], steps["app", 2, "upgrade"]["by"]) == (commit, "Ada")
    assert "outside gitsync" in steps["app", 3, "upgrade"]["message"] and "by" not in steps["app", 3, "upgrade"]
    assert steps["app", 4, "upgrade"]["code"] == "put-back"


def test_release_that_is_uninstalled_by_hand_and_put_back_has_both_entries(fleet, dev, journal):
    fleet.profile(fleet.release())
    fleet.sync(GITSYNC_JOURNAL="")
    installed = time.time()
    fleet.sync(push=False)
    dev.helm("uninstall", "app")
    eventually(lambda: time.time() > installed + 1)  # the server's times are in seconds
    fleet.sync(push=False)
    fleet.sync(push=False)
    assert [entry["action"] for entry in journal.entries(kind="step")] == ["install", "uninstall", "install"]


def test_file_of_a_cluster_that_its_hub_has_dropped_is_not_left_to_a_daemon_of_its_own(fleet, planes, journal):
    hub = Hub(fleet, planes(0))
    hub.add("edge", planes(1).context, {"env": "prod"})
    fleet.cluster("edge", labels={"tier": "a"})
    fleet.profile(fleet.release(), selector="tier")
    daemon = fleet.daemon()
    daemon.settles(fleet.push())
    daemon.until(lambda: f"heartbeat.{fleet.name}/edge" in journal.branches())
    hub.remove("edge")
    daemon.says("the cluster edge is listed no more")
    daemon.until(lambda: "no hub lists it" in str(daemon.status()["errors"]))


def test_pause_that_is_removed_by_hand_has_its_end(fleet, dev, journal):
    fleet.sync_app()
    fleet.control("pause", "dev", "--reason", "why")
    fleet.sync(push=False)
    dev.delete(f"gitsync-{fleet.name}.controls", namespace="kube-system")
    fleet.sync(push=False)
    assert [entry["action"] for entry in journal.entries(kind="control")] == ["pause", "end"]


def test_last_entries_of_a_cluster_that_has_gone_are_delivered(fleet, planes, journal):
    hub = Hub(fleet, planes(0))
    hub.add("edge", planes(1).context, {"env": "prod"})
    fleet.profile(fleet.release(), selector="env")
    journal.go_down()
    daemon = fleet.daemon()
    daemon.settles(fleet.push())
    hub.relabel("edge", env="dev")
    hub.begin_to_delete("edge")
    daemon.says("uninstall done")
    hub.remove("edge")
    daemon.until(lambda: "edge" not in daemon.status()["clusters"])
    journal.come_back()
    daemon.until(lambda: journal.steps("edge") == ["install app 1 done", "uninstall app 1 done"])
    assert ["commit" in entry for entry in journal.entries("edge", kind="step")] == [True, False]  # the hub's doing
