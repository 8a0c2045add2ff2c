"""Per-cluster exceptions: overrides, a release's selector, the cluster's name as a label, and the fleet's vars."""

import json

import pytest

from tests.support.cluster import config_map


def test_overrides_apply_in_order_and_explain_names_them(fleet, kustomize):
    fleet.settings(vars={"domain": "example.com", "tier": "basic"})
    fleet.cluster("dev", labels={"env": "dev"}, vars={"tier": "test"})
    fleet.cluster("prod", labels={"env": "prod"})
    fleet.write("dev.yaml", {"echo": {"file": 1, "last": "file"}})
    fleet.objects("debug.yaml", config_map("debug"))
    patch = {"target": {"name": "debug"}, "patch": {"data": {"on": "yes"}}}
    overrides = [
        {
            "selector": "env=dev",
            "valuesFiles": ["dev.yaml"],
            "manifests": ["debug.yaml"],
            "values": {"echo": {"last": 1}},
        },
        {"selector": "gitsync.dev/cluster=dev", "values": {"echo": {"last": 2}}, "patches": [patch]},
        {"selector": "env=prod", "suspend": True},
        {"selector": "env=prd", "timeout": "1m"},
    ]
    greeting = "${cluster.vars.tier}.${cluster.vars.domain}"
    fleet.profile(fleet.release(greeting=greeting, values={"echo": {"last": 0}}, overrides=overrides))
    dev, prod = fleet.render(), fleet.render(cluster="prod")
    assert dev["ConfigMap/app"]["data"] == {"greeting": "test.example.com", "echo": '{"file":1,"last":2}'}
    assert dev["ConfigMap/debug"]["data"] == {"on": "yes"}
    assert {name: obj["data"] for name, obj in prod.items()} == {
        "ConfigMap/app": {"greeting": "basic.example.com", "echo": '{"last":0}'}
    }
    assert "override 4 (env=prd) matches none of its clusters" in fleet.validate().warnings

    found = fleet.gitsync("explain", fleet.key(), "-o", "json").json
    assert [one["matches"] for one in found["overrides"]] == [True, True, False, False]
    assert {leaf["path"]: leaf["file"] for leaf in found["values"]}["echo.last"] == "profiles/base.yaml, override 2"
    text = fleet.gitsync("explain", fleet.key()).out
    for line in ("Manifests: debug.yaml", "Patched by: patch 1 (name: debug)", "domain = example.com (fleet.yaml)"):
        assert line in text


def test_override_changes_only_its_clusters(fleet):
    team = fleet.other_repo()
    for version in ("1", "2"):
        team.write("charts/app/values.yaml", {"greeting": version})
        team.push()
        team.git("push", "-q", team.url, f"HEAD:refs/tags/v{version}")
    for name in ("a", "b", "c"):
        fleet.cluster(name)
    chart = {"git": team.url, "ref": "v1", "path": "charts/app"}
    fleet.profile(fleet.release(chart=chart))
    fleet.push()
    overrides = [
        {"selector": "gitsync.dev/cluster in (b, c)", "ref": "v2"},
        {"selector": "gitsync.dev/cluster=c", "suspend": True},
    ]
    fleet.profile(fleet.release(chart=chart, overrides=overrides))
    steps = fleet.plan("--base", "HEAD", expect=3).json["steps"]
    assert [(step["cluster"], step["code"]) for step in steps] == [("b", "chart-changed"), ("c", "suspended")]


def test_release_that_its_own_selector_just_misses_is_held(fleet):
    fleet.cluster(labels={"gpu": "true"})
    fleet.profile(fleet.release(selector="gpu=true"))
    fleet.push()
    fleet.profile(fleet.release(selector="gpu=ture"))
    assert fleet.plan("--base", "HEAD", expect=3).steps == ["hold implied-removal app"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"chart": None}, 'release "app": the field "chart" is missing; add it, or manifests'),
        ({"chart": None, "manifests": ["a"], "greeting": "x"}, "values need a chart"),
        ({"overrides": [{"selector": {}, "version": "2"}]}, "the chart needs a version"),
        ({"overrides": [{"selector": {}, "ref": "v2"}]}, "must be from git"),
        ({"overrides": [{"selector": {}, "valeus": {}}]}, 'did you mean "values"'),
        ({"overrides": [{"timeout": "1m"}]}, 'the field "selector" is missing'),
        ({"manifests": [{"path": "a", "ref": "v1"}]}, "ref is only for another repository"),
        ({"patches": [{"target": {"name": "*"}, "patch": "{}"}]}, "for any text write .*"),
        ({"patches": [{"patch": "[{op: remove, path: /a}]"}]}, "add a target"),
        ({"patches": [{"patch": "patches/a.yaml"}]}, "for a file, write path"),
        ({"patches": [{"target": {"name": "${cluster.vars.empty}"}, "patch": {"a": 1}}]}, "would match all"),
        ({"images": [{"name": "a"}]}, "add newName, newTag or digest"),
        ({"valuesFrom": [{"secret": "a", "targetPath": "a..b"}]}, "is not a path such as"),
    ],
)
def test_bad_fields_are_explained(fleet, fields, said):
    fleet.cluster(vars={"empty": ""})
    fleet.profile(fleet.release(**fields))
    assert said in fleet.validate(expect=1).errors


def test_init_writes_a_renovate_configuration_and_leaves_one_that_is_there(fleet):
    fleet.gitsync("init", fleet.folder / "new")
    managers = json.loads((fleet.folder / "new/renovate.json").read_text())["customManagers"]
    assert [manager["datasourceTemplate"] for manager in managers] == ["helm", "docker"]
    (own := fleet.folder / "old/renovate.json").parent.mkdir()
    own.write_text("{}")
    fleet.gitsync("init", own.parent)
    assert own.read_text() == "{}"
