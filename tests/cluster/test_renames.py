"""A release that is renamed or moved stays until its successor runs, and passes its objects on."""

from tests.support.cluster import REFUSED, VOLUMES, config_map, hook, secret, stateful_set, volume


def test_namespace_move_that_fails_on_the_canary_leaves_the_old_release_everywhere(fleet, dev, planes):
    prod, new_home = fleet.cluster("prod", planes(1)), f"{fleet.name}-new"
    waves = [{"selector": "env=dev"}]
    fleet.profile(fleet.release(), rollout=waves)
    fleet.sync()
    uids = dev.uid(), prod.uid()
    fleet.profile(fleet.release(namespace=new_home, objects=[REFUSED]), rollout=waves)
    assert fleet.sync(expect=1).steps == [
        "hold successor app",
        "install not-installed app failed",
        "wait successor app",
        "hold rollout-stopped app",
    ]
    assert (dev.uid(), prod.uid()) == uids

    fleet.profile(fleet.release(namespace=new_home), rollout=waves)
    fleet.sync()
    assert [(cluster.history(), bool(cluster.get("app", namespace=new_home))) for cluster in (dev, prod)] == [
        ([], True)
    ] * 2


def test_rename_with_a_typo_in_the_charts_path_waits_until_that_is_mended(fleet, dev):
    fleet.profile(fleet.release("db"))
    fleet.sync()
    fleet.profile(fleet.release("postgres", chart="charts/apq"))
    expected = ["hold successor db", "error bad-release postgres"]
    assert fleet.plan("--base", "HEAD", expect=1).steps == fleet.sync(expect=1).steps == expected
    fleet.profile(fleet.release("postgres", objects=[REFUSED]))
    assert "hold successor db" in fleet.sync(expect=1).steps
    assert dev.history("db") == ["deployed"]
    fleet.profile(fleet.release("postgres"))
    fleet.sync()
    assert (dev.history("db"), dev.history("postgres")[-1]) == ([], "deployed")


def test_approval_ends_the_wait_for_a_successor(fleet, dev):
    fleet.profile(fleet.release("db"))
    fleet.sync()
    fleet.profile(fleet.release("postgres", chart="charts/apq"))
    fleet.settings(allowDelete=[fleet.sync(expect=1).json["steps"][0]["allowDelete"]])
    assert "uninstall not-wanted db" in fleet.sync(expect=1).steps


def test_rename_passes_objects_with_fixed_names_on_and_runs_no_delete_hook(fleet, dev):
    objects = [volume(), config_map("settings", of="{{ .Release.Name }}"), hook(config_map("wipe"), "pre-delete")]
    fleet.profile(fleet.release("db", objects=objects))
    fleet.sync()
    uids = dev.uid("data", VOLUMES), dev.uid("settings")
    fleet.profile(fleet.release("postgres", objects=objects))
    expected = ["uninstall not-wanted db", "install not-installed postgres"]
    for result in (fleet.plan("--base", "HEAD"), fleet.plan(), fleet.sync()):
        assert result.steps == expected
        assert [change["name"] for change in result.json["steps"][0]["changes"] if "source" not in change] == ["db"]
    assert (dev.uid("data", VOLUMES), dev.uid("settings")) == uids
    assert (dev.holder("data", VOLUMES), dev.get("settings")["data"]) == ("postgres", {"of": "postgres"})
    assert (dev.history("db"), dev.get("db"), dev.get("wipe")) == ([], None, None)


def test_previously_links_releases_that_share_nothing_else_and_runs_no_install_hook(fleet, dev):
    fleet.profile(fleet.release("db", objects=[volume()]))
    fleet.sync()
    uid = dev.uid("data", VOLUMES)
    fleet.chart("charts/other", name="other")
    objects = [volume(), hook(config_map("initialise"), "pre-install")]
    fleet.profile()
    fleet.profile(fleet.release("pg", chart="charts/other", objects=objects, previously=f"{fleet.name}/db"), name="new")
    assert f"ConfigMap/db cannot pass to {fleet.name}/pg" in fleet.plan().warnings
    assert fleet.sync().steps == ["uninstall not-wanted db", "install not-installed pg"]
    assert (dev.uid("data", VOLUMES), dev.holder("data", VOLUMES), dev.get("initialise")) == (uid, "pg", None)
    assert fleet.sync().steps == []


def test_volume_that_a_move_leaves_behind_needs_approval(fleet, dev):
    fleet.profile(fleet.release(objects=[volume()]))
    fleet.sync()
    fleet.profile(fleet.release(namespace=f"{fleet.name}-new", objects=[volume()], previously=f"{fleet.name}/app"))
    assert fleet.sync(expect=3).steps == ["hold protected-objects app", "install not-installed app"]
    assert dev.uid("data", VOLUMES)


def test_object_that_cannot_pass_in_place_stops_the_rename_before_anything_is_touched(fleet, dev):
    def selecting(release):
        spec = stateful_set(release)["spec"] | {"serviceName": "db"}
        return fleet.release(release, objects=[volume(), stateful_set("db") | {"spec": spec}])

    fleet.profile(selecting("db"))
    fleet.sync()
    fleet.profile(selecting("postgres"))
    for result in (fleet.plan(expect=3), fleet.sync(expect=3)):
        assert result.steps[1] == "hold immutable postgres"
        assert "StatefulSet/db" in result.json["steps"][1]["reason"]
    assert (dev.history("db"), dev.history("postgres"), dev.holder("data", VOLUMES)) == (["deployed"], [], "db")


def test_reverting_a_failed_rename_loses_nothing(fleet, dev):
    fleet.profile(fleet.release("db", objects=[volume()]))
    fleet.sync()
    uid = dev.uid("data", VOLUMES)
    fleet.profile(fleet.release("postgres", objects=[volume(), REFUSED]))
    fleet.sync(expect=1)
    fleet.profile(fleet.release("db", objects=[volume()]))
    assert fleet.sync().steps == ["uninstall not-wanted postgres"]
    assert (dev.uid("data", VOLUMES), dev.holder("data", VOLUMES)) == (uid, "db")


def test_another_chart_in_the_same_profile_is_a_successor(fleet, dev):
    fleet.chart("charts/other", name="other")
    fleet.profile(fleet.release("old"))
    fleet.sync()
    fleet.profile(fleet.release("new", chart="charts/other", objects=[REFUSED]))
    assert fleet.sync(expect=1).steps[1] == "hold successor old"


def test_release_that_was_failing_before_is_no_successor(fleet, dev):
    failing = fleet.release("failing", objects=[REFUSED])
    fleet.profile(fleet.release("old"), failing)
    fleet.sync(expect=1)
    fleet.profile(failing)
    assert "uninstall not-wanted old" in fleet.sync(expect=None).steps


def test_rename_whose_install_hook_would_replace_a_password_asks_for_previously(fleet, dev):
    objects = [volume(), hook(secret("password"), "pre-install")]
    fleet.profile(fleet.release("db", objects=objects))
    fleet.sync()
    uid = dev.uid("password", "secrets")
    fleet.profile(fleet.release("pg", objects=objects))
    assert f"add previously: {fleet.name}/db" in fleet.sync(expect=3).json["steps"][1]["reason"]
    fleet.profile(fleet.release("pg", objects=objects, previously=f"{fleet.name}/db"))
    fleet.sync()
    assert (dev.uid("password", "secrets"), dev.history("db")) == (uid, [])


def test_plan_warns_of_a_secret_that_a_move_leaves_behind(fleet, dev):
    fleet.profile(fleet.release(objects=[secret("creds")]))
    fleet.sync()
    fleet.profile(fleet.release(namespace=f"{fleet.name}x", objects=[secret("creds")]))
    assert f"Secret/creds cannot pass to {fleet.name}x/app" in fleet.plan().warnings
