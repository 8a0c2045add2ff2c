"""`plan --base`: no cluster, no credentials."""

import pytest

from tests.support.cluster import volume


@pytest.fixture(autouse=True)
def _six_clusters(fleet):
    for number in range(6):
        fleet.cluster(f"c{number}", labels={"env": "prod" if number else "staging"})
    fleet.kubeconfig.write_text("not even [ a kubeconfig")


def test_identical_inputs_are_rendered_once_and_fold_into_one_entry(fleet):
    fleet.profile(fleet.release(greeting="one"), fleet.release("same"), selector="env=prod")
    fleet.push()
    fleet.profile(fleet.release(greeting="two"), fleet.release("same"), selector="env=prod")
    lines = [" ".join(line.split()) for line in fleet.gitsync("plan", "--base", "main").out.splitlines()]
    assert lines[:4] == [
        f"~ upgrade {fleet.name}/app 5 clusters (env=prod)",
        "values changed",
        "~ ConfigMap/app",
        'data.greeting: "one" -> "two"',
    ]
    assert "It cannot know" in lines[-2] and lines[-1] == "Plan: 5 to upgrade. 5 unchanged."
    assert fleet.helm_calls() == ["template app"] * 2


def test_guards_hold_as_they_would_on_the_clusters(fleet):
    stores = fleet.release("stores", values={"objects": [volume()]})
    fleet.profile(fleet.release(), stores)
    first = fleet.push()
    fleet.profile(fleet.release("stores"))
    assert set(fleet.plan("--base", "HEAD", expect=3).steps) == {
        "hold too-many-uninstalls app",
        "hold protected-objects stores",
    }
    fleet.settings(allowDelete=["*/app", {"release": "*/stores", "objects": ["PersistentVolumeClaim/data"]}, "*/none"])
    fleet.push()
    plan = fleet.plan("--repo", fleet.url, "--base", first)
    assert set(plan.steps) == {"uninstall not-wanted app", "upgrade values-changed stores"}
    assert plan.warnings == 'allowDelete: "*/none" approves nothing; remove it'


def test_renamed_cluster_is_unchanged_and_a_removed_one_is_left(fleet):
    fleet.profile(fleet.release())
    fleet.push()
    fleet.remove("clusters/c0.yaml")
    fleet.remove("clusters/c1.yaml")
    fleet.cluster("renamed", previousName="c0")
    plan = fleet.plan("--base", "HEAD")
    assert (plan.steps, plan.warnings) == ([], "the cluster c1 is removed; its releases are left as they are")


def test_change_that_mends_a_broken_base_or_starts_the_fleet_can_be_planned(fleet):
    fleet.remove("fleet.yaml")
    before_the_fleet = fleet.push()
    fleet.settings()
    fleet.profile(fleet.release())
    fleet.write("charts/app/templates/bad.yaml", "{{ broken")
    fleet.push()
    fleet.remove("charts/app/templates/bad.yaml")
    plan = fleet.plan("--base", "HEAD")
    assert set(plan.steps) == {"upgrade chart-changed app"} and "does not render at the base" in plan.warnings
    assert set(fleet.plan("--base", before_the_fleet).steps) == {"install not-installed app"}


def test_ignored_files_count_for_nothing(fleet):
    fleet.write(".gitignore", "*.swp")
    fleet.write("charts/app/.helmignore", "# notes\n*.md\nci/\n")
    fleet.profile(fleet.release())
    fleet.push()
    for path in ("templates/all.yaml.swp", "README.md", "ci/values.yaml", "templates/.hidden"):
        fleet.write(f"charts/app/{path}", "{{ broken")
    assert fleet.plan("--base", "HEAD").steps == []


def test_wave_with_no_cluster_is_warned_of(fleet):
    fleet.push()
    fleet.profile(fleet.release(), rollout=[{"selector": "env=stagign"}, {"selector": "env"}, {"selector": "last"}])
    for result in (fleet.validate(), fleet.plan("--base", "main")):
        (warning,) = result.json["warnings"]
        assert 'wave 1 (env=stagign) of the profile "base" has no cluster' in warning["message"]
