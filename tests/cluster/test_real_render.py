"""The guards see what helm will really apply, and read it as Helm and Kubernetes do."""

import json

import pytest

from tests.support.cluster import CRDS, VOLUMES, config_map, crd, hook, volume, widget

UNLESS_IT_EXISTS = f"""{{{{- if not (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "data") }}}}
{json.dumps(volume())}
{{{{- end }}}}
"""


def is_held_everywhere(fleet, cluster):
    uid, history = cluster.uid("data", VOLUMES), cluster.history()
    for result in (fleet.plan(expect=3), fleet.sync(expect=3)):
        assert result.steps == ["hold protected-objects app"]
        assert "PersistentVolumeClaim/data" in result.step["reason"]
    return uid and (cluster.uid("data", VOLUMES), cluster.history()) == (uid, history)


def test_hook_volume_that_comes_from_a_file_of_the_chart_is_held(fleet, dev):
    fleet.write("charts/app/files/pvc.yaml", hook(volume(), "pre-install,pre-upgrade"))
    fleet.write("charts/app/templates/pvc.yaml", '{{ tpl (.Files.Get "files/pvc.yaml") . }}')
    fleet.profile(fleet.release(greeting="one"))
    fleet.sync()
    fleet.profile(fleet.release(greeting="two"))
    assert fleet.plan("--base", "HEAD", expect=3).steps == ["hold protected-objects app"]
    assert is_held_everywhere(fleet, dev)


@pytest.mark.parametrize("adds_a_crd", [False, True])
def test_volume_that_is_rendered_only_while_it_is_missing_is_held(fleet, dev, adds_a_crd):
    fleet.write("charts/app/templates/pvc.yaml", UNLESS_IT_EXISTS)
    fleet.profile(fleet.release(greeting="one"))
    fleet.sync()
    if adds_a_crd:
        fleet.write("charts/app/crds/widget.yaml", crd(fleet.group))
    fleet.profile(fleet.release(greeting="two", objects=[widget(fleet.group, size=1)] * adds_a_crd))
    assert is_held_everywhere(fleet, dev)
    assert not dev.get(f"widgets.{fleet.group}", CRDS)


def test_render_that_changes_once_the_crds_are_there_is_stopped_at_the_post_renderer(fleet, dev):
    """No dry run can foresee it: the volume goes once `lookup` finds the CRD that this very upgrade applies."""
    found = f'lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "widgets.{fleet.group}"'
    fleet.write("charts/app/templates/pvc.yaml", f"{{{{- if not ({found}) }}}}\n{json.dumps(volume())}\n{{{{- end }}}}")
    fleet.profile(fleet.release())
    fleet.sync()
    uid = dev.uid("data", VOLUMES)
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group))
    assert fleet.sync(expect=3).steps == ["hold protected-objects app"]
    assert (dev.uid("data", VOLUMES), dev.history()) == (uid, ["deployed"])


def test_object_whose_api_version_changes_is_the_same_object(fleet, dev):
    def scaler(version):
        spec = {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
        kind = {"apiVersion": f"autoscaling/{version}", "kind": "HorizontalPodAutoscaler"}
        return kind | {"metadata": {"name": "web"}, "spec": spec}

    scalers = f"/apis/autoscaling/v2/namespaces/{fleet.name}/horizontalpodautoscalers"
    fleet.profile(fleet.release(objects=[scaler("v1")]))
    fleet.sync()
    uid = dev.uid("web", scalers)
    fleet.profile(fleet.release(objects=[scaler("v2")]))
    fleet.sync()
    assert dev.uid("web", scalers) == uid
    fleet.profile(fleet.release())
    fleet.sync()
    assert dev.uid("web", scalers) is None


BARE_ITEM = {name: value for name, value in volume().items() if name not in ("apiVersion", "kind")}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([{"apiVersion": "v1", "kind": "PersistentVolumeClaimList", "items": [BARE_ITEM]}], []),
        ([volume()], [hook(volume(), "pre-upgarde")]),  # helm drops a document with an unknown event
        ([volume()], [hook(volume(), "post-install")]),  # a hook is not in the manifest
        ([hook(volume(), "pre-install, Pre-Upgrade")], [hook(volume(), "pre-install, Pre-Upgrade"), config_map("x")]),
    ],
    ids=["typed list", "unknown event", "becomes a hook", "spelling of events"],
)
def test_volume_is_held_however_the_chart_writes_it(fleet, dev, before, after):
    fleet.profile(fleet.release(objects=before, wait=False))
    fleet.sync()
    fleet.profile(fleet.release(objects=after, wait=False))
    assert is_held_everywhere(fleet, dev)


def test_volume_that_only_gains_its_own_namespace_or_moves_into_a_list_is_not_held(fleet, dev):
    fleet.profile(fleet.release(objects=[volume()]))
    fleet.sync()
    uid = dev.uid("data", VOLUMES)
    explicit = volume() | {"metadata": {"name": "data", "namespace": fleet.name}}
    fleet.profile(fleet.release(objects=[{"apiVersion": "v1", "kind": "List", "items": [explicit]}]))
    assert fleet.sync().steps == ["upgrade values-changed app"]
    assert dev.uid("data", VOLUMES) == uid


def test_helm_4_needs_no_dry_run(fleet, dev):
    for greeting, verb in (("one", "install"), ("two", "upgrade")):
        fleet.profile(fleet.release(greeting=greeting, objects=[volume()]))
        fleet.sync()
        assert fleet.helm_calls() == [f"{verb} app"]


def test_chart_that_renders_nothing_passes_the_post_renderer(fleet, dev):
    fleet.write("charts/app/templates/all.yaml", "")
    fleet.profile(fleet.release())
    assert fleet.sync().steps == ["install not-installed app"]


def test_protect_names_more_kinds(fleet, dev):
    fleet.settings(protect=[f"*.{fleet.group}", "ConfigMap"])
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group))
    fleet.profile(fleet.release(objects=[widget(fleet.group, size=1)]))
    fleet.sync()
    fleet.profile()
    assert fleet.sync(expect=3).step["allowDelete"]["objects"] == ["ConfigMap/app", "Widget/one"]


def test_object_that_becomes_a_hook_is_shown_as_deleted(fleet, dev):
    fleet.profile(fleet.release(objects=[config_map("settings")]))
    fleet.sync()
    fleet.profile(fleet.release(objects=[hook(config_map("settings"), "pre-install")]))
    assert "- ConfigMap/settings" in fleet.gitsync("plan").out
    fleet.push()
    assert "- ConfigMap/settings" in fleet.gitsync("sync", "--repo", fleet.url).out
    assert dev.get("settings") is None


ENDINGS = {
    "trimmed": "|\n    {{- if true }}\n    text\n    {{- end -}}\n",
    "whole": "|\n    text\n",
    "stripped": "|-\n    text\n",
    "kept": "|+\n    text\n\n",
    "kept-one": "|+\n    text\n",
    "commented": "| # why\n    text",
    "folded": ">\n    two\n    words\n",
    "odd": "|\n    a\ttab, a space \n    and \N{GRINNING FACE}\n",
    "quoted": '"two\\nlines"\n',
    "before-another": "|\n    text\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: another}\n",
}


@pytest.mark.parametrize("condition", ["true", 'lookup "v1" "Namespace" "" "default"'])
def test_text_that_ends_a_document_ends_as_plain_helm_ends_it(fleet, dev, condition):
    for name, ending in ENDINGS.items():
        head = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  text: "
        fleet.write(f"charts/app/templates/{name}.yaml", f"{{{{ if {condition} }}}}\n{head}{ending}{{{{ end }}}}")
    dev.helm("install", "app", fleet.work / "charts/app", "--create-namespace")
    by_helm = {name: dev.get(name)["data"]["text"] for name in ENDINGS}
    assert (by_helm["trimmed"], by_helm["stripped"]) == ("text\n", "text")
    fleet.profile(fleet.release())
    assert fleet.plan().step["changes"] == []
    fleet.sync()
    assert {name: dev.get(name)["data"]["text"] for name in ENDINGS} == by_helm
    assert fleet.plan("--drift").warnings == ""
