"""Patches, images and per-cluster exceptions, on a real cluster."""

from tests.support.cluster import VOLUMES, config_map, crd, deployment, hook, job, volume, widget


def pod_of(dev, name, resource="deployments"):
    return dev.get(name, resource)["spec"]["template"]["spec"]


def test_patches_and_images_reach_chart_and_manifests_as_the_plan_shows(fleet, dev, kustomize):
    fleet.objects("apps/all.yaml", deployment("web", {"image": "app:1"}), crd(fleet.group), widget(fleet.group, size=1))
    fleet.profile(fleet.release(values={"image": "app:1"}, manifests=["apps"]))
    fleet.sync()
    fleet.objects("patches/web.yaml", deployment("web", {"args": ["${cluster.name}"]}) | {"spec": {"replicas": 2}})
    patches = [
        {
            "target": {"kind": "Deployment", "namespace": fleet.name},
            "patch": "[{op: add, path: /spec/minReadySeconds, value: 0}, {op: add, path: /spec/paused, value: false}]",
        },
        {"path": "patches/web.yaml"},
        {"target": {"name": "app", "kind": "ConfigMap"}, "patch": {"data": {"greeting": "on ${cluster.name}"}}},
        {"target": {"kind": "Custom.*"}, "patch": {"metadata": {"labels": {"team": "x"}}}},
    ]
    images = [{"name": "app", "newName": "mirror.example.com/app"}]
    fleet.profile(fleet.release(values={"image": "app:1"}, manifests=["apps"], patches=patches, images=images))
    steps = fleet.plan("--base", "HEAD").step, fleet.plan().step, (result := fleet.sync()).step
    offline, planned, made = ([change for change in step["changes"] if "source" not in change] for step in steps)

    def news(changes):
        """Only the server knows its defaults, and that it stores no 0 and no false here."""
        return [(c["name"], f["path"], f["after"]) for c in changes for f in c["fields"] if f["after"]]

    assert (news(offline), planned, result.warnings) == (news(planned), made, "")
    assert {pod_of(dev, name)["containers"][0]["image"] for name in ("app", "web")} == {"mirror.example.com/app:1"}
    assert (dev.greeting(), dev.get("web", "deployments")["spec"]["replicas"]) == ("on dev", 2)
    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    assert dev.get(f"widgets.{fleet.group}", crds)["metadata"]["labels"] == {"team": "x"}
    assert (fleet.plan("--drift").warnings, fleet.sync().steps) == ("", [])


def test_hook_is_patched(fleet, dev, kustomize):
    twice = [hook(job("setup"), "pre-install"), hook(job("setup"), "pre-upgrade")]
    fleet.profile(fleet.release(objects=twice, images=[{"name": "works", "newTag": "2"}]))
    assert fleet.render()["Job/setup"]["spec"]["template"]["spec"]["containers"][0]["image"] == "works:2"
    for result in (fleet.validate(), fleet.plan(), fleet.sync()):
        assert "matches nothing" not in result.warnings
    assert pod_of(dev, "setup", "jobs")["containers"][0]["image"] == "works:2"


def test_patch_that_matches_nothing_is_a_warning_and_one_that_deletes_meets_the_guards(fleet, dev, kustomize):
    nothing = {"patches": [{"patch": config_map("absent", a="1")}], "images": [{"name": "ngnix", "newTag": "1"}]}
    warnings = fleet.sync_app(volume(), **nothing).warnings
    assert "patch 1 (version: v1, kind: ConfigMap, name: absent) matches nothing" in warnings
    assert "the image ngnix matches nothing" in warnings
    deleting = [{"target": {"kind": "PersistentVolumeClaim"}, "patch": {"$patch": "delete"}}]
    assert fleet.sync_app(volume(), patches=deleting, expect=3).steps == ["hold protected-objects app"]
    broken = [{"target": {"kind": "ConfigMap"}, "patch": [{"op": "remove", "path": "/data/absent"}]}]
    assert "kustomize cannot build the patches" in fleet.sync_app(volume(), patches=broken, expect=1).errors
    assert dev.uid("data", VOLUMES) and dev.history() == ["deployed"]


def test_value_from_another_namespace_is_set_as_text_at_its_path(fleet, dev):
    dev.create("secrets", "db", stringData={"password": "0123, {a}"})
    sources = [
        {"secret": "db", "namespace": fleet.name, "key": "password", "targetPath": r"echo.users[1].pass\.word"},
        {"secret": "absent", "optional": True, "targetPath": "echo.absent"},
    ]
    fleet.write("users.yaml", {"echo": {"users": [{"name": "a"}, {"name": "b"}]}})
    home = f"{fleet.name}-b"
    fleet.profile(fleet.release(namespace=home, valuesFiles=["users.yaml"], valuesFrom=sources))
    fleet.sync()
    assert (
        dev.get("app", namespace=home)["data"]["echo"]
        == '{"users":[{"name":"a"},{"name":"b","pass.word":"0123, {a}"}]}'
    )
    assert "0123" not in fleet.gitsync("render", f"dev/{home}/app", "--live").out
    sources[0]["targetPath"] = "greeting"
    fleet.profile(fleet.release(namespace=home, valuesFiles=["users.yaml"], valuesFrom=sources))
    assert fleet.sync().steps == ["upgrade values-changed app"]


def test_waves_of_manifests_wait_only_for_the_clusters_that_get_the_release(fleet, dev, planes):
    prod = fleet.cluster("prod", planes(1), labels={"env": "prod"})
    fleet.objects("a.yaml", config_map("everywhere"))
    fleet.objects("b.yaml", config_map("only-prod"))
    narrow = fleet.plain("b.yaml", name="b", selector="gitsync.dev/cluster=prod")
    fleet.profile(
        fleet.plain("a.yaml", name="a"), narrow, rollout=[{"selector": "gitsync.dev/cluster=dev", "soak": "1h"}]
    )
    assert "leaves out all of wave 1" in fleet.validate().warnings
    assert fleet.sync(expect=3).steps == ["install not-installed a", "wait soak a", "install not-installed b"]
    assert prod.uid("only-prod") and not dev.uid("only-prod") and not prod.uid("everywhere")


def test_live_render_has_lookup_and_changes_nothing(fleet, dev):
    dev.create("configmaps", "facts", data={"zone": "z1"})
    found = '{{ (lookup "v1" "ConfigMap" .Release.Namespace "facts" | dig "data" "zone" "unknown") }}'
    fleet.write(
        "charts/app/templates/zone.yaml",
        f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: zone}}\ndata:\n  zone: {found}",
    )
    fleet.profile(fleet.release())
    zones = [fleet.render(*flags)["ConfigMap/zone"]["data"]["zone"] for flags in ([], ["--live"], ["--show-live"])]
    assert zones == ["unknown", "(hidden)", "z1"]
    assert dev.history() == []
