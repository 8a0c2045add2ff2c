"""Whose a release is, and what is done about other hands."""

import psutil

from tests.support.cluster import REFUSED, config_map, volume


def test_manual_release_is_adopted_and_put_back_after_a_manual_rollback(fleet, dev):
    dev.helm("install", "app", fleet.work / "charts/app", "--create-namespace", "--set", "greeting=manual")
    uid = dev.uid()
    fleet.profile(fleet.release(greeting="git"))
    assert fleet.sync().steps == ["upgrade adopt app"]
    dev.helm("rollback", "app", "1")
    assert (dev.greeting(), dev.owner()) == ("manual", f"{fleet.name}/base")
    assert fleet.sync().steps == ["upgrade put-back app"]
    assert (dev.uid(), dev.greeting(), len(dev.history())) == (uid, "git", 4)


def test_annotation_keeps_a_release_ours_when_a_rollback_has_dropped_its_labels(fleet, dev):
    dev.helm("install", "app", fleet.work / "charts/app", "--create-namespace")
    fleet.profile(fleet.release())
    fleet.sync()
    dev.helm("rollback", "app", "1")
    assert "gitsync.dev/fleet" not in dev.records()[-1]
    fleet.profile()
    assert fleet.sync().steps == ["uninstall not-wanted app"]


def test_third_manual_upgrade_in_an_hour_is_a_conflict(fleet, dev):
    fleet.profile(fleet.release(greeting="git"))
    fleet.sync()
    for expected, code in (("upgrade put-back app", 0), ("upgrade put-back app", 0), ("conflict another-tool app", 3)):
        dev.helm("upgrade", "app", fleet.work / "charts/app", "--set", "greeting=manual")
        assert dev.records()[-1]["gitsync.dev/digest"] == dev.records()[0]["gitsync.dev/digest"]  # inherited
        assert fleet.sync(expect=code).steps == [expected]
    assert dev.greeting() == "manual"


def test_unmarked_release_is_never_uninstalled(fleet, dev):
    dev.helm("install", "app", fleet.work / "charts/app", "--create-namespace")
    fleet.profile()
    assert fleet.sync().steps == []
    assert dev.history() == ["deployed"]


def test_another_fleets_release_is_untouched_until_that_fleet_orphans_it(fleet, dev):
    other = f"{fleet.name}-b"
    fleet.profile(fleet.release(greeting="first"))
    fleet.sync()
    uid = dev.uid()

    fleet.settings(name=other)
    fleet.profile(fleet.release(greeting="second", takeOwnership=True))
    assert fleet.sync(expect=3).steps == ["conflict another-fleet app"]
    fleet.profile()
    assert fleet.sync().steps == []

    fleet.settings(orphan=["*/app"])
    assert fleet.sync().steps == ["repair orphan app"]
    assert dev.owner() is None and not any(name.startswith("gitsync") for name in dev.records()[0])
    fleet.settings()
    assert fleet.sync().steps == []

    fleet.settings(name=other)
    fleet.profile(fleet.release(greeting="second"))
    assert fleet.sync().steps == ["upgrade adopt app"]
    assert (dev.uid(), dev.owner()) == (uid, f"{other}/base")


def test_one_object_marked_by_another_fleet_overrules_our_labels(fleet, dev):
    fleet.profile(fleet.release(values={"objects": [config_map("second")]}))
    fleet.sync()
    dev.patch("second", {"metadata": {"annotations": {"gitsync.dev/owner": "other/base"}}})
    fleet.profile()
    assert fleet.sync(expect=3).steps == ["conflict another-fleet app"]
    fleet.profile(fleet.release("thief", takeOwnership=True, values={"objects": [config_map("second")]}))
    assert "conflict another-fleet thief" in fleet.sync(expect=3).steps
    assert dev.history() == ["deployed"] and dev.history("thief") == []


def test_object_taken_over_survives_the_old_releases_upgrade_and_uninstall(fleet, dev):
    moving = [config_map("first", a="1"), config_map("second", a="1")]
    old = [
        fleet.release("old-a", values={"objects": moving[:1]}),
        fleet.release("old-b", values={"objects": moving[1:]}),
    ]
    fleet.profile(*old)
    fleet.sync()
    uids = dev.uid("first"), dev.uid("second")

    fleet.profile(fleet.release("new", values={"objects": moving}), name="new")
    refusal = fleet.sync(expect=1).errors
    assert "invalid ownership metadata" in refusal and "set takeOwnership: true" in refusal
    fleet.profile(fleet.release("new", takeOwnership=True, values={"objects": moving}), name="new")
    fleet.sync()

    fleet.profile(fleet.release("old-a"))
    deleted = [c["name"] for step in fleet.plan().json["steps"] for c in step["changes"] if c["op"] == "delete"]
    assert deleted == ["old-b"]
    assert fleet.sync().steps == ["upgrade values-changed old-a", "uninstall not-wanted old-b"]
    assert (dev.uid("first"), dev.uid("second"), dev.uid("old-b")) == (*uids, None)
    assert dev.owner("first") == f"{fleet.name}/new"


def test_suspension_at_each_level_reports_and_changes_nothing(fleet, dev):
    fleet.profile(fleet.release(greeting="one"))
    fleet.sync()
    fleet.profile(fleet.release(greeting="two", suspend=True))
    assert fleet.sync(expect=3).steps == ["hold suspended app"]
    assert fleet.plan(expect=3).step["changes"][0]["fields"][0]["after"] == "two"
    fleet.profile(suspend=True)
    assert fleet.sync(expect=3).steps == ["hold suspended app"]

    fleet.profile(fleet.release("new"))
    fleet.cluster(suspend=True)
    dev.delete(f"gitsync-{fleet.name}", "leases", "kube-system")
    assert fleet.sync(expect=3).steps == ["hold suspended app", "hold suspended new"]
    assert (dev.history(), dev.greeting(), dev.lease_holder()) == (["deployed"], "one", None)


def test_two_entries_for_one_cluster_are_an_error_for_both(fleet, dev):
    fleet.profile(fleet.release())
    fleet.cluster("twin", context="dev")
    result = fleet.sync(expect=1)
    assert result.steps == ["error duplicate-cluster app"] * 2
    assert dev.history() == []


def test_context_that_points_at_another_entrys_cluster_is_held_until_renamed(fleet, dev):
    fleet.profile(fleet.release())
    fleet.sync()
    fleet.remove("clusters/dev.yaml")
    fleet.cluster("scratch", context="dev", deleting=True)
    assert fleet.sync(expect=3).steps == ["hold wrong-cluster app"]
    fleet.cluster("scratch", context="dev", previousName="dev")
    assert fleet.sync().steps == []
    assert (dev.ledger()["cluster"], dev.history()) == ("scratch", ["deployed"])


def test_shard_writes_only_to_its_own_clusters(fleet, dev, planes):
    prod = fleet.cluster("prod", planes(1), labels={"env": "prod"})
    fleet.profile(fleet.release())
    assert fleet.sync("--clusters", "env=prod").step["cluster"] == "prod"
    assert (dev.history(), dev.ledger(), prod.history()) == ([], {}, ["deployed"])


def test_release_whose_adoption_never_succeeded_is_left_running_and_not_counted(fleet, dev):
    dev.helm("install", "app", fleet.work / "charts/app", "--create-namespace")
    uid = dev.uid()
    fleet.settings(maxUninstalls=1)
    fleet.profile(fleet.release(values={"objects": [REFUSED]}, onFailure="keep"), fleet.release("other"))
    fleet.sync(expect=1)
    fleet.profile()
    assert fleet.sync().steps == ["repair orphan app", "uninstall not-wanted other"]
    assert dev.uid() == uid


def test_reverting_a_failed_takeover_does_not_delete_what_it_found(fleet, dev):
    fleet.profile(fleet.release())
    fleet.sync()
    uid = dev.create("configmaps", "older")["metadata"]["uid"]
    fleet.profile(fleet.release(values={"objects": [config_map("older"), REFUSED]}, takeOwnership=True))
    fleet.sync(expect=1)
    fleet.profile(fleet.release())
    assert fleet.sync().steps == ["upgrade values-changed app"]
    assert dev.uid("older") == uid


def test_objects_move_to_another_release_in_one_push(fleet, dev):
    moving = [config_map("first"), config_map("second")]
    fleet.profile(
        fleet.release("a", values={"objects": moving[:1]}), fleet.release("b", values={"objects": moving[1:]})
    )
    fleet.sync()
    uids = dev.uid("first"), dev.uid("second")
    fleet.profile(fleet.release("a"), fleet.release("new", values={"objects": moving}, takeOwnership=True))
    assert len(fleet.sync("--workers=1").steps) == 3
    assert (dev.uid("first"), dev.uid("second")) == uids


def test_suspending_a_cluster_lets_its_running_helm_finish(fleet, dev):
    fleet.conditions.shorten_the_lease()
    fleet.profile(fleet.release(values={"hooks": "pre-install"}))
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(dev.held_hook)
    fleet.cluster(suspend=True)
    commit = fleet.push()
    daemon.until(lambda: daemon.status()["commit"] == commit)
    for _ in range(2):
        seen = dev.get(f"gitsync-{fleet.name}", "leases", "kube-system")
        daemon.until(lambda seen=seen: dev.get(f"gitsync-{fleet.name}", "leases", "kube-system") != seen)
    dev.finish_hook()
    daemon.until(lambda: not dev.lease_holder())
    assert (dev.history(), dev.owner()) == (["deployed"], f"{fleet.name}/base")


def test_hold_on_a_volume_that_is_being_taken_over_says_so_and_lifts_by_itself(fleet, dev):
    fleet.profile(fleet.release("old", values={"objects": [volume()]}))
    daemon = fleet.daemon()
    daemon.settles(fleet.push())
    uid = dev.uid("data", "persistentvolumeclaims")
    taker = fleet.release("new", objects=[volume()], takeOwnership=True)
    fleet.profile(fleet.release("old"), taker | {"valuesFrom": [{"configMap": "missing"}]})  # so it cannot be rendered
    daemon.settles(fleet.push(), {"dev/old": "protected-objects", "dev/new": "values-from"})
    assert f"what {fleet.name}/new takes over first is kept" in daemon.log
    fleet.profile(fleet.release("old"), taker)
    daemon.settles(fleet.push())
    assert dev.uid("data", "persistentvolumeclaims") == uid


def test_shard_lets_go_of_other_clusters_once_it_has_counted_their_uninstalls(fleet, dev, planes):
    fleet.cluster("prod", planes(1), labels={"env": "prod"})
    fleet.profile(fleet.release(), fleet.release("old"))
    fleet.sync()
    port = int(planes(1).api.server.rpartition(":")[2])
    daemon = fleet.daemon("--clusters=env=dev")

    def connected():
        return any(one.raddr and one.raddr.port == port for one in psutil.Process(daemon.process.pid).net_connections())

    fleet.settings(maxUninstalls=1)
    fleet.profile(fleet.release())
    daemon.settles(fleet.push(), {"dev/old": "too-many-uninstalls"})
    daemon.says("one of 2 uninstalls")
    daemon.until(lambda: not connected())
    fleet.settings(allowDelete=[fleet.key("old")])
    daemon.settles(fleet.push())
    daemon.until(lambda: not connected())
    assert dev.history("old") == []
