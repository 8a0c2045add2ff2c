"""Admission policies and quotas for one test's namespace."""

import contextlib

from gitsync.kube.api import KubeError
from tests.support.cluster import config_map
from tests.support.waiting import eventually

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"


def forbidden(obj, operation="write"):
    """The object with the label for which the policy refuses to write or to delete it."""
    return obj | {"metadata": obj["metadata"] | {"labels": {"forbidden": operation}}}


def policy_objects(name):
    has_label = (
        "has({0}.metadata.labels) && 'forbidden' in {0}.metadata.labels && {0}.metadata.labels.forbidden == '{1}'"
    )
    deleting, writing = has_label.format("oldObject", "delete"), has_label.format("object", "write")
    rule = {"apiGroups": ["", "apps"], "apiVersions": ["v1"], "operations": ["*"], "resources": ["*"]}
    own_namespace = {"matchLabels": {"kubernetes.io/metadata.name": name}}
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"scope": "Namespaced"}], "namespaceSelector": own_namespace},
        "validations": [
            {"expression": f"request.operation == 'DELETE' ? !({deleting}) : !({writing})", "message": "not here"}
        ],
    }
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        common | {"kind": "ValidatingAdmissionPolicy", "spec": spec},
        common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def wait_for_the_policy(cluster):
    def refuses():
        with contextlib.suppress(KubeError):
            cluster.api.request("POST", cluster.path("configmaps"), forbidden(config_map("x")), query={"dryRun": "All"})
            return False
        return True

    eventually(refuses)


def add_policy(cluster):
    cluster.ensure_namespace()
    for obj, plural in zip(policy_objects(cluster.namespace), ("policies", "policybindings"), strict=True):
        cluster.api.request("POST", f"{_ADMISSION}/validatingadmission{plural}", obj)
    wait_for_the_policy(cluster)


def add_quota(cluster, hard, used):
    """The sandbox runs no controller that would fill in the status."""
    cluster.create("resourcequotas", "budget", spec={"hard": hard})
    cluster.patch("budget/status", {"status": {"hard": hard, "used": used}}, "resourcequotas")
