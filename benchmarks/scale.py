"""Many releases, many clusters and a large repository, with nothing to do. Each scenario yields its rows."""

import contextlib
import json
import time

from benchmarks.daemon import Daemon
from benchmarks.fleets import DeepFleet, cluster, new_repo, wide_fleet
from benchmarks.installed import installed
from benchmarks.rows import Row
from gitsync.kube.config import write_kubeconfig
from tests.support.gateway import gateway
from tests.support.repo import Repo

ADDONS = 40
THREE_MORE_OBJECTS = """{{- range list "ConfigMap" "Secret" "ServiceAccount" }}
---
{apiVersion: v1, kind: {{ . }}, metadata: {name: {{ $.Release.Name }}}}
{{- end }}
"""


def resync(tools, repeats):
    count, every = tools.size((200, 10), (2, 2))
    with cluster(tools, workloads=True) as plane, gateway(tools.folder, plane) as proxy:
        fleet = DeepFleet(tools, plane.api, count)
        fleet.repo.write("charts/web/templates/more.yaml", THREE_MORE_OBJECTS)
        fleet.repo.write("fleet.yaml", {"apiVersion": "gitsync.dev/v1", "name": "resync"})
        fleet.repo.push()
        fleet.sync()
        write_kubeconfig(tools.folder / "kubeconfig", {"bench": proxy.context})
        with contextlib.closing(Daemon(tools, fleet.repo, flags=[f"--resync={every}s"])) as daemon:
            daemon.until(lambda rows: len(rows) == count and all(row["health"] == "healthy" for row in rows))
            seen = len(proxy.requests)
            while len(starts := [n for n, r in enumerate(proxy.requests[seen:]) if _begins_a_resync(r)]) <= repeats:
                time.sleep(1)
    yield Row(
        f"a resync of {count} releases of 5 objects", (starts[-1] - starts[0]) / repeats, None, "", 100, unit="requests"
    )


def _begins_a_resync(request):
    return request.lists_all_records and "labelSelector=owner%3Dhelm&" in request.path


@contextlib.contextmanager
def stand_in_fleet(tools, clusters, canaries=0):
    """Any canaries have just got a change to every add-on, and the other clusters wait for their soak."""
    repo = wide_fleet(tools.folder / f"{canaries}-canaries", clusters, ADDONS)
    names = [f"c{number}" for number in range(clusters)]
    for path in (repo.work / "profiles").iterdir() if canaries else ():
        rollout = [{"selector": f"gitsync.dev/cluster in ({','.join(names[:canaries])})", "soak": "2h"}]
        path.write_text(json.dumps(json.loads(path.read_text()) | {"rollout": rollout}))
    repo.write("fleet.yaml", {"apiVersion": "gitsync.dev/v1", "name": "wide"})
    repo.push()
    behind = set(names[canaries:]) if canaries else ()
    with installed(tools, repo, behind), contextlib.closing(Daemon(tools, repo)) as daemon:
        yield daemon


def _until_all_is_seen(daemon, clusters, waiting):
    """The seconds from its start until every key had been looked at, and until every release's health was known.

    It asks seldom, since a status of rows that have all changed takes the daemon over a second.
    """

    def are_decided(rows):
        in_state = sum(row["code"] == "soak" for row in rows), sum(row["state"] == "synced" for row in rows)
        return in_state == (waiting, clusters * ADDONS - waiting)

    def are_healthy(rows):
        return all(row["health"] == "healthy" for row in rows)

    seconds, pause = [], clusters / 100
    time.sleep(6 * pause)
    for holds in (are_decided, are_healthy):
        daemon.until(holds, pause)
        seconds.append(time.monotonic() - daemon.started)
    return seconds


def many_clusters(tools, repeats):
    del tools.env["GITSYNC_WORKERS"]
    clusters = tools.size(1000, 3)
    for canaries in (0, tools.size(25, 1)):
        work = f"{clusters:,} clusters by {ADDONS}, {'in a soak' if canaries else 'in sync'}"
        with stand_in_fleet(tools, clusters, canaries) as daemon:
            decided, healthy = _until_all_is_seen(daemon, clusters, (clusters - canaries) * ADDONS if canaries else 0)
            share = daemon.idle_share(tools.size(65, 1))  # which holds one poll
            yield Row(f"{work}: memory", daemon.megabytes(), None, "", at_most=500, unit="MB")
            yield Row(f"{work}: processor", share, None, "", at_most=25, unit="% of a core")
            yield Row(f"{work}: the most threads", daemon.most_threads, None, "", at_most=99, unit="")
            yield Row(f"{work}: from the start until every key is looked at", decided, None, "", at_most=90)
            yield Row(f"{work}: until every object is read too", healthy, None, "")


def status(tools, repeats):
    clusters = tools.size(100, 2)
    with stand_in_fleet(tools, clusters) as daemon:
        _until_all_is_seen(daemon, clusters, 0)
        for path in ("/api/v1/status", "/metrics"):
            used = daemon.cpu_during(lambda path=path: [daemon.get(path) for _ in range(30 * repeats)])
            work = f"`{path}` at {clusters * ADDONS:,} releases"
            yield Row(work, 1000 * used / 30 / repeats, None, "", 30, unit="ms of CPU")


def many_tags(tools, repeats):
    files, count, interval = tools.size((50_000, 34, 5), (200, 2, 1))
    charts, repo, tags = Repo(tools.folder / "charts"), new_repo(tools.folder, "tags"), [f"v{n}" for n in range(count)]
    for number in range(files):
        charts.write(f"src/{number // 100}/{number}.txt", "the same")
    for tag in tags:
        charts.chart("charts/app", version=f"1.0.{tag[1:]}")
        charts.push()
        charts.git("push", "-q", charts.url, f"HEAD:refs/tags/{tag}")
    releases = [
        {"name": tag, "namespace": "default", "chart": {"git": charts.url, "ref": tag, "path": "charts/app"}}
        for tag in tags
    ]
    repo.write("clusters/bench.yaml", "{}")
    repo.push()
    with cluster(tools), contextlib.closing(Daemon(tools, repo, flags=[f"--interval={interval}s"])) as daemon:
        time.sleep(interval)
        empty = daemon.megabytes_with_children()
        repo.write("profiles/all.yaml", {"selector": {}, "releases": releases})
        repo.push()
        daemon.steps(count)
        polls = 2 * repeats
        used, work = (
            daemon.cpu_during(lambda: time.sleep(interval * polls)),
            f"charts at {count} tags of {files:,} files",
        )
        more = daemon.megabytes_with_children() - empty
        yield Row(f"{work}: memory above an empty daemon's", more, None, "", at_most=40, unit="MB")
        yield Row(f"{work}: an idle poll", used / polls, None, "", at_most=0.5, unit="s of CPU")
