"""Every state that a Helm history can be in converges in place once Git is right."""

import json
import time

import pytest

from tests.support.cluster import CRDS, REFUSED, config_map, crd, hook, job, secret, widget

SETUP = hook(job("setup"), "pre-install")
INSTALL, UPGRADE, UNLOCK = "install retry app", "upgrade adopt app", "repair stale-lock app"


def hooks_ran(phase):
    def edit(payload):
        payload["hooks"][0]["last_run"] = {"phase": phase}

    return edit


# The statuses of the revisions, with None for one that was pruned; how the install hook fared; and the steps.
HISTORIES = {
    "never deployed, hook failed": (["failed"], "Failed", [INSTALL]),
    "never deployed, hook passed": (["failed"], "Succeeded", [UPGRADE]),
    "never deployed, and then upgraded": (["failed", "failed"], "Failed", [INSTALL]),
    "interrupted install": (["pending-install"], "Running", [UNLOCK, INSTALL]),
    "failed upgrade": (["deployed", "failed"], "Succeeded", [UPGRADE]),
    "interrupted upgrade": (["deployed", "pending-upgrade"], "Succeeded", [UNLOCK, UPGRADE]),
    "interrupted rollback": (["deployed", "failed", "pending-rollback"], "Succeeded", [UNLOCK, UPGRADE]),
    "failed rollback": (["deployed", "superseded", "failed"], "Succeeded", [UPGRADE]),
    "all superseded": (["superseded", "superseded"], "Succeeded", [UPGRADE]),
    "two deployed": (["deployed", "deployed"], "Succeeded", [UPGRADE]),
    "unknown": (["unknown"], "Succeeded", [UNLOCK, UPGRADE]),
    "interrupted uninstall": (["superseded", "uninstalling"], "Succeeded", [UNLOCK, UPGRADE]),
    "uninstalled, history kept": (["superseded", "uninstalled"], "Succeeded", ["install not-installed app"]),
    "uninstalled after a failure": (["deployed", "uninstalled"], "Succeeded", ["install not-installed app"]),
    "pruned to its failures": ([None, "failed", "failed"], "Succeeded", [UPGRADE]),
}


@pytest.mark.parametrize("state", HISTORIES)
def test_history_converges_in_place(fleet, dev, state):
    statuses, phase, steps = HISTORIES[state]
    setup = hook(config_map("setup"), "pre-install")
    fleet.write("charts/app/templates/setup.yaml", setup)
    for _ in statuses:
        dev.helm("upgrade", "--install", "--create-namespace", "app", fleet.work / "charts/app")
    dev.edit_record(1, hooks_ran(phase))
    for version, status in enumerate(statuses, 1):
        if status:
            dev.edit_record(version, lambda payload, status=status: payload["info"].update(status=status))
        else:
            dev.delete(f"sh.helm.release.v1.app.v{version}", "secrets")
    uid, first_run = dev.uid(), dev.uid("setup")
    fleet.conditions.clock_ahead = 3600  # by when another's lock counts as abandoned
    fleet.profile(fleet.release(greeting="git", wait=False))
    assert fleet.plan().steps == fleet.sync().steps == steps
    assert (dev.uid(), dev.greeting(), dev.history()[-1]) == (uid, "git", "deployed")
    assert (dev.uid("setup") != first_run, fleet.sync().steps) == (steps[-1].startswith("install"), [])


def test_install_hook_that_failed_runs_again_and_must_pass(fleet, dev):
    failing = hook(job("setup", "broken"), "pre-install")
    errors = fleet.sync_app(failing, expect=1).errors
    assert f"{fleet.key()}: Job/setup, a pre-install hook, did not pass" in errors
    first_run = dev.uid("setup", "jobs")
    dev.end_backoff()
    assert fleet.sync(expect=1).steps == [f"{INSTALL} failed"]
    assert dev.uid("setup", "jobs") != first_run and dev.uid() is None
    assert fleet.sync_app(SETUP).steps == [INSTALL]
    assert dev.get("setup", "jobs")["status"]["succeeded"] == 1 and dev.uid()


def test_install_that_is_tried_again_keeps_its_objects_and_drops_what_only_the_failed_try_made(fleet, dev):
    fleet.sync_app(hook(job("seed", "broken"), "post-install"), config_map("a", old="1"), config_map("b"), expect=1)
    uid = dev.uid("a")
    assert fleet.sync_app(hook(job("seed"), "post-install"), config_map("a", new="2")).steps == [INSTALL]
    assert (dev.uid("a"), dev.get("a")["data"], dev.uid("b")) == (uid, {"new": "2"}, None)


def test_install_hook_that_comes_with_the_fix_of_a_failed_install_runs(fleet, dev):
    fleet.sync_app(REFUSED, expect=1)
    assert fleet.sync_app(SETUP).steps == [INSTALL]
    assert dev.uid("setup", "jobs")


def test_hook_that_helm_left_behind_does_not_block_its_next_run(fleet, dev):
    def migration(image):
        return hook(job("migrate", image), "pre-upgrade", "hook-succeeded")

    fleet.sync_app()
    fleet.sync_app(migration("broken"), expect=1)
    assert dev.uid("migrate", "jobs")
    fleet.sync_app(migration("works"), greeting="migrated")
    assert (dev.greeting(), dev.uid("migrate", "jobs")) == ("migrated", None)


@pytest.mark.parametrize("failure", [{"values": {"testImage": "broken"}, "test": True}, {"objects": [REFUSED]}])
def test_last_good_revision_outlasts_any_number_of_failures(fleet, dev, failure):
    options = {"maxHistory": 2, "onFailure": "keep"}
    fleet.sync_app(greeting="good", **options)
    extra = [config_map("extra"), *failure.get("objects", ())]
    fleet.profile(fleet.release(**options | failure | {"objects": extra}))
    fleet.sync(expect=1)
    fleet.profile(fleet.release(greeting="bad", **options | failure))
    for _ in range(4):
        fleet.sync(expect=1)
        dev.end_backoff()
    assert (dev.records()[0]["version"], dev.history()) == ("1", ["deployed", "failed", "failed", "failed"])
    fleet.sync_app(greeting="fixed", **options)
    assert dev.uid("extra") is None


def test_retries_end_in_a_hold_that_a_change_lifts(fleet, dev):
    fleet.sync_app(REFUSED, retries=1, expect=1)
    dev.end_backoff()
    fleet.sync(expect=1)
    dev.end_backoff()
    fleet.helm_calls()
    step = fleet.sync(expect=3).step
    assert (step["action"], step["code"], fleet.helm_writes()) == ("hold", "retries-exhausted", [])
    assert "Service/refused" in step["reason"] and "until it changes, retries is raised" in step["reason"]
    assert fleet.sync_app(retries=1).steps == ["upgrade values-changed app"]


BUDGET = {"kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": {"minAvailable": 1}}


@pytest.mark.parametrize("then", ["upgrade", "drop", "uninstall"])
def test_record_that_names_a_version_or_kind_that_is_gone_blocks_nothing(fleet, dev, then):
    def written_long_ago(payload):
        gone = {"apiVersion": "policy/v1beta1", "kind": "PodSecurityPolicy", "metadata": {"name": "web"}}
        payload["manifest"] = (
            payload["manifest"].replace("policy/v1", "policy/v1beta1") + f"\n---\n{json.dumps(gone)}\n"
        )

    budgets, budget = (
        f"/apis/policy/v1/namespaces/{fleet.name}/poddisruptionbudgets",
        BUDGET | {"apiVersion": "policy/v1"},
    )
    fleet.sync_app(budget, wait=False)
    uid = dev.uid("web", budgets)
    dev.edit_record(1, written_long_ago)
    wanted = fleet.release(greeting="new", objects=[budget] * (then == "upgrade"), wait=False)
    fleet.profile(*[wanted] * (then != "uninstall"))
    assert fleet.plan().steps == fleet.sync().steps
    assert dev.uid("web", budgets) == (uid if then == "upgrade" else None)


def test_daemon_uninstalls_the_rest_of_a_release_whose_crd_was_deleted(fleet, dev):
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group))
    fleet.profile(fleet.release(objects=[widget(fleet.group, size=1)]))
    daemon = fleet.daemon()
    daemon.settles(fleet.push())
    dev.delete(f"widgets.{fleet.group}", CRDS)
    daemon.until(lambda: not dev.get(f"widgets.{fleet.group}", CRDS))
    fleet.profile()
    fleet.push()
    daemon.says("uninstall done")
    assert (dev.uid(), dev.history(), "failed" in daemon.log) == (None, [], False)


def test_lasting_hook_of_another_release_is_not_deleted_to_try_an_install_again(fleet, dev):
    password = hook(secret("password", word="precious"), "pre-install", "hook-failed")
    fleet.profile(fleet.release("first", objects=[password]))
    fleet.sync()
    uid = dev.uid("password", "secrets")
    time.sleep(1.1)  # the server notes times to the second
    fleet.profile(fleet.release("first", objects=[password]), fleet.release(objects=[password]))
    for _ in range(2):
        assert "already exists" in fleet.sync(expect=1).errors
        dev.end_backoff()
    assert dev.uid("password", "secrets") == uid


def test_object_of_a_hooks_name_that_no_hook_made_is_never_deleted(fleet, dev):
    fleet.sync_app()
    uid = dev.create("secrets", "login")["metadata"]["uid"]
    fleet.sync_app(hook(secret("login"), "pre-upgrade", "hook-succeeded"), onFailure="keep", expect=1)
    dev.end_backoff()
    assert "already exists" in fleet.sync(expect=1).errors and dev.uid("login", "secrets") == uid


def test_history_that_is_full_of_failed_installs_stays_bounded_and_converges(fleet, dev):
    failing = hook(REFUSED, "pre-install")
    for _ in range(5):
        fleet.sync_app(failing, maxHistory=3, expect=1)
        dev.end_backoff()
    assert dev.history() == ["failed"] * 3
    assert fleet.sync_app(SETUP, maxHistory=3).steps == [INSTALL]
