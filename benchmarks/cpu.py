"""Where the processor's time goes during an install, for each way of doing it."""

import os
from statistics import median

import psutil

from benchmarks.fleets import DeepFleet, cluster


def of_children(action):
    before = os.times()
    action()
    return 0, sum(os.times()[2:4]) - sum(before[2:4])


def table(tools, repeats):
    releases = tools.size(200, 4)
    with cluster(tools) as plane:
        fleet = DeepFleet(tools, plane.api, releases)
        servers = [psutil.Process(process.pid) for process in plane.processes.values()]
        ways = {
            "gitsync": lambda: tools.own_and_children(tools.gitsync, "sync", "--repo", fleet.repo.url),
            "bare helm": lambda: of_children(fleet.bare_loop),
            "helmfile": lambda: tools.own_and_children(*tools.helmfile_command(fleet.helmfile, "sync")),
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
    _, start = of_children(lambda: [tools.run(tools.helm, "version", GOGC="400") for _ in range(releases)])

    yield "| ms of CPU for each install | the tool itself | its helm runs | API server and etcd | in all |"
    yield "| --- | --- | --- | --- | --- |"
    for name, found in samples.items():
        parts = [1000 * median(column) / releases for column in zip(*found, strict=True)]
        yield f"| {name} | " + " | ".join(f"{part:.0f}" for part in (*parts, sum(parts))) + " |"
    yield f"| `helm version`, for scale | | {1000 * start / releases:.0f} | | |"
