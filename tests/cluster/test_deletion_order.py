"""What a revision drops goes once that is ready, unless it is in the way. Custom resources go before the rest."""

import pytest

from gitsync.kube.api import KubeError
from gitsync.sandbox.node import HOLD
from tests.support.cluster import (
    REFUSED,
    VOLUMES,
    config_map,
    crd,
    deployment,
    hook,
    job,
    volume,
    widget,
    with_metadata,
)
from tests.support.waiting import eventually
from tests.support.workloads import annotate_pods, held, web

FINALIZER = ["example.com/clean-up"]


def mounting(name, claim="data"):
    made = web(name)
    made["spec"]["template"]["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]
    return made


def on_the_host(name):
    return deployment(name, {"ports": [{"containerPort": 80, "hostPort": 8080}]})


def upgrading_to(fleet, *objects, **fields):
    """A daemon that waits for the held pods among these."""
    fleet.profile(fleet.release(objects=objects, **fields))
    commit, daemon = fleet.push(), fleet.daemon("--interval", "0.2s")
    daemon.settles(commit, {"dev/app": "not-ready"})
    return daemon


def test_old_objects_stay_until_their_replacements_are_ready(fleet, dev):
    fleet.sync_app(web("old"), config_map("old"))
    daemon = upgrading_to(fleet, held(web("new")), config_map("new"))
    assert dev.uid("old", "deployments") and dev.uid("old")
    daemon.kill()
    annotate_pods(dev, {HOLD: None}, "app=new")
    fleet.daemon().settles()
    assert (dev.uid("old", "deployments"), dev.uid("old")) == (None, None)


@pytest.mark.parametrize(
    ("objects", "fields"),
    [
        ([held(web("new"))], {"timeout": "2s"}),
        ([held(web("new")), hook(config_map("after"), "post-upgrade")], {"timeout": "2s"}),
        ([web("new"), hook(REFUSED, "post-upgrade")], {}),
        ([web("new")], {"test": True, "values": {"testImage": "broken"}}),
    ],
    ids=["never ready", "never ready for its hook", "its hook fails", "its test fails"],
)
def test_old_objects_are_the_same_after_a_rollback(fleet, dev, objects, fields):
    fleet.sync_app(web("old"), config_map("old"))
    uids = dev.uid("old", "deployments"), dev.uid("old")
    result = fleet.sync_app(*objects, config_map("new"), expect=1, **fields)
    assert result.steps == ["upgrade values-changed app failed", "repair rollback app"]
    assert (dev.uid("old", "deployments"), dev.uid("old")) == uids
    assert (dev.uid("new", "deployments"), dev.uid("new")) == (None, None)
    assert "test" in fields or "if the old Deployment/old is in the way, list it under pruneFirst" in result.errors


def test_tests_run_once_and_then_the_old_objects_go(fleet, dev):
    fleet.sync_app(web("old"))
    fleet.helm_calls()
    assert fleet.sync_app(web("new"), test=True, values={"testImage": "works"}).steps == ["upgrade values-changed app"]
    assert (fleet.helm_writes(), dev.uid("old", "deployments")) == (["test app", "upgrade app"], None)


@pytest.mark.parametrize(
    ("make", "others", "fields", "why"),
    [
        (on_the_host, [], {}, "Deployment/new needs its host port 8080/TCP"),
        (mounting, [volume()], {}, "Deployment/new needs its claim data"),
        (web, [], {"pruneFirst": ["Deployment/o*"]}, "pruneFirst names it"),
    ],
    ids=["a host port", "a claim", "pruneFirst"],
)
def test_object_that_is_in_the_way_goes_first_and_comes_back_with_a_rollback(fleet, dev, make, others, fields, why):
    fleet.sync_app(make("old"), config_map("old"), *others)
    fleet.profile(fleet.release(objects=[held(make("new")), *others], **fields))
    assert f"deletes Deployment/old first, as {why}" in fleet.plan().step["reason"]
    daemon = upgrading_to(fleet, held(make("new")), *others, **fields)
    assert dev.get("old", "deployments") is None and dev.uid("old")
    assert not dev.api.list(dev.path("pods"), "app=old")[0]
    daemon.kill()
    fleet.sync_app(held(make("new")), *others, timeout="1s", expect=1, **fields)
    assert dev.uid("old", "deployments") and not dev.uid("new", "deployments")


def test_claim_that_many_can_mount_keeps_nobody_out(fleet, dev):
    shared = volume()
    shared["spec"]["accessModes"] = ["ReadWriteMany"]
    fleet.sync_app(mounting("old"), shared)
    upgrading_to(fleet, held(mounting("new")), shared)
    assert dev.uid("old", "deployments") and dev.uid("data", VOLUMES)


def test_nothing_goes_first_if_a_pre_hook_fails(fleet, dev):
    fleet.sync_app(on_the_host("old"))
    uid = dev.uid("old", "deployments")
    fleet.sync_app(on_the_host("new"), hook(REFUSED, "pre-upgrade"), expect=1)
    assert dev.uid("old", "deployments") == uid


def test_prune_first_also_helps_a_revision_that_waits_already(fleet, dev):
    fleet.sync_app(web("old"), config_map("old"))
    daemon = upgrading_to(fleet, held(web("new")))
    fleet.profile(fleet.release(objects=[held(web("new"))], pruneFirst=["Deployment"]))
    fleet.push()
    daemon.until(lambda: not dev.uid("old", "deployments"))
    assert dev.uid("old")
    annotate_pods(dev, {HOLD: None}, "app=new")
    daemon.settles()
    assert (dev.uid("old"), dev.history()) == (None, ["superseded", "deployed"])


def test_service_gets_a_new_name_and_keeps_its_node_port(fleet, dev):
    def service(name):
        spec = {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30123}]}
        return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}

    fleet.sync_app(service("old"))
    assert fleet.sync_app(service("new")).steps == ["upgrade values-changed app"]
    assert dev.uid("new", "services") and not dev.uid("old", "services")


def ingress(name):
    kind = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress"}
    return kind | {"metadata": {"name": name}, "spec": {"rules": [{"host": "shop.example.com"}]}}


def allow_only_one_ingress(cluster):
    """As the webhook of ingress-nginx does for each host."""
    name, admission = cluster.namespace, "/apis/admissionregistration.k8s.io/v1/validatingadmission"
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["ingresses"]}
    own = {"matchLabels": {"kubernetes.io/metadata.name": name}}
    spec = {
        "paramKind": {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress"},
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": own},
        "validations": [{"expression": "params.metadata.name == object.metadata.name", "message": "host is taken"}],
    }
    cluster.create(f"{admission}policies", name, spec=spec)
    each = {"selector": {}, "parameterNotFoundAction": "Allow"}
    cluster.create(
        f"{admission}policybindings", name, spec={"policyName": name, "validationActions": ["Deny"], "paramRef": each}
    )

    def refuses():
        try:
            cluster.api.request("POST", cluster.path("ingresses"), ingress("probe"), query={"dryRun": "All"})
        except KubeError as error:
            return "host is taken" in str(error)
        return False

    eventually(refuses)


@pytest.mark.parametrize("is_refused", [False, True])
def test_ingress_goes_first_only_if_the_server_refuses_its_replacement(fleet, dev, is_refused):
    fleet.sync_app(ingress("old"))
    if is_refused:
        allow_only_one_ingress(dev)
    upgrading_to(fleet, ingress("new"), held(web()))
    assert dev.uid("new", "ingresses") and bool(dev.uid("old", "ingresses")) != is_refused


def test_ordered_rollback_keeps_what_it_drops_until_its_own_objects_are_ready(fleet, dev):
    fleet.sync_app(web("old"), wait=False)
    dev.edit_record(
        1, lambda payload: payload.update(manifest=payload["manifest"].replace("image: web", "image: broken"))
    )
    fleet.sync_app(web("new"), timeout="2s")
    fleet.control("rollback", fleet.key(), "--reason", "try", expect=None)
    assert "deletes Deployment/new once Deployment/old is ready" in fleet.sync(expect=3).step["reason"]
    assert dev.uid("new", "deployments")
    dev.patch("old", {"spec": {"template": web("old")["spec"]["template"]}}, "deployments")
    fleet.daemon().until(lambda: not dev.uid("new", "deployments"))


@pytest.fixture
def guarded(fleet):
    """A custom resource that only its controller lets go."""
    fleet.settings(disposable=["Widget"])
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group))
    return with_metadata(widget(fleet.group), finalizers=FINALIZER)


def is_terminating(cluster, group):
    return (cluster.get("one", cluster.widgets(group)) or {}).get("metadata", {}).get("deletionTimestamp")


def finalize(cluster, group):
    cluster.patch("one", {"metadata": {"finalizers": None}}, cluster.widgets(group))


@pytest.mark.parametrize("outlasts_the_timeout", [False, True])
@pytest.mark.parametrize("uninstalls", [False, True])
def test_controller_stays_until_its_custom_resources_are_gone(fleet, dev, guarded, uninstalls, outlasts_the_timeout):
    fields = {"timeout": "3s"} if outlasts_the_timeout else {}
    fleet.sync_app(guarded, web("operator"), web(), wait=False, **fields)
    fleet.profile(*[fleet.release(objects=[web()], **fields)] * (not uninstalls))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.until(lambda: is_terminating(dev, fleet.group))
    if outlasts_the_timeout:
        daemon.settles(commit, {"dev/app": "finalizer"})
    assert dev.uid("operator", "deployments")
    finalize(dev, fleet.group)
    daemon.says("(uninstall|upgrade) done")
    assert dev.uid("operator", "deployments") is None and "ERROR" not in daemon.log


def test_operator_outlasts_another_leaving_release_that_has_objects_of_its_kinds(fleet, dev, guarded):
    fleet.chart("charts/plain")
    user = fleet.release("user", chart="charts/plain", objects=[guarded])
    fleet.profile(fleet.release("operator", objects=[web("operator")]), user)
    fleet.sync()
    fleet.profile()
    fleet.push()
    daemon = fleet.daemon()
    daemon.says("operator: waits until .*user, which has objects of its kinds")
    daemon.until(lambda: is_terminating(dev, fleet.group))
    assert dev.uid("operator", "deployments")
    finalize(dev, fleet.group)
    daemon.says("uninstall done", times=2)


def test_new_pods_do_not_start_while_those_in_their_way_are_still_there(fleet, dev):
    fleet.sync_app(mounting("old"), volume())
    dev.patch("old", {"metadata": {"finalizers": ["example.com/slow"]}}, "deployments")
    result = fleet.sync_app(mounting("new"), volume(), timeout="2s", onFailure="keep", expect=1)
    assert "Deployment/old had to go first" in result.errors and not dev.uid("new", "deployments")


@pytest.mark.parametrize("how_many", [1, 20])  # of which many are read as a list
def test_what_goes_first_is_waited_for_until_it_is_gone(fleet, dev, how_many):
    names = [f"old-{number}" for number in range(how_many)]
    fleet.sync_app(*map(config_map, names))
    for name in names:
        dev.patch(name, {"metadata": {"finalizers": ["example.com/slow"]}})
    result = fleet.sync_app(config_map("new"), pruneFirst=["ConfigMap/old-*"], timeout="2s", onFailure="keep", expect=1)
    assert "had to go first, and is deleted but still there" in result.errors and not dev.uid("new")


def test_push_during_a_pre_hook_does_not_leave_the_old_pods_beside_the_new(fleet, dev):
    fleet.sync_app(mounting("old"), volume())
    objects = [mounting("new"), volume()]
    fleet.profile(fleet.release(objects=[*objects, hook(held(job("pre")), "pre-upgrade")]))
    fleet.push()
    daemon = fleet.daemon("--interval", "0.2s")
    daemon.until(lambda: dev.api.list(dev.path("pods"), "job-name=pre")[0])
    fleet.profile(fleet.release(objects=objects))
    commit = fleet.push()
    daemon.until(lambda: daemon.status()["commit"] == commit)
    annotate_pods(dev, {HOLD: None}, "job-name=pre")
    daemon.until(lambda: dev.uid("new", "deployments"))
    assert not dev.uid("old", "deployments")
