"""Releases whose pods are slow. Each scenario yields its rows."""

import contextlib
import subprocess
import time
from statistics import median

import psutil

from benchmarks.daemon import Daemon
from benchmarks.fleets import DeepFleet, cluster, timed
from benchmarks.rows import Row
from gitsync.sandbox.node import START_AFTER

DEFAULT_WORKERS = 8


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
    count, pod_seconds = tools.size((200, 15), (2, 1))
    with cluster(tools) as plane:
        fleet = DeepFleet(tools, plane.api, count)
    make_pods_slow(fleet.repo, f"{pod_seconds}s")
    with_default_settings(fleet.repo)
    fleet.repo.push()
    helmfile = tools.helmfile_command(fleet.write_helmfile(wait=True), "sync", workers=0)
    ways = {
        "helmfile": lambda: seconds_and_megabytes(tools, helmfile),
        "helm": lambda: (timed(lambda: fleet.bare_loop(DEFAULT_WORKERS)) + pod_seconds, 0),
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
    work = f"{count} releases whose pods take {pod_seconds} s"
    yield Row(work, ours, theirs, "`helmfile sync`, no limit")
    yield Row(work, ours, limit, f"bare helm with no waiting, plus {pod_seconds} s", at_most=1.1)
    yield Row(f"{work}: peak memory", peak, their_peak, "`helmfile sync`, no limit", at_most=0.1, unit="MB")


def push_while_others_wait(tools, repeats):
    del tools.env["GITSYNC_WORKERS"]
    pushed, slow = tools.size((20, 100), (2, 2))
    with cluster(tools, workloads=True) as plane:
        fleet = DeepFleet(tools, plane.api, pushed + slow)
        make_pods_slow(fleet.repo, "{{ .Values.slow | default `0s` }}")
        with_default_settings(fleet.repo)
        fleet.repo.push()
        with contextlib.closing(Daemon(tools, fleet.repo, fleet.releases[:pushed])) as daemon:
            daemon.steps(pushed + slow)
            quiet = median(daemon.push() for _ in range(pushed * repeats))
            for _, name in fleet.releases[pushed:]:
                fleet.repo.write(f"values/{name}.yaml", "slow: 1h")
            fleet.repo.push()

            def are_waiting(rows):
                return sum(row["code"] == "not-ready" for row in rows) == slow

            daemon.until(are_waiting)
            busy = median(daemon.push() for _ in range(pushed * repeats))
            assert are_waiting(daemon.get("/api/v1/status").json()["releases"])
    yield Row(f"push to ready while {slow} releases wait", busy, quiet, "a quiet daemon", at_most=1.5)
