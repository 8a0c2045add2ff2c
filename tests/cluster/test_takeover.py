"""From another tool's fleet to ours, with nothing made again.

helmfile is the real program. Flux's and Argo CD's controllers are not run: the cluster is given what they leave.
"""

import json

import pytest

from gitsync.base import goyaml
from tests.support import servers
from tests.support.cluster import CRDS, Cluster, config_map, crd, deployment, hook, rule, service
from tests.support.old_tools import HOME, application, helm_release, kustomization
from tests.support.tools import program
from tests.support.waiting import eventually

INSTALL_HOOK = hook(config_map("seed"), "pre-install")
OBJECTS = (("app", "configmaps"), ("app", "deployments"), ("web", "services"))
VALUES = {"greeting": "hello", "image": "web", "objects": [service("web", "80/TCP"), INSTALL_HOOK]}


def uids(cluster, objects=OBJECTS):
    found = [cluster.uid(name, resource) for name, resource in objects]
    assert all(found)
    return found


def changed_fields(plan):
    return [field for step in plan.json["steps"] for change in step["changes"] for field in change["fields"]]


def old_tools_object(cluster, obj):
    """Creates one of Flux's or Argo CD's own objects, and returns a function that patches it."""
    group, version = obj["apiVersion"].split("/")
    definition = crd(group, obj["kind"])
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition["spec"]["versions"][0] |= {"name": version, "schema": schema}
    if not cluster.get(definition["metadata"]["name"], CRDS):
        cluster.api.request("POST", CRDS, definition)
    Cluster(cluster.plane, obj["metadata"]["namespace"], None).ensure_namespace()
    path = f"/apis/{group}/{version}/namespaces/{obj['metadata']['namespace']}/{obj['kind'].lower()}s"
    eventually(lambda: cluster.api.get(path))
    cluster.api.request("POST", path, obj)
    return lambda patch: cluster.patch(obj["metadata"]["name"], patch, path)


def apply_as(manager, cluster, objects, **metadata):
    for obj in objects:
        obj["metadata"] |= {where: obj["metadata"].get(where, {}) | marks for where, marks in metadata.items()}
    cluster.ensure_namespace()
    flags = (
        ["--server-side", f"--field-manager={manager}"] if "kustomize" in manager else [f"--field-manager={manager}"]
    )
    command = [program("kubectl"), f"--kubeconfig={cluster.plane.kubeconfig}", "-n", cluster.namespace, "apply", *flags]
    servers.run(*command, "-f-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}).encode())


def test_fleet_that_the_real_helmfile_installed_is_only_adopted(fleet, dev, planes, old):
    prod = fleet.cluster("prod", planes(1))
    old.write("values.yaml", VALUES)
    old.write("tier.yaml.gotmpl", "echo: {environment: {{ .Environment.Name }}}")
    release = {"name": "app", "namespace": fleet.name, "chart": "./charts/app"}
    release |= {"values": ["values.yaml", "tier.yaml.gotmpl"], "set": [{"name": "echo.count", "value": 3}]}
    environments = json.dumps({name: {"kubeContext": name} for name in ("dev", "prod")})
    old.write("helmfile.yaml", f"environments: {environments}\n---\nreleases: [{json.dumps(release)}]")
    for name in ("dev", "prod"):
        command = [program("helmfile"), f"--helm-binary={fleet.real_helm}", "-e", name, "sync", "--skip-deps"]
        servers.run(*command, cwd=old.work, env=fleet.env)
    everything = (*OBJECTS, ("seed", "configmaps"))
    before = uids(dev, everything), uids(prod, everything), prod.helm("get", "values", "app")

    old.moved_in("helmfile", "helmfile.yaml", "--cluster", "dev=dev", "--cluster", "prod=prod")
    plan = fleet.plan()
    assert plan.steps == ["upgrade adopt app"] * 2 and changed_fields(plan) == []
    fleet.sync()
    assert (uids(dev, everything), uids(prod, everything), prod.helm("get", "values", "app")) == before
    assert fleet.sync().steps == []


@pytest.fixture
def flux_release(fleet, dev, old):
    """Two revisions as helm-controller leaves them: labelled objects, and records beside the HelmRelease."""
    home = Cluster(dev.plane, f"{fleet.name}-flux", fleet.real_helm)
    own = helm_release("app", home.namespace, targetNamespace=fleet.name, releaseName="app", values=VALUES)
    old.objects("clusters/dev/app.yaml", own)
    old.write("values.yaml", VALUES | {"objects": [*VALUES["objects"], config_map("dropped")]})
    dev.helm("install", "app", old.work / "charts/app", "-f", old.work / "values.yaml", "--create-namespace")
    dev.helm("upgrade", "app", old.work / "charts/app", "--reuse-values")
    labels = {"helm.toolkit.fluxcd.io/name": "app", "helm.toolkit.fluxcd.io/namespace": home.namespace}
    for name, resource in OBJECTS:
        dev.patch(name, {"metadata": {"labels": labels}}, resource)

    def as_post_rendered(payload):
        objects = [goyaml.typed(node) for node in goyaml.parse(payload["manifest"])]
        labelled = (obj | {"metadata": obj["metadata"] | {"labels": labels}} for obj in objects)
        payload["manifest"] = "".join(f"---\n{json.dumps(obj)}\n" for obj in labelled)

    for version in (1, 2):
        dev.edit_record(version, as_post_rendered)
        record = dev.get(f"sh.helm.release.v1.app.v{version}", "secrets")
        metadata = {name: record["metadata"][name] for name in ("name", "labels")}
        home.create("secrets", metadata["name"], **record | {"metadata": metadata})
        dev.delete(metadata["name"], "secrets")
    old.moved_in("flux", ".", "--cluster", "dev=clusters/dev")
    return home, old_tools_object(dev, own)


def test_flux_release_is_adopted_with_its_history_once_flux_has_let_go(fleet, dev, flux_release):
    home, patch = flux_release
    everything = (*OBJECTS, ("seed", "configmaps"))
    before = uids(dev, everything)
    stopped = fleet.sync(expect=3)
    assert stopped.steps == ["conflict another-tool app"]
    assert f"`flux suspend helmrelease app -n {home.namespace}`" in stopped.step["reason"]
    assert (dev.history(), home.history()) == ([], ["superseded", "deployed"])

    patch({"spec": {"suspend": True}})
    plan = fleet.plan()
    assert plan.steps == ["upgrade adopt app"] and changed_fields(plan) == []
    assert [(change["op"], change["name"]) for change in plan.step["changes"]] == [("delete", "dropped")]
    fleet.sync()
    assert uids(dev, everything) == before and not dev.uid("dropped")
    assert (dev.history(), home.history()) == (["superseded", "superseded", "deployed"], [])
    assert "helm.toolkit.fluxcd.io/name" not in dev.get("app")["metadata"]["labels"]
    assert fleet.sync().steps == []


def test_plan_that_may_not_read_the_other_tool_still_says_how_to_release_it(fleet, dev, flux_release):
    fleet.connect("dev", dev.account(rule("get list", groups=" apps coordination.k8s.io")))
    plan = fleet.plan()
    assert plan.steps == ["upgrade adopt app"] and "`flux suspend helmrelease app" in plan.warnings


def test_release_of_the_same_name_in_another_namespace_is_left_alone(fleet, dev, old):
    other = Cluster(dev.plane, f"{fleet.name}-other", fleet.real_helm)
    other.helm("install", "app", old.work / "charts/app", "--create-namespace")
    assert fleet.sync_app().steps == ["install not-installed app"]
    assert other.history() == ["deployed"]


def test_objects_of_a_flux_kustomization_are_adopted_in_place(fleet, dev, old):
    objects = [config_map("app", greeting="hello"), deployment("app"), service("web", "80/TCP")]
    own = kustomization(fleet.name, "./apps", targetNamespace=fleet.name)
    old.objects("clusters/dev/apps.yaml", own)
    old.objects("apps/all.yaml", *objects)
    labels = {"kustomize.toolkit.fluxcd.io/name": fleet.name, "kustomize.toolkit.fluxcd.io/namespace": HOME}
    apply_as("kustomize-controller", dev, objects, labels=labels)
    patch, before = old_tools_object(dev, own), uids(dev)

    old.moved_in("flux", ".", "--cluster", "dev=clusters/dev")
    assert f"`flux suspend kustomization {fleet.name} -n {HOME}`" in fleet.sync(expect=3).step["reason"]
    patch({"spec": {"suspend": True}})
    plan = fleet.plan()
    assert plan.steps == [f"install adopt {fleet.name}"] and changed_fields(plan) == []
    fleet.sync()
    assert uids(dev) == before and dev.holder("app") == fleet.name
    assert "kustomize.toolkit.fluxcd.io/name" not in dev.get("app")["metadata"]["labels"]
    assert fleet.sync().steps == []


def test_argo_cd_application_is_adopted_in_place_without_its_install_hooks(fleet, dev, old):
    old.write("values.yaml", VALUES)
    old.push()
    source = {"repoURL": old.url, "path": "charts/app", "helm": {"releaseName": "app", "valuesObject": VALUES}}
    own = application(fleet.name, fleet.name, source)
    own["metadata"]["finalizers"] = ["resources-finalizer.argocd.argoproj.io"]
    old.write("applications.yaml", own)
    rendered = dev.helm("template", "app", old.work / "charts/app", "-f", old.work / "values.yaml", "--no-hooks")
    tracked = {"argocd.argoproj.io/tracking-id": f"{fleet.name}:/Kind:{fleet.name}/app"}
    apply_as("argocd-controller", dev, list(map(goyaml.typed, goyaml.parse(rendered))), annotations=tracked)
    patch, before = old_tools_object(dev, own), uids(dev)

    old.moved_in("argocd", "applications.yaml")
    assert f"kubectl patch applications.argoproj.io {fleet.name}" in fleet.sync(expect=3).step["reason"]
    patch({"spec": {"syncPolicy": {"automated": None}}})
    assert fleet.plan(expect=3).steps == ["conflict another-tool app"]  # deleting it would still delete the objects
    patch({"metadata": {"finalizers": None}})
    plan = fleet.plan()
    assert plan.steps == ["install adopt app"] and changed_fields(plan) == []
    fleet.sync()
    assert uids(dev) == before and not dev.uid("seed")
    assert "argocd.argoproj.io/tracking-id" not in dev.get("app")["metadata"]["annotations"]
    assert fleet.sync().steps == []
