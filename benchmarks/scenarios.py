"""Installs, pushes, snapshots and plans, with no waiting for pods. Each scenario yields its rows."""

import contextlib
import gc
import json
import sys
import time
import tracemalloc
from functools import partial
from statistics import median

from benchmarks.daemon import Daemon
from benchmarks.fleets import DeepFleet, cluster, timed, wide_fleet, write_helmfile
from benchmarks.rows import Row
from gitsync.model.snapshot import changed_keys
from gitsync.release.helm import Helm
from gitsync.settings import load_settings
from gitsync.sources.sources import Sources


def _median_times(fleet, ways, repeats):
    """Of installing all its releases. The ways take turns."""
    times = [[] for _ in ways]
    for _ in range(repeats):
        for way, taken in zip(ways, times, strict=True):
            fleet.clear()
            taken.append(timed(way))
            fleet.check_installed()
    return map(median, times)


def podinfo(tools, repeats):
    count = tools.size(200, 4)
    with cluster(tools) as plane:
        fleet = DeepFleet(tools, plane.api, count, tools.podinfo)
        bare = partial(fleet.bare_loop, verb=("install", "--server-side=true"))
        theirs, ours = _median_times(fleet, (bare, fleet.sync), repeats)
    yield Row(f"install podinfo {count} times", ours, theirs, "bare `helm install`", at_most=1.35)


def install(tools, repeats):
    count = tools.size(200, 4)
    with cluster(tools) as plane:
        fleet = DeepFleet(tools, plane.api, count)
        ways = (lambda: tools.helmfile(fleet.helmfile, "sync"), fleet.bare_loop, fleet.sync)
        helmfile, bare, ours = _median_times(fleet, ways, repeats)
        yield Row(f"install {count} releases", ours, helmfile, "`helmfile sync`")
        yield Row(f"install {count} releases", ours, bare, "bare helm", at_most=1.1)

        only_a_version = tools.folder / "helm"  # so that any other run of helm would fail the sync
        only_a_version.write_text('#!/bin/sh\n[ "$1" = version ] && echo v4.2.0\n')
        only_a_version.chmod(0o755)
        tools.env["GITSYNC_HELM"] = str(only_a_version)
        assert fleet.sync()["unchanged"] == count
        ours = median(timed(fleet.sync) for _ in range(3 * repeats))
        tools.env["GITSYNC_HELM"] = str(tools.helm)
        theirs = median(timed(lambda: tools.helmfile(fleet.helmfile, "template")) for _ in range(repeats))
        yield Row(f"`sync` of {count} unchanged, no helm run", ours, theirs, "`helmfile template`", times_as_fast=12)


def daemon(tools, repeats):
    few, many, pushes, more = tools.size((100, 1000, 60, 200), (2, 4, 2, 2))
    with cluster(tools) as plane:
        small, installs = DeepFleet(tools, plane.api, few), []
        for last in range(repeats)[::-1]:
            with contextlib.closing(Daemon(tools, small.repo, small.releases[:20])) as running:
                running.steps(1)  # start-up is left out of both sizes
                installs.append(timed(lambda: running.steps(few - 1)) / (few - 1))
                small_push = None if last else median(running.push() for _ in range(pushes))
            small.clear()

        large = DeepFleet(tools, plane.api, many)
        with contextlib.closing(Daemon(tools, large.repo, large.releases[:20])) as running:
            running.steps(1)
            each = timed(lambda: running.steps(many - 1)) / (many - 1)
            large.check_installed()
            push = median(running.push() for _ in range(pushes))
            before = running.footprint()
            for _ in range(more):
                running.push()
            time.sleep(tools.size(15, 0))  # it is not idle before it has read the health of what it changed, after 10 s
            after, idle = running.footprint(), running.idle_share(tools.size(65, 1))  # which holds one poll
        spares = large.releases[-20:]
        bare = median(timed(lambda r=r: tools.bare_helm(*r, large.values("r0"))) for r in spares * 3)

    yield Row(f"push to applied, 1 of {many:,}", push, bare, "one bare `helm upgrade`", at_most=2)
    yield Row(f"push to applied, 1 of {many:,}", push, small_push, f"the same with {few}", at_most=1.5)
    yield Row(f"install {many:,}, for each release", each, median(installs), f"the same with {few}", at_most=1.2)
    yield Row(f"daemon's memory with {many:,}", after["memory"][0], None, "", at_most=150, unit="MB")
    for name, (amount, unit) in after.items():
        yield Row(f"{name} after {more} more pushes", amount, before[name][0], "before them", at_most=1.05, unit=unit)
    yield Row(f"idle daemon with {many:,}", idle, None, "", at_most=1, unit="% of a core")


def snapshots(tools, repeats):
    def first_load(repo, measure):
        """From a fetched mirror."""
        settings = load_settings(None, {"repo": repo.url, "cache_dir": tools.folder / "snapshots"})
        with contextlib.closing(Sources(settings, Helm("false").run)) as sources:
            sources.repository(repo.url)
            sources.changed.wait()
            gc.collect()
            return measure(sources.load)

    def peak_megabytes(load):
        tracemalloc.start()
        load()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 2**20

    few, many = tools.size((50, 500), (2, 20))
    small, large = (wide_fleet(tools.folder, clusters, 40) for clusters in (few, many))
    times = [median(first_load(repo, timed) for _ in range(repeats + 2)) for repo in (small, large)]
    memory = [first_load(repo, peak_megabytes) for repo in (small, large)]

    edits = {
        "values/a1.yaml": (many, lambda n: f"replicas: {n + 2}"),
        "clusters/c1.yaml": (40, lambda n: f"labels: {{env: prod}}\nvars: {{domain: n{n}}}"),
        "profiles/a2.yaml": (
            many,
            lambda n: json.loads((large.work / "profiles/a2.yaml").read_text()) | {"priority": n + 1},
        ),
    }
    settings = load_settings(None, {"repo": large.url, "cache_dir": tools.folder / "snapshots"})
    pushes = {path: [] for path in edits}
    with contextlib.closing(Sources(settings, Helm("false").run)) as sources:
        old = sources.load_when_fetched()
        for number in range(repeats + 2):
            for path, (affected, content) in edits.items():
                large.write(path, content(number))
                large.push()
                sources.refresh_repositories()
                sources.changed.wait()
                began = time.perf_counter()
                new = sources.load()
                assert len(changed_keys(old, new)) == affected
                pushes[path].append(time.perf_counter() - began)
                old = new
    worst = max(map(median, pushes.values()))
    yield Row(
        f"{many} by 40: a one-file push (the dearest of three kinds)", worst, times[1], "the first load", at_most=0.1
    )
    yield Row(f"{many} by 40: first load", times[1], times[0], f"{few} by 40", at_most=12)
    yield Row(f"{many} by 40: its peak memory", memory[1], memory[0], f"{few} by 40", at_most=12, unit="MB")


def plan(tools, repeats):
    clusters, addons = tools.size((50, 30), (2, 2))
    repo = wide_fleet(tools.folder, clusters, addons)
    repo.write("values/a1.yaml", "replicas: 2\nimage: example/web:1.0\n")
    command = (tools.gitsync, "plan", repo.work, "--base", "HEAD", "-o", "json")
    assert len(json.loads(tools.run(*command))["steps"]) == clusters
    ours = median(timed(lambda: tools.run(*command)) for _ in range(repeats))
    releases = [
        {"name": f"a{a}", "namespace": f"a{a}", "kubeContext": f"c{c}"}
        | {"values": [str(repo.work / f"values/a{a}.yaml"), {"host": f"web.c{c}.example.com"}]}
        for c in range(clusters)
        for a in range(addons)
    ]
    file = write_helmfile(tools.folder / "helmfile-wide.yaml", releases)
    theirs = timed(lambda: tools.helmfile(file, "template"))  # once: it takes a minute
    yield Row(
        f"`plan --base`, 1 add-on of {addons} on {clusters} clusters",
        ours,
        theirs,
        "`helmfile template`",
        times_as_fast=5,
    )


def startup(tools, repeats):
    ours, bare = (
        median(timed(lambda command=command: tools.run(*command)) for _ in range(10 * repeats))
        for command in ((tools.gitsync, "--help"), (sys.executable, "-c", "pass"))
    )
    yield Row("`gitsync --help`", ours, bare, "`python -c pass`", at_most=10)
