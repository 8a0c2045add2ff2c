"""Server-side apply: the cluster gets what the manifest says, and keeps nothing that only a failed revision made."""

import pytest

from tests.support.cluster import (
    NAMESPACES,
    REFUSED,
    VOLUMES,
    annotated,
    config_map,
    crd,
    deployment,
    hook,
    job,
    namespace,
    rule,
    secret,
    service,
    volume,
    widget,
)
from tests.support.gateway import gateway


def container(dev, name="web"):
    return dev.get(name, "deployments")["spec"]["template"]["spec"]["containers"][0]


def ports(dev):
    return sorted(f"{port['port']}/{port['protocol']}" for port in dev.get("web", "services")["spec"]["ports"])


def test_ports_that_share_a_number_are_added_and_removed_one_by_one(fleet, dev):
    for wanted in (
        ["443/TCP"],
        ["443/TCP", "443/UDP"],
        ["443/TCP", "80/TCP", "443/UDP"],
        ["80/TCP", "443/UDP"],
        ["443/TCP", "80/TCP", "443/UDP"],
        ["443/UDP", "443/TCP"],
        ["443/UDP", "443/TCP", "81/TCP"],
        ["443/TCP"],
    ):
        fleet.sync_app(service("web", *wanted))
        assert ports(dev) == sorted(wanted)
    assert fleet.plan("--drift").warnings == ""


def test_port_that_shares_a_number_is_rolled_back_and_survives_a_crash(fleet, dev):
    fleet.sync_app(service("web", "443/TCP"))
    both = service("web", "443/TCP", "443/UDP")
    assert fleet.sync_app(both, values={"testImage": "broken"}, test=True, expect=1).steps[-1] == "repair rollback app"
    assert ports(dev) == ["443/TCP"] and "rollback failed" not in str(dev.ledger())
    fleet.profile(fleet.release(objects=[both]))
    fleet.push()
    fleet.crash_after_next_helm()
    fleet.daemon().process.wait(60)
    fleet.sync()
    assert ports(dev) == ["443/TCP", "443/UDP"]


def test_unnamed_container_ports_and_repeated_variables_arrive_as_written(fleet, dev):
    tcp, udp = {"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}
    twice = [{"name": "MODE", "value": "a"}, {"name": "MODE", "value": "b"}]
    fleet.sync_app(deployment("web", {"ports": [tcp], "env": twice}))
    fleet.sync_app(deployment("web", {"ports": [tcp, udp], "env": twice[1:]}))
    assert ([port["protocol"] for port in container(dev)["ports"]], container(dev)["env"]) == (
        ["TCP", "UDP"],
        twice[1:],
    )


def test_key_dropped_from_string_data_is_gone(fleet, dev):
    fleet.sync_app(secret("login", user="a", token="b"))
    fleet.sync_app(secret("login", user="a"))
    assert list(dev.get("login", "secrets")["data"]) == ["user"]


def test_upgrade_resets_an_edited_custom_resource_but_not_its_ignored_fields(fleet, dev):
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group, colour={"type": "string"}))
    options = {"driftIgnore": [{"kind": "Widget", "paths": ["spec.colour"]}]}
    fleet.sync_app(widget(fleet.group, size=1, colour="red"), **options)
    dev.patch("one", {"spec": {"size": 9, "colour": "blue"}}, dev.widgets(fleet.group))
    fleet.sync_app(widget(fleet.group, size=1, colour="red"), greeting="new", **options)
    assert dev.get("one", dev.widgets(fleet.group))["spec"] == {"size": 1, "colour": "blue"}


def test_field_that_the_charts_own_hook_sets_afterwards_is_left(fleet, dev):
    fleet.sync_app(config_map("policy", onFailure="Ignore"))
    fleet.profile(fleet.release(objects=[config_map("policy", onFailure="Ignore")], values={"hooks": "post-upgrade"}))
    daemon = fleet.daemon()
    fleet.push()
    daemon.until(dev.held_hook)
    dev.patch("policy", {"data": {"onFailure": "Fail"}}, by="hook")
    dev.finish_hook()
    daemon.says("upgrade done")
    assert dev.get("policy")["data"] == {"onFailure": "Fail"}


def test_unchanged_object_that_has_its_mark_is_only_read(fleet, dev):
    fleet.sync_app(service("web", "80/TCP"), greeting="one")
    fleet.connect("dev", dev.account(rule("get list watch"), rule("*", "secrets configmaps events leases")))
    assert fleet.sync_app(service("web", "80/TCP"), greeting="two").steps == ["upgrade values-changed app"]


def test_revert_of_an_upgrade_that_was_stopped_leaves_nothing_of_it(fleet, dev):
    fleet.sync_app(config_map("settings", old="1"))
    fleet.profile(fleet.release(objects=[config_map("settings", old="1", new="2")], values={"image": "broken"}))
    fleet.push()
    daemon = fleet.daemon()
    daemon.settles(states={"dev/app": "not-ready"})
    daemon.stop()
    fleet.profile(fleet.release(objects=[config_map("settings", old="1")]))
    plan, result = fleet.plan(), fleet.sync()
    assert plan.steps == result.steps == ["repair overtaken app", "upgrade values-changed app"]
    for shown in (plan, result):
        assert [(change["op"], change["kind"]) for change in shown.json["steps"][1]["changes"]] == [
            ("delete", "Deployment"),
            ("update", "ConfigMap"),
        ]
    assert (dev.get("app", "deployments"), dev.get("settings")["data"]) == (None, {"old": "1"})


def test_field_of_a_failed_revision_that_keeps_pods_from_starting_goes_before_the_wait(fleet, dev):
    held = deployment("web")
    held["spec"]["template"] = annotated(held["spec"]["template"], {"sandbox.gitsync.dev/hold": "true"})
    fleet.sync_app(deployment("web"))
    fleet.sync_app(held, REFUSED, onFailure="keep", expect=1)
    fleet.sync_app(deployment("web", {"image": "web:2"}), onFailure="keep", timeout="30s")
    assert "annotations" not in dev.get("web", "deployments")["spec"]["template"]["metadata"]


def test_custom_resource_that_a_failed_revision_changed_goes_back(fleet, dev):
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group, colour={"type": "string"}))
    fleet.sync_app(widget(fleet.group, size=1), values={"testImage": "passes"}, test=True)
    bad = {"values": {"testImage": "broken"}, "test": True, "onFailure": "keep"}
    fleet.sync_app(widget(fleet.group, size=2, colour="red"), expect=1, **bad)
    fleet.sync_app(widget(fleet.group, size=1), onFailure="keep")
    assert dev.get("one", dev.widgets(fleet.group))["spec"] == {"size": 1}


def test_protected_kept_adopted_and_needed_objects_of_a_failed_revision_stay_with_a_warning(fleet, dev):
    kept = annotated(config_map("kept"), {"helm.sh/resource-policy": "keep"})
    fleet.sync_app()
    dev.create("configmaps", "adopted")
    made = [volume(), kept, config_map("adopted"), config_map("needed"), config_map("plain"), REFUSED]
    fleet.sync_app(*made, takeOwnership=True, expect=1)
    fleet.profile(
        fleet.release(), fleet.release("other", objects=[config_map("needed")], dependsOn=[f"{fleet.name}/app"])
    )
    result = fleet.sync()
    assert dev.uid("data", VOLUMES) and all(map(dev.uid, ("kept", "adopted", "needed"))) and not dev.uid("plain")
    for name in ("PersistentVolumeClaim/data", "ConfigMap/kept", "ConfigMap/adopted", "ConfigMap/needed"):
        assert f"{name} is left by an earlier revision, and stays" in result.warnings
    assert (dev.holder("needed"), fleet.sync().steps) == ("other", [])


def test_leftovers_go_also_if_gitsync_dies_just_after_helm(fleet, dev):
    fleet.sync_app(secret("login", user="a", token="b"))
    fleet.sync_app(config_map("extra"), secret("login", user="a", token="b"), REFUSED, onFailure="keep", expect=1)
    fleet.profile(fleet.release(objects=[secret("login", user="a")], onFailure="keep"))
    fleet.push()
    fleet.crash_after_next_helm()
    fleet.daemon().process.wait(60)
    assert fleet.sync().steps == ["repair marks-missing app"]
    assert (dev.uid("extra"), list(dev.get("login", "secrets")["data"])) == (None, ["user"])


def test_object_that_may_not_be_deleted_is_an_error_until_it_may(fleet, dev):
    fleet.sync_app(service("web", "80/TCP"))
    limited = dev.account(rule("get list watch create patch update"), rule("delete", "secrets"))
    fleet.connect("dev", limited)
    errors = fleet.sync_app(expect=1).errors
    assert "web" in errors and 'cannot delete resource "services"' in errors and "grant it in RBAC" in errors
    fleet.connect("dev", dev.plane.context)
    fleet.sync_app(greeting="again")
    assert dev.get("web", "services") is None


@pytest.mark.parametrize("custom", [False, True])
def test_upgrade_that_renames_an_object_and_fails_half_way_is_rolled_back(fleet, dev, custom):
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group))
    old = widget(fleet.group, size=1) if custom else config_map("one")
    where = dev.widgets(fleet.group) if custom else "configmaps"
    fleet.sync_app(old, greeting="good")
    uid = dev.uid("one", where)
    result = fleet.sync_app(old | {"metadata": {"name": "two"}}, REFUSED, greeting="bad", expect=1)
    assert result.steps == ["upgrade values-changed app failed", "repair rollback app"]
    assert (dev.greeting(), dev.uid("one", where), dev.uid("two", where)) == ("good", uid, None)


def test_chart_that_renders_its_own_namespace_installs_at_the_first_try(fleet, dev):
    labelled = namespace(fleet.name) | {"metadata": {"name": fleet.name, "labels": {"team": "shop"}}}
    assert fleet.sync_app(labelled).steps == ["install not-installed app"]
    assert dev.get(fleet.name, NAMESPACES)["metadata"]["labels"]["team"] == "shop"
    assert dev.history() == ["deployed"]


def test_chart_gets_its_own_namespace_though_a_neighbour_was_installed_there_first(fleet, dev):
    own = fleet.release(objects=[namespace(fleet.name)], dependsOn=[f"{fleet.name}/first"])
    fleet.profile(fleet.release("first"), own)
    fleet.sync()
    assert dev.holder(fleet.name, NAMESPACES) == "app"


def test_fields_that_exclude_a_wanted_one_make_way(fleet, dev):
    """The server's default for the old strategy, and a variable that someone has set by hand."""
    fleet.sync_app(deployment("web"))
    pod = dev.get("web", "deployments")["spec"]["template"]["spec"]
    pod["containers"][0]["env"] = [{"name": "POD", "value": "by hand"}]
    dev.patch("web", {"spec": {"template": {"spec": pod}}}, "deployments")
    uid, env = (
        dev.uid("web", "deployments"),
        [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
    )
    result = fleet.sync_app(deployment("web", {"env": env}, strategy={"type": "Recreate"}))
    assert "Deployment/web loses what no manifest sets in" in result.warnings
    assert dev.get("web", "deployments")["spec"]["strategy"] == {"type": "Recreate"}
    assert "value" not in container(dev)["env"][0] and dev.uid("web", "deployments") == uid


def test_plan_says_that_an_ignored_field_is_reset_and_keep_leaves_it(fleet, dev):
    def ignoring(replicas, *more, keep=False, **fields):
        ignore = [{"kind": "Deployment", "paths": ["spec.replicas"], "keep": keep}]
        scale = {"replicas": replicas} if replicas else {}
        fleet.profile(
            fleet.release(objects=[deployment("web", **scale), *more], driftIgnore=ignore, wait=False, **fields)
        )

    def scale():
        found = dev.get("web", "deployments")
        return found["spec"]["replicas"], found["metadata"]["generation"]

    ignoring(2)
    fleet.sync()
    dev.patch("web", {"spec": {"replicas": 9}}, "deployments")
    untouched = scale()
    ignoring(2, greeting="one")
    assert "resets Deployment/web (spec.replicas from 9 to 2); to leave it, add keep: true" in fleet.plan().warnings

    ignoring(3, keep=True, greeting="one")
    plan = fleet.plan()
    assert ([change["kind"] for change in plan.step["changes"]], plan.warnings) == (["ConfigMap"], "")
    fleet.sync()
    assert "replicas: 3" in dev.helm("get", "manifest", "app")  # the record says what Git does
    ignoring(3, REFUSED, keep=True)
    assert fleet.sync(expect=1).steps[-1] == "repair rollback app"
    ignoring(None, keep=True)
    fleet.sync()
    assert scale() == untouched


def test_keep_for_a_whole_secret_leaves_its_data(fleet, dev):
    ignore = [{"kind": "Secret", "keep": True}]
    fleet.sync_app(secret("login", password="first"), driftIgnore=ignore)
    data = dev.get("login", "secrets")["data"]
    fleet.sync_app(secret("login", password="second"), driftIgnore=ignore)
    assert dev.get("login", "secrets")["data"] == data


def test_port_that_gains_a_twin_may_gain_its_name_too_also_if_the_service_was_deleted(fleet, dev):
    fleet.sync_app(service("web") | {"spec": {"ports": [{"port": 443}]}})
    fleet.sync_app(service("web", "443/TCP", "443/UDP", "80/TCP"))
    assert ports(dev) == ["443/TCP", "443/UDP", "80/TCP"]
    dev.delete("web", "services")
    fleet.sync_app(service("web", "443/UDP"))
    assert ports(dev) == ["443/UDP"]


def test_new_image_never_runs_with_the_old_value_of_a_repeated_variable(fleet, dev):
    def web(version):
        env = [{"name": "MODE", "value": "default"}, {"name": "X", "value": "x"}, {"name": "MODE", "value": version}]
        return deployment("web", {"image": version, "env": env})

    fleet.sync_app(web("old"))
    fleet.sync_app(web("new"), driftIgnore=[{"kind": "Deployment"}])
    replica_sets = dev.api.list(f"/apis/apps/v1/namespaces/{fleet.name}/replicasets", "")[0]
    pods = [made["spec"]["template"]["spec"]["containers"][0] for made in replica_sets]
    assert {{e["name"]: e["value"] for e in pod["env"]}["MODE"] for pod in pods if pod["image"] == "new"} == {"new"}


@pytest.mark.parametrize("then", [{"replicas": 2}, {}], ids=["still in Git", "dropped from Git"])
def test_scale_that_an_autoscaler_sets_during_the_upgrade_is_left(fleet, dev, then):
    fleet.sync_app(deployment("web", replicas=2))
    fleet.profile(fleet.release(objects=[deployment("web", **then)], values={"hooks": "post-upgrade"}))
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(dev.held_hook)
    dev.patch("web/scale", {"spec": {"replicas": 5}}, "deployments", by="autoscaler")
    dev.finish_hook()
    daemon.says("upgrade done")
    assert dev.get("web", "deployments")["spec"]["replicas"] == 5


def test_field_that_a_failed_revision_never_wrote_stays(fleet, dev):
    fleet.sync_app(config_map("settings", a="1"))
    dev.patch("settings", {"data": {"token": "the operator's"}})
    fleet.sync_app(
        config_map("settings", a="1", token="ours"), hook(REFUSED, "pre-upgrade"), onFailure="keep", expect=1
    )
    fleet.sync_app(config_map("settings", a="1"), onFailure="keep")
    assert dev.get("settings")["data"] == {"a": "1", "token": "the operator's"}


def test_dropped_service_account_does_not_come_back(fleet, dev):
    admin = deployment("web")
    admin["spec"]["template"]["spec"]["serviceAccountName"] = "admin"
    fleet.sync_app(admin)
    fleet.sync_app(deployment("web"))
    assert "admin" not in str(dev.get("web", "deployments")["spec"])


def test_index_in_a_pointer_keeps_only_that_item(fleet, dev):
    ignore = [{"paths": ["/spec/template/spec/containers/0/image"], "keep": True}]
    for version in ("1", "2"):
        web = deployment("web", {"image": f"web:{version}"})
        web["spec"]["template"]["spec"]["containers"].append({"name": "proxy", "image": f"proxy:{version}"})
        fleet.sync_app(web, driftIgnore=ignore)
    containers = dev.get("web", "deployments")["spec"]["template"]["spec"]["containers"]
    assert [found["image"] for found in containers] == ["web:1", "proxy:2"]


@pytest.mark.parametrize("policy", [{}, {"helm.sh/resource-policy": "keep"}], ids=["plain", "kept"])
def test_rollback_returns_to_an_object_that_the_failed_revision_dropped_and_left(fleet, dev, policy):
    """Helm stops before it deletes the object, or may not delete it, and then cannot find it in that revision."""
    fleet.sync_app(annotated(config_map("one"), policy))
    uid, failing = dev.uid("one"), hook(REFUSED, "post-upgrade" if policy else "pre-upgrade")
    result = fleet.sync_app(config_map("two"), failing, expect=1)
    assert result.steps == ["upgrade values-changed app failed", "repair rollback app"]
    assert (dev.uid("one"), dev.uid("two"), dev.history()[-1]) == (uid, None, "deployed")


def test_service_gives_up_its_node_ports_in_place(fleet, dev):
    for kind in ("NodePort", "ClusterIP"):
        web = service("web", "53/TCP", "53/UDP")
        web["spec"]["type"] = kind
        fleet.sync_app(web)
    assert ports(dev) == ["53/TCP", "53/UDP"] and "nodePort" not in str(dev.get("web", "services")["spec"])


def pod_template(dev):
    return dev.get("web", "deployments")["spec"]["template"]


def test_port_that_is_listed_twice_keeps_both_names(fleet, dev):
    twice = [{"name": "http", "containerPort": 80}, {"name": "metrics", "containerPort": 80}]
    for image in ("web:1", "web:2"):
        fleet.profile(fleet.release(objects=[deployment("web", {"image": image, "ports": twice})]))
        assert fleet.plan().steps == fleet.sync().steps
        assert ([port["name"] for port in container(dev)["ports"]], container(dev)["image"]) == (
            ["http", "metrics"],
            image,
        )
    assert fleet.plan("--drift").warnings == ""


def test_repeated_pull_secret_and_hook_with_a_repeated_variable_install(fleet, dev):
    web, migration = deployment("web"), job("migrate")
    web["spec"]["template"]["spec"]["imagePullSecrets"] = [{"name": "registry"}] * 2
    migration["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": v} for v in "12"]
    fleet.sync_app(web, hook(migration, "pre-install,pre-delete"))
    assert len(pod_template(dev)["spec"]["imagePullSecrets"]) == 2
    fleet.profile()
    assert fleet.sync().steps == ["uninstall not-wanted app"]


def test_hook_with_only_a_generated_name_runs_each_time(fleet, dev):
    migration = job("") | {"metadata": {"generateName": "migrate-"}}
    uids = set()
    for greeting in ("one", "two"):
        fleet.sync_app(hook(migration, "pre-install,pre-upgrade", "hook-failed"), greeting=greeting)
        uids.add(dev.uid("migrate-hook", "jobs"))
    assert len(uids - {None}) == 2


def test_hook_does_not_overwrite_what_it_has_made_to_last(fleet, dev):
    password = hook(secret("login", password="{{ randAlpha 9 }}"), "pre-install,pre-upgrade", "hook-failed")
    fleet.sync_app(password)
    data = dev.get("login", "secrets")["data"]
    assert "already exists" in fleet.sync_app(password, greeting="new", expect=1).errors
    assert dev.get("login", "secrets")["data"] == data


def test_custom_resource_with_nulls_and_an_emptied_mapping_is_applied(fleet, dev):
    inner = {"type": "object", "properties": {"name": {"type": "string"}}}
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group, owner=inner))
    for spec, stored in (({"size": 1, "owner": {"name": "a"}},) * 2, ({"size": 1, "owner": {}},) * 2):
        fleet.sync_app(widget(fleet.group, **spec))
        assert dev.get("one", dev.widgets(fleet.group))["spec"] == stored
    with_a_null = {"apiVersion": f"{fleet.group}/v1", "kind": "Widget", "metadata": {"name": "two"}}
    fleet.write("charts/app/templates/two.yaml", with_a_null | {"spec": {"size": 2, "owner": None}})
    fleet.sync_app()
    assert dev.get("two", dev.widgets(fleet.group))["spec"] == {"size": 2}


@pytest.mark.parametrize("by", ["an upgrade", "a repair"])
def test_unnamed_port_that_was_edited_by_hand_is_put_back(fleet, dev, by):
    web = service("web") | {"spec": {"ports": [{"port": 80}]}}
    fleet.sync_app(web, drift="correct")
    dev.patch("web", {"spec": {"ports": [{"port": 81}]}}, "services")
    fleet.profile(fleet.release("app", "new" if by == "an upgrade" else None, [web], drift="correct"))
    assert fleet.plan().steps == fleet.sync().steps != []
    assert ports(dev) == ["80/TCP"]


def test_dropped_field_goes_whoever_wrote_it_last_and_an_added_one_stays(fleet, dev):
    fleet.sync_app(config_map("settings", a="1", edited="1", repaired="1"), drift="correct")
    dev.patch("settings", {"data": {"repaired": "2", "added": "by hand"}})
    assert fleet.sync().steps == ["repair drift app"]
    dev.patch("settings", {"data": {"edited": "2"}})
    fleet.profile(fleet.release(objects=[config_map("settings", a="1")]))
    (change,) = fleet.plan().step["changes"]
    assert {field["path"]: field["after"] for field in change["fields"]} == {"data.edited": None, "data.repaired": None}
    fleet.sync()
    assert dev.get("settings")["data"] == {"a": "1", "added": "by hand"}


def test_replicas_that_an_autoscaler_owns_stay_when_git_drops_them(fleet, dev):
    fleet.sync_app(deployment("web", replicas=2), wait=False)
    dev.patch("web/scale", {"spec": {"replicas": 8}}, "deployments", by="autoscaler")
    fleet.profile(fleet.release(objects=[deployment("web")], wait=False))
    assert fleet.plan().step["changes"] == []
    fleet.sync()
    assert dev.get("web", "deployments")["spec"]["replicas"] == 8


def test_install_leaves_the_namespace_of_another_release_as_it_is(fleet, dev):
    labelled = namespace(fleet.name) | {"metadata": {"name": fleet.name, "labels": {"team": "shop"}}}
    fleet.profile(fleet.release(objects=[labelled]), fleet.release("later", dependsOn=[f"{fleet.name}/app"]))
    fleet.sync()
    assert dev.get(fleet.name, NAMESPACES)["metadata"]["labels"]["team"] == "shop"
    assert dev.holder(fleet.name, NAMESPACES) == "app"


def test_owner_survives_an_upgrade_and_a_rollback_by_hand(fleet, dev):
    fleet.sync_app(secret("login", user="a", token="b"))
    dev.helm("upgrade", "app", fleet.work / "charts/app", "--reuse-values", "--set=greeting=by hand")
    assert (dev.greeting(), dev.owner()) == ("by hand", f"{fleet.name}/base")
    dev.helm("rollback", "app", "1")
    assert (dev.greeting(), dev.owner()) == ("default", f"{fleet.name}/base")
    fleet.sync_app(secret("login", user="a"))
    assert list(dev.get("login", "secrets")["data"]) == ["user"]


def test_secret_value_that_is_no_text_is_refused(fleet, dev):
    fleet.write(
        "charts/app/templates/s.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: 012}}"
    )
    assert "Secret/s is invalid" in fleet.sync_app(expect=1).errors and not dev.uid("s", "secrets")


def test_empty_image_is_refused_and_does_not_keep_the_old_one(fleet, dev):
    fleet.sync_app(deployment("web"), wait=False)
    result = fleet.sync_app(deployment("web", {"image": "", "args": ["--new"]}), wait=False, expect=1)
    assert "image: Required value" in result.errors and "args" not in container(dev)


def test_job_with_a_repeated_variable_can_be_relabelled(fleet, dev):
    setup = job("setup")
    setup["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": value} for value in "12"]
    fleet.sync_app(setup, wait=False)
    fleet.sync_app(setup | {"metadata": {"name": "setup", "labels": {"chart": "2"}}}, wait=False)
    assert dev.get("setup", "jobs")["metadata"]["labels"]["chart"] == "2"


def test_port_with_a_null_protocol_stays_one_port(fleet, dev):
    for image in ("web:1", "web:2"):
        web = deployment("web", {"image": image, "ports": [{"containerPort": 80, "protocol": None}]})
        fleet.write("charts/app/templates/web.yaml", web)
        fleet.sync_app(wait=False)
    assert container(dev)["ports"] == [{"containerPort": 80, "protocol": "TCP"}]


def test_service_account_changes_under_its_older_name_too(fleet, dev):
    web = deployment("web")
    for name in ("one", "two"):
        web["spec"]["template"]["spec"]["serviceAccount"] = name
        fleet.sync_app(web, wait=False)
    assert dev.get("web", "deployments")["spec"]["template"]["spec"]["serviceAccountName"] == "two"


def test_drift_in_a_custom_field_called_service_account_is_repaired(fleet, dev):
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group, serviceAccount={"type": "string"}))
    fleet.sync_app(widget(fleet.group, serviceAccount="small"), drift="correct")
    dev.patch("one", {"spec": {"serviceAccount": "admin"}}, dev.widgets(fleet.group))
    assert fleet.sync().steps == ["repair drift app"]


def test_plan_shows_a_new_field_that_is_zero_beside_another_change(fleet, dev):
    fleet.sync_app(deployment("web"), wait=False)
    as_root = deployment("web", {"image": "web:2", "securityContext": {"runAsUser": 0}})
    fleet.profile(fleet.release(objects=[as_root], wait=False))
    assert "runAsUser" in str(fleet.plan().step["changes"])


def test_status_write_during_a_change_of_strategy_is_no_failure(fleet, dev):
    races = [{"status": {"collisionCount": 1}}]

    def race(request):
        is_an_update = "merge-patch" in request.headers.get("Content-Type", "") and "dryRun" not in request.path
        if races and is_an_update and b"Recreate" in request.body:
            dev.patch("web/status", races.pop(), "deployments")

    fleet.sync_app(deployment("web"), wait=False)
    with gateway(fleet.folder, dev.plane, race) as server:
        fleet.connect("dev", server.context)
        fleet.sync_app(deployment("web", strategy={"type": "Recreate"}), wait=False)
    assert not races and dev.get("web", "deployments")["spec"]["strategy"] == {"type": "Recreate"}


def test_object_that_shares_its_name_with_a_hook_keeps_its_mark(fleet, dev):
    for greeting in ("one", "two"):
        fleet.sync_app(config_map("both"), hook(config_map("both"), "pre-upgrade"), greeting=greeting)
        assert dev.owner("both")
