"""Slips that show without a cluster."""

import pytest

from gitsync.model import selectors
from gitsync.model.selectors import Selector


def test_aliased_dependency_outside_its_range_is_an_error_and_not_a_deletion(fleet):
    fleet.cluster()
    copies = [{"name": "app", "version": "1.x", "repository": "file://../app", "alias": alias} for alias in "ab"]
    fleet.write(
        "charts/both/Chart.yaml", {"apiVersion": "v2", "name": "both", "version": "1.0.0", "dependencies": copies}
    )
    fleet.write(
        "charts/app/templates/all.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Chart.Name }}'}}"
    )
    fleet.profile(fleet.release(chart="charts/both"))
    fleet.push()
    metadata = {"apiVersion": "v2", "name": "app"}
    fleet.write("charts/app/Chart.yaml", metadata | {"version": "1.1.0"})
    assert fleet.plan("--base", "HEAD").step["changes"] == []
    fleet.write("charts/app/Chart.yaml", metadata | {"version": "2.0.0"})
    assert 'wants app in version "1.x" and has 2.0.0' in fleet.plan("--base", "HEAD", expect=1).step["reason"]
    assert "change the version in Chart.yaml" in fleet.validate(expect=1).errors


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("${clutser.name}", True),
        ("$cluster.vars.domain", True),
        ("${ cluster.name }", True),
        ("${Cluster.labels.env}", True),
        ("{cluster.name}", True),
        ("${cluster.name}", False),
        ("$${cluster.name}", False),
        ("${HOME} and {{ .Release.name }} and db.cluster.local", False),
    ],
)
def test_text_that_looks_like_a_mistyped_variable_is_a_warning(fleet, text, warns):
    fleet.cluster()
    fleet.write("values.yaml", {"echo": text})
    fleet.profile(fleet.release(greeting=text, valuesFiles=["values.yaml"]))
    assert fleet.validate().warnings.count("is not substituted") == 2 * warns


def test_optional_path_warns_only_if_no_cluster_has_it(fleet):
    fleet.cluster("dev")
    fleet.cluster("prod")
    fleet.profile(fleet.release(valuesFiles=[{"path": "values/${cluster.name}.yaml", "optional": True}]))
    assert "exists for no cluster" in fleet.validate().warnings
    fleet.write("values/prod.yaml", "{}")
    assert fleet.validate().warnings == ""


@pytest.mark.parametrize(
    ("selector", "label", "is_a_typo"),
    [
        ("env=prod", "env=prd", True),
        ("env=dve", "env=dev", True),
        ("env in (staging, prod)", "env=Prod", True),
        ("region=eu", "regoin=eu", True),
        ("env=prod", "env=staging", False),
        ("env=prod", "env=preprod", False),
        ("region=eu-west", "region=us-west", False),
        ("zone=west-1", "zone=west-12", False),
        ("env=prod,gpu", "env=prd", False),
        ("env!=prod", "env=prod", False),
    ],
)
def test_label_that_nearly_matches(selector, label, is_a_typo):
    assert selectors.near_miss(Selector.parse(selector), dict([label.split("=")])) == (label if is_a_typo else None)


def mistyped_beside_a_profile_for_all(fleet):
    fleet.cluster(labels={"env": "dve"})
    fleet.profile(name="everywhere")


@pytest.mark.parametrize(
    ("code", "said", "slip"),
    [
        ("unmatched-cluster", "matches no profile", lambda fleet: fleet.cluster(labels={"env": "dve"})),
        ("stray-file", "base.yaml.bak", lambda fleet: fleet.git("mv", "profiles/base.yaml", "profiles/base.yaml.bak")),
        ("stray-file", "base.yaml is empty", lambda fleet: fleet.write("profiles/base.yaml", "")),
        ("unmatched-cluster", "the cluster has env=dve", mistyped_beside_a_profile_for_all),
    ],
    ids=["label", "ending", "emptied", "label, with a profile for all"],
)
def test_slip_that_would_uninstall(fleet, code, said, slip):
    fleet.cluster(labels={"env": "dev"})
    fleet.profile(fleet.release(), selector="env=dev")
    fleet.profile(name="other", selector="env=prod")
    fleet.write("profiles/README.md", "No profile.")
    fleet.commit()
    slip(fleet)
    result = fleet.plan("--base", "HEAD", expect=3)
    assert result.steps == [f"hold {code} app"]
    assert said in result.warnings and "README" not in result.warnings
    fleet.settings(allowDelete=[result.step["allowDelete"]])
    assert fleet.plan("--base", "HEAD").steps == ["uninstall not-wanted app"]
