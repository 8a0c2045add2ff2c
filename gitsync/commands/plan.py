"""`plan` and `status` against the clusters. Nothing is written, and read-only access is enough."""

import time
from collections.abc import Callable
from dataclasses import replace

from gitsync.base.errors import Problem
from gitsync.commands.forecast import Outlook, Progress, look_at, to_plan
from gitsync.engine.clusters import Clusters, View
from gitsync.fleet.snapshot import Key, Snapshot
from gitsync.kube.config import Kubeconfig
from gitsync.observe.inspector import Inspector
from gitsync.observe.renderer import Renderer
from gitsync.report import status
from gitsync.report.plan import Json, Plan, cluster_problems
from gitsync.rules.situation import Access, Situation
from gitsync.settings import Settings


def plan_against_clusters(
    settings: Settings, snapshot: Snapshot, renderer: Renderer, progress: Progress, *, drift: bool
) -> Plan:
    modes = frozenset({"correct", "warn"} if drift else {"correct"})
    outlooks, errors, whole = _survey(settings, snapshot, renderer, progress, modes, lambda _: True, render=True)
    return to_plan(snapshot, outlooks, errors, whole=whole)


def status_of(
    settings: Settings,
    snapshot: Snapshot,
    renderer: Renderer,
    progress: Progress,
    include: Callable[[Key], bool],
    *,
    drift: bool,
) -> Json:
    modes = frozenset({"correct", "warn"} if drift else ())
    outlooks, errors, _ = _survey(settings, snapshot, renderer, progress, modes, include, render=False)
    rows = (status.row(outlook.s, outlook.steps, outlook.drift) for outlook in outlooks)
    return status.document(snapshot, rows, [*snapshot.problems, *errors])


def _survey(
    settings: Settings,
    snapshot: Snapshot,
    renderer: Renderer,
    progress: Progress,
    drift: frozenset[str],
    include: Callable[[Key], bool],
    *,
    render: bool,
) -> tuple[list[Outlook], list[Problem], bool]:
    clusters = Clusters(settings.clusters, live=False)
    clusters.update(snapshot, Kubeconfig(settings.kubeconfig))
    view = View(clusters, snapshot)

    def inspector(s: Situation) -> Inspector:
        link = clusters.link(s.key.cluster)
        assert link
        return Inspector(link.connection, renderer)

    try:
        for name in sorted(clusters.shard):
            progress(f"reading {name}")
            clusters.link(name)
        situations = []
        for name in sorted(clusters.shard):
            link = clusters.link(name)
            access = replace(link.access if link else Access(), forecast=True)
            situations += [
                Situation(key, snapshot, view.observed(key), view, time.time(), access, settings.pending_timeout, drift)
                for key in filter(include, clusters.keys(snapshot, name))
            ]
        outlooks = look_at(situations, inspector, settings.workers, progress, render=render)
        troubles = {name: clusters.trouble(name) for name in clusters.shard if include(Key(name, "", ""))}
        whole = len(troubles) == len(snapshot.clusters) and not any(troubles.values())
        return outlooks, cluster_problems(snapshot, troubles), whole
    finally:
        clusters.close()
