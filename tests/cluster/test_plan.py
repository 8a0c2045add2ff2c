"""`plan` against clusters: true, complete, and harmless."""

from gitsync.sandbox.controlplane import free_port
from tests.support.cluster import config_map, crd, rule, widget


def test_plan_needs_only_read_access_and_sync_then_does_exactly_that(fleet, dev):
    kept, hook = fleet.release("same"), config_map("hook", step="{{ .Values.greeting | quote }}")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-upgrade"}
    before = fleet.release("changed", "one", values={"objects": [config_map("dropped"), hook]})
    fleet.profile(kept, before, fleet.release("moved"), fleet.release("gone"))
    fleet.sync()
    fleet.profile(kept, fleet.release("changed", "two", values={"objects": [hook]}), fleet.release("new"))
    fleet.profile(fleet.release("moved"), name="other")  # all of this is uncommitted
    fleet.connect("dev", dev.account(rule("get list")))
    fleet.helm_calls()

    plan = fleet.plan("--exit-code", expect=3)
    assert plan.steps == [
        "upgrade values-changed changed",
        "uninstall not-wanted gone",
        "handoff owner-changed moved",
        "install not-installed new",
    ]
    changed = [(c["op"], c["name"], c.get("source")) for c in plan.json["steps"][0]["changes"]]
    assert changed == [("delete", "dropped", None), ("update", "changed", None), ("update", "hook", "hook")]
    assert (plan.json["unchanged"], set(fleet.helm_calls())) == (1, {"dry-run changed", "dry-run new"})
    assert fleet.git("status", "--short") and not fleet.git("diff", "--cached")

    fleet.connect("dev", dev.plane.context)
    planned = [
        {name: value for name, value in step.items() if name not in ("after", "verified")}
        for step in plan.json["steps"]
    ]
    assert fleet.sync().json["steps"] == [step | {"result": "done"} for step in planned]
    assert fleet.gitsync("plan", "--exit-code", "--repo", fleet.url).out == "Plan: no changes. 4 unchanged.\n"


def test_render_is_the_upgrades_own_and_random_fields_are_labelled(fleet, dev):
    fleet.write(
        "charts/app/templates/more.yaml",
        """apiVersion: v1
kind: ConfigMap
metadata: {name: more}
data:
  upgrade: {{ .Release.IsUpgrade | quote }}
  found: {{ dig "data" "greeting" "nothing" (lookup "v1" "ConfigMap" .Release.Namespace "app") }}
  random: r{{ randAlphaNum 20 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: check-{{ randAlpha 12 | lower }}, annotations: {helm.sh/hook: test}}
""",
    )
    fleet.profile(fleet.release(greeting="one"))
    fleet.sync()
    fleet.profile(fleet.release(greeting="two", test=True))
    _, more, hook = fleet.plan("--show-live").step["changes"]
    assert (hook["name"], hook["fields"][0]["volatile"]) == ("check-*", True)
    assert more["fields"] == [
        {"path": "data.upgrade", "before": "false", "after": "true"},
        {"path": "data.found", "before": "nothing", "after": "one"},
        {"path": "data.random", "before": None, "after": None, "volatile": True},
    ]


def test_release_that_uses_its_dependencys_crd_can_be_planned(fleet, dev):
    group = f"{fleet.name}.example.com"
    user = fleet.release("user", values={"objects": [widget(group, size=1)]}, dependsOn=[f"{fleet.name}/operator"])
    fleet.profile(fleet.release("operator", values={"objects": [crd(group)]}), user)
    assert [change["kind"] for change in fleet.plan().json["steps"][1]["changes"]] == ["ConfigMap", "Widget"]


def test_equal_changes_fold_and_an_unreachable_cluster_is_unknown(fleet, dev, planes):
    fleet.cluster("prod", planes(1))
    fleet.profile(fleet.release(greeting="one"), fleet.release("other"))
    fleet.sync()
    fleet.connect("edge", {"cluster": {"server": f"https://127.0.0.1:{free_port()}"}, "user": {"token": "x"}})
    fleet.cluster("edge")
    fleet.profile(fleet.release(greeting="two"), fleet.release("other"))
    lines = [" ".join(line.split()) for line in fleet.gitsync("plan", expect=1).out.splitlines()]
    assert "? unknown 2 releases edge" in lines and f"~ upgrade {fleet.name}/app dev, prod" in lines
    assert lines.count('data.greeting: "one" -> "two"') == 1
    assert lines[-1] == "Plan is incomplete: 1 error, 2 to upgrade, 2 unknown. 2 unchanged."


def test_custom_kind_that_is_named_service_is_not_taken_for_the_built_in_one(fleet, dev):
    fleet.write("charts/app/crds/service.yaml", crd(fleet.group, "Service"))
    fleet.sync_app()
    fleet.profile(
        fleet.release(objects=[{"apiVersion": f"{fleet.group}/v1", "kind": "Service", "metadata": {"name": "a"}}])
    )
    assert (fleet.plan().step["verified"], fleet.sync().steps) == ("server", ["upgrade values-changed app"])
