"""What is kept of helm's and the server's words."""

import pytest

from gitsync.base import messages


def test_long_error_keeps_its_object_its_reason_and_its_cure():
    said = f'Error: UPGRADE FAILED: Service "web" is invalid: spec.x: Invalid value: "{"a" * 5000}": must be short'
    text = messages.explained(said, has_secrets=False)
    assert text.startswith("Service/web is invalid") and len(text) < 800
    assert text.endswith("must be short; mend the chart or its values")


@pytest.mark.parametrize(
    "dump", ['core.PodTemplateSpec{Name:"", Labels:map[string]string{"a":"b"}}', '{"a":{"b":"}"}}']
)
def test_dump_of_an_object_is_left_out(dump):
    refusal = f'Job.batch "j" is invalid: spec.template: Invalid value: {dump}: field is immutable'
    said = f"server-side apply failed for object ns/j batch/v1, Kind=Job: {refusal}"
    assert messages.cause(said, False) == "Job/j is invalid: spec.template: Invalid value: field is immutable"


def test_only_the_error_about_a_secret_is_withheld():
    said = (
        'cannot patch "a" with kind Secret: Secret "a" is invalid: data[x]: Invalid value: "hunter2": no && '
        'cannot patch "b" with kind Service: Service "b" is invalid: spec.type: Unsupported value: "Nodeport"'
    )
    text = messages.cause(said, has_secrets=False)
    assert "Secret/a is invalid" in text and "hunter2" not in text and '"Nodeport"' in text


@pytest.mark.parametrize(
    ("said", "cure"),
    [
        ('pods "a" is forbidden: exceeded quota: small', "raise the ResourceQuota"),
        ('pods "a" is forbidden: User "u" cannot create resource "pods" in API group ""', "grant it in RBAC"),
        ('admission webhook "p" denied the request: no latest tag', "so that the policy allows it"),
        ("connection reset by peer", "connection reset by peer"),
    ],
)
def test_cure_fits_the_cause_or_is_left_out(said, cure):
    assert messages.explained(said, has_secrets=False).endswith(cure)


def test_policy_that_quotes_a_secret_is_withheld():
    said = "secrets \"login\" is forbidden: ValidatingAdmissionPolicy 'p' denied request: weak: hunter2"
    assert "hunter2" not in messages.explained(said, has_secrets=False)
