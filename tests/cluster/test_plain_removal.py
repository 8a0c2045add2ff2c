"""Ordinary work deletes with no approval. A slip is held, before the merge and after it."""

import json

import pytest

from tests.support.cluster import config_map, crd, deployment, secret, service


def goes_through(fleet, *steps):
    """In the pull request, in a plan and in the sync."""
    for result in (fleet.plan("--base", "HEAD"), fleet.plan(), fleet.sync()):
        assert sorted(result.steps) == sorted(steps)
    return True


def is_held(fleet, seen):
    """Until the approval is pasted."""
    base = fleet.git("rev-parse", "HEAD")
    for result in (fleet.plan("--base", base, expect=3), fleet.plan(expect=3), fleet.sync(expect=3)):
        assert result.steps == ["hold implied-removal app"] and seen in result.step["reason"]
    fleet.approve(result)
    return fleet.plan("--base", base).step["action"] == fleet.plan().step["action"] != "hold"


def stateless(fleet, name="app", **fields):
    objects = [service(name, "80/TCP"), secret(name, token="from Git")]
    return fleet.release(name, values={"image": "web"}, objects=objects, wait=False, **fields)


@pytest.mark.parametrize("what", ["its entry", "its profile's file"])
def test_stateless_release_is_removed(fleet, dev, what):
    fleet.profile(stateless(fleet))
    fleet.sync()
    fleet.profile() if what == "its entry" else fleet.remove("profiles/base.yaml")
    assert goes_through(fleet, "uninstall not-wanted app") and not dev.uid("app", "secrets")


def test_cluster_is_switched_to_another_profile_by_a_label(fleet, dev):
    fleet.profile(stateless(fleet), name="dev", selector="env=dev")
    fleet.chart("charts/other", name="other")
    fleet.profile(fleet.release("other", chart="charts/other"), name="test", selector="env=test")
    fleet.sync()
    fleet.cluster(labels={"env": "test"})
    assert goes_through(fleet, "uninstall not-wanted app", "install not-installed other")


def test_selector_is_narrowed(fleet, two):
    fleet.profile(stateless(fleet))
    fleet.sync()
    fleet.profile(stateless(fleet), selector="env=prod")
    assert goes_through(fleet, "uninstall not-wanted app")
    assert [cluster.history() for cluster in two] == [[], ["deployed"]]


def test_resource_is_commented_out_of_a_kustomization(fleet, dev, kustomize):
    fleet.objects("app/web.yaml", deployment("web"))
    fleet.objects("app/settings.yaml", config_map("settings"))
    fleet.write("app/kustomization.yaml", "resources:\n- web.yaml\n- settings.yaml\n")
    fleet.profile(fleet.plain("app", wait=False))
    fleet.sync()
    fleet.write("app/kustomization.yaml", "resources:\n# - web.yaml\n- settings.yaml\n")
    assert goes_through(fleet, "upgrade values-changed app") and not dev.uid("web", "deployments")


def test_generated_objects_get_a_new_hash_and_that_of_a_secret_is_not_shown(fleet, dev, kustomize, encrypt):
    def generate(version):
        encrypt(f"PASSWORD=correct-horse-{version}\n", "app/db.env")
        maps = [{"name": "settings", "literals": [f"version={version}"]}]
        fleet.write(
            "app/kustomization.yaml",
            {
                "resources": ["web.yaml"],
                "configMapGenerator": maps,
                "secretGenerator": [{"name": "db", "envs": ["db.env"]}],
            },
        )

    def generated():
        found = (dev.api.list(dev.path(kind), "!owner")[0] for kind in ("secrets", "configmaps"))
        return {obj["metadata"]["name"] for objects in found for obj in objects} - {"kube-root-ca.crt"}

    fleet.objects("app/web.yaml", deployment("web", {"envFrom": [{"secretRef": {"name": "db"}}]}))
    fleet.profile(fleet.plain("app", wait=False))
    generate(1)
    outputs, first = [fleet.plan(), fleet.sync()], generated()
    generate(2)
    outputs += [fleet.plan("--base", "HEAD"), fleet.plan(), fleet.gitsync("render", fleet.key(), "--live")]
    outputs += [fleet.sync(), fleet.control("log", fleet.key()), fleet.control("status")]
    assert len(first) == len(second := generated()) == 2 and not first & second
    shown = "".join(result.out + result.err for result in outputs) + str(dev.events())
    assert "db-*" in shown and not [name for name in first | second if name.startswith("db-") and name in shown]


def test_charts_upgrade_drops_a_config_map_and_a_service_monitor(fleet, dev):
    monitor = {"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": {"name": "web"}}
    monitors = f"/apis/monitoring.coreos.com/v1/namespaces/{fleet.name}/servicemonitors"
    fleet.write("charts/app/crds/monitors.yaml", crd("monitoring.coreos.com", "ServiceMonitor"))
    fleet.objects("charts/app/templates/old.yaml", config_map("old"), monitor)
    fleet.sync_app(values={"image": "web"}, wait=False)
    dev.patch("web", {"metadata": {"finalizers": ["foregroundDeletion"]}}, monitors)
    fleet.remove("charts/app/templates/old.yaml")
    fleet.chart(version="2.0.0")
    assert goes_through(fleet, "upgrade chart-changed app") and not (dev.uid("old") or dev.uid("web", monitors))


def test_release_is_renamed(fleet, dev):
    fleet.profile(stateless(fleet))
    fleet.sync()
    fleet.profile(stateless(fleet, "web"))
    assert goes_through(fleet, "install not-installed web", "uninstall not-wanted app") and not dev.uid()


@pytest.mark.parametrize("how", ["rollback", "revert"])
def test_going_back_drops_what_the_last_change_brought(fleet, dev, how):
    fleet.sync_app(values={"image": "web"}, wait=False)
    fleet.profile(stateless(fleet))
    fleet.sync()
    if how == "rollback":
        fleet.control("rollback", fleet.key(), "--reason=bad")
    else:
        fleet.git("revert", "--no-commit", "HEAD")
        assert goes_through(fleet, "upgrade values-changed app")
    assert not (dev.uid("app", "services") or dev.uid("app", "secrets"))


def test_templates_folder_is_renamed(fleet, dev):
    fleet.sync_app()
    fleet.git("mv", "charts/app/templates", "charts/app/template")
    assert is_held(fleet, "has moved to charts/app/template/all.yaml, which nothing reads") and dev.uid()


def test_profile_is_moved_to_a_folder_that_nothing_reads(fleet, dev):
    fleet.profile(name="other")
    fleet.sync_app()
    (fleet.work / "profile").mkdir()
    fleet.git("mv", "profiles/base.yaml", "profile")
    assert is_held(fleet, "has moved to profile/base.yaml") and dev.uid()


def test_merge_loses_one_label_of_a_cluster_that_still_matches_another_profile(fleet, dev):
    fleet.cluster(labels={"env": "dev", "team": "shop"})
    fleet.profile(fleet.release("agent"), name="all", selector="env=dev")
    fleet.profile(fleet.release(), selector="team=shop")
    fleet.sync()
    fleet.cluster(labels={"env": "dev"})
    assert is_held(fleet, "has lost the label team=shop") and dev.uid()


def test_typo_in_a_label_changes_an_optional_path(fleet, dev):
    fleet.write("values/dev.yaml", {"objects": [deployment("worker")]})
    optional = {"path": "values/${cluster.labels.env}.yaml", "optional": True}
    fleet.sync_app(values={"image": "web"}, valuesFiles=[optional], wait=False)
    fleet.cluster(labels={"env": "dve"})
    assert is_held(fleet, "the optional path values/dve.yaml does not exist") and dev.uid("worker", "deployments")


def test_slip_is_held_however_many_commits_have_come_since_the_install(fleet, dev):
    fleet.sync_app()
    fleet.git("mv", "profiles/base.yaml", "profiles/renamed.yaml")  # a hand-off
    fleet.sync()
    fleet.profile(fleet.release(), name="renamed", selector="env=dev")  # which is no step at all
    fleet.push()
    fleet.cluster(labels={})
    for number in range(5):
        fleet.write("README", str(number))
        fleet.commit()
    assert "has lost the label env=dev" in fleet.sync(expect=3).step["reason"]
    fleet.profile(name="renamed", selector="env=dev")
    fleet.cluster(labels={"env": "dev"})
    assert fleet.sync().steps == ["uninstall not-wanted app"]


def test_daemon_goes_on_once_the_slip_is_made_a_plain_removal(fleet, dev):
    fleet.sync_app()
    daemon = fleet.daemon("--interval=0.3s")
    fleet.git("mv", "profiles/base.yaml", "base.yaml")
    daemon.settles(fleet.push(), {"dev/app": "implied-removal"})
    fleet.remove("base.yaml")
    daemon.settles(fleet.push())
    assert dev.history() == []


def test_optional_values_that_vanish_from_the_cluster_delete_nothing(fleet, dev):
    dev.create("configmaps", "more", data={"values.yaml": json.dumps({"objects": [config_map("extra")]})})
    fleet.sync_app(valuesFrom=[{"configMap": "more", "optional": True}])
    dev.delete("more")
    assert "the optional ConfigMap/more is missing" in fleet.sync(expect=3).step["reason"] and dev.uid("extra")
