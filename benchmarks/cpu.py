"""Where the processor's time goes during an install, for each way of doing it."""

import os
import subprocess
from statistics import median

import psutil

from benchmarks.fleets import DeepFleet, cluster

RELEASES = 200


def own_and_children(tools, *command):
    """CPU seconds, read after the process has ended and before it is reaped."""
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(list(map(str, command)), env=tools.env, **quiet) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        used = psutil.Process(child.pid).cpu_times()
    assert child.returncode == 0, command
    return used.user + used.system, used.children_user + used.children_system


def of_children(action):
    before = os.times()
    action()
    return 0, sum(os.times()[2:4]) - sum(before[2:4])


def table(tools, repeats):
    with cluster(tools) as plane:
        fleet = DeepFleet(tools, plane.api, RELEASES)
        servers = [psutil.Process(process.pid) for process in plane.processes.values()]
        ways = {
            "gitsync": lambda: own_and_children(tools, tools.gitsync, "sync", "--repo", fleet.repo.url),
            "bare helm": lambda: of_children(fleet.bare_loop),
            "helmfile": lambda: own_and_children(tools, *tools.helmfile_command(fleet.helmfile, "sync")),
        }

        def of_servers():
            return sum(sum(server.cpu_times()[:2]) for server in servers)

        samples = {name: [] for name in ways}
        for _ in range(repeats):
            for name, way in ways.items():
                fleet.clear()
                before = of_servers()
                samples[name].append((*way(), of_servers() - before))
                fleet.check_installed()
    _, start = of_children(lambda: [tools.run(tools.helm, "version", GOGC="400") for _ in range(RELEASES)])

    yield "| ms of CPU for each install | the tool itself | its helm runs | API server and etcd | in all |"
    yield "| --- | --- | --- | --- | --- |"
    for name, found in samples.items():
        parts = [1000 * median(column) / RELEASES for column in zip(*found, strict=True)]
        yield f"| {name} | " + " | ".join(f"{part:.0f}" for part in (*parts, sum(parts))) + " |"
    yield f"| `helm version`, for scale | | {1000 * start / RELEASES:.0f} | | |"
