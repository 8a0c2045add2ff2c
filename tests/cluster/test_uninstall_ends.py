"""An uninstall is done when the objects are gone, and each thing that keeps it from that has a way out."""

import pytest

from tests.support.cluster import REFUSED, config_map, hook, job

GUARDED = config_map("guarded") | {"metadata": {"name": "guarded", "finalizers": ["example.com/clean-up"]}}


def let_go(dev):
    dev.patch("guarded", {"metadata": {"finalizers": None}})


@pytest.mark.parametrize("way_out", ["the finalizer ends", "orphan"])
def test_release_and_its_operator_wait_for_a_finalizer(fleet, dev, way_out):
    user = fleet.release(objects=[GUARDED], dependsOn=[f"{fleet.name}/operator"], timeout="2s")
    fleet.profile(fleet.release("operator"), user)
    fleet.sync()
    fleet.profile()
    result = fleet.sync(expect=3)
    assert result.steps == ["wait finalizer app", "wait dependant operator"]
    assert "ConfigMap/guarded (finalizer example.com/clean-up)" in result.json["steps"][0]["reason"]
    assert (dev.uid(), bool(dev.uid("operator"))) == (None, True)
    daemon = fleet.daemon()
    daemon.settles(states={"dev/app": "finalizer", "dev/operator": "dependant"})
    if way_out == "orphan":
        fleet.settings(orphan=[fleet.key()])
        fleet.push()
    else:
        let_go(dev)
    daemon.says("uninstall done", times=2)
    assert dev.history() == dev.history("operator") == []


def test_without_wait_an_uninstall_is_done_at_once(fleet, dev):
    fleet.sync_app(GUARDED, wait=False)
    fleet.profile()
    assert (fleet.sync().steps, dev.history()) == (["uninstall not-wanted app"], [])


def test_object_that_is_still_being_deleted_is_not_taken_for_installed(fleet, dev):
    fleet.sync_app(GUARDED, wait=False)
    fleet.sync_app(wait=False)
    assert fleet.sync_app(GUARDED, expect=3).steps == ["wait finalizer app"]
    let_go(dev)
    fleet.sync()
    assert dev.uid("guarded")


def test_delete_hook_that_fails_is_named_and_can_be_skipped(fleet, dev):
    fleet.sync_app(hook(job("backup", "broken"), "pre-delete", "hook-succeeded"))
    fleet.profile()
    for _ in range(2):  # the second time, its Job is there already
        errors = fleet.sync(expect=1).errors
        assert f"{fleet.key()}: Job/backup, a pre-delete hook, did not pass" in errors
        assert "RBAC" not in errors and "already exists" not in errors
        assert errors.endswith(f'{{release: "{fleet.key()}", skipHooks: true}}') and dev.uid()
    fleet.settings(allowDelete=[{"release": fleet.key(), "skipHooks": True}])
    assert "approves nothing" not in fleet.plan().warnings
    assert (fleet.sync().steps, dev.uid(), dev.history()) == (["uninstall not-wanted app"], None, [])


def test_post_delete_hook_that_fails_is_a_warning(fleet, dev):
    fleet.sync_app(hook(job("sweep", "broken"), "post-delete"))
    fleet.profile()
    assert "Job/sweep, a post-delete hook, did not pass" in fleet.sync().warnings


def test_uninstall_after_failed_upgrades_leaves_nothing_of_any_revision(fleet, dev):
    fleet.sync_app(config_map("first"))
    for name in ("second", "third"):
        fleet.sync_app(config_map(name), REFUSED, onFailure="keep", expect=1)
    fleet.profile()
    fleet.sync()
    assert [dev.uid(name) for name in ("app", "first", "second", "third")] == [None] * 4
