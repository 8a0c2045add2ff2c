"""Workloads that run a shell script in a real container."""

from tests.support.real_node import BUSYBOX
from tests.support.waiting import eventually

FOR_EVER = "exec sleep 1000000"
SERVICES = ("deployment", "statefulset", "daemonset")
EVERY_KIND = (*SERVICES, "job", "init")  # the last is a Deployment's init container
_KINDS = {"deployment": "Deployment", "statefulset": "StatefulSet", "daemonset": "DaemonSet", "init": "Deployment"}


def workload(kind, script=FOR_EVER, *, name=None, pod=(), spec=(), **container):
    """Its container is called "app", and the object after its `kind` unless it is given a name."""
    name = name or kind
    app = {"name": "app", "image": BUSYBOX, "command": ["sh", "-c", script]} | container
    containers = {"containers": [app]}
    if kind == "init":
        containers = {"initContainers": [app], "containers": [{"name": "main", "image": BUSYBOX}]}
    pods = {"terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False} | containers | dict(pod)
    if kind == "job":
        template = {"spec": {"restartPolicy": "Never"} | pods}
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name},
            "spec": {"template": template, **dict(spec)},
        }
    labels = {"app": name}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pods},
        **dict(spec),
    }
    return {"apiVersion": "apps/v1", "kind": _KINDS[kind], "metadata": {"name": name}, "spec": spec}


def working(kind, **fields):
    return workload(kind, "true" if kind in ("job", "init") else FOR_EVER, **fields)


def mounting(**source):
    """The fields for `workload` that mount a ConfigMap or a Secret at /mounted."""
    return {"pod": {"volumes": [{"name": "v", **source}]}, "volumeMounts": [{"name": "v", "mountPath": "/mounted"}]}


def one_release_each(fleet, make, kinds=EVERY_KIND, **fields):
    """They get far more time than a test has, so a failure that it sees has come early."""
    for kind in kinds:
        fleet.objects(f"{kind}.yaml", make(kind))
    return [fleet.plain(f"{kind}.yaml", name=kind, **{"timeout": "1h"} | fields) for kind in kinds]


def rows(daemon):
    return {row["name"]: row for row in daemon.status()["releases"] if row["cluster"] == "dev"}


def until_each(daemon, kinds, holds, timeout=150):
    """Waits until that holds for the status row of each release. Returns their rows."""

    def all_hold():
        found = rows(daemon)
        return all(kind in found and holds(found[kind]) for kind in kinds) and {kind: found[kind] for kind in kinds}

    return eventually(all_hold, timeout, lambda: f"{rows(daemon)}\n{daemon.log}")


def why(fleet, name, *flags, expect=3, **env):
    return fleet.gitsync("why", fleet.key(name), "--repo", fleet.url, *flags, expect=expect, **env)
