"""From the planner's answers to a plan, whatever the releases are compared with."""

from collections.abc import Callable, Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Protocol

from gitsync import planner
from gitsync.base.errors import GitsyncError, Problem
from gitsync.fleet.snapshot import Snapshot, wave_of
from gitsync.objects import diff
from gitsync.observe.inspector import Gatherer, decide
from gitsync.report.plan import Entry, Plan
from gitsync.rules import gates
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Action, Code, Step, approval_text

Progress = Callable[[str], None]


class Foresight(Gatherer, Protocol):
    def changes_planned(self, s: Situation, step: Step) -> list[diff.Change]: ...

    def drift_warning(self, s: Situation) -> Problem | None: ...


@dataclass
class Outlook:
    s: Situation
    steps: list[Step] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    drift: Problem | None = None


def look_at(
    situations: Iterable[Situation],
    foresight: Callable[[Situation], Foresight],
    workers: int,
    progress: Progress,
    *,
    render: bool,
) -> list[Outlook]:
    """Keys that need nothing are only counted; the others are looked at in parallel."""
    outlooks, open_ones = [], []
    for s in situations:
        if planner.plan(s) is None and len(s.claims) < 2:
            outlooks.append(Outlook(s))
        else:
            open_ones.append(s)
    pool = ThreadPoolExecutor(workers)
    try:
        for number, outlook in enumerate(pool.map(lambda s: _look(s, foresight, render), open_ones), 1):
            progress(f"looked at {number} of {len(open_ones)} releases")
            outlooks.append(outlook)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return outlooks


def _look(s: Situation, make_foresight: Callable[[Situation], Foresight], render: bool) -> Outlook:
    outlook = Outlook(s)
    try:
        answer = planner.plan(s)
        if s.observed.trouble and isinstance(answer, Step):
            return Outlook(s, [answer], [Entry(answer)])
        foresight = make_foresight(s)
        s, step = decide(s, foresight)
        outlook = Outlook(s)
        if step and step.code is Code.STALE_LOCK and s.record:  # `sync` would go straight on from there
            outlook.steps.append(step)
            outlook.entries.append(Entry(step))
            history = (*s.observed.history[:-1], replace(s.record, status="failed"))
            s, step = decide(replace(s, observed=replace(s.observed, history=history)), foresight)
        if step:
            entry = _entry(s, step, foresight, outlook) if render else Entry(step)
            outlook.steps.append(step)
            outlook.entries.append(entry)
        outlook.drift = foresight.drift_warning(s)
    except (GitsyncError, OSError) as error:
        failed = Step(s.key, Action.ERROR, Code.FAILED, str(error), s.wanted.profile if s.wanted else s.owner)
        outlook.steps.append(failed)
        outlook.entries.append(Entry(failed))
    rivals = planner.rivals(s)
    outlook.steps += rivals
    outlook.entries += map(Entry, rivals)
    return outlook


def _entry(s: Situation, step: Step, foresight: Foresight, outlook: Outlook) -> Entry:
    """A step that is only delayed shows as the action that it will become."""
    delayed = step.action is Action.WAIT and step.then is not None
    shown = replace(step.then, until=step.until) if delayed and step.then else step
    rollout = gates.rollout_of(s)
    staged = rollout and (step.then or step).action in (Action.INSTALL, Action.UPGRADE, Action.UNINSTALL)
    try:
        changes = foresight.changes_planned(s, step.then or step)
    except GitsyncError as error:
        if step.code is not Code.DEPENDENCY:
            raise
        changes = []
        message = f"{s.key} cannot be rendered before its dependencies are there: {error}"
        outlook.warnings.append(s.snapshot.place(s.key, step.profile, message))
    return Entry(shown, changes, step.reason if delayed else None, wave_of(rollout, s.cluster) + 1 if staged else None)


def empty_waves(snapshot: Snapshot, profiles: Container[str | None]) -> list[Problem]:
    """A misspelt selector would send a change to the later waves with no canary before them."""
    found = []
    for name, profile in snapshot.profiles.items():
        if name not in profiles or not profile.releases:
            continue
        waves = snapshot.waves(profile.rollout, name)
        for number, wave in enumerate(profile.rollout):
            if not waves[number] and any(waves[number:]):
                what = f'wave {number + 1} ({wave.selector}) of the profile "{name}" has no cluster'
                found.append(snapshot.place_of_profile(name, f"{what}, so it guards no later one; check its selector"))
    return found


def to_plan(snapshot: Snapshot, outlooks: list[Outlook], errors: Iterable[Problem] = (), *, whole: bool) -> Plan:
    """`whole`: every cluster was seen, so an approval that none of them uses is of no use."""
    entries = [entry for outlook in outlooks for entry in outlook.entries]
    warnings = [warning for outlook in outlooks for warning in (*outlook.warnings, outlook.drift) if warning]
    warnings += empty_waves(snapshot, {entry.step.profile for entry in entries if entry.wave})
    if whole and not (snapshot.problems or any(entry.step.action is Action.ERROR for entry in entries)):
        steps = [step for outlook in outlooks for step in outlook.steps]
        used = {approval for step in steps for approval in (step.then or step).approved_by}
        warnings += [
            Problem("fleet.yaml", None, f"allowDelete: {approval_text(approval)} approves nothing; remove it")
            for approval in snapshot.fleet.allow_delete
            if approval not in used
        ]
    unchanged = sum(not outlook.entries and outlook.s.wanted is not None for outlook in outlooks)
    return Plan(snapshot, entries, [*snapshot.problems, *errors], warnings, unchanged)
