"""Errors lead with the object and the cause and end with the cure, and warnings reach the user."""

import base64
import os

import pytest

from tests.support.cluster import INVALID, config_map, crd, deployment


def test_refused_object_comes_first_and_the_cure_last(fleet, dev):
    error = fleet.sync_app(INVALID, expect=1).step["error"]
    assert error == "Service/no-ports is invalid: spec.ports: Required value; mend the chart or its values"


@pytest.mark.parametrize("with_secrets", [False, True])
def test_record_that_passes_one_mebibyte_has_its_cause_and_cure(fleet, dev, encrypt, with_secrets):
    encrypt("greeting: private")
    fleet.write("charts/app/files/big.txt", base64.b64encode(os.urandom(900_000)).decode())
    error = fleet.sync_app(valuesFiles=["secret.yaml"] * with_secrets, expect=1).step["error"]
    assert error.startswith("Helm's record is invalid") and "withheld" not in error
    assert "1 MiB" in error and ".helmignore" in error


def test_stray_field_of_a_crd_is_named_even_with_secret_values(fleet, dev, encrypt):
    encrypt("greeting: private")
    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group, colour={"type": "string", "readOnly": True}))
    error = fleet.sync_app(valuesFiles=["secret.yaml"], expect=1).step["error"]
    assert error.startswith(f"CustomResourceDefinition/widgets.{fleet.group} is invalid")
    assert error.endswith("colour.readOnly: field not declared in schema; mend the chart or its values")


def test_with_secret_values_the_object_the_field_and_the_cure_are_still_shown(fleet, dev, encrypt):
    encrypt("greeting: private")
    pod = deployment("web", {"imagePullPolicy": "{{ .Values.greeting }}"})
    error = fleet.sync_app(pod, valuesFiles=["secret.yaml"], expect=1).step["error"]
    assert error.startswith("Deployment/web is invalid; spec.template.spec.containers[0].imagePullPolicy: Unsupported")
    assert "private" not in error and error.endswith("mend the chart or its values")


def test_misspelt_field_is_named_once(fleet, dev):
    step = fleet.sync_app(deployment("web", {"securityContxt": {"runAsNonRoot": True}}), expect=1).step
    assert step["code"] == "bad-manifest"
    assert "Deployment/web has" in step["reason"] and step["reason"].count("securityContxt") == 1


def test_warnings_of_helm_and_of_the_server_reach_the_plan_and_the_sync(fleet, dev):
    dev.ensure_namespace()
    dev.patch(
        fleet.name, {"metadata": {"labels": {"pod-security.kubernetes.io/warn": "baseline"}}}, "/api/v1/namespaces"
    )
    fleet.write("charts/app/Chart.yaml", {"apiVersion": "v2", "name": "app", "version": "1.0.0", "deprecated": True})
    for image in ("one", "two"):
        fleet.profile(
            fleet.release(
                objects=[
                    deployment("web", {"image": image, "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}})
                ]
            )
        )
        plan, result = fleet.plan(), fleet.sync()
        assert result.warnings.count("would violate PodSecurity") == 1
        assert "chart is deprecated" in plan.warnings and "chart is deprecated" in result.warnings
    assert "would violate PodSecurity" in plan.warnings


def test_helms_warning_does_not_quote_a_secret(fleet, dev, encrypt):
    encrypt("echo: {password: correct-horse}")
    fleet.write("charts/app/values.yaml", "greeting: default\necho: text\n")
    result = fleet.sync_app(valuesFiles=["secret.yaml"])
    assert "app.echo" in result.warnings and "correct-horse" not in result.out + result.err


@pytest.mark.parametrize(
    "data",
    ['  text: "it\\\'s"\n', "  text: it's\n...\n[ helm reads no further\n"],
    ids=["escaped quote", "after the end"],
)
def test_manifest_is_read_as_helm_reads_it(fleet, dev, data):
    fleet.write(
        "charts/app/templates/odd.yaml", f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: odd}}\ndata:\n{data}"
    )
    dev.helm("install", "--create-namespace", "app", fleet.work / "charts/app")
    if "no further" in data:  # helm takes that only without a post-renderer
        fleet.write("charts/app/templates/odd.yaml", config_map("odd", text="it's"))
    fleet.sync_app()
    assert dev.get("odd")["data"] == {"text": "it's"}
    fleet.profile()
    assert (fleet.sync().steps, dev.uid("odd")) == (["uninstall not-wanted app"], None)


def test_version_with_build_metadata_is_shown_as_typed(fleet, dev):
    for version in ("1.0.0+b7", "1.0.0+b8"):
        fleet.write("charts/app/Chart.yaml", {"apiVersion": "v2", "name": "app", "version": version})
        reason = fleet.sync_app().step["reason"]
    assert reason == "chart changed, 1.0.0+b7 -> 1.0.0+b8"
    assert fleet.gitsync("status", "-o", "json").json["releases"][0]["chartVersion"] == "1.0.0+b8"


def test_sops_keeps_no_as_text(fleet, dev, encrypt):
    encrypt("echo: {word: no, boolean: false}")
    fleet.sync_app(valuesFiles=["secret.yaml"])
    assert dev.get("app")["data"]["echo"] == '{"boolean":false,"word":"no"}'
