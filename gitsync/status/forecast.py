"""From the planner's answers to a plan, whatever the releases are compared with."""

import contextlib
from collections.abc import Callable, Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from gitsync import planner
from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.logs import describe
from gitsync.base.text import listing
from gitsync.engine.observer import Gatherer, Observer
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Ref
from gitsync.model.snapshot import Snapshot, wave_of
from gitsync.objects import diff
from gitsync.rules import certainty, gates, objections
from gitsync.rules.approval_yaml import approval_text
from gitsync.rules.facts import Trial
from gitsync.rules.needs import Missing, Render
from gitsync.rules.outcome import MOST_STEPS, after
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step
from gitsync.status import interplay
from gitsync.status.interplay import Planned
from gitsync.status.plan import Entry, Plan

ShowProgress = Callable[[str], None]


class StepReader(Gatherer, Protocol):
    """A gatherer that can also say what a step would do."""

    def changes_planned(self, s: Situation, step: Step) -> list[diff.Change]: ...

    def other_writes(self, s: Situation, step: Step) -> Trial:
        """What the server says of the writes that the planner has not asked about."""

    def cluster_dependent(self, s: Situation) -> set[Ref]:
        """The objects of the wanted release that depend on `lookup`."""

    def drift_warning(self, s: Situation) -> Problem | None: ...


@dataclass
class KeyForecast:
    s: Situation  # as it is now, with the facts that its first step needed
    steps: list[Step] = field(default_factory=list)
    planned: list[Planned] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    drift: Problem | None = None

    def add(self, step: Step, planned: Planned | None = None) -> None:
        self.steps.append(step)
        self.planned.append(planned or Planned(Entry(step)))

    def warn(self, step: Step, message: str) -> None:
        self.warnings.append(self.s.snapshot.problem_of_release(step.key, step.profile, f"{step.key} {message}"))


@dataclass(frozen=True)
class Forecaster:
    """With `whole_way` it follows each key through all of its steps, and renders them. Otherwise it names the first."""

    observer: Observer
    reader_for: Callable[[Situation], StepReader]
    whole_way: bool

    def look_at(self, situations: Iterable[Situation], workers: int, progress: ShowProgress) -> list[KeyForecast]:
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
        forecast.drift = reader.drift_warning(s) if reader else None
        for _ in range(MOST_STEPS):
            if not (step and reader and self.whole_way):
                return forecast.add(step) if step else None
            step = self._add(forecast, s, step, reader)
            if not step.acts:
                break
            s, step = self.observer.ask(planner.plan, self.observer.ask(partial(after, step=step), s)[1], reader)
        return None

    def _add(self, forecast: KeyForecast, s: Situation, step: Step, reader: StepReader) -> Step:
        """Adds a step to the plan, and returns it as it is once all its writes have been tried."""
        becomes, is_first, trial = step.then or step, not forecast.steps, Trial()
        changes = _changes(forecast, s, step, reader)
        if becomes.acts and is_first and not certainty.waits_for_its_cluster(step):
            trial = reader.other_writes(s, becomes)
        if step.acts or (step.action is Action.WAIT and step.then):
            _, checked = self.observer.ask(lambda s: objections.check(s, becomes, trial), s, reader)
            step = replace(step, then=checked) if step.then and checked.acts else checked
        entry = replace(_entry(s, step), changes=changes)
        if becomes.acts:
            entry = replace(entry, doubts=certainty.doubts(s, step, trial, is_first=is_first))
        preview = s.known(Render(s.key))
        if preview and s.wanted and becomes.action in (Action.INSTALL, Action.UPGRADE):
            before_it, looked_up = gates.all_pending_dependencies(s), reader.cluster_dependent(s)
            takes, under_quota = s.options.take_ownership, preview.trial.under_quota
            forecast.add(step, Planned(entry, before_it, takes, looked_up, under_quota, preview.objects))
        else:
            forecast.add(step, Planned(entry))
        return step


def _changes(forecast: KeyForecast, s: Situation, step: Step, reader: StepReader) -> list[diff.Change]:
    becomes = step.then or step
    try:
        changes = reader.changes_planned(s, becomes)
    except GitsyncError as error:
        if step.code is not Code.DEPENDENCY:
            raise
        forecast.warn(step, f"cannot be rendered before its dependencies are there: {error}")
        return []
    edits = {change.ref: [field.path for field in change.fields if field.reset] for change in changes}
    edited = listing(f"{ref} ({listing(paths, 3)})" for ref, paths in edits.items() if paths)
    if edited and becomes.action is Action.UPGRADE and s.options.drift != "ignore":
        forecast.warn(step, f"has drifted: {edited}; the upgrade may overwrite that too")
    return changes


def _entry(s: Situation, step: Step) -> Entry:
    """The plan's line for a step. One that is only delayed shows as the action that it will become."""
    becomes, rollout = step.then or step, gates.rollout_of(s)
    staged = rollout and becomes.action in (Action.INSTALL, Action.UPGRADE, Action.UNINSTALL)
    wave = wave_of(rollout, s.cluster) + 1 if staged else None
    if step.action is Action.WAIT and step.then:
        return Entry(becomes.woken(step.wake), after=step.reason, wave=wave)
    return Entry(step, wave=wave)


def idle_profiles(snapshot: Snapshot) -> list[Problem]:
    return [
        snapshot.problem_of_profile(
            name,
            f'the profile "{name}" matches no cluster, so its charts and values were not checked; check its selector',
        )
        for name, profile in snapshot.profiles.items()
        if profile.releases and not snapshot.members[name]
    ]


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
                found.append(
                    snapshot.problem_of_profile(name, f"{what}, so it guards no later one; check its selector")
                )
            for release in (place[1:] for place in snapshot.narrowed if place[0] == name and waves[number]):
                own = snapshot.waves(profile.rollout, name, (release[0], release[1]))
                if not own[number] and any(own[number:]):
                    what = f"the selector of {'/'.join(release)} leaves out all of wave {number + 1} ({wave.selector})"
                    found.append(Problem(*snapshot.places[name, *release], f"{what}, so that guards no later one"))
    return found


def to_plan(snapshot: Snapshot, forecasts: list[KeyForecast], errors: Iterable[Problem] = (), *, whole: bool) -> Plan:
    """Gathers the forecasts. `whole` says that every cluster was seen, so an unused approval is of no use."""
    entries = list(interplay.together([planned for forecast in forecasts for planned in forecast.planned]))
    warnings = [warning for forecast in forecasts for warning in (*forecast.warnings, forecast.drift) if warning]
    warnings += idle_profiles(snapshot)
    warnings += empty_waves(snapshot, {entry.step.profile for entry in entries if entry.wave})
    if whole and not (
        snapshot.problems or snapshot.unread_tenants or any(entry.step.action is Action.ERROR for entry in entries)
    ):
        steps = [step for forecast in forecasts for step in forecast.steps]
        used = {approval for step in steps for approval in (step.then or step).approved_by}
        warnings += [
            Problem("fleet.yaml", None, f"allowDelete: {approval_text(approval)} approves nothing; remove it")
            for approval in snapshot.fleet.allow_delete
            if approval not in used
        ]
    unchanged = sum(not forecast.steps and forecast.s.wanted is not None for forecast in forecasts)
    return Plan(snapshot, entries, [*snapshot.problems, *errors], warnings, unchanged)
