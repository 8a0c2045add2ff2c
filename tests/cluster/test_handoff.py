"""A key that some profile wants is never uninstalled."""

import json

import pytest

from tests.support import servers
from tests.support.cluster import volume


def two_profiles(fleet, repo=None):
    fleet.profile(fleet.release(), name="a", selector="tier=a")
    fleet.profile(fleet.release(), name="b", selector="tier=b", repo=repo)
    fleet.cluster(labels={"tier": "a"})


def test_relabelled_cluster_keeps_its_release(fleet, dev):
    two_profiles(fleet)
    fleet.sync()
    uid = dev.uid()
    fleet.helm_calls()
    fleet.cluster(labels={"tier": "b"})
    step = fleet.sync().step
    assert (step["action"], step["previousProfile"], step["profile"]) == ("handoff", "a", "b")
    assert (dev.uid(), dev.history(), dev.owner()) == (uid, ["deployed"], f"{fleet.name}/b")
    assert fleet.helm_calls() == []

    fleet.profile(fleet.release(greeting="other"), name="a", selector="tier=a")
    fleet.cluster(labels={"tier": "a"})
    step = fleet.sync().step
    assert (step["action"], step["previousProfile"], step["profile"]) == ("upgrade", "b", "a")
    assert (dev.uid(), dev.history(), dev.owner()) == (uid, ["superseded", "deployed"], f"{fleet.name}/a")


def test_handoff_waits_while_the_siblings_file_is_broken(fleet, dev):
    two_profiles(fleet)
    fleet.sync()
    uid = dev.uid()
    fleet.cluster(labels={"tier": "b"})
    fleet.write("profiles/b.yaml", "selector: [")
    assert fleet.sync(expect=1).steps == ["wait profile-unreadable app"]
    fleet.profile(fleet.release(), name="b", selector="tier=b")
    assert fleet.sync().steps == ["handoff owner-changed app"]
    assert (dev.uid(), dev.history()) == (uid, ["deployed"])


def test_handoff_waits_while_the_siblings_repo_is_unreachable(fleet, dev):
    """The daemon has a copy of that repo, but the profile was pushed after it."""
    team = fleet.other_repo()
    fleet.profile(name="b", repo=team)
    team.push()
    fleet.settings(include=[{"git": team.url}], uninstallDelay="0s")
    fleet.profile(fleet.release(), name="a")
    daemon = fleet.daemon("--interval", "1s")
    daemon.settles(fleet.push())
    uid = dev.uid()

    team.go_down()
    fleet.profile(name="a")
    daemon.settles(fleet.push(), {"dev/app": "source-stale"})
    assert f"INFO    wait {fleet.key()}" in daemon.log
    fleet.profile(fleet.release(), name="b", repo=team)
    team.url = str(team.remote.with_suffix(".down"))
    team.push()
    team.come_back()
    daemon.settles()
    assert (dev.uid(), dev.history(), dev.owner()) == (uid, ["deployed"], f"{fleet.name}/b")


@pytest.mark.parametrize("first", ["removal", "addition"])
def test_handoff_between_two_repos_in_either_order_of_merging(fleet, dev, first):
    team = fleet.other_repo()
    fleet.profile(name="b", repo=team)
    team.push()
    fleet.settings(include=[{"git": team.url}])
    fleet.profile(fleet.release(), name="a")
    fleet.sync()
    uid = dev.uid()

    def merge(change):
        if change == "removal":
            fleet.profile(name="a")
        else:
            fleet.profile(fleet.release(), name="b", repo=team)
            team.push()

    merge(first)
    between = {"removal": "wait uninstall-delay app", "addition": "conflict another-profile app"}
    assert fleet.sync(expect=3).steps == [between[first]]
    merge("addition" if first == "removal" else "removal")
    assert fleet.sync().steps == ["handoff owner-changed app"]
    assert (dev.uid(), dev.history(), dev.owner()) == (uid, ["deployed"], f"{fleet.name}/b")
    assert f"{fleet.name}.app" not in dev.ledger()


def test_uninstall_delay_runs_across_restarts_and_then_ends(fleet, dev):
    fleet.settings(uninstallDelay="1h")
    fleet.profile(fleet.release())
    fleet.sync()
    fleet.profile()
    planned = fleet.plan().step
    assert planned["action"] == "uninstall" and "uninstallDelay" in planned["after"]
    assert fleet.sync(expect=3).steps == ["wait uninstall-delay app"]
    seen = json.loads(dev.ledger()[f"{fleet.name}.app"])["removedAt"]
    fleet.sync(expect=3)
    assert json.loads(dev.ledger()[f"{fleet.name}.app"])["removedAt"] == seen
    fleet.settings(uninstallDelay="3s")
    fleet.push()
    fleet.daemon().until(lambda: dev.history() == [])


def test_deleting_cluster_loses_everything_owned_with_no_wait_or_approval(fleet, dev):
    fleet.settings(maxUninstalls=0, uninstallDelay="1h")
    fleet.profile(fleet.release("a", values={"objects": [volume()]}), fleet.release("b"))
    fleet.sync()
    dev.helm("install", "foreign", fleet.work / "charts/app")
    fleet.write("profiles/sibling.yaml", "selector: [")
    fleet.cluster(deleting="dev")
    assert fleet.sync(expect=1).steps == ["uninstall cluster-deleting a", "uninstall cluster-deleting b"]
    assert (dev.uid("a"), dev.uid("b"), dev.uid("data", "persistentvolumeclaims")) == (None, None, None)
    assert dev.history("foreign") == ["deployed"]


def test_two_profiles_with_one_release_have_one_owner_and_then_the_other(fleet, dev):
    fleet.profile(fleet.release(greeting="from m"), name="m")
    fleet.sync()
    uid = dev.uid()
    fleet.profile(fleet.release(greeting="from a"), name="a")
    for _ in range(2):
        step = fleet.sync(expect=3).step
        assert (step["action"], step["profile"]) == ("conflict", "a")
    assert (dev.history(), dev.greeting()) == (["deployed"], "from m")

    fleet.profile(name="m")
    assert fleet.sync().step["previousProfile"] == "m"
    assert (dev.uid(), dev.greeting(), dev.owner()) == (uid, "from a", f"{fleet.name}/a")

    fleet.profile(fleet.release(greeting="from z"), name="z", priority=1)
    assert fleet.sync().steps == ["upgrade values-changed app"]
    assert (dev.uid(), dev.greeting()) == (uid, "from z")


def test_release_does_not_fall_to_another_profile_while_its_owner_is_unreadable(fleet, dev):
    fleet.profile(fleet.release(greeting="special"), name="special", priority=1)
    fleet.profile(fleet.release(greeting="common"), name="common")
    fleet.sync()
    fleet.write("profiles/special.yaml", "selectr: {}")
    assert fleet.sync(expect=1).steps == ["wait profile-unreadable app"]
    assert dev.greeting() == "special"


def test_renaming_a_profile_or_its_file_changes_only_the_owner(fleet, dev):
    fleet.profile(fleet.release(), name="old")
    fleet.sync()
    uid = dev.uid()
    fleet.remove("profiles/old.yaml")
    fleet.write("profiles/deep/moved.yml", {"name": "old", "selector": {}, "releases": [fleet.release()]})
    assert fleet.sync().steps == []
    fleet.remove("profiles/deep")
    fleet.profile(fleet.release(), name="new")
    assert fleet.sync().steps == ["handoff owner-changed app"]
    assert (dev.uid(), dev.history(), dev.owner()) == (uid, ["deployed"], f"{fleet.name}/new")


def test_cluster_whose_file_is_removed_is_left_as_it_is(fleet, dev):
    fleet.profile(fleet.release())
    daemon = fleet.daemon()
    daemon.settles(fleet.push())
    fleet.remove("clusters/dev.yaml")
    fleet.profile()
    daemon.settles(fleet.push())
    daemon.until(lambda: not dev.lease_holder())
    assert dev.history() == ["deployed"]


def test_slow_include_is_heard_before_the_first_install_and_is_checked_for_drift(fleet, dev):
    team = fleet.other_repo()
    fleet.profile(fleet.release(greeting="team", drift="correct"), name="b", priority=1, repo=team)
    team.push()
    fleet.profile(fleet.release(greeting="root"), name="a")
    with servers.web(fleet.folder) as server:
        server.delay = 1
        fleet.settings(include=[{"git": f"{server.url}/team.git"}])
        assert (fleet.sync().steps, dev.greeting()) == (["install not-installed app"], "team")
        dev.patch("app", {"data": {"greeting": "edited"}})
        assert fleet.sync().steps == ["repair drift app"]
