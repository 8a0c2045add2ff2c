"""Prometheus metrics. Labels are bounded by the fleet's clusters, sources and profiles; never by its releases."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from itertools import product
from operator import itemgetter
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily

from gitsync.engine.engine import Engine
from gitsync.engine.events import Event, HelmRan, StepTaken
from gitsync.model.cluster_state import ClusterState
from gitsync.model.codes import Code, Result
from gitsync.model.control import ControlKind
from gitsync.model.snapshot import SourceKind
from gitsync.objects.health import HealthState
from gitsync.status.overview import Overview
from gitsync.status.rows import State, StatusRow, rollouts

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


class Metrics:
    def __init__(self, engine: Callable[[], Engine], overview: Overview) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._engine = engine
        self._overview = overview
        self._counted: tuple[object, list[GaugeMetricFamily]] = None, []  # replaced whole, by any thread
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        self._steps = Counter("gitsync_steps", "Steps taken.", ["action", "result"], registry=registry)
        self._helm = Histogram(
            "gitsync_helm_duration_seconds", "Runs of helm.", ["command", "result"], buckets=_SECONDS, registry=registry
        )
        self._applied = Histogram(
            "gitsync_push_to_applied_seconds",
            "From the fetch that saw a change to the end of its step.",
            buckets=_SECONDS,
            registry=registry,
        )

    def count(self, event: Event) -> None:
        """The engine's sink."""
        if isinstance(event, HelmRan):
            self._helm.labels(event.command, Result.DONE if event.succeeded else Result.FAILED).observe(event.seconds)
        elif isinstance(event, StepTaken):
            if event.since_push is not None:
                self._applied.observe(event.since_push)
            self._steps.labels(event.step.action, event.result).inc()

    def collect(self) -> Iterable[GaugeMetricFamily]:
        engine, now = self._engine(), time.time()
        view, queue = self._overview.view(at_once=True), engine.scheduler.queue
        rows, snapshot = (view.rows, view.snapshot) if view else ([], None)
        shard = {name: engine.clusters.state(name) for name in sorted(engine.shard)}
        sources = snapshot.sources if snapshot else {}
        profiles = snapshot.profiles if snapshot else {}
        under_way = rollouts(rows)
        staged = {name: [r for r in under_way if r["profile"] == name] for name in profiles if profiles[name].rollout}

        yield from self._counts(rows, list(shard))
        yield _gauge("queue_depth", "Releases waiting for a worker.", "", {(): len(queue)})
        backlog = engine.companion.backlog if engine.companion else 0
        yield _gauge("journal_backlog", "Entries that the journal has yet to take.", "", {(): backlog})
        yield _gauge("workers_busy", "Workers at work.", "", {(): queue.workers_busy})
        yield _gauge(
            "fleet_errors", "Errors in the fleet's files and sources.", "", {(): len(engine.publisher.problems)}
        )
        yield _gauge(
            "cluster_up",
            "1 if the cluster can be seen.",
            "cluster",
            {(name,): not state.trouble for name, state in shard.items() if not _is_not_due(state)},
        )
        held = {(name,): bool(state.access.writing_since) for name, state in shard.items()}
        yield _gauge("lease_held", "1 if this replica writes to the cluster.", "cluster", held)
        stopped = {
            (name, kind): min((control.at for control in state.controls if control.kind is kind), default=0)
            for name, state in shard.items()
            for kind in (ControlKind.PAUSE, ControlKind.ROLLBACK)
        }
        yield _gauge(
            "control_since_timestamp_seconds",
            "When the oldest pause or rollback was given; 0 if none.",
            "cluster kind",
            stopped,
        )
        ages = {
            (name,): now - state.fetched_at
            for name, state in sources.items()
            if state.fetched_at and state.kind is SourceKind.GIT
        }
        yield _gauge("mirror_age_seconds", "Since the last good fetch of a repository.", "repo", ages)
        waves = {(name,): min((r["wave"] for r in found), default=0) for name, found in staged.items()}
        yield _gauge("rollout_wave", "The earliest wave that is not done; 0 if all are.", "profile", waves)
        waiting = Tally((r["profile"], r["code"] or "applying") for r in under_way)
        yield _gauge("rollouts", "Releases being rolled out, by what they wait for.", "profile code", waiting)
        until = {
            (name,): min((datetime.fromisoformat(r["until"]).timestamp() for r in found if r["until"]), default=0)
            for name, found in staged.items()
        }
        yield _gauge(
            "rollout_until_timestamp_seconds", "When the next soak or back-off ends; 0 if none.", "profile", until
        )

    def _counts(self, rows: list[StatusRow], clusters: list[str]) -> list[GaugeMetricFamily]:
        """Counted again only when a row has changed."""
        basis, families = self._counted
        if basis != (rows, clusters):
            states, health = (Tally(map(itemgetter("cluster", by), rows)) for by in ("state", "health"))
            by_state = {pair: states[pair] for pair in product(clusters, State)}
            by_health = {pair: health[pair] for pair in product(clusters, HealthState)}
            families = [
                _gauge("releases", "Releases by state.", "cluster state", by_state),
                _gauge("release_health", "Releases by the health of their objects.", "cluster health", by_health),
            ]
            self._counted = (rows, clusters), families
        return families


def _is_not_due(state: ClusterState) -> bool:
    """Whether it is not meant to be up yet, or any more."""
    return bool(state.trouble and state.trouble.code in (Code.PROVISIONING, Code.CLUSTER_DELETING))


def _gauge(name: str, description: str, labels: str, samples: Mapping[Any, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"gitsync_{name}", description, labels=labels.split())
    for values, number in samples.items():
        family.add_metric(values, number)
    return family
