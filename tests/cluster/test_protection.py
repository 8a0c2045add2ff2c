"""What Git cannot make again goes only with an approval that names it, and so does all that would go with it."""

import pytest

from tests.support.cluster import (
    NAMESPACES,
    VOLUMES,
    annotated,
    config_map,
    crd,
    hook,
    in_namespace,
    namespace,
    rule,
    secret,
    stateful_set,
    volume,
    widget,
)
from tests.support.gateway import gateway
from tests.support.waiting import eventually

KEEPS_ITS_PASSWORD = """\
{{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $old }}
"""
GENERATES_A_CERTIFICATE = """\
{{- $cert := genSelfSignedCert "hook" nil nil 1 }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data: {tls.crt: {{ b64enc $cert.Cert }}, tls.key: {{ b64enc $cert.Key }}}
"""


def held(fleet):
    """The objects that the hold's approval names, in a plan and in a sync alike."""
    plan, sync = fleet.plan(expect=3).step, fleet.sync(expect=3).step
    assert plan["code"] == sync["code"] == "protected-objects" and plan["allowDelete"] == sync["allowDelete"]
    return sync["allowDelete"]["objects"]


def owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        key: owner["metadata"][key] for key in ("name", "uid")
    }
    return {"metadata": {"ownerReferences": [reference]}}


@pytest.fixture
def widgets(fleet, dev):
    """The release has one of these, as it might have an operator's database. Any status can be written to it."""
    definition = crd(fleet.group)
    fields = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    fields["status"] = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    fleet.write("charts/app/crds/widget.yaml", definition)
    fleet.sync_app(widget(fleet.group))
    return dev.widgets(fleet.group)


@pytest.mark.parametrize("how", ["upgrade", "uninstall"])
def test_custom_resource_that_owns_a_volume_by_way_of_another_object(fleet, dev, widgets, how):
    dev.create("configmaps", "instance")
    dev.create(VOLUMES, "data", spec=volume()["spec"])
    dev.patch("instance", owned_by(dev.get("one", widgets)))
    dev.patch("data", owned_by(dev.get("instance")), VOLUMES)
    fleet.profile(*[fleet.release()] * (how == "upgrade"))
    assert held(fleet) == ["PersistentVolumeClaim/data", "Widget/one"]
    fleet.settings(allowDelete=[{"release": "*", "objects": ["Widget/one"]}], disposable=["Widget"])
    assert held(fleet) == ["PersistentVolumeClaim/data"] and dev.uid("one", widgets)
    fleet.settings(disposable=["Widget"])
    fleet.approve(fleet.plan(expect=3))
    assert "approves nothing" not in fleet.plan("--base", "HEAD~2", expect=None).warnings
    assert fleet.sync().step["action"] == how and not dev.uid("one", widgets)


@pytest.mark.parametrize("sign", [{"status": {"id": "db-7"}}, {"metadata": {"finalizers": ["example.com/x"]}}])
def test_custom_resource_with_a_sign_of_a_controller_is_held_unless_its_kind_is_disposable(fleet, dev, widgets, sign):
    dev.patch("one", sign, widgets)
    fleet.profile(fleet.release())
    assert held(fleet) == ["Widget/one"]
    fleet.settings(disposable=[f"Widget.{fleet.group}"])
    assert fleet.plan().steps == ["upgrade values-changed app"]
    dev.patch("one", {"metadata": {"finalizers": None}}, widgets)


def test_custom_resource_with_no_status_finalizer_or_dependents_just_goes(fleet, dev, widgets):
    assert fleet.sync_app().steps == ["upgrade values-changed app"] and not dev.uid("one", widgets)


def test_ordinary_object_that_owns_a_secret(fleet, dev):
    fleet.sync_app(config_map("owner"))
    dev.create("secrets", "key", stringData={"key": "the only copy"})
    dev.patch("key", owned_by(dev.get("owner")), "secrets")
    fleet.profile(fleet.release())
    assert held(fleet) == ["Secret/key"]


def test_dependents_that_cannot_be_listed_are_waited_for(fleet, dev):
    fleet.sync_app(config_map("old"))
    fleet.profile(fleet.release())
    with gateway(fleet.folder, dev.plane, lambda asked: (500, {}, {}) if VOLUMES in asked.path else None) as server:
        fleet.connect("dev", server.context)
        step = fleet.sync(expect=3).step
    assert step["code"] == "dependents-unknown" and "PersistentVolumeClaim" in step["reason"] and dev.uid("old")


def test_account_that_may_not_list_every_kind_still_removes_what_is_ordinary(fleet, dev, widgets):
    rights = rule("*", "secrets configmaps namespaces leases events widgets customresourcedefinitions")
    fleet.connect("dev", dev.account(rights))
    eventually(lambda: fleet.plan(expect=None).code == 0)
    fleet.sync_app(widget(fleet.group), config_map("old"))
    assert fleet.sync_app(widget(fleet.group)).steps == ["upgrade values-changed app"]
    assert "which gitsync may not list" in fleet.sync_app(expect=3).step["reason"]


def test_password_that_a_chart_has_generated_outlasts_a_removal_and_its_revert(fleet, dev):
    fleet.write("charts/app/templates/db.yaml", KEEPS_ITS_PASSWORD)
    fleet.sync_app()
    fleet.sync_app(greeting="so that lookup has given the last revision its password")
    password = dev.get("db", "secrets")["data"]
    fleet.profile()
    assert fleet.plan("--base", "HEAD", expect=3).steps == ["hold protected-objects app"]
    assert held(fleet) == ["Secret/db"]
    fleet.git("revert", "--no-commit", "HEAD")
    assert fleet.sync().steps == [] and dev.get("db", "secrets")["data"] == password


@pytest.mark.parametrize("source", ["sops", "valuesFrom", "certificate", "lookup, but from its values"])
def test_secret_that_a_new_install_would_make_again_just_goes(fleet, dev, encrypt, source):
    encrypt("token: from sops")
    dev.create("secrets", "outside", stringData={"values.yaml": "token: from the cluster"})
    inputs = {"sops": {"valuesFiles": ["secret.yaml"]}, "valuesFrom": {"valuesFrom": [{"secret": "outside"}]}}
    if source in inputs:
        fleet.sync_app(secret("db", token="{{ .Values.token }}"), **inputs[source])
    else:
        given = KEEPS_ITS_PASSWORD.replace("randAlphaNum 20", ".Values.greeting")
        fleet.write("charts/app/templates/db.yaml", GENERATES_A_CERTIFICATE if source == "certificate" else given)
        fleet.sync_app()
    fleet.profile()
    for path in ("charts", "secret.yaml"):
        fleet.remove(path)
    assert fleet.sync().steps == ["uninstall not-wanted app"] and not dev.uid("db", "secrets")


@pytest.mark.parametrize("optional", [False, True])
def test_secret_whose_source_in_the_cluster_is_gone(fleet, dev, optional):
    dev.create("secrets", "outside", stringData={"values.yaml": "token: the last copy"})
    fleet.sync_app(secret("db", token="{{ .Values.token }}"), valuesFrom=[{"secret": "outside", "optional": optional}])
    dev.delete("outside", "secrets")
    fleet.profile()
    assert held(fleet) == ["Secret/db"]


def test_install_hook_does_not_replace_the_password_of_a_volume_that_was_kept(fleet, dev):
    password = hook(secret("db", password="{{ randAlpha 20 }}"), "pre-install")
    fleet.sync_app(password, annotated(volume(), {"helm.sh/resource-policy": "keep"}), wait=False)
    fleet.profile()
    fleet.sync()
    fleet.git("revert", "--no-commit", "HEAD")
    assert held(fleet) == ["Secret/db"]


@pytest.mark.parametrize("data", [{"token": "rotated by hand"}, {"added": "by the application"}])
def test_secret_whose_data_is_not_from_git(fleet, dev, data):
    fleet.sync_app(secret("db", token="from Git"))
    dev.patch("db", {"stringData": data}, "secrets")
    fleet.profile(fleet.release())
    assert held(fleet) == ["Secret/db"]


@pytest.mark.parametrize("how", ["upgrade", "uninstall"])
def test_other_tools_marks_against_deletion_keep_an_object(fleet, dev, how):
    marks = [
        {"kustomize.toolkit.fluxcd.io/prune": "disabled"},
        {"argocd.argoproj.io/sync-options": "Validate=false, Prune=false"},
        {"argocd.argoproj.io/sync-options": "Delete=false"},
        {"kapp.k14s.io/delete-strategy": "orphan"},
        {"helm.sh/resource-policy": "Keep"},
    ]
    marked = [annotated(volume(f"data{number}"), mark) for number, mark in enumerate(marks)]
    fleet.sync_app(*marked, config_map("by-label"), config_map("goes"), wait=False)
    dev.patch("by-label", {"metadata": {"labels": marks[0]}})
    fleet.profile(*[fleet.release()] * (how == "upgrade"))
    assert fleet.sync().step["action"] == how
    assert all(dev.uid(obj["metadata"]["name"], VOLUMES) for obj in marked)
    assert dev.uid("by-label") and not dev.uid("goes")


def test_approval_names_an_object_in_the_releases_own_namespace_alone(fleet, dev):
    dev.api.request("POST", NAMESPACES, namespace(other := f"{fleet.name}-other"))
    fleet.sync_app(volume(), in_namespace(volume(), other), wait=False)
    fleet.profile()
    fleet.settings(allowDelete=[{"release": fleet.key(), "objects": ["PersistentVolumeClaim/data"]}])
    assert held(fleet) == [f"PersistentVolumeClaim/{other}/data"]
    fleet.settings()
    fleet.approve(fleet.plan(expect=3))
    assert fleet.sync().steps == ["uninstall not-wanted app"]


def test_namespace_takes_along_only_what_is_named_too(fleet, dev):
    other = f"{fleet.name}-other"
    fleet.sync_app(namespace(other))
    dev.api.request("POST", dev.path(VOLUMES, namespace=other), volume())
    fleet.profile(fleet.release())
    assert held(fleet) == [f"Namespace/{other}", f"PersistentVolumeClaim/{other}/data"]


def test_scale_down_that_would_delete_a_claim(fleet, dev):
    def scaled_to(replicas):
        policy = {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}, "volumeClaimTemplates": [volume()]}
        database = stateful_set("db")
        return database | {
            "spec": database["spec"] | policy | {"replicas": replicas, "podManagementPolicy": "Parallel"}
        }

    fleet.sync_app(scaled_to(2), wait=False)
    eventually(lambda: dev.uid("data-db-1", VOLUMES))
    fleet.profile(fleet.release(objects=[scaled_to(1)], wait=False))
    assert fleet.plan("--base", "HEAD", expect=3).step["allowDelete"]["objects"] == held(fleet)
    assert held(fleet) == ["PersistentVolumeClaim/data-db-1"]


def test_what_kubernetes_has_made_stays_and_no_approval_is_offered(fleet, dev):
    uid = dev.create("serviceaccounts", "default")["metadata"]["uid"]  # the sandbox runs no controller for that
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    fleet.sync_app(account | {"automountServiceAccountToken": False}, takeOwnership=True)
    fleet.profile()
    result = fleet.sync()
    assert "ServiceAccount/default is kept, as Kubernetes has made it" in result.warnings
    assert "allowDelete" not in result.out and dev.uid("default", "serviceaccounts") == uid
