"""dependsOn: in order on the way in, and in reverse on the way out."""

import re

from tests.support.cluster import rule


def chain(fleet):
    """Named so that the alphabet gives the wrong order."""
    fleet.profile(fleet.release("c-base"), name="one")
    fleet.profile(
        fleet.release("b-middle", dependsOn=[f"{fleet.name}/c-base"]),
        fleet.release("a-top", dependsOn=[f"{fleet.name}/b-middle"]),
        name="two",
    )


def order(result):
    return re.findall(r"install done \S+/([-\w]+):", result.err)


def test_installs_follow_dependencies_across_profiles_and_uninstalls_go_in_reverse(fleet, dev):
    chain(fleet)
    assert [step.get("after") for step in fleet.plan().json["steps"]] == [
        f"waits for its dependency {fleet.name}/b-middle",
        f"waits for its dependency {fleet.name}/c-base",
        None,
    ]
    assert order(fleet.sync("--workers", "1")) == ["c-base", "b-middle", "a-top"]  # so no waiter held the worker
    fleet.remove("profiles")
    fleet.profile()
    assert order(fleet.sync()) == ["a-top", "b-middle", "c-base"]


def test_failed_dependency_stops_its_dependants_only(fleet, dev):
    chain(fleet)
    fleet.profile(fleet.release("c-base", chart="charts/none"), fleet.release("free"), name="one")
    steps = fleet.sync(expect=1).steps
    assert steps == [
        "wait dependency a-top",
        "wait dependency b-middle",
        "error bad-release c-base",
        "install not-installed free",
    ]


def test_dependency_that_is_still_needed_is_not_uninstalled(fleet, dev):
    chain(fleet)
    fleet.sync()
    fleet.profile(name="one")
    assert fleet.sync(expect=1).steps == ["error unknown-dependency b-middle", "hold still-needed c-base"]
    assert dev.history("c-base") == ["deployed"]


def test_cycle_is_an_error_that_names_it(fleet, dev):
    fleet.profile(fleet.release("a", dependsOn=[f"{fleet.name}/b"]), fleet.release("b", dependsOn=[f"{fleet.name}/a"]))
    result = fleet.sync(expect=1)
    assert result.steps == ["error cycle a", "error cycle b"]
    assert f"{fleet.name}/a -> {fleet.name}/b -> {fleet.name}/a" in result.json["steps"][0]["reason"]


def test_on_a_deleting_cluster_a_failing_uninstall_blocks_no_other(fleet, dev):
    top = fleet.release("top", dependsOn=[f"{fleet.name}/base"], values={"image": "app:1"})
    fleet.profile(fleet.release("base"), top)
    fleet.sync()
    fleet.connect("dev", dev.account(rule("get list watch create update patch"), rule("delete", "configmaps secrets")))
    fleet.cluster(deleting=True)
    assert fleet.sync(expect=1).steps == ["uninstall cluster-deleting base", "uninstall cluster-deleting top failed"]


def test_on_a_deleting_cluster_a_dependant_that_cannot_be_read_blocks_no_other(fleet, dev):
    fleet.profile(fleet.release("base"), fleet.release("top", dependsOn=[f"{fleet.name}/base"]))
    fleet.sync()
    dev.patch("sh.helm.release.v1.top.v1", {"stringData": {"release": "garbage"}}, "secrets")
    fleet.cluster(deleting=True)
    assert fleet.sync(expect=1).steps == ["uninstall cluster-deleting base", "error failed top failed"]
