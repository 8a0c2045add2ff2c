"""A failed change is rolled back, explained, and tried again without anyone's help."""

import time

from tests.support.cluster import REFUSED, blocked_hook, config_map, volume


def test_upgrade_that_never_gets_ready_is_explained_and_rolled_back(fleet, dev):
    fleet.profile(fleet.release(greeting="good", values={"image": "app:1"}))
    fleet.sync()
    uid = dev.uid("app", "deployments")
    fleet.profile(
        fleet.release(greeting="bad", values={"image": "broken", "objects": [config_map("extra")]}, timeout="8s")
    )
    result = fleet.sync(expect=1)
    assert result.steps == ["upgrade values-changed app failed", "repair rollback app"]
    assert "Deployment/app is not ready: 0 of 1 pods, pod app-" in result.errors
    assert "container app: cannot pull the image broken: not found (ImagePullBackOff)" in result.errors
    assert (dev.uid("app", "deployments"), dev.greeting(), dev.uid("extra")) == (uid, "good", None)

    fleet.helm_calls()
    fleet.profile(fleet.release(greeting="good", values={"image": "app:1"}))
    assert fleet.sync().steps == ["repair marks-missing app"]  # the rollback is the revert already
    assert (fleet.sync().steps, fleet.helm_calls()) == ([], [])


def test_repeated_failure_backs_off_across_restarts_and_converges_when_its_cause_goes(fleet, dev):
    fleet.profile(fleet.release(greeting="one"))
    fleet.sync()
    dev.create("configmaps", "blocker")
    fleet.profile(fleet.release(greeting="two", objects=[blocked_hook()]))
    for delay in (30, 60, 120):
        began = time.time()
        fleet.sync(expect=1)
        assert began <= dev.ledger_entry()["failure"]["retryAt"] - delay <= time.time()
        dev.prolong_backoff()
        fleet.helm_calls()
        assert (fleet.sync(expect=3).steps, fleet.helm_calls()) == (["wait backoff app"], [])
        dev.end_backoff()
    dev.delete("blocker")
    assert fleet.sync().steps == ["upgrade retry app"]
    assert dev.greeting() == "two" and f"{fleet.name}.app" not in dev.ledger()


def test_backoff_comes_before_putting_back_and_ends_with_a_new_digest(fleet, dev):
    fleet.profile(fleet.release())
    fleet.sync()
    fleet.profile(fleet.release(values={"objects": [REFUSED]}))
    fleet.sync(expect=1)
    dev.prolong_backoff()
    dev.helm("upgrade", "app", fleet.work / "charts/app", "--reset-values", "--set", "greeting=hotfix")
    assert (fleet.sync(expect=3).steps, dev.greeting()) == (["wait backoff app"], "hotfix")
    fleet.profile(fleet.release(greeting="fixed"))
    fleet.sync()
    assert dev.greeting() == "fixed"


def test_failed_first_install_is_retried_in_place(fleet, dev):
    fleet.profile(fleet.release(values={"objects": [REFUSED]}))
    assert fleet.sync(expect=1).steps == ["install not-installed app failed"]
    uid = dev.uid()
    fleet.profile(fleet.release())
    fleet.sync()
    assert uid and (dev.uid(), dev.history()[-1]) == (uid, "deployed")


def test_no_rollback_with_keep_or_when_it_would_delete_a_volume(fleet, dev):
    fleet.profile(fleet.release("keeps"), fleet.release("stores"))
    fleet.sync()
    fleet.profile(
        fleet.release("keeps", values={"objects": [REFUSED]}, onFailure="keep"),
        fleet.release("stores", values={"objects": [volume(), REFUSED]}),
    )
    fleet.sync(expect=1)
    assert dev.history("keeps") == dev.history("stores") == ["deployed", "failed"]
    assert dev.uid("data", "persistentvolumeclaims")


def test_failed_chart_test_rolls_back(fleet, dev):
    fleet.profile(fleet.release(greeting="good", values={"testImage": "passes"}, test=True))
    fleet.sync()
    assert fleet.helm_writes() == ["install app", "test app"]
    fleet.profile(fleet.release(greeting="bad", values={"testImage": "broken"}, test=True))
    result = fleet.sync(expect=1)
    assert result.steps == ["upgrade values-changed app failed", "repair rollback app"]
    assert "tests failed" in result.errors and "app-test" in result.errors
    assert (dev.greeting(), dev.history()) == ("good", ["superseded", "failed", "deployed"])


def test_error_that_made_no_revision_is_retried_by_the_daemon_soon(fleet, dev):
    dev.create("configmaps", "app")
    fleet.profile(fleet.release())
    fleet.push()
    daemon = fleet.daemon()
    daemon.says("install failed .* invalid ownership metadata")
    assert "retryAt" not in daemon.until(lambda: dev.ledger_entry().get("failure"))
    dev.delete("app")
    daemon.says("install done")


def test_timeout_that_means_for_ever_still_installs(fleet, dev):
    fleet.profile(fleet.release(timeout="9999h"))
    assert fleet.sync().steps == ["install not-installed app"]


def test_plan_follows_a_failed_release_through_its_rollback_to_its_next_upgrade(fleet, dev):
    fleet.profile(fleet.release(greeting="good"))
    fleet.sync()
    fleet.profile(fleet.release(greeting="bad", values={"objects": [REFUSED]}, onFailure="keep"))
    fleet.sync(expect=1)
    fleet.profile(fleet.release(greeting="fixed"))
    plan = fleet.plan()
    assert plan.steps == fleet.sync().steps == ["repair rollback app", "upgrade values-changed app"]
    (change,) = plan.json["steps"][1]["changes"]
    assert change["fields"] == [{"path": "data.greeting", "before": "good", "after": "fixed"}]
