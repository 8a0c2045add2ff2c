"""`sync`: runs the engine until all that it can bring about itself has happened."""

import signal
import sys
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import click

from gitsync.base import logs
from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.cli.common import output_flag, progress, settings_flags, show_live_flag, show_plan, verbose_flag
from gitsync.engine.engine import Engine
from gitsync.engine.events import Event, StepTaken
from gitsync.kube.config import Kubeconfig
from gitsync.model.codes import Code, Result
from gitsync.model.snapshot import Key
from gitsync.objects.health import HealthState
from gitsync.settings import Settings, load_settings
from gitsync.status.journal.keeper import keep_the_journal
from gitsync.status.plan import Entry, Plan

_BETWEEN_DRAWINGS = 0.2  # seconds
_MOST_SHOWN = 8  # releases


@click.command()
@show_live_flag
@output_flag
@verbose_flag
@settings_flags("log-format")
def sync(config: str | None, show_live: bool, output: str, verbose: bool, **flags: Any) -> None:
    """Converge once and exit."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        settings = load_settings(config, flags)
        logs.configure(settings.log_format)
        with progress() as show_progress:
            is_for_a_person = output == "text" and settings.log_format == "text"
            result = sync_once(settings, show_progress, show_live=show_live, has_a_summary=is_for_a_person)
    except UsageError:
        raise
    except GitsyncError as error:
        result = Plan(None, errors=problems_of(error), applied=True)
    show_plan(result, output, verbose)
    sys.exit(result.exit_code())


def sync_once(
    settings: Settings,
    progress: Callable[[str], None],
    only: Collection[Key] | None = None,
    *,
    show_live: bool = False,
    has_a_summary: bool = False,
) -> Plan:
    taken: list[StepTaken] = []

    def collect(event: Event) -> None:
        if isinstance(event, StepTaken):
            taken.append(event)

    how: dict[str, Any] = {"only": only, "show_live": show_live, "has_a_summary": has_a_summary}
    engine = Engine(settings, Kubeconfig(settings.kubeconfig), [collect], once=True, **how)
    _ = settings.repository  # say now if it is missing
    engine.helm.require_supported(settings.cache_dir)
    keep_the_journal(engine)
    engine.start()
    try:
        _wait_until_quiet(engine, progress)
        seen = 0
        while seen != engine.results.steps_done:  # a step may have made what no watch covers, such as a Secret
            seen = engine.results.steps_done
            engine.scheduler.look_again(engine.results.remaining())
            _wait_until_quiet(engine, progress)
    except KeyboardInterrupt:
        progress(f"stopping; running helm gets {settings.grace_period:g}s")
        raise
    finally:
        engine.stop(settings.grace_period)
    return _outcome(engine, taken)


def _wait_until_quiet(engine: Engine, progress: Callable[[str], None]) -> None:
    """Redraws the progress until nothing is under way."""
    pause, next_drawing = 0.002, 0.0
    while not engine.quiet():
        if time.monotonic() >= next_drawing:
            progress("\n".join(_under_way(engine)) if engine.publisher.snapshot else "fetching")
            next_drawing = time.monotonic() + _BETWEEN_DRAWINGS
        time.sleep(pause := min(pause * 1.1, 0.05))


def _under_way(engine: Engine) -> Iterator[str]:
    """The counts, and then a line for each release that is being applied or waited for, the troubled ones first."""
    results, applying = engine.results, set(engine.clusters.busy)
    waiting = {key for key, steps in results.remaining().items() if steps[0].code is Code.NOT_READY} - applying
    queued = len(engine.scheduler.queue)
    yield f"{results.steps_done} done, {len(applying)} being applied, {len(waiting)} not ready, {queued} queued"
    health = {key: found for key in applying | waiting if (found := results.health(key)) and found.unready}
    keys = sorted(
        applying | waiting, key=lambda key: (key not in health or health[key].state is not HealthState.UNHEALTHY, key)
    )
    for key in keys[:_MOST_SHOWN]:
        yield f"  {key}: {health[key].reason if key in health else 'being applied'}"
    if len(keys) > _MOST_SHOWN:
        yield f"  and {len(keys) - _MOST_SHOWN} more"


def _outcome(engine: Engine, taken: list[StepTaken]) -> Plan:
    snapshot, problems = engine.publisher.snapshot, engine.publisher.problems
    if snapshot is None:
        return Plan(None, errors=list(problems), applied=True)
    failed = {event.step.key for event in taken if event.error}
    entries = [
        Entry(event.step, event.changes, result=event.result, error=event.error, has_evidence=event.has_evidence)
        for event in taken
    ]
    entries += [
        Entry(step, result=Result.SKIPPED)
        for key, steps in engine.results.remaining().items()
        for step in steps
        if not (key in failed and step.code in (Code.FAILED, Code.BACKOFF))
    ]
    errors = [*problems, *engine.clusters.problems(snapshot)]
    errors += [
        snapshot.problem_of_release(e.step.key, e.step.profile, f"{e.step.key}: {e.error}") for e in taken if e.error
    ]
    wanted = {key for name in engine.shard if not snapshot.clusters[name].deleting for key in snapshot.keys(name)}
    return Plan(snapshot, entries, errors, unchanged=len(wanted - {e.step.key for e in entries}), applied=True)
