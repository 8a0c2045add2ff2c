"""Errors never delete, and some deletions need approval."""

import pytest

from tests.support.cluster import CRDS, REFUSED, VOLUMES, crd, volume, widget


def test_no_broken_commit_deletes_anything(fleet, dev):
    fleet.profile(fleet.release())
    fleet.sync()
    uid, good = dev.uid(), fleet.git("rev-parse", "HEAD")
    empty = {"name": "base", "selector": {}, "releases": []}
    breakages = [
        (None, lambda: fleet.write("profiles/base.yaml", "releases: [\n")),
        (None, lambda: fleet.write("profiles/base.yaml", "selector: {}\nreleases:\n")),
        (None, lambda: fleet.write("profiles/base.yaml", "selector: {}\nrelease: []\n")),
        (None, lambda: fleet.write("profiles/twin.yaml", empty)),
        (None, lambda: fleet.write("clusters/dev.yaml", "lables: {}")),
        (None, lambda: fleet.remove("charts/app")),
        (None, lambda: fleet.remove("fleet.yaml")),
        (
            None,
            lambda: [fleet.profile(), fleet.settings(include=[{"git": fleet.url, "path": "no"}], uninstallDelay="0s")],
        ),
        ("implied-removal", lambda: fleet.git("mv", "profiles", "profile")),
        ("implied-removal", lambda: fleet.write("profiles/base.yaml", "")),
    ]
    for hold, breakage in breakages:
        fleet.git("reset", "--hard", good)
        breakage()
        result = fleet.sync(expect=3 if hold else 1)
        assert result.steps == [f"hold {hold} app"] if hold else result.errors
        assert (dev.uid(), dev.history()) == (uid, ["deployed"])


@pytest.mark.parametrize("fault", ["server", "fleet.yaml"])
def test_daemon_keeps_the_last_good_state_and_shows_it_as_stale(fleet, dev, fault):
    fleet.profile(fleet.release(greeting="git"))
    commit = fleet.push()
    daemon = fleet.daemon("--interval", "0.3s")
    daemon.settles(commit)
    if fault == "server":
        fleet.go_down()
    else:
        fleet.write("fleet.yaml", "name: [")
        fleet.push()
    daemon.until(lambda: daemon.status()["sources"][0]["stale"])
    assert daemon.status()["errors"] and daemon.http("/readyz").status == 200

    dev.helm("upgrade", "app", fleet.work / "charts/app", "--set", "greeting=manual")
    daemon.until(lambda: dev.greeting() == "git")

    if fault == "server":
        fleet.come_back()
    fleet.settings()
    daemon.settles(fleet.push())
    daemon.until(lambda: not daemon.status()["errors"])


def test_too_many_uninstalls_across_the_fleet_stay_held_however_the_count_falls(fleet, dev, planes):
    prod = fleet.cluster("prod", planes(1))
    fleet.settings(maxUninstalls=3)
    fleet.profile(fleet.release("a"), fleet.release("b"))
    fleet.sync()
    fleet.profile()
    result = fleet.sync(expect=3)
    assert result.steps == ["hold too-many-uninstalls a", "hold too-many-uninstalls b"] * 2
    assert f'"{fleet.key("a")}"' in result.json["steps"][0]["reason"]

    fleet.settings(maxUninstalls=3, allowDelete=[f"*/{fleet.name}/a"])
    fleet.sync(expect=3)
    assert fleet.sync(expect=3).steps == ["hold too-many-uninstalls b"] * 2
    assert [cluster.history(name) for cluster in (dev, prod) for name in "ab"] == [[], ["deployed"]] * 2

    fleet.profile(fleet.release("b"))
    assert "approves nothing" in fleet.plan().warnings
    fleet.sync()
    fleet.profile()
    assert fleet.sync().steps == ["uninstall not-wanted b"] * 2


@pytest.mark.parametrize("action", ["uninstall", "upgrade"])
def test_volume_is_deleted_only_by_an_entry_that_names_it(fleet, dev, action):
    fleet.profile(fleet.release(values={"objects": [volume()]}))
    fleet.sync()
    uid = dev.uid("data", VOLUMES)
    fleet.profile(*[fleet.release()] * (action == "upgrade"))
    fleet.settings(allowDelete=["*"])
    step = fleet.sync(expect=3).step
    assert (step["code"], dev.uid("data", VOLUMES)) == ("protected-objects", uid)

    entry = step["reason"].partition("fleet.yaml: ")[2]  # exactly as it is printed
    fleet.write("fleet.yaml", f"apiVersion: gitsync.dev/v1\nname: {fleet.name}\nallowDelete:\n  - {entry}")
    assert fleet.plan().warnings == ""
    assert fleet.sync().step["action"] == action
    assert dev.uid("data", VOLUMES) is None


@pytest.mark.parametrize("in_a_list", [False, True])
def test_volume_that_the_chart_keeps_needs_no_approval(fleet, dev, in_a_list):
    kept = volume()
    kept["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    listed = {"apiVersion": "v1", "kind": "List", "items": [kept]}
    fleet.profile(fleet.release(values={"objects": [listed if in_a_list else kept]}))
    fleet.sync()
    fleet.profile()
    assert fleet.sync().steps == ["uninstall not-wanted app"]
    assert dev.uid("data", VOLUMES)


def test_volume_that_is_a_hook_is_not_recreated_without_approval(fleet, dev):
    hook = volume()
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-install,pre-upgrade"}
    fleet.profile(fleet.release(greeting="one", values={"objects": [hook]}))
    fleet.sync()
    fleet.profile(fleet.release(greeting="two", values={"objects": [hook]}))
    assert fleet.sync(expect=3).steps == ["hold protected-objects app"]


def test_another_chart_under_an_existing_name_is_held(fleet, dev):
    fleet.profile(fleet.release())
    fleet.sync()
    fleet.chart("charts/other", name="other")
    fleet.profile(fleet.release(chart="charts/other"))
    step = fleet.sync(expect=3).step
    assert (step["code"], dev.history()) == ("chart-replaced", ["deployed"])
    fleet.settings(allowDelete=[step["allowDelete"]])
    assert fleet.sync().steps == ["upgrade chart-changed app"]


def test_crd_that_moves_to_the_crds_folder_survives_with_its_objects(fleet, dev):
    group = f"{fleet.name}.example.com"
    widgets = f"/apis/{group}/v1/namespaces/{fleet.name}/widgets"
    fleet.profile(fleet.release(values={"objects": [crd(group)]}))
    fleet.sync()
    dev.api.request("POST", widgets, widget(group, size=1))
    uids = dev.uid(f"widgets.{group}", CRDS), dev.uid("one", widgets)
    fleet.profile(fleet.release())
    assert fleet.sync(expect=3).steps == ["hold protected-objects app"]
    fleet.write("charts/app/crds/widget.yaml", crd(group))
    assert fleet.sync().steps == ["upgrade chart-changed app"]
    fleet.profile()
    fleet.sync()
    assert (dev.uid(f"widgets.{group}", CRDS), dev.uid("one", widgets)) == uids


def test_release_that_is_already_gone_is_no_failure(fleet, dev):
    """Its objects are gone, and then its record vanishes while helm is uninstalling it."""
    fleet.profile(fleet.release("before", timeout="1m"), fleet.release(values={"hooks": "pre-delete"}))
    fleet.sync()
    dev.helm("uninstall", "before")
    dev.delete("app")
    fleet.profile()
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(dev.held_hook)
    dev.delete("sh.helm.release.v1.app.v1", "secrets")
    dev.finish_hook()
    daemon.says("uninstall done")
    assert "ERROR" not in daemon.log
    daemon.until(lambda: set(dev.ledger()) == {"version", "cluster"})


def test_no_kind_of_hook_replaces_an_existing_volume_without_approval(fleet, dev):
    def hooked(name, events):
        dev.create(VOLUMES, name, spec=volume()["spec"])
        return {"objects": [volume(name) | {"metadata": {"name": name, "annotations": {"helm.sh/hook": events}}}]}

    rolls = hooked("rolls", "pre-rollback")
    fleet.profile(
        fleet.release("upgrades"),
        fleet.release("goes", values=hooked("goes", "post-delete")),
        fleet.release("rolls", values=rolls),
    )
    fleet.sync()
    fleet.profile(
        fleet.release("installs", values=hooked("installs", "pre-install")),
        fleet.release("upgrades", values=hooked("upgrades", "pre-upgrade")),
        fleet.release("rolls", values={"objects": [*rolls["objects"], REFUSED]}),
    )
    assert fleet.sync(expect=1).steps == [
        "hold protected-objects goes",
        "hold protected-objects installs",
        "upgrade values-changed rolls failed",
        "hold protected-objects upgrades",
    ]
