"""gitsync deletes what a release drops: after helm, judged again, by UID, and also after a crash."""

import pytest

from tests.support.cluster import REFUSED, VOLUMES, config_map, hook, volume
from tests.support.gateway import gateway
from tests.support.workloads import held, web

APPROVAL = [{"release": "*", "objects": ["PersistentVolumeClaim/data"]}]


def dies_just_after_helm(fleet):
    fleet.push()
    fleet.crash_after_next_helm()
    fleet.daemon().process.wait(60)


@pytest.fixture
def half_done(fleet, dev):
    """An upgrade has dropped a volume and a ConfigMap, and gitsync has died before it deleted them."""
    fleet.sync_app(volume(), config_map("dropped"))
    fleet.settings(allowDelete=APPROVAL)
    fleet.profile(fleet.release())
    dies_just_after_helm(fleet)
    assert dev.history() == ["superseded", "deployed"] and dev.uid("data", VOLUMES) and dev.uid("dropped")
    assert "resource-policy" not in str(dev.get("dropped"))


def test_deletions_survive_a_crash(fleet, dev, half_done):
    plan = fleet.plan()
    assert {change["name"] for change in plan.step["changes"]} == {"data", "dropped"}
    assert fleet.sync().steps == plan.steps == ["repair marks-missing app"]
    assert (dev.uid("data", VOLUMES), dev.uid("dropped"), dev.ledger_entry()) == (None, None, {})


def test_approval_that_is_withdrawn_meanwhile_holds_them(fleet, dev, half_done):
    fleet.settings()
    assert fleet.sync(expect=3).steps == ["hold protected-objects app"]
    assert dev.uid("data", VOLUMES)


def test_revert_meanwhile_keeps_the_same_objects(fleet, dev, half_done):
    uids = dev.uid("data", VOLUMES), dev.uid("dropped")
    fleet.sync_app(volume(), config_map("dropped"))
    assert (dev.uid("data", VOLUMES), dev.uid("dropped")) == uids


def test_release_that_needs_one_meanwhile_gets_it(fleet, dev, half_done):
    uid = dev.uid("data", VOLUMES)
    fleet.profile(fleet.release(), fleet.release("heir", objects=[volume()]))
    fleet.sync()
    assert (dev.uid("data", VOLUMES), dev.holder("data", VOLUMES), dev.uid("dropped")) == (uid, "heir", None)


def test_newer_change_takes_the_deletions_over(fleet, dev, half_done):
    assert fleet.sync_app(greeting="newer").steps == ["upgrade values-changed app"]
    assert (dev.uid("data", VOLUMES), dev.uid("dropped")) == (None, None)


def test_another_object_of_the_same_name_stays(fleet, dev, half_done):
    dev.delete("dropped")
    uid = dev.create("configmaps", "dropped")["metadata"]["uid"]
    assert "ConfigMap/dropped is left by an earlier revision, and stays" in fleet.sync().warnings
    assert dev.uid("dropped") == uid


def test_what_an_adoption_drops_goes_after_a_crash_too(fleet, dev):
    fleet.write("charts/app/templates/old.yaml", config_map("dropped"))
    dev.helm("install", "app", fleet.work / "charts/app", "--create-namespace")
    fleet.remove("charts/app/templates/old.yaml")
    fleet.profile(fleet.release())
    dies_just_after_helm(fleet)
    assert dev.uid("dropped") and fleet.sync().steps == ["repair marks-missing app"]
    assert dev.uid("dropped") is None


def test_dropped_object_goes_while_the_revision_is_still_awaited(fleet, dev):
    fleet.sync_app(config_map("dropped"))
    fleet.profile(fleet.release(objects=[held(web())]))
    dies_just_after_helm(fleet)
    daemon = fleet.daemon()
    daemon.settles(states={"dev/app": "not-ready"})
    daemon.says("has dropped ConfigMap/dropped")
    assert dev.uid("dropped") is None


def test_what_a_rollback_drops_is_deleted_once_that_can_be_done(fleet, dev):
    refusing = [True]

    def no_deletions(request):
        return (500, {}, {"message": "etcd hiccup"}) if refusing and request.method == "DELETE" else None

    fleet.sync_app()
    with gateway(fleet.folder, dev.plane, no_deletions) as server:
        fleet.connect("dev", server.context)
        result = fleet.sync_app(config_map("of-the-failure"), REFUSED, expect=1)
        assert result.steps[1:] == ["repair rollback app", "repair prune app failed"] and dev.uid("of-the-failure")
        refusing.clear()
        dev.prolong_backoff()
        assert fleet.sync(expect=3).steps == ["repair prune app", "wait backoff app"]
    assert dev.uid("of-the-failure") is None


def test_upgrade_whose_post_hook_fails_has_deleted_nothing(fleet, dev):
    fleet.sync_app(config_map("dropped"))
    uid = dev.uid("dropped")
    fleet.sync_app(hook(REFUSED, "post-upgrade"), expect=1)
    assert dev.uid("dropped") == uid


def test_uninstall_keeps_helms_order(fleet, dev):
    guarded = config_map("guarded") | {"metadata": {"name": "guarded", "finalizers": ["example.com/clean-up"]}}
    fleet.sync_app(guarded, hook(config_map("afterwards"), "post-delete"), values={"hooks": "pre-delete"})
    fleet.profile()
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(dev.held_hook)
    assert dev.uid() and dev.uid("guarded")
    dev.finish_hook()
    daemon.until(lambda: not (dev.uid() or dev.uid("guarded")))
    assert (dev.uid("afterwards"), dev.history()) == (None, ["uninstalling"])
    dev.patch("guarded", {"metadata": {"finalizers": None}})
    daemon.says("uninstall done")
    assert dev.uid("afterwards") and dev.history() == []


def test_release_that_is_wanted_again_during_its_pre_delete_hook_loses_nothing(fleet, dev):
    release = fleet.release(values={"hooks": "pre-delete"})
    fleet.profile(release)
    fleet.sync()
    uid = dev.uid()
    fleet.profile()
    fleet.push()
    daemon = fleet.daemon("--interval", "0.2s")
    daemon.until(dev.held_hook)
    fleet.profile(release)
    commit = fleet.push()
    daemon.until(lambda: daemon.status()["commit"] == commit)
    dev.finish_hook()
    daemon.settles(commit)
    assert (dev.uid(), dev.history()[-1]) == (uid, "deployed")


def test_upgrade_by_a_new_owner_is_one_step_with_its_deletions(fleet, dev):
    fleet.sync_app(config_map("dropped"))
    fleet.profile()
    fleet.profile(fleet.release(), name="next")
    assert fleet.plan().steps == fleet.sync().steps == ["upgrade values-changed app"]
    assert (dev.uid("dropped"), dev.owner()) == (None, f"{fleet.name}/next")
