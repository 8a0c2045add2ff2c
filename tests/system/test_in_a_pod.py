"""The image in real pods, from the chart, managing its own cluster and its own release."""

import contextlib
import shutil
import subprocess

import pytest
import urllib3

from tests.pods.workloads import workload
from tests.support import servers
from tests.support.cluster import config_map
from tests.support.real_node import BUSYBOX, NODE_ADDRESS, REGISTRY, RealNode
from tests.support.tools import program
from tests.support.waiting import eventually
from tests.support.workloads import pods
from tests.system.conftest import ROOT

pytestmark = pytest.mark.timeout(1800)
IMAGE = f"{REGISTRY}/gitsync"
# A stand-in for a tool that the image lacks, which an init container brings.
EXTRAS = {
    "extraVolumes": [{"name": "tools", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "tools", "mountPath": "/tools"}],
    "initContainers": [
        {
            "name": "tools",
            "image": BUSYBOX,
            "command": ["cp", "/bin/busybox", "/tools/busybox"],
            "volumeMounts": [{"name": "tools", "mountPath": "/tools"}],
        }
    ],
    "extraEnv": [{"name": "GITSYNC_INTERVAL", "value": "1s"}],
}


@pytest.fixture
def node(buildah):
    """It has the image as :1 and :2, and as :bad, which becomes ready and exits a moment later."""
    with RealNode() as running:
        servers.run(*buildah, "push", "--tls-verify=false", "localhost/gitsync", f"docker://{IMAGE}:1")
        running.crane("mutate", f"{IMAGE}:1", "--label=version=2", f"--tag={IMAGE}:2")
        running.crane("mutate", f"{IMAGE}:1", "--entrypoint=timeout,9,gitsync", f"--tag={IMAGE}:bad")
        yield running


def test_it_manages_its_own_cluster_upgrades_itself_and_rolls_a_bad_image_of_its_own_back(node, fleet, encrypt):
    dev = fleet.cluster("dev", node, inCluster=True)

    def running():
        return [pod for pod in pods(dev, "app.kubernetes.io/name=gitsync") if pod["status"].get("phase") == "Running"]

    def logs():
        return "\n".join(dev.api.text(dev.path("pods", f"{pod['metadata']['name']}/log"), {}) for pod in running())

    def rows():
        """As every replica that answers has them."""
        urls = (f"http://{pod['status']['podIP']}:8080/api/v1/status" for pod in running())
        for url in urls:
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                status = urllib3.request("GET", url, retries=False, timeout=5).json()
                yield status["commit"], {row["name"]: (row["state"], row["health"]) for row in status["releases"]}

    def push(tag, own_state=("synced", "healthy")):
        fleet.write("self.yaml", values | {"image": f"{IMAGE}:{tag}"})
        expected = fleet.push(), dict.fromkeys(("app", "web"), ("synced", "healthy")) | {"gitsync": own_state}
        if not dev.history("gitsync"):
            dev.helm("install", "gitsync", ROOT / "config/chart", "-f", fleet.work / "self.yaml")
        eventually(lambda: list(rows()) == [expected] * 2, 300, lambda: f"{list(rows())}\n{logs()}")

    fleet.settings(defaults={"settle": "10s"})
    encrypt("greeting: from sops")
    fleet.objects("web/base.yaml", config_map("built"), workload("deployment"))
    fleet.write("web/kustomization.yaml", {"resources": ["base.yaml"], "namePrefix": "k-"})
    shutil.copytree(ROOT / "config/chart", fleet.work / "charts/gitsync")
    itself = fleet.release("gitsync", chart="charts/gitsync", valuesFiles=["self.yaml"])
    fleet.profile(itself, fleet.release(valuesFiles=["secret.yaml"]), fleet.plain("web", name="web"))
    with servers.sshd(fleet.folder, NODE_ADDRESS) as (prefix, key, known_hosts):
        credentials = {"id": key.read_text(), "known_hosts": known_hosts}
        dev.create(
            "secrets", "credentials", stringData=credentials | {"age.key": (fleet.folder / "age.key").read_text()}
        )
        settings = {"repo": prefix + fleet.url, "allowAnonymous": True}
        values = {"settings": settings, "credentialsSecret": "credentials"} | EXTRAS
        push("1")
        assert dev.greeting() == "from sops" and dev.history("gitsync") == ["superseded", "deployed"]
        first = running()[0]["metadata"]["name"]
        assert "BusyBox" in kubectl(dev, "exec", first, "--container=gitsync", "--", "/tools/busybox", "--help")

        push("2")
        assert {pod["spec"]["containers"][0]["image"] for pod in running()} == {f"{IMAGE}:2"}
        assert dev.history("gitsync") == ["superseded", "superseded", "deployed"]

        push("bad", ("failed", "healthy"))
        assert dev.history("gitsync")[2:5] == ["superseded", "failed", "deployed"]
        why = ["gitsync", "why", fleet.key("gitsync"), "--config=/etc/gitsync/settings/gitsync.yaml"]
        assert "exited with 124" in kubectl(dev, "exec", running()[0]["metadata"]["name"], "--", *why)
        push("2")

        values["settings"] |= {"workers": 3}  # the kubelet swaps the mounted file
        push("2")
        eventually(lambda: logs().count("reloaded, with new settings") == 2, 180, logs)
        assert [one["restartCount"] for pod in running() for one in pod["status"]["containerStatuses"]] == [0, 0]
        assert "traceback" not in logs().lower()


def kubectl(cluster, *arguments):
    command = [program("kubectl"), f"--kubeconfig={cluster.plane.kubeconfig}", f"--namespace={cluster.namespace}"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    return done.stdout + done.stderr
