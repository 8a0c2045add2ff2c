"""Follows each key through the planner's steps without taking them, for `plan` and `status`. It decides nothing."""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from gitsync import planner
from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.logs import describe
from gitsync.base.text import listing
from gitsync.engine.inspector import Inspector
from gitsync.engine.observer import Observer
from gitsync.model.approval_yaml import approval_text
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Json
from gitsync.model.snapshot import ReleaseId, Snapshot, wave_of
from gitsync.objects import diff
from gitsync.release.reader import Reader
from gitsync.rules import candidates, rollout, stages
from gitsync.rules.after_a_step import MOST_STEPS, after
from gitsync.rules.candidates import NO_OUTLOOK, Outlook
from gitsync.rules.facts import Health
from gitsync.rules.findings import Finding, Severity
from gitsync.rules.joint_effects import Planned
from gitsync.rules.needs import Missing
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step
from gitsync.status import progression
from gitsync.status.doubts import about_rollouts, idle_profiles
from gitsync.status.plan import Entry, Plan
from gitsync.status.rows import LastLook

ShowProgress = Callable[[str], None]
Describe: TypeAlias = Callable[[Situation, Step], list[diff.ObjectDiff]]


@dataclass
class KeyForecast:
    s: Situation  # as it is now, with the facts that its first step needed
    planned: list[tuple[Planned, list[diff.ObjectDiff]]] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    drift: Problem | None = None
    outlook: Outlook = NO_OUTLOOK

    @property
    def steps(self) -> list[Step]:
        return [planned.step for planned, _ in self.planned]

    def as_a_look(self, health: Health | None, now: float) -> LastLook:
        return LastLook(self.steps, self.drift, health, now, outlook=self.outlook)

    def add(self, s: Situation, step: Step, diffs: Iterable[diff.ObjectDiff] = ()) -> None:
        self.planned.append((Planned(s, step), list(diffs)))

    def warn(self, step: Step, message: str) -> None:
        self.warnings.append(self.s.snapshot.problem_of_release(step.key, step.profile, f"{step.key} {message}"))


@dataclass(frozen=True)
class Forecaster:
    """With `whole_way` it follows each key through all of its steps, and renders them. Otherwise it names the first."""

    observer: Observer
    look_for: Callable[[Situation], tuple[Inspector[Reader], Describe]]
    whole_way: bool

    def look_at(self, situations: Iterable[Situation], workers: int, progress: ShowProgress) -> list[KeyForecast]:
        """Keys that plainly need nothing are only counted; the others are looked at in parallel."""
        forecasts, open_ones = [], []
        for s in situations:
            with contextlib.suppress(Missing):
                if planner.plan(s) is None and len(s.desired.claims) < 2 and not s.controls.given:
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
            forecast.add(s, s.blocked(Finding.error(Code.FAILED, describe(error))))
        for rival in planner.rivals(forecast.s):
            forecast.add(forecast.s, rival)
        return forecast

    def _follow(self, forecast: KeyForecast) -> None:
        """After an older candidate, a plan goes on to the newest commit, which is what people have come to see."""
        s, step = self._take_steps(forecast, self.observer.with_its_candidate(forecast.s))
        forecast.s, forecast.outlook = self.observer.ask(candidates.outlook, s) if step else (s, NO_OUTLOOK)
        if s.following and s.wanted and self.whole_way:
            newest = replace(s, following=None, facts={})  # against what runs now, since the older one is only foreseen
            if newest.wanted and newest.wanted.input != s.wanted.input:
                self._take_steps(forecast, self.observer.with_input(newest))

    def _take_steps(self, forecast: KeyForecast, s: Situation) -> tuple[Situation, Step | None]:
        """Takes the steps in thought, as `sync` would take them, until one does nothing. Returns the first."""
        inspector, describe_step = self.look_for(s) if s.observed.can_be_read else (None, None)
        s, step = first = self.observer.ask(planner.plan, s, inspector)
        forecast.drift = forecast.drift or (inspector.drift_warning(s) if inspector else None)
        while step and len(forecast.planned) < MOST_STEPS:
            forecast.add(s, step, _diffs(forecast, s, step, describe_step) if describe_step and self.whole_way else ())
            if not (step.acts and self.whole_way):
                break
            _, s = self.observer.ask(partial(after, step=step), s)
            if s.following and not self.observer.with_its_candidate(s).following:
                break  # that step has ended the older candidate's turn
            s, step = self.observer.ask(planner.plan, s, inspector)
        return first


def _diffs(forecast: KeyForecast, s: Situation, step: Step, describe_step: Describe) -> list[diff.ObjectDiff]:
    becomes = step.then or step
    try:
        changes = describe_step(s, becomes)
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


def _entry(s: Situation, step: Step, diffs: list[diff.ObjectDiff]) -> Entry:
    """The plan's line for a step. One that is only delayed shows as the action that it will become."""
    becomes, waves = step.then or step, stages.rollout_of(s)
    meets_gates = becomes.action in (Action.INSTALL, Action.UPGRADE, Action.UNINSTALL)
    wave = wave_of(waves, s.cluster) + 1 if waves and meets_gates else None
    doubts = tuple(found.cause for found in step.findings if found.severity is Severity.UNVERIFIED)
    follows = s.following.candidate.name if s.following else None
    entry = Entry(step, diffs, wave=wave, candidate=follows, doubts=doubts if becomes.acts or doubts else None)
    if meets_gates and step.then and step.code is not Code.NEEDS_PROMOTION and rollout.needs_approval(s):
        entry = replace(entry, needs_promotion=bool(rollout.unapproved(s)))
    return replace(entry, step=becomes, delayed_by=step) if step.action is Action.WAIT and step.then else entry


def to_plan(snapshot: Snapshot, forecasts: list[KeyForecast], errors: Iterable[Problem] = (), *, whole: bool) -> Plan:
    """Gathers the forecasts. `whole` says that every cluster was seen, so an unused approval is of no use."""
    planned = [pair for forecast in forecasts for pair in forecast.planned]
    steps = planner.together([one for one, _ in planned])
    entries = [_entry(one.s, step, diffs) for (one, diffs), step in zip(planned, steps, strict=True)]
    warnings = [warning for forecast in forecasts for warning in (*forecast.warnings, forecast.drift) if warning]
    warnings += idle_profiles(snapshot)
    warnings += about_rollouts(snapshot, {entry.step.profile for entry in entries if entry.wave})
    if whole and not (
        snapshot.problems or snapshot.unread_tenants or any(entry.step.action is Action.ERROR for entry in entries)
    ):
        used = {found.approval for step in steps for found in (step.then or step).findings}
        # With no cluster, it is not known what a step would delete along with its objects, or which commit it follows.
        offline = [one.s.key for one, _ in planned if one.s.mode.offline]
        used |= {
            one for one in snapshot.fleet.allow_delete if (one.objects or one.despite) and any(map(one.fits, offline))
        }
        warnings += [
            Problem("fleet.yaml", None, f"allowDelete: {approval_text(approval)} approves nothing; remove it")
            for approval in snapshot.fleet.allow_delete
            if approval not in used
        ]
    unchanged = sum(not forecast.steps and forecast.s.wanted is not None for forecast in forecasts)
    return Plan(snapshot, entries, [*snapshot.problems, *errors], warnings, unchanged, rollouts=_rollouts(forecasts))


def _rollouts(forecasts: list[KeyForecast]) -> list[Json]:
    """For each release of which a candidate waits."""
    staged = {one.s.key.release for one in forecasts if one.outlook.waiting}
    places: dict[ReleaseId, list[progression.Place]] = {}
    for one in (one for one in forecasts if one.s.key.release in staged):
        places.setdefault(one.s.key.release, []).append(progression.place(one.s, one.outlook))
    return [
        {"namespace": namespace, "name": name, "candidates": progression.by_wave(found)}
        for (namespace, name), found in sorted(places.items())
    ]
