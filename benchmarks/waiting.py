"""Releases whose pods are slow, and a cluster that is far away. Each scenario yields its rows."""

import contextlib
import subprocess
import time
from statistics import median

import psutil

from benchmarks.daemon import Daemon
from benchmarks.fleets import DeepFleet, cluster, new_repo, timed
from benchmarks.rows import Row
from gitsync.kube.config import write_kubeconfig
from gitsync.sandbox.node import START_AFTER
from tests.support.gateway import gateway

POD_SECONDS = 15
DEFAULT_WORKERS = 8
MANY_OBJECTS = """{{- range until 98 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $.Release.Name }}-{{ . }}}
data: {host: {{ if eq . 0 }}{{ $.Values.setting }}{{ else }}same{{ end }}}
{{- end }}
"""


def make_pods_slow(repo, how_slow):
    """`how_slow` is a template."""
    path, labels = "charts/web/templates/deployment.yaml", "      labels: {app: {{ .Release.Name }}}\n"
    text = (repo.work / path).read_text()
    assert labels in text
    repo.write(path, text.replace(labels, f'{labels}      annotations:\n        {START_AFTER}: "{how_slow}"\n'))


def with_default_settings(repo):
    """But for `settle`, which the other tools do not have."""
    repo.write("fleet.yaml", {"apiVersion": "gitsync.dev/v1", "name": repo.work.name, "defaults": {"settle": "0s"}})


def seconds_and_megabytes(tools, command):
    """The peak is of the process and its children together. Each program's shared pages count once."""
    began, peak = time.perf_counter(), 0
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(list(map(str, command)), env=tools.env, **quiet) as child:
        root = psutil.Process(child.pid)
        while child.poll() is None:
            private, shared = 0, {}
            with contextlib.suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):
                        memory, name = process.memory_info(), process.name()
                        private += memory.rss - memory.shared
                        shared[name] = max(shared.get(name, 0), memory.shared)
            peak = max(peak, private + sum(shared.values()))
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(0.5)
    assert child.returncode == 0, command
    return time.perf_counter() - began, peak / 2**20


def slow_pods(tools, repeats):
    del tools.env["GITSYNC_WORKERS"]
    with cluster(tools) as plane:
        fleet = DeepFleet(tools, plane.api, 200)
    make_pods_slow(fleet.repo, f"{POD_SECONDS}s")
    with_default_settings(fleet.repo)
    fleet.repo.push()
    helmfile = tools.helmfile_command(fleet.write_helmfile(wait=True), "sync", workers=0)
    ways = {
        "helmfile": lambda: seconds_and_megabytes(tools, helmfile),
        "helm": lambda: (timed(lambda: fleet.bare_loop(DEFAULT_WORKERS)) + POD_SECONDS, 0),
        "ours": lambda: seconds_and_megabytes(tools, (tools.gitsync, "sync", "--repo", fleet.repo.url)),
    }
    samples = {name: [] for name in ways}
    for _ in range(repeats):
        for name, way in ways.items():
            with cluster(tools, workloads=True) as plane:
                fleet.move_to(plane.api)
                samples[name].append(way())
                fleet.check_installed()
                deployments = plane.api.list("/apis/apps/v1/deployments", "")[0]
                assert name == "helm" or all(found["status"].get("readyReplicas") for found in deployments)
    (theirs, their_peak), (limit, _), (ours, peak) = (map(median, zip(*samples[name], strict=True)) for name in ways)
    work = f"200 releases whose pods take {POD_SECONDS} s"
    yield Row(work, ours, theirs, "`helmfile sync`, no limit", at_most=0.6)
    yield Row(work, ours, limit, f"bare helm with no waiting, plus {POD_SECONDS} s", at_most=1.3)
    yield Row(f"{work}: peak memory", peak, their_peak, "`helmfile sync`, no limit", at_most=0.1, unit="MB")


def push_while_others_wait(tools, repeats):
    del tools.env["GITSYNC_WORKERS"]
    with cluster(tools, workloads=True) as plane:
        fleet = DeepFleet(tools, plane.api, 120)
        make_pods_slow(fleet.repo, "{{ .Values.slow | default `0s` }}")
        with_default_settings(fleet.repo)
        fleet.repo.push()
        with contextlib.closing(Daemon(tools, fleet.repo, fleet.releases)) as daemon:
            daemon.steps(120)
            quiet = median(daemon.push() for _ in range(20 * repeats))
            for _, name in fleet.releases[20:]:
                fleet.repo.write(f"values/{name}.yaml", "slow: 1h")
            fleet.repo.push()

            def are_waiting(rows):
                return sum(row["code"] == "not-ready" for row in rows) == 100

            daemon.until(are_waiting)
            busy = median(daemon.push() for _ in range(20 * repeats))
            assert are_waiting(daemon.get("/api/v1/status").json()["releases"])
    yield Row("push to ready while 100 releases wait", busy, quiet, "a quiet daemon", at_most=1.5)


def distant_cluster(tools, repeats):
    repo = new_repo(tools.folder, "distant")
    with_default_settings(repo)
    repo.write("charts/web/templates/many.yaml", MANY_OBJECTS)
    repo.write("clusters/bench.yaml", "{}")

    def ours(setting):
        release = {"name": "ours", "namespace": "default", "chart": "charts/web", "values": {"setting": setting}}
        repo.write("profiles/all.yaml", {"selector": {}, "releases": [release]})
        repo.push()
        return timed(lambda: tools.run(tools.gitsync, "sync", "--repo", repo.url))

    def plain_helm(setting):
        command = ("upgrade", "--install", "plain", repo.work / "charts/web", f"--set=setting={setting}")
        return timed(lambda: tools.run(tools.helm, *command))

    ways = (ours, plain_helm)
    with cluster(tools, workloads=True) as plane, gateway(tools.folder, plane, lambda _: time.sleep(0.1)) as proxy:
        for way in ways:
            way("first")
        write_kubeconfig(tools.folder / "kubeconfig", {"bench": proxy.context})
        times = [[way(f"n{number}") for way in ways] for number in range(repeats)]
    own, theirs = map(median, zip(*times, strict=True))
    yield Row("one field of a 100-object release, 100 ms away", own, theirs, "plain `helm upgrade`", at_most=1.25)
