"""The same releases, written for gitsync, for helmfile and for a bare helm loop."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from gitsync.kube.config import write_kubeconfig
from gitsync.sandbox.controlplane import ControlPlane
from tests.support.repo import Repo
from tests.support.tools import program

CHART = Path(__file__).parents[1] / "examples/demo/charts/web"  # a Deployment and a Service
WORKERS = 4
PER_NAMESPACE = 10


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


class Tools:
    def __init__(self, folder, tiny=False, podinfo=None):
        self.folder, self.helm = folder, program("helm")
        self.tiny, self.podinfo = tiny, podinfo
        self.helmfile_program = program("helmfile")
        self.gitsync = str(Path(sys.executable).with_name("gitsync"))
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("GITSYNC_", "HELM"))}
        self.env |= {"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
        self.env |= {"GITSYNC_HELM": str(self.helm), "GITSYNC_WORKERS": str(WORKERS)}

    def size(self, full, tiny):
        return tiny if self.tiny else full

    def run(self, *command, **env):
        done = subprocess.run(list(map(str, command)), env=self.env | env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return done.stdout

    def helmfile(self, file, verb):
        return self.run(*self.helmfile_command(file, verb))

    def helmfile_command(self, file, verb, workers=WORKERS):
        flags = (f"--concurrency={workers}", "--skip-deps")
        return self.helmfile_program, f"--helm-binary={self.helm}", f"--file={file}", verb, *flags

    def own_and_children(self, *command, expect=(0,)):
        """CPU seconds, read after the process has ended and before it is reaped."""
        with (
            tempfile.TemporaryFile() as said,
            subprocess.Popen(list(map(str, command)), env=self.env, stdout=said, stderr=said) as child,
        ):
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            used = psutil.Process(child.pid).cpu_times()
            said.seek(0)
            assert child.wait() in expect, (command, said.read()[-2000:])
        return used.user + used.system, used.children_user + used.children_system

    def bare_helm(self, namespace, name, values, chart=CHART, verb=("upgrade", "--install")):
        flags = (f"--namespace={namespace}", f"--values={values}", "--disable-openapi-validation")
        self.run(self.helm, *verb, name, chart, *flags, GOGC="400")


@contextlib.contextmanager
def cluster(tools, workloads=False):
    with ControlPlane(workloads=workloads) as plane:
        write_kubeconfig(tools.folder / "kubeconfig", {"bench": plane.context})
        yield plane


def new_repo(folder, name, chart=CHART):
    repo = Repo(folder / name)
    shutil.copytree(chart, repo.work / "charts/web")
    repo.write("fleet.yaml", {"apiVersion": "gitsync.dev/v1", "name": name, "defaults": {"wait": False}})
    return repo


def write_helmfile(file, releases, chart=CHART, wait=False):
    common = {"chart": str(chart), "disableOpenAPIValidation": True}
    defaults = {"wait": wait, "createNamespace": False}
    listed = "".join(f"  - {json.dumps(common | release)}\n" for release in releases)
    file.write_text(f"helmDefaults: {json.dumps(defaults)}\nreleases:\n{listed}")
    return file


class DeepFleet:
    """Many releases on one cluster: ten to a namespace and a profile, each with a values file of its own."""

    def __init__(self, tools, api, count, chart=CHART):
        self.tools = tools
        self.repo = repo = new_repo(tools.folder, f"deep-{count}", chart)
        self.chart = repo.work / "charts/web"
        self.releases = [(f"d{count}-{n // PER_NAMESPACE}", f"r{n}") for n in range(count)]
        self.namespaces = list(dict.fromkeys(namespace for namespace, _ in self.releases))
        repo.write("clusters/bench.yaml", "{}")
        for namespace in self.namespaces:
            releases = [
                {"name": name, "namespace": namespace, "chart": "charts/web", "valuesFiles": [f"values/{name}.yaml"]}
                for home, name in self.releases
                if home == namespace
            ]
            repo.write(f"profiles/{namespace}.yaml", {"selector": {}, "releases": releases})
        for _, name in self.releases:
            repo.write(f"values/{name}.yaml", f"host: {name}.example.com")
        repo.push()
        self.helmfile = self.write_helmfile(wait=False)
        self.move_to(api)

    def write_helmfile(self, wait):
        listed = [{"name": name, "namespace": home, "values": [self.values(name)]} for home, name in self.releases]
        return write_helmfile(self.tools.folder / f"helmfile-{len(listed)}.yaml", listed, self.chart, wait)

    def move_to(self, api):
        self.api = api
        for namespace in self.namespaces:
            api.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})

    def values(self, name):
        return str(self.repo.work / f"values/{name}.yaml")

    def sync(self):
        return json.loads(self.tools.run(self.tools.gitsync, "sync", "--repo", self.repo.url, "-o", "json"))

    def bare_loop(self, workers=WORKERS, **how):
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(lambda r: self.tools.bare_helm(*r, self.values(r[1]), self.chart, **how), self.releases))

    def check_installed(self):
        deployed = self.api.list("/api/v1/secrets", "owner=helm,status=deployed")[0]
        assert len(deployed) == len(self.releases), len(deployed)

    def clear(self):
        for namespace in self.namespaces:
            for kind in ("secrets", "services", "events"):
                self.api.request("DELETE", f"/api/v1/namespaces/{namespace}/{kind}", timeout=120)
            self.api.request("DELETE", f"/apis/apps/v1/namespaces/{namespace}/deployments")


def wide_fleet(folder, clusters, addons):
    """Every add-on on every cluster, with a value that differs on each, so that no two keys share a digest."""
    repo = new_repo(folder, f"wide-{clusters}-{addons}")
    for number in range(clusters):
        labels = f"labels: {{env: prod, region: r{number % 5}}}"
        repo.write(f"clusters/c{number}.yaml", f"{labels}\nvars: {{domain: c{number}.example.com}}\n")
    for number in range(addons):
        repo.write(f"values/a{number}.yaml", "replicas: 1\nimage: example/web:1.0\n")
        release = {"name": f"a{number}", "namespace": f"a{number}", "chart": "charts/web"}
        release |= {"valuesFiles": [f"values/a{number}.yaml"], "values": {"host": "web.${cluster.vars.domain}"}}
        repo.write(f"profiles/a{number}.yaml", {"selector": "env=prod", "releases": [release]})
    repo.push()
    return repo
