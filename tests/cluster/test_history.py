"""An older commit, or another fleet of the same name, deletes nothing that a newer one made."""

import pytest

from tests.support.cluster import VOLUMES, config_map, volume


def with_an_old_ref(fleet):
    """The branch `old` has an approval, which main has since dropped, and lacks main's database."""
    fleet.settings(allowDelete=[{"release": fleet.key("db"), "objects": ["PersistentVolumeClaim/data"]}])
    fleet.profile(fleet.release(greeting="old"))
    fleet.push()
    fleet.git("push", fleet.url, "HEAD:refs/heads/old")
    fleet.settings()
    fleet.profile(fleet.release(greeting="new"), fleet.release("db", objects=[volume()]))
    fleet.sync()


def test_older_commit_upgrades_but_deletes_nothing_whatever_it_approves(fleet, dev):
    with_an_old_ref(fleet)
    uid = dev.uid("data", VOLUMES)
    assert "hold older-commit db" in fleet.plan("--repo", fleet.url, "--ref", "old", expect=3).steps
    assert fleet.sync("--ref", "old", expect=3).steps == ["upgrade values-changed app", "hold older-commit db"]
    assert fleet.sync("--ref", "old", expect=3).steps == ["hold older-commit db"]  # its upgrade did not make it newest
    assert (dev.greeting(), dev.uid("data", VOLUMES)) == ("old", uid)

    fleet.git("checkout", fleet.git("ls-remote", fleet.url, "old").split()[0], "--", ".")  # the same, as a new commit
    assert fleet.sync().steps == ["uninstall not-wanted db"]


def test_daemon_holds_after_a_reset_until_a_person_accepts_the_new_history(fleet, dev):
    fleet.profile(fleet.release())
    first = fleet.push()
    fleet.profile(fleet.release(), fleet.release("db"))
    second = fleet.push()
    daemon = fleet.daemon("--interval", "0.3s")
    daemon.settles(second)
    fleet.git("reset", "--hard", first)
    fleet.git("push", "--force", fleet.url, "HEAD:main")
    daemon.settles(first, {"dev/db": "older-commit"})
    daemon.settles(rewritten := fleet.push("rewritten"), {"dev/db": "implied-removal"})
    fleet.control("promote", fleet.key("db"))
    daemon.settles(rewritten)
    assert dev.history("db") == []


def test_standby_that_follows_an_older_ref_changes_nothing(fleet, dev):
    with_an_old_ref(fleet)
    leader = fleet.daemon()
    leader.until(dev.lease_holder)
    standby = fleet.daemon("--ref", "old")
    standby.says("standing by")
    fleet.helm_calls()
    leader.stop()
    standby.settles(states={"dev/app": "older-commit", "dev/db": "older-commit"})
    assert (dev.greeting(), dev.history(), dev.history("db")) == ("new", ["deployed"], ["deployed"])


def test_squashed_history_deletes_nothing_until_its_approval_is_pasted(fleet, dev):
    fleet.profile(fleet.release("a"), fleet.release("b"))
    fleet.sync()
    fleet.git("checkout", "--orphan", "squashed")
    fleet.profile()
    held = fleet.sync(expect=3)
    assert held.steps == ["hold implied-removal a", "hold implied-removal b"]
    fleet.approve(held)
    assert fleet.sync().warnings.count("is not known to follow") == 2


@pytest.mark.parametrize("depth", [[], ["--depth=1"]], ids=["whole", "shallow"])
def test_clone_that_is_a_week_old_deletes_nothing_newer(fleet, dev, depth):
    fleet.sync_app()
    fleet.git("clone", *depth, f"file://{fleet.url}", stale := str(fleet.folder / "stale"))
    fleet.profile(fleet.release(objects=[config_map("new")]), fleet.release("db"))
    fleet.sync()
    result = fleet.gitsync("sync", "--repo", stale, "-o", "json", expect=3)
    assert result.steps == ["hold implied-removal app", "hold implied-removal db"]
    assert "is not known to follow" in result.json["steps"][1]["reason"] and dev.uid("new") and dev.uid("db")


def test_reset_of_an_includes_branch_deletes_nothing(fleet, dev):
    team = fleet.other_repo()
    fleet.settings(include=[{"git": team.url}], uninstallDelay="0s")
    fleet.profile(fleet.release(), name="web", repo=team)
    first = team.push()
    fleet.profile(fleet.release(objects=[config_map("new")]), fleet.release("db"), name="web", repo=team)
    team.push()
    fleet.sync()
    team.git("reset", "--hard", first)
    team.git("push", "--force", team.url, "HEAD:main")
    for cache in ({}, {"GITSYNC_CACHE_DIR": str(fleet.folder / "empty")}):
        held = fleet.sync(expect=3, **cache)
        assert [step["action"] for step in held.json["steps"]] == ["hold", "hold"] and team.url in held.out
    fleet.approve(held)
    assert fleet.sync().steps == ["upgrade values-changed app", "uninstall not-wanted db"]


def test_two_fleets_from_init_leave_each_other_alone(fleet, dev):
    for folder in ("first", "second"):
        fleet.gitsync("init", folder)
        profile = fleet.work / folder / "profiles/hello.yaml"
        profile.write_text(
            profile.read_text().replace(": hello\n    namespace: hello", f": {folder}\n    namespace: {fleet.name}")
        )
        assert fleet.sync("--path", folder).steps == [f"install not-installed {folder}"]
    assert dev.history("first") == dev.history("second") == ["deployed"]


def test_delay_runs_afresh_when_the_release_was_wanted_again_during_a_suspension(fleet, dev):
    fleet.settings(uninstallDelay="1h")
    fleet.profile(fleet.release())
    fleet.sync()
    fleet.profile()
    assert fleet.sync(expect=3).steps == ["wait uninstall-delay app"]
    fleet.cluster(suspend=True)
    fleet.profile(fleet.release())
    fleet.sync()
    dev.edit_ledger_entry(removedAt=dev.ledger_entry()["removedAt"] - 7200)
    fleet.cluster(labels={"env": "dev"})
    fleet.profile()
    assert fleet.sync(expect=3).steps == ["wait uninstall-delay app"]
    dev.edit_ledger_entry(removedAt=dev.ledger_entry()["removedAt"] - 7200)
    assert fleet.sync().steps == ["uninstall not-wanted app"]
