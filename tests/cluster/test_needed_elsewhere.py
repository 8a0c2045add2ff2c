"""No step deletes what another release needs."""

import base64

import pytest

from tests.support.cluster import (
    CRDS,
    NAMESPACES,
    REFUSED,
    VOLUMES,
    annotated,
    config_map,
    crd,
    hook,
    namespace,
    secret,
    volume,
    widget,
)


def test_custom_resource_that_moves_to_an_existing_release_gets_its_marks_and_content(fleet, dev):
    widgets = dev.widgets(fleet.group)
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group, colour={"type": "string"}))
    fleet.profile(fleet.release("old", objects=[widget(fleet.group, size=1, colour="red")]), fleet.release("new"))
    fleet.sync()
    uid = dev.uid("one", widgets)
    moved = fleet.release("new", objects=[widget(fleet.group, size=2)], takeOwnership=True)
    fleet.profile(fleet.release("old"), moved)
    assert not [change for step in fleet.plan().json["steps"] for change in step["changes"] if change["op"] == "delete"]
    fleet.sync()
    assert (dev.uid("one", widgets), dev.holder("one", widgets)) == (uid, "new")
    assert dev.get("one", widgets)["spec"] == {"size": 2}
    fleet.profile(moved)
    fleet.sync()
    assert dev.uid("one", widgets) == uid


@pytest.mark.parametrize("action", ["uninstall", "upgrade"])
def test_secret_that_two_releases_render_goes_back_to_the_one_that_stays(fleet, dev, action):
    first = fleet.release("first", objects=[secret("shared", word="first")])
    fleet.profile(first)
    fleet.sync()
    uid = dev.uid("shared", "secrets")
    fleet.profile(first, fleet.release("second", objects=[secret("shared", word="second")], takeOwnership=True))
    fleet.sync()
    fleet.profile(first, *[fleet.release("second")] * (action == "upgrade"))
    assert fleet.sync().step["action"] == action
    assert (dev.uid("shared", "secrets"), dev.holder("shared", "secrets")) == (uid, "first")
    assert base64.b64decode(dev.get("shared", "secrets")["data"]["word"]) == b"first"

    fleet.profile(fleet.release("first"))
    fleet.sync()
    assert dev.uid("shared", "secrets") is None  # being kept once does not keep it for ever


@pytest.mark.parametrize("action", ["uninstall", "upgrade"])
def test_object_that_a_release_renders_twice_is_given_away_and_not_deleted(fleet, dev, action):
    first, shared = fleet.release("first", objects=[config_map("shared", a="1")]), config_map("shared", a="2")
    fleet.profile(first)
    fleet.sync()
    uid = dev.uid("shared")
    fleet.profile(first, fleet.release("second", objects=[shared, shared.copy()], takeOwnership=True))
    fleet.sync()
    fleet.profile(first, *[fleet.release("second")] * (action == "upgrade"))
    assert fleet.plan().step["verified"] == "render"  # the server has not tried the handover
    assert fleet.sync().step["action"] == action
    assert (dev.uid("shared"), dev.holder("shared")) == (uid, "first")


@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
def test_uninstall_leaves_an_object_if_one_of_its_two_copies_asks_to_be_kept(fleet, dev, order):
    copies = [annotated(config_map("twice"), {"helm.sh/resource-policy": "keep"}), config_map("twice")][::order]
    fleet.profile(fleet.release("stays"), fleet.release("goes", objects=[config_map("twice")]))
    fleet.sync()
    fleet.profile(fleet.release("stays"), fleet.release("goes", objects=copies))
    fleet.sync()
    uid = dev.uid("twice")
    fleet.profile(fleet.release("stays"))
    assert [change["name"] for change in fleet.plan().step["changes"] if change["op"] == "delete"] == ["goes"]
    assert fleet.sync().step["action"] == "uninstall"
    assert dev.uid("twice") == uid is not None


@pytest.mark.parametrize("giver", ["a", "z"])
def test_volume_moves_between_releases_in_one_push_whichever_is_looked_at_first(fleet, dev, giver):
    fleet.profile(fleet.release(giver, objects=[volume()]), fleet.release("m"))
    fleet.sync()
    uid = dev.uid("data", VOLUMES)
    fleet.profile(fleet.release(giver), fleet.release("m", objects=[volume()]))
    for plan in (fleet.plan(), fleet.plan("--base", "HEAD")):
        assert {step["action"] for step in plan.json["steps"]} == {"upgrade"}
    fleet.sync("--workers", "1")
    assert (dev.uid("data", VOLUMES), dev.holder("data", VOLUMES)) == (uid, "m")


@pytest.mark.parametrize("tenant", ["wanted", "foreign"])
def test_namespace_in_which_a_release_lives_is_kept_whatever_is_approved(fleet, dev, tenant):
    shop = f"{fleet.name}-shop"
    fleet.profile(fleet.release("spaces", objects=[namespace(shop)]))
    fleet.sync()
    wanted = [fleet.release("web", namespace=shop)] * (tenant == "wanted")
    if tenant == "foreign":
        dev.helm("install", "web", fleet.work / "charts/app", f"--namespace={shop}")
    fleet.profile(fleet.release("spaces", objects=[namespace(shop)]), *wanted)
    fleet.sync()
    uid = dev.uid(shop, NAMESPACES)
    fleet.settings(allowDelete=[{"release": fleet.key("spaces"), "objects": [f"Namespace/{shop}"]}])
    fleet.profile(*wanted)
    for result in (*[fleet.plan("--base", "HEAD")] * (tenant == "wanted"), fleet.plan(), fleet.sync()):
        assert result.steps == ["uninstall not-wanted spaces"]
        assert f"Namespace/{shop} is kept, as it holds objects of {shop}/web" in result.warnings
    assert dev.uid(shop, NAMESPACES) == uid


def test_namespace_goes_only_after_the_leaving_release_in_it_has_passed_its_own_guards(fleet, dev):
    shop = f"{fleet.name}-shop"
    database = fleet.release("db", namespace=shop, objects=[volume()], dependsOn=[f"{fleet.name}/spaces"])
    fleet.profile(fleet.release("spaces", objects=[namespace(shop)]), database)
    fleet.sync()
    fleet.profile(fleet.release("spaces"))
    step = next(step for step in fleet.sync(expect=3).json["steps"] if step["name"] == "spaces")
    assert f"Namespace/{shop} (with PersistentVolumeClaim/data, ConfigMap/db)" in step["reason"]
    fleet.settings(allowDelete=[step["allowDelete"]])
    assert fleet.sync(expect=3).steps == ["wait dependant spaces", "hold protected-objects db"]
    assert dev.uid(shop, NAMESPACES)


def test_crd_is_kept_while_a_release_has_an_instance_and_its_hold_names_the_others(fleet, dev):
    name, widgets = f"widgets.{fleet.group}", dev.widgets(fleet.group)
    operator = fleet.release("operator", objects=[crd(fleet.group)])
    fleet.profile(operator)
    fleet.sync()
    dev.api.request("POST", widgets, widget(fleet.group) | {"metadata": {"name": "by-hand"}})
    fleet.profile()
    step = fleet.sync(expect=3).step
    assert f"(with Widget/by-hand in {fleet.name})" in step["reason"]

    user = fleet.release("user", objects=[widget(fleet.group, size=1)])
    fleet.profile(operator, user)
    fleet.sync()
    uid = dev.uid("one", widgets)
    fleet.settings(allowDelete=[step["allowDelete"]])
    fleet.profile(user)
    assert f"{name} is kept, as it holds objects of {fleet.name}/user" in fleet.sync().warnings
    assert dev.uid(name, CRDS) and dev.uid("one", widgets) == uid


def test_hook_that_has_the_name_of_another_releases_object_is_held(fleet, dev):
    fleet.profile(fleet.release("owner", objects=[config_map("settings")]))
    fleet.sync()
    uid = dev.uid("settings")
    careless = fleet.release("careless", objects=[hook(config_map("settings"), "pre-install")])
    fleet.profile(fleet.release("owner", objects=[config_map("settings")]), careless)
    assert fleet.sync(expect=3).steps == ["hold still-needed careless"]
    assert dev.uid("settings") == uid


def test_move_into_a_release_that_keeps_failing_loses_nothing(fleet, dev):
    fleet.profile(fleet.release("a", objects=[secret("creds")]), fleet.release("b"))
    fleet.sync()
    uid = dev.uid("creds", "secrets")
    fleet.profile(fleet.release("a"), fleet.release("b", objects=[secret("creds"), REFUSED]))
    fleet.sync(expect=1)
    dev.end_backoff("b")
    assert fleet.sync(expect=1).steps == ["upgrade retry b failed"]
    assert dev.uid("creds", "secrets") == uid


@pytest.mark.parametrize("typo", [{"valuesFiles": ["missing.yaml"]}, {"values": {"objects": ["{{ fail }}"]}}])
def test_move_to_a_release_that_cannot_be_rendered(fleet, dev, typo):
    fleet.profile(fleet.release("a", objects=[secret("creds")]))
    fleet.sync()
    uid = dev.uid("creds", "secrets")
    taker = fleet.release("b", objects=[secret("creds")])
    fleet.profile(fleet.release("a"), taker | typo)
    for result in (fleet.plan(expect=1), fleet.sync(expect=1)):
        said = result.json["steps"][0]["reason"]
        assert f"Secret/creds while {fleet.name}/b cannot be rendered" in said
    fleet.profile(fleet.release("a"), taker)
    fleet.sync()
    assert dev.uid("creds", "secrets") == uid


def test_releases_swap_their_objects_in_one_push(fleet, dev):
    fleet.profile(fleet.release("a", objects=[volume("one")]), fleet.release("b", objects=[volume("two")]))
    fleet.sync()
    uids = dev.uid("one", VOLUMES), dev.uid("two", VOLUMES)
    fleet.profile(fleet.release("a", objects=[volume("two")]), fleet.release("b", objects=[volume("one")]))
    fleet.sync()
    assert (dev.uid("one", VOLUMES), dev.uid("two", VOLUMES)) == uids
    assert (dev.holder("one", VOLUMES), dev.holder("two", VOLUMES)) == ("b", "a")
