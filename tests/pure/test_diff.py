"""Differences between renders, and between a render and its live object."""

import pytest

from gitsync.model.manifests import Ref
from gitsync.model.schema import DriftIgnore
from gitsync.objects import comparison, diff, drift

REF = Ref("apps", "Deployment", "ns", "app")


def paths(before, after):
    return [field.path for field in diff.fields(before, after)]


def test_lists_are_matched_by_what_identifies_their_items():
    a, b = {"name": "a", "image": "1"}, {"name": "b", "image": "1"}
    assert paths({"c": [a]}, {"c": [b, a | {"image": "2"}]}) == ["c[name=b]", "c[name=a].image"]
    assert paths({"c": [a, b]}, {"c": [b, a]}) == ["c (order)"]
    mounts = [{"name": "v", "mountPath": "/a"}, {"name": "v", "mountPath": "/b"}]
    assert paths({"volumeMounts": mounts}, {"volumeMounts": mounts[1:]}) == ["volumeMounts[mountPath=/a]"]
    assert paths({"args": ["a"], "r": [{"x": 1}]}, {"args": ["b"], "r": [{"x": 2}]}) == ["args", "r[0].x"]


def test_types_and_odd_keys_are_told_apart():
    assert paths({"a": 1, "b.c/d": "1", "e": {}}, {"a": True, "b.c/d": 1}) == ["a", '["b.c/d"]', "e"]


@pytest.mark.parametrize(
    ("rendered", "live", "drifted"),
    [
        ({"limits": {"cpu": 0.5, "memory": "1024Mi"}}, {"limits": {"cpu": "500m", "memory": "1Gi"}}, []),
        ({"limits": {"memory": "1G"}}, {"limits": {"memory": "1Gi"}}, ["limits.memory"]),
        ({"tag": "1.10"}, {"tag": "1.1"}, ["tag"]),
        ({"a": False, "b": "", "c": [], "d": {}, "e": None, "f": 0}, {}, []),
        ({"replicas": 0}, {"replicas": 3}, ["replicas"]),
        ({"caBundle": "", "rules": []}, {"caBundle": "injected", "rules": [{"aggregated": 1}]}, []),
        ({"data": {"a": ""}}, {"data": {"a": "edited"}}, ["data.a"]),
        ({"tolerations": [{"key": "a"}]}, {"tolerations": [{"key": "b"}, {"key": "a", "operator": "Equal"}]}, []),
        ({"args": ["a"]}, {"args": ["a", "b"]}, ["args"]),
        ({"env": [{"name": "A", "value": "1"}]}, {"env": [{"name": "B"}]}, ["env[name=A]"]),
        ({"status": {"ready": 0}}, {"status": {"ready": 1}}, []),
    ],
)
def test_drift(rendered, live, drifted):
    assert paths(live, comparison.restored(REF, live, rendered, [])) == drifted


@pytest.mark.parametrize("path", ["spec", "spec.c[name=a].image", "spec.c[*].image", "/spec/c/0/image"])
def test_ignored_path(path):
    live, rendered = ({"spec": {"c": [{"name": "a", "image": image}]}, "x": image} for image in "12")
    ignored = drift.ignored_paths(REF, [DriftIgnore(kind="Deploy*", paths=(path,)), DriftIgnore(name="other")])
    assert paths(live, comparison.restored(REF, live, rendered, ignored)) == ["x"]
