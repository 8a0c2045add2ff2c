"""Helm reaches a cluster only through the relay, and can do there only what its step has."""

import json
import sys

import pytest
import urllib3

from gitsync.kube.client import Client
from gitsync.kube.relay import relay_for
from tests.support import rogue_helm
from tests.support.cluster import CRDS, NAMESPACES, VOLUMES, annotated, config_map, crd, hook, job, volume, widget
from tests.support.gateway import gateway
from tests.support.waiting import eventually

APPLY = {"Content-Type": "application/apply-patch+yaml"}


class Rogue:
    """Has the fleet's helm send these requests, at a moment when the real one is held in a hook."""

    def __init__(self, fleet):
        self.folder, program = fleet.folder, fleet.folder / "rogue-helm"
        command = f'"{sys.executable}" "{rogue_helm.__file__}" "{fleet.folder}" "{fleet.env["GITSYNC_HELM"]}"'
        program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        program.chmod(0o755)
        fleet.env["GITSYNC_HELM"] = str(program)

    @property
    def seen(self):
        return json.loads((self.folder / "seen").read_text())

    def send(self, *requests):
        (self.folder / "new-orders").write_text(json.dumps(requests))
        (self.folder / "new-orders").rename(self.folder / "orders")
        eventually((self.folder / "answers").exists)
        answers = json.loads((self.folder / "answers").read_text())
        (self.folder / "answers").unlink()
        return answers


def held_in_a_hook(fleet, dev, event, *objects):
    fleet.profile(fleet.release(objects=objects, values={"hooks": event}))
    fleet.push()
    rogue, daemon = Rogue(fleet), fleet.daemon()
    daemon.until(dev.held_hook)
    return rogue, daemon


def test_helm_deletes_nothing_and_writes_only_what_the_step_has(fleet, dev):
    fleet.sync_app(volume(), config_map("dropped"))
    dev.create("configmaps", "bystander")
    things = [("data", VOLUMES), ("app", "configmaps"), ("dropped", "configmaps"), ("bystander", "configmaps")]
    things += [("sh.helm.release.v1.app.v1", "secrets"), (fleet.name, NAMESPACES)]
    uids = [dev.uid(*thing) for thing in things]
    rogue, daemon = held_in_a_hook(fleet, dev, "pre-upgrade", volume())

    paths = [dev.path(resource, name) for name, resource in things] + [dev.path("configmaps"), dev.path("pods")]
    answers = rogue.send(*(("DELETE", path) for path in paths))
    assert {answer["body"]["status"] for answer in answers} == {"Success"}
    refused = rogue.send(
        ("PATCH", dev.path("configmaps", "bystander"), config_map("bystander", a="1"), APPLY),
        ("PUT", dev.path("configmaps", "bystander"), config_map("bystander", a="1")),
        ("POST", dev.path("configmaps"), config_map("new")),
        ("POST", dev.path("pods", "app-hook/eviction"), {"metadata": {"name": "app-hook"}}),
    )
    assert [answer["status"] for answer in refused] == [403] * 4
    assert [dev.uid(*thing) for thing in things] == uids and "data" not in dev.get("bystander")

    dev.finish_hook()
    daemon.says("upgrade done")
    assert [thing[0] for thing, uid in zip(things, uids, strict=True) if dev.uid(*thing) != uid] == ["dropped"]


def test_helm_has_no_credential_of_the_clusters_and_its_own_ends_with_the_run(fleet, dev):
    fleet.env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "HELM_KUBETOKEN": dev.plane.context["user"]["token"]}
    rogue, daemon = held_in_a_hook(fleet, dev, "pre-install")
    everything, kubeconfig = json.dumps(rogue.seen), rogue.seen["kubeconfig"]
    for text in (dev.plane.context["user"]["token"], dev.api.server, "KUBERNETES_SERVICE_HOST"):
        assert text not in everything
    path = dev.path("secrets")
    for header in ("", "Bearer guess", f"Bearer {dev.plane.context['user']['token']}"):
        assert rogue_helm.send(kubeconfig, "GET", path, headers={"Authorization": header})["status"] == 401
    assert rogue_helm.send(kubeconfig, "GET", path)["status"] == 200
    dev.finish_hook()
    daemon.says("install done")
    with pytest.raises(urllib3.exceptions.NewConnectionError):
        rogue_helm.send(kubeconfig, "GET", path)


def test_helm_acts_as_the_tenant_whatever_it_asks_for(fleet, dev):
    team = fleet.team()
    own = team.on(dev)
    fleet.settings(include=[team.include])
    fleet.profile()
    team.push(team.release(values={"hooks": "pre-install"}))
    fleet.push()
    rogue, daemon = Rogue(fleet), fleet.daemon()
    daemon.until(own.held_hook)
    as_an_admin = {"Impersonate-User": "admin", "Impersonate-Group": "system:masters"}
    (answer,) = rogue.send(("GET", "/api/v1/namespaces/kube-system/secrets", None, as_an_admin))
    assert answer["status"] == 403 and f"system:serviceaccount:{team.namespace}:deployer" in answer["body"]["message"]


def test_warnings_and_errors_pass_unchanged_and_a_relay_with_no_permit_only_reads(fleet, dev):
    dev.create("configmaps", "there")
    with relay_for(Client(dev.plane.context), "dev") as relay:
        kubeconfig = json.loads(relay.kubeconfig.read_text())
        (warning,) = rogue_helm.send(kubeconfig, "GET", dev.path("endpoints"))["warnings"]
        assert warning.startswith('299 - "v1 Endpoints is deprecated')
        missing = rogue_helm.send(kubeconfig, "GET", dev.path("configmaps", "missing"))
        assert (missing["status"], missing["body"]["details"]) == (404, {"name": "missing", "kind": "configmaps"})
        assert rogue_helm.send(kubeconfig, "POST", dev.path("configmaps"), config_map("new"))["status"] == 403
        rogue_helm.send(kubeconfig, "DELETE", dev.path("configmaps", "there"))
    assert (bool(dev.uid("there")), dev.uid("new")) == (True, None)


def test_servers_warning_about_an_install_reaches_the_step(fleet, dev):
    endpoints = {"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "old"}}
    assert "v1 Endpoints is deprecated" in fleet.sync_app(endpoints).warnings


def test_hooks_log_is_read_through_the_relay(fleet, dev):
    def log(request):
        return (200, {}, "a line of its log") if "/log" in request.path else None

    logged = annotated(
        job("migrate"), {"helm.sh/hook": "pre-install", "helm.sh/hook-output-log-policy": "hook-succeeded"}
    )
    with gateway(fleet.folder, dev.plane, log) as server:
        fleet.connect("dev", server.context)
        fleet.sync_app(logged)
    by_helm = [request for request in server.requests if not request.from_gitsync]
    assert any("/log" in request.path for request in by_helm) and any(request.is_watch for request in by_helm)


def test_object_that_appears_while_a_hook_runs_is_not_taken(fleet, dev):
    _, daemon = held_in_a_hook(fleet, dev, "pre-install", config_map("contested", by="app"))
    dev.create("configmaps", "contested", data={"by": "someone"})
    dev.finish_hook()
    daemon.says("ConfigMap/contested already exists")
    assert dev.get("contested")["data"] == {"by": "someone"}


def test_helms_writes_stop_once_the_lease_is_lost(fleet, dev):
    fleet.conditions.shorten_the_lease()
    fleet.conditions.timers["gitsync.base.process._Guardian._fence_order"] = never_lapses  # or helm would be killed
    rogue, daemon = held_in_a_hook(fleet, dev, "pre-install")
    dev.patch(
        f"gitsync-{fleet.name}",
        {"spec": {"holderIdentity": "another", "leaseDurationSeconds": 600}},
        "leases",
        "kube-system",
    )
    daemon.says("standing by")
    (answer,) = rogue.send(("PATCH", dev.path("configmaps", "app"), config_map("app"), APPLY))
    assert "Lease was lost" in answer["body"]["message"] and not dev.uid()


def never_lapses(_, fence):
    return f"fence {fence} inf"


def test_cluster_scoped_hook_of_a_kind_that_an_earlier_hook_brings_passes(fleet, dev):
    _, daemon = held_in_a_hook(fleet, dev, "pre-install", hook(widget(fleet.group), "post-install"))
    definition, widgets = crd(fleet.group), f"/apis/{fleet.group}/v1/widgets"
    definition["spec"]["scope"] = "Cluster"
    dev.api.request("POST", CRDS, definition)
    eventually(lambda: dev.api.get(widgets) and fleet.group in str(dev.api.get("/apis")))
    dev.finish_hook()
    daemon.says("install done")
    assert dev.get("one", widgets)
