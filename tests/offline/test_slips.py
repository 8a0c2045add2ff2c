"""Slips that show without a cluster."""

import pytest

from tests.support.cluster import service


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


def test_spec_that_is_no_mapping_is_an_error_with_its_object(fleet):
    fleet.cluster()
    fleet.profile(fleet.release(objects=[web := service("web", "80/TCP")]))
    fleet.commit()
    fleet.profile(fleet.release(objects=[web | {"spec": web["spec"]["ports"]}]))
    assert "the spec of Service/web is no mapping" in fleet.plan("--base", "HEAD", expect=1).step["reason"]
