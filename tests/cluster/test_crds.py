"""A chart's crds/ folder."""

import pytest

from tests.support import both_helms
from tests.support.cluster import CRDS, crd, widget


@pytest.fixture
def group(fleet):
    return f"{fleet.name}.example.com"


def fields_of(dev, group):
    schema = dev.get(f"widgets.{group}", CRDS)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return sorted(schema["properties"]["spec"]["properties"])


@both_helms
def test_crds_are_planned_applied_first_upgraded_and_never_deleted(fleet, dev, group):
    widgets = f"/apis/{group}/v1/namespaces/{fleet.name}/widgets"
    fleet.write("charts/app/crds/widget.yaml", crd(group))
    needs_it = (
        f'{{{{ if not (.Capabilities.APIVersions.Has "{group}/v1/Widget") }}}}{{{{ fail "no CRD" }}}}{{{{ end }}}}'
    )
    fleet.write("charts/app/templates/check.yaml", needs_it)
    fleet.profile(fleet.release(values={"objects": [widget(group, size=1)]}))
    planned = [(change["kind"], change.get("source")) for change in fleet.plan().step["changes"]]
    assert planned == [("CustomResourceDefinition", "crds"), ("ConfigMap", None), ("Widget", None)]
    assert dev.get(f"widgets.{group}", CRDS) is None
    fleet.sync()

    fleet.write("charts/app/crds/widget.yaml", crd(group, colour={"type": "string", "nullable": False}))
    fleet.profile(fleet.release(values={"objects": [widget(group, size=1, colour="red")]}))
    paths = [field["path"] for change in fleet.plan().step["changes"] for field in change["fields"]]
    assert [path.partition("properties.spec.properties.")[2] or path for path in paths] == [
        "colour.type",
        "colour.nullable",
        "spec.colour",
    ]
    fleet.sync()
    assert dev.get("one", widgets)["spec"] == {"size": 1, "colour": "red"}

    fleet.remove("charts/app/crds")
    fleet.profile(fleet.release())
    fleet.sync()
    fleet.profile()
    fleet.sync()
    assert fields_of(dev, group) == ["colour", "size"]


@both_helms
def test_only_enabled_subcharts_bring_their_crds(fleet, dev, group):
    for name in ("gadget", "gizmo"):
        fleet.write(f"charts/{name}/Chart.yaml", {"apiVersion": "v2", "name": name, "version": "1.0.0"})
        fleet.write(f"charts/{name}/crds/it.yaml", crd(group, name.title()))
    dependencies = [
        {"name": name, "version": "*", "repository": f"file://../{name}", "condition": f"{name}.enabled"}
        for name in ("gadget", "gizmo")
    ]
    fleet.chart(dependencies=dependencies)
    fleet.profile(fleet.release(values={"gadget": {"enabled": True}, "gizmo": {"enabled": False}}))
    fleet.sync()
    assert dev.get(f"gadgets.{group}", CRDS) and not dev.get(f"gizmos.{group}", CRDS)


def test_skip_applies_none_and_create_never_overwrites(fleet, dev, group):
    fleet.write("charts/app/crds/widget.yaml", crd(group))
    fleet.profile(fleet.release(crds="skip"))
    fleet.sync()
    assert dev.get(f"widgets.{group}", CRDS) is None
    fleet.profile(fleet.release(crds="create"))
    fleet.sync()
    fleet.write("charts/app/crds/widget.yaml", crd(group, colour={"type": "string"}))
    assert fleet.plan().step["changes"] == []
    fleet.sync()
    assert fields_of(dev, group) == ["size"]
