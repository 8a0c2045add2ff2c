"""Helm is told what its step has just read. That saves requests, and hides nothing that the step writes."""

import contextlib

import pytest

from gitsync.kube.client import Client
from gitsync.kube.server_side_apply import HasChanged, ServerSideApply
from gitsync.model.manifests import Ref
from gitsync.sandbox.controlplane import ControlPlane
from tests.support.cluster import CRDS, config_map, crd, deployment, rule
from tests.support.gateway import gateway
from tests.support.tools import oldest_kubernetes
from tests.support.waiting import eventually


def many(first="same"):
    return [config_map(f"many-{number}", setting="same" if number else first) for number in range(40)]


@contextlib.contextmanager
def watched(fleet, dev, meanwhile=lambda: None):
    """Yields the requests. `meanwhile` is called as helm stores its new record: after all reads, before any apply."""

    def intercept(request):
        if request.method == "POST" and request.path.endswith("/secrets"):
            meanwhile()

    with gateway(fleet.folder, dev.plane, intercept) as server:
        fleet.connect("dev", server.context)
        yield server.requests


def about(requests, text):
    return [(r.method, "dryRun" in r.path) for r in requests if text in r.path]


def test_one_changed_object_of_many_costs_a_dry_run_and_an_apply(fleet, dev):
    fleet.sync_app(*many())
    with watched(fleet, dev) as requests:
        fleet.sync_app(*many("new"))
    assert about(requests, "/configmaps/many-") == [("PATCH", True), ("PATCH", False)]
    assert about(requests, "/version") == [("GET", False)]
    assert dev.get("many-0")["data"] == {"setting": "new"}


def test_new_objects_are_not_asked_for_one_by_one(fleet, dev):
    with watched(fleet, dev) as requests:
        fleet.sync_app(*many())
    assert set(about(requests, "/configmaps/many-")) == {("PATCH", False)}
    assert dev.owner("many-39")


def test_object_that_is_made_just_before_its_apply_is_not_taken(fleet, dev):
    with watched(fleet, dev, lambda: dev.create("configmaps", "contested", data={"by": "someone"})):
        result = fleet.sync_app(config_map("contested", by="app"), expect=1)
    assert "ConfigMap/contested already exists" in str(result.errors)
    assert dev.get("contested")["data"] == {"by": "someone"}


def test_dropped_field_goes_although_it_is_edited_just_before_its_apply(fleet, dev):
    fleet.sync_app(config_map("settings", stays="1", goes="1"))
    with watched(fleet, dev, lambda: dev.patch("settings", {"data": {"goes": "2"}})):
        fleet.sync_app(config_map("settings", stays="2"))
    assert dev.get("settings")["data"] == {"stays": "2"}


def test_changed_object_that_is_deleted_just_before_its_apply_is_made_again(fleet, dev):
    fleet.sync_app(config_map("settings", a="1"))
    with watched(fleet, dev, lambda: dev.delete("settings")):
        fleet.sync_app(config_map("settings", a="2"))
    assert dev.get("settings")["data"] == {"a": "2"}


def test_replicas_that_an_autoscaler_sets_just_before_the_apply_stay(fleet, dev):
    def scale(replicas):
        dev.patch("web/scale", {"spec": {"replicas": replicas}}, "deployments", by="kube-controller-manager")

    fleet.sync_app(deployment("web", replicas=1))
    scale(2)
    with watched(fleet, dev, lambda: scale(3)):
        fleet.sync_app(deployment("web", {"image": "web:2"}, replicas=1))
    assert dev.get("web", "deployments")["spec"]["replicas"] == 3


def test_nothing_is_remembered_across_a_hook(fleet, dev):
    unchanged = config_map("edited", a="1"), config_map("deleted", a="1")
    fleet.sync_app(*unchanged)
    fleet.profile(fleet.release(objects=unchanged, values={"hooks": "pre-upgrade"}, drift="ignore"))
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(dev.held_hook)
    dev.patch("edited", {"data": {"a": "2"}})
    dev.delete("deleted")
    dev.finish_hook()
    daemon.says("upgrade done")
    assert dev.get("edited")["data"] == dev.get("deleted")["data"] == {"a": "1"}


def test_each_run_of_helm_sees_the_kinds_of_that_moment(fleet, dev):
    fleet.profile(fleet.release())
    asks = f'{{{{ .Capabilities.APIVersions.Has "{fleet.group}/v1" | quote }}}}'
    fleet.write(
        "charts/app/templates/kinds.yaml",
        f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: kinds}}\ndata:\n  served: {asks}\n",
    )
    fleet.push()
    daemon = fleet.daemon()
    daemon.says("install done")
    assert dev.get("kinds")["data"] == {"served": "false"}
    dev.api.request("POST", CRDS, crd(fleet.group))
    eventually(lambda: f"{fleet.group}/v1" in Client(dev.plane.context).objects.api_versions())
    fleet.profile(fleet.release(greeting="again"))
    fleet.push()
    daemon.says("upgrade done")
    assert dev.get("kinds")["data"] == {"served": "true"}


@pytest.mark.parametrize("verbs", ["get list", "get"])
@pytest.mark.parametrize("strangers", [0, 50])
def test_many_objects_are_found_whatever_a_list_shows(fleet, dev, verbs, strangers):
    names = [f"many-{number}" for number in range(20)]
    for name in (*names[1:], *(f"a-stranger-{number}" for number in range(strangers))):
        dev.create("configmaps", name)
    objects = Client(dev.account(rule(verbs, "configmaps"))).objects
    wanted = {Ref("", "ConfigMap", dev.namespace, name): {"apiVersion": "v1"} for name in names}
    eventually(lambda: objects.existing(wanted))  # once the role has taken effect
    found = objects.existing(wanted)
    assert list(found.values()) == [dev.get(name) for name in names[1:]]


def test_oldest_kubernetes_makes_an_object_only_if_it_is_new():
    with ControlPlane(workloads=False, kubernetes=oldest_kubernetes()) as plane:
        apply = ServerSideApply(Client(plane.context).objects, Ref("", "ConfigMap", "kube-system", "new"))
        made = apply.run(config_map("new", by="first"), unless_changed=True).stored
        with pytest.raises(HasChanged) as refused:
            apply.run(config_map("new", by="second"), unless_changed=True)
    assert refused.value.live == made
