"""From the planner's answers to a plan, whatever the releases are compared with."""

import contextlib
from collections.abc import Callable, Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from gitsync import planner
from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.faults import describe
from gitsync.fleet.snapshot import Snapshot, wave_of
from gitsync.objects import diff
from gitsync.observe.observer import Gatherer, Observer
from gitsync.report.plan import Entry, Plan
from gitsync.rules import gates
from gitsync.rules.codes import Action, Code
from gitsync.rules.needs import Missing
from gitsync.rules.outcome import MOST_STEPS, after
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step, approval_text

Progress = Callable[[str], None]


class ChangeReader(Gatherer, Protocol):
    """A gatherer that can also say what a step would change."""

    def changes_planned(self, s: Situation, step: Step) -> list[diff.Change]: ...

    def drift_warning(self, s: Situation) -> Problem | None: ...


@dataclass
class KeyForecast:
    s: Situation  # as it is now, with the facts that its first step needed
    steps: list[Step] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    drift: Problem | None = None

    def add(self, step: Step, entry: Entry | None = None) -> None:
        self.steps.append(step)
        self.entries.append(entry or Entry(step))


@dataclass(frozen=True)
class Forecaster:
    """With `whole_way` it follows each key through all of its steps, and renders them. Otherwise it names the first."""

    observer: Observer
    reader_for: Callable[[Situation], ChangeReader]
    whole_way: bool

    def look_at(self, situations: Iterable[Situation], workers: int, progress: Progress) -> list[KeyForecast]:
        """Keys that plainly need nothing are only counted; the others are looked at in parallel."""
        forecasts, open_ones = [], []
        for s in situations:
            with contextlib.suppress(Missing):
                if planner.plan(s) is None and len(s.claims) < 2:
                    forecasts.append(KeyForecast(s))
                    continue
            open_ones.append(s)
        pool = ThreadPoolExecutor(workers)
        try:
            for number, forecast in enumerate(pool.map(self._forecast, open_ones), 1):
                progress(f"looked at {number} of {len(open_ones)} releases")
                forecasts.append(forecast)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return forecasts

    def _forecast(self, s: Situation) -> KeyForecast:
        forecast = KeyForecast(self.observer.with_input(s))
        try:
            self._follow(forecast)
        except Exception as error:
            forecast.add(s.step(Action.ERROR, Code.FAILED, describe(error)))
        for rival in planner.rivals(forecast.s):
            forecast.add(rival)
        return forecast

    def _follow(self, forecast: KeyForecast) -> None:
        """Takes the steps in thought, as `sync` would take them, until one does nothing."""
        reader = None if forecast.s.trouble else self.reader_for(forecast.s)
        forecast.s, step = self.observer.ask(planner.plan, forecast.s, reader)
        s = forecast.s
        for _ in range(MOST_STEPS):
            if step:
                forecast.add(step, _entry(s, step, reader, forecast) if reader and self.whole_way else None)
            forecast.drift = reader.drift_warning(s) if reader else None
            if not (step and step.acts and self.whole_way):
                return
            s, step = self.observer.ask(planner.plan, self.observer.ask(partial(after, step=step), s)[1], reader)
            if not step:
                return


def _entry(s: Situation, step: Step, reader: ChangeReader, forecast: KeyForecast) -> Entry:
    """The plan's line for a step. One that is only delayed shows as the action that it will become."""
    becomes = step.then or step
    delayed = step.action is Action.WAIT and step.then is not None
    rollout = gates.rollout_of(s)
    staged = rollout and becomes.action in (Action.INSTALL, Action.UPGRADE, Action.UNINSTALL)
    try:
        changes = reader.changes_planned(s, becomes)
    except GitsyncError as error:
        if step.code is not Code.DEPENDENCY:
            raise
        changes = []
        message = f"{s.key} cannot be rendered before its dependencies are there: {error}"
        forecast.warnings.append(s.snapshot.place(s.key, step.profile, message))
    wave = wave_of(rollout, s.cluster) + 1 if staged else None
    if delayed:
        return Entry(becomes.woken(step.wake), changes, step.reason, wave)
    return Entry(step, changes, wave=wave)


def empty_waves(snapshot: Snapshot, profiles: Container[str | None]) -> list[Problem]:
    """Warns of waves with no cluster. A misspelt selector would send a change on with no canary before it."""
    found = []
    for name, profile in snapshot.profiles.items():
        if name not in profiles or not profile.releases:
            continue
        waves = snapshot.waves(profile.rollout, name)
        for number, wave in enumerate(profile.rollout):
            if not waves[number] and any(waves[number:]):
                what = f'wave {number + 1} ({wave.selector}) of the profile "{name}" has no cluster'
                found.append(snapshot.place_of_profile(name, f"{what}, so it guards no later one; check its selector"))
            for release in (place[1:] for place in snapshot.narrowed if place[0] == name and waves[number]):
                own = snapshot.waves(profile.rollout, name, (release[0], release[1]))
                if not own[number] and any(own[number:]):
                    what = f"the selector of {'/'.join(release)} leaves out all of wave {number + 1} ({wave.selector})"
                    found.append(Problem(*snapshot.places[name, *release], f"{what}, so that guards no later one"))
    return found


def to_plan(snapshot: Snapshot, forecasts: list[KeyForecast], errors: Iterable[Problem] = (), *, whole: bool) -> Plan:
    """Gathers the forecasts. `whole` says that every cluster was seen, so an unused approval is of no use."""
    entries = [entry for forecast in forecasts for entry in forecast.entries]
    warnings = [warning for forecast in forecasts for warning in (*forecast.warnings, forecast.drift) if warning]
    warnings += empty_waves(snapshot, {entry.step.profile for entry in entries if entry.wave})
    if whole and not (snapshot.problems or any(entry.step.action is Action.ERROR for entry in entries)):
        steps = [step for forecast in forecasts for step in forecast.steps]
        used = {approval for step in steps for approval in (step.then or step).approved_by}
        warnings += [
            Problem("fleet.yaml", None, f"allowDelete: {approval_text(approval)} approves nothing; remove it")
            for approval in snapshot.fleet.allow_delete
            if approval not in used
        ]
    unchanged = sum(not forecast.entries and forecast.s.wanted is not None for forecast in forecasts)
    return Plan(snapshot, entries, [*snapshot.problems, *errors], warnings, unchanged)
