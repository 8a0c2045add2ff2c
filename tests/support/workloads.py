"""Objects whose readiness a test decides."""

from gitsync.sandbox.node import HOLD
from tests.support.cluster import crd, deployment, widget
from tests.support.waiting import eventually


def web(name="web", image="web", **spec):
    return deployment(name, {"image": image}, **{"strategy": {"rollingUpdate": {"maxUnavailable": 0}}} | spec)


def with_pod_annotations(workload, annotations):
    template = workload["spec"]["template"]
    template = template | {"metadata": template.get("metadata", {}) | {"annotations": annotations}}
    return workload | {"spec": workload["spec"] | {"template": template}}


def held(workload):
    return with_pod_annotations(workload, {HOLD: "true"})


def pods(cluster, selector=""):
    return cluster.api.list(cluster.path("pods"), selector)[0]


def annotate_pods(cluster, annotations, selector=""):
    """Waits for pods that this changes."""

    def differing():
        found = ((pod["metadata"], pod["metadata"].get("annotations", {})) for pod in pods(cluster, selector))
        return [metadata for metadata, has in found if any(has.get(k) != v for k, v in annotations.items())]

    for metadata in eventually(differing):
        cluster.patch(metadata["name"], {"metadata": {"annotations": annotations}}, "pods")


def widget_with_status(fleet, status):
    """Gives the chart a CRD whose status anyone can write, and returns one of its objects."""
    definition = crd(fleet.group)
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["status"] = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    fleet.write("charts/app/crds/widget.yaml", definition)
    return widget(fleet.group, size=1) | ({"status": status} if status else {})
