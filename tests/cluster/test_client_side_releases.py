"""A release that helm has applied client-side, as gitsync 0.1 had it do, goes on server-side with no harm."""

import json

import pytest

from tests.support.cluster import REFUSED, config_map, deployment, hook, rule, secret, service

TWICE = [{"name": "MODE", "value": "a"}, {"name": "X", "value": "x"}, {"name": "MODE", "value": "b"}]


@pytest.fixture
def client_side(fleet, dev):
    def deploy(*objects):
        values = fleet.folder / "values.json"
        values.write_text(json.dumps({"objects": objects}))
        chart = fleet.work / "charts/app"
        dev.helm(
            "upgrade", "--install", "app", chart, "--create-namespace", "--server-side=false", f"--values={values}"
        )

    return deploy


def web(dev):
    return dev.get("web", "deployments")


def planned_fields(plan):
    return {(change["kind"], field["path"]) for change in plan.step["changes"] for field in change["fields"]}


def test_no_pod_restarts_although_a_default_and_a_repeated_variable_would_differ_now(fleet, dev, client_side):
    client_side(deployment("web", {"image": "web:latest", "env": TWICE}))
    objects = [deployment("web", {"image": "web:1", "env": TWICE})]  # it keeps the pull policy of `latest`
    client_side(*objects)
    before = web(dev)["spec"]
    assert before["template"]["spec"]["containers"][0]["imagePullPolicy"] == "Always"
    for greeting in ("one", "two"):
        fleet.profile(fleet.release("app", greeting, objects))
        assert planned_fields(fleet.plan()) == {("ConfigMap", "data.greeting")}
        fleet.sync()
        assert web(dev)["spec"] == before


def test_dropped_fields_are_planned_and_go(fleet, dev, client_side):
    probe, env = {"httpGet": {"port": 80}}, [{"name": name, "value": "1"} for name in "AB"]
    old = deployment("web", {"env": env, "livenessProbe": probe}, replicas=2)
    client_side(old, secret("login", user="a", token="b"), config_map("settings", a="1", b="2"))
    dev.patch("web/scale", {"spec": {"replicas": 5}}, "deployments", by="autoscaler")
    dev.patch("settings", {"data": {"added": "by hand"}})
    new = [deployment("web", {"env": env[:1]}), secret("login", user="a"), config_map("settings", a="1")]
    fleet.profile(fleet.release(objects=new, wait=False))
    plan = fleet.plan()
    paths = {path.rpartition("[name=web].")[2].partition(".httpGet")[0] for _, path in planned_fields(plan)}
    assert {"env[*].name", "livenessProbe", "stringData.token", "data[*]"} <= paths  # B and b were its own values
    assert plan.step["verified"] == "server" and "spec.replicas" not in paths
    fleet.sync()
    container = web(dev)["spec"]["template"]["spec"]["containers"][0]
    assert (container["env"], "livenessProbe" in container, web(dev)["spec"]["replicas"]) == (env[:1], False, 5)
    assert list(dev.get("login", "secrets")["data"]) == ["user"]
    assert dev.get("settings")["data"] == {"a": "1", "added": "by hand"}


def budget(**spec):
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec}


def unnamed_port(number):
    return service("web") | {"spec": {"ports": [{"port": number}]}}


def test_fields_that_exclude_their_successors_are_no_obstacle_to_the_plan(fleet, dev, client_side):
    def probed(probe):
        return deployment("web", {"livenessProbe": {probe: {"port": 80}}})

    client_side(unnamed_port(80), budget(minAvailable=1), probed("httpGet"))
    fleet.profile(fleet.release(objects=[unnamed_port(81), budget(maxUnavailable=1), probed("tcpSocket")]))
    for result in (fleet.plan(), fleet.sync()):
        assert (result.steps, result.warnings) == (["upgrade adopt app"], "")
    assert [port["port"] for port in dev.get("web", "services")["spec"]["ports"]] == [81]


def test_first_upgrade_that_fails_is_rolled_back_to_the_client_side_revision(fleet, dev, client_side):
    client_side(deployment("web", {"env": TWICE}), config_map("settings", a="1"), config_map("dropped"))
    before, uid = web(dev)["spec"], dev.uid("dropped")
    result = fleet.sync_app(deployment("web", {"env": TWICE[1:]}), config_map("settings", b="2"), REFUSED, expect=1)
    assert result.steps == ["upgrade adopt app failed", "repair rollback app"]
    assert (web(dev)["spec"], dev.get("settings")["data"], dev.uid("dropped")) == (before, {"a": "1"}, uid)


def test_object_with_no_record_of_its_managers_loses_its_dropped_fields(fleet, dev, client_side):
    client_side(config_map("settings", a="1", b="2"))
    dev.patch("settings", {"metadata": {"managedFields": [{}]}})
    assert "managedFields" not in dev.get("settings")["metadata"]
    fleet.profile(fleet.release(objects=[config_map("settings", a="1")]))
    assert planned_fields(fleet.plan()) == {("ConfigMap", "data.b")}
    fleet.sync()
    assert dev.get("settings")["data"] == {"a": "1"}


def test_plan_without_the_right_to_dry_run_compares_and_says_so(fleet, dev, client_side):
    client_side(config_map("settings", a="1", b="2"))
    fleet.connect("dev", dev.account(rule("get list")))
    fleet.profile(fleet.release(objects=[config_map("settings", a="1")]))
    plan = fleet.plan()
    assert (planned_fields(plan), plan.step["verified"]) == ({("ConfigMap", "data.b")}, "render")


def test_field_that_was_set_under_a_later_api_version_goes(fleet, dev, client_side):
    def autoscaler(version, **more):
        spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 9}
        kind = {"apiVersion": f"autoscaling/{version}", "kind": "HorizontalPodAutoscaler"}
        return kind | {"metadata": {"name": "web"}, "spec": spec | more}

    client_side(autoscaler("v1"))
    client_side(autoscaler("v2", minReplicas=4))
    fleet.sync_app(autoscaler("v2"), wait=False)
    autoscalers = f"/apis/autoscaling/v2/namespaces/{fleet.name}/horizontalpodautoscalers"
    assert dev.get("web", autoscalers)["spec"]["minReplicas"] == 1


def test_rollback_runs_a_stored_hook_that_has_no_name(fleet, dev, client_side):
    nameless = hook(config_map("") | {"metadata": {"generateName": "undo-"}}, "pre-rollback")
    client_side(nameless)
    assert fleet.sync_app(nameless, REFUSED, expect=1).steps[-1] == "repair rollback app"
    assert dev.uid("undo-hook")
