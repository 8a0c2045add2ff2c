"""An apply removes what Git has dropped, and nothing that others have written."""

import base64

import pytest

from gitsync.kube.loopback_tls import loopback_tls
from tests.support.cluster import CRDS, REFUSED, annotated, config_map, crd, deployment, hook, rule, service
from tests.support.gateway import gateway
from tests.support.waiting import eventually

A_HOOK = hook(config_map("before"), "pre-upgrade")
KEEP = {"helm.sh/resource-policy": "keep"}


def web(dev):
    return dev.get("web", "deployments")["spec"]


def test_upgrade_that_fails_before_it_applies_leaves_the_variable_of_another(fleet, dev):
    fleet.sync_app(deployment("web", {"env": [{"name": "OURS", "value": "1"}]}), wait=False)
    pod = web(dev)["template"]["spec"]
    pod["containers"][0]["env"].append({"name": "THEIRS", "value": "2"})
    dev.patch("web", {"spec": {"template": {"spec": pod}}}, "deployments")
    fleet.sync_app(deployment("web"), hook(REFUSED, "pre-upgrade"), wait=False, expect=1)
    assert web(dev)["template"]["spec"] == pod


def test_key_that_a_controller_has_added_to_a_selector_stays_and_a_dropped_one_goes(fleet, dev):
    def selecting(**labels):
        return service("web") | {"spec": {"ports": [{"port": 80}], "selector": labels}}

    fleet.sync_app(selecting(app="web", dropped="1"))
    dev.patch("web", {"spec": {"selector": {"hash": "abc"}}}, "services", by="rollouts-controller")
    fleet.sync_app(selecting(app="web"))
    assert dev.get("web", "services")["spec"]["selector"] == {"app": "web", "hash": "abc"}


@pytest.mark.parametrize("placeholder", ["Cg==", "", None])
def test_injected_ca_bundle_stays(fleet, dev, placeholder):
    def conversion(**client):
        return {"conversion": {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], **client}}}

    def sync(**properties):
        definition = crd(fleet.group, **properties)
        definition["spec"] |= conversion(clientConfig={"caBundle": placeholder, "url": "https://127.0.0.1:1/"})
        fleet.write("charts/app/templates/crd.yaml", definition)
        fleet.sync_app(wait=False)

    name, injected = f"widgets.{fleet.group}", base64.b64encode(loopback_tls()[1]).decode()
    sync()
    dev.patch(name, {"spec": conversion(clientConfig={"caBundle": injected})}, CRDS, by="cainjector")
    sync(colour={"type": "string"})
    assert dev.get(name, CRDS)["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] == injected


def test_aggregated_rules_are_never_emptied(fleet, dev):
    def role(name, **more):
        return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}} | more

    whole = role(fleet.name, rules=[], aggregationRule={"clusterRoleSelectors": [{"matchLabels": {"to": fleet.name}}]})
    part = role("", metadata={"name": f"{fleet.name}-part", "labels": {"to": fleet.name}}, rules=[rule("get", "pods")])
    fleet.sync_app(whole, part)
    eventually(lambda: dev.get(fleet.name, "/apis/rbac.authorization.k8s.io/v1/clusterroles")["rules"])
    with gateway(fleet.folder, dev.plane) as server:
        fleet.connect("dev", server.context)
        fleet.sync_app(annotated(whole, {"new": "1"}), part)
    applies = [one.body for one in server.requests if "force=true" in one.path and b"aggregationRule" in one.body]
    assert applies and all(b'"pods"' in body for body in applies)


def test_object_whose_manifest_is_as_before_is_not_applied_after_a_hook_either(fleet, dev):
    fleet.sync_app(deployment("web", replicas=4), A_HOOK, wait=False)
    kept = [{"kind": "Deployment", "paths": ["spec.replicas"], "keep": True}]
    fleet.sync_app(deployment("web"), A_HOOK, wait=False, driftIgnore=kept)
    fleet.sync_app(deployment("web"), A_HOOK, wait=False, greeting="two")
    assert web(dev)["replicas"] == 4


def test_kept_object_loses_no_key_when_its_release_is_installed_again(fleet, dev):
    fleet.sync_app(annotated(config_map("kept", a="1", b="2"), KEEP))
    fleet.profile()
    fleet.sync()
    fleet.sync_app(annotated(config_map("kept", a="3"), KEEP))
    assert dev.get("kept")["data"] == {"a": "3", "b": "2"}


def test_release_that_takes_a_shared_object_back_leaves_the_keys_of_the_other(fleet, dev):
    other = fleet.release("other", objects=[config_map("shared", b="2")], takeOwnership=True)
    for greeting, others in (("one", []), ("one", [other]), ("two", [other])):
        fleet.profile(fleet.release("app", greeting, [config_map("shared", a="1")]), *others)
        fleet.sync()
    assert dev.get("shared")["data"] == {"a": "1", "b": "2"}


def test_owner_reference_is_planned_and_dropped(fleet, dev):
    dev.ensure_namespace()
    uid = dev.create("configmaps", "parent")["metadata"]["uid"]
    references = [{"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": uid}]
    fleet.sync_app(config_map("child") | {"metadata": {"name": "child", "ownerReferences": references}})
    fleet.profile(fleet.release(objects=[config_map("child")]))
    assert "ownerReferences" in str(fleet.plan().step["changes"])
    fleet.sync()
    assert "ownerReferences" not in dev.get("child")["metadata"]
