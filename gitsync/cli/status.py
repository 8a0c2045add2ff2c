"""`status`, and waiting for a push to arrive."""

import contextlib
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import click

from gitsync.base.errors import GitsyncError, Problem, UsageError, problems_of
from gitsync.base.text import parse_duration
from gitsync.cli.common import filter_flags, output_flag, progress, repository_settings, settings_flags, show
from gitsync.engine.cluster_watch import Role
from gitsync.engine.workspace import Workspace
from gitsync.model.codes import Code
from gitsync.model.filters import Filters
from gitsync.model.manifests import Json
from gitsync.model.schema import ANY_DRIFT
from gitsync.model.snapshot import Branch, Key, Snapshot
from gitsync.rules import trials
from gitsync.rules.facts import Health
from gitsync.settings import Settings
from gitsync.status.forecast import KeyForecast, ShowProgress
from gitsync.status.plan import ERROR, NOT_CONVERGED, OK, key_in
from gitsync.status.rows import State, control_row, exit_code, has_a_problem, status_document, status_row
from gitsync.status.survey import Survey
from gitsync.status.tables import status_markdown, status_text


@click.command()
@filter_flags(required=False)
@click.option("--problems", is_flag=True, help="Only what is not in sync, or is unhealthy.")
@click.option(
    "--commit", metavar="SHA", help="Count as not converged until the fleet's branch, or a tenant's, holds it."
)
@click.option("--wait", is_flag=True, help="Wait until all is in sync, or only a person can help.")
@click.option("--timeout", type=parse_duration, default="10m", metavar="TIME", help="For --wait.  [default: 10m]")
@output_flag
@settings_flags("pending-timeout")
def status(
    config: str | None,
    filters: tuple[str, ...],
    profile: str | None,
    problems: bool,
    commit: str | None,
    wait: bool,
    timeout: float,
    output: str,
    **flags: Any,
) -> None:
    """Show what is where, at which commit, and why not.

    Reads Git and the clusters, so it needs no daemon. Filters take shell globs. Without --repo it reads the
    last commit of the repository in this folder.
    """
    try:
        settings = repository_settings(config, flags)
        with progress() as show_progress:
            workspace = Workspace(settings, None)
            query = Query(Filters(filters, profile), commit, timeout if wait else None)
            found, code = read_status(settings, workspace, query, show_progress)
    except UsageError:
        raise
    except GitsyncError as error:
        found, code = status_document(None, [], problems_of(error)), ERROR
    if problems:
        found["releases"] = list(filter(has_a_problem, found["releases"]))
    text, markdown = (partial(view, found, only_problems=problems) for view in (status_text, status_markdown))
    show(found, output, text, markdown)
    sys.exit(code)


_BETWEEN_FETCHES = 2.0  # seconds; Git cannot be watched
_BETWEEN_LOOKS = 0.2  # so that a burst of changes costs one look
_LATELY = 20  # commits
_MOVING = (State.PROGRESSING, State.WAITING, State.UNKNOWN)
_KEPT_BACK = (State.HELD, State.WAITING)  # from a newer candidate than the one that is asked for


@dataclass(frozen=True)
class Query:
    filters: Filters
    commit: str | None = None
    wait: float | None = None  # for at most so many seconds


@dataclass(frozen=True)
class _Look:
    document: Json
    exit_code: int
    waiting_for: str | None  # None once all is in sync, or only a person can help
    next_change: float  # when the first soak, delay or back-off ends


def read_status(settings: Settings, workspace: Workspace, query: Query, progress: ShowProgress) -> tuple[Json, int]:
    """Returns the last status and its exit code. While it waits, the clusters are watched and not listed again."""
    give_up = time.monotonic() + (query.wait or 0)
    check_drift = ANY_DRIFT if query.wait is None else frozenset()  # not at each look of a wait, but once at its end
    role = Role.WATCH if query.wait else Role.READ_ONCE
    with contextlib.closing(Survey(settings, workspace, role, check_drift)) as survey:
        survey.load()
        next_fetch = time.monotonic() + _BETWEEN_FETCHES
        while True:
            forecasts = survey.forecasts(query.filters.keys(survey.snapshot), progress)
            look = _look(workspace, survey, query, forecasts, None)
            if not look.waiting_for or time.monotonic() >= give_up:
                if not check_drift:
                    forecasts = survey.forecasts(query.filters.keys(survey.snapshot), progress, check_drift=ANY_DRIFT)
                health = survey.health(forecast.s for forecast in forecasts)  # only now: no exit code rests on it
                look = _look(workspace, survey, query, forecasts, health)
                return look.document, look.exit_code
            progress(f"waiting for {look.waiting_for}")
            time.sleep(_BETWEEN_LOOKS)
            seen = survey.snapshot.commit, survey.snapshot.problems
            until = min(give_up, time.monotonic() + look.next_change - time.time())
            while time.monotonic() < until and seen == (survey.snapshot.commit, survey.snapshot.problems):
                if time.monotonic() >= next_fetch:
                    workspace.sources.refresh_repositories()
                    workspace.sources.refresh_hubs()
                    survey.load()
                    next_fetch = time.monotonic() + _BETWEEN_FETCHES
                elif survey.changed.wait(min(until, next_fetch) - time.monotonic()):
                    break


def _branches_with(snapshot: Snapshot, commit: str) -> list[Branch]:
    """The branches that hold the commit. If the fleet's own does, only that one."""
    own = snapshot.trees[None]
    if own.store.contains(own.commit, commit):
        return [None]
    return [branch for branch, tree in snapshot.trees.items() if branch and tree.store.contains(tree.commit, commit)]


def _tenants_alone(snapshot: Snapshot, branches: list[Branch]) -> set[str]:
    """The tenants that own these branches; none if the platform reads one of them too.

    A team's pipeline answers only for its own releases.
    """
    parties = {party for branch in branches for party in (snapshot.whose.get(branch[0], {None}) if branch else {None})}
    return set() if None in parties else {party for party in parties if party}


def _concerns(snapshot: Snapshot, problem: Problem, tenants: set[str]) -> bool:
    """Whether a problem is these tenants' own, or is the platform's and may hide their releases.

    Any other shows in their rows. A file's name begins with its repository's URL, and a repository's fault names that.
    """
    named = (parties for url, parties in snapshot.whose.items() if url and url in (problem.file or problem.message))
    whose = set[str | None]().union(*named) or {None}
    may_hide_some = None in whose and problem.file in (None, "fleet.yaml", *snapshot.unreadable_clusters)
    return may_hide_some or not whose.isdisjoint(tenants)


def _was_removed_lately(workspace: Workspace, snapshot: Snapshot, filters: Filters) -> bool:
    """For filters that match nothing now: whether one of the last commits has changed a release that they match."""
    if filters.profile:
        return False
    blame, include = workspace.sources.blame, filters.keys(snapshot)
    changes = (blame.changed_by(one.id, snapshot.commit) or () for one in blame.recent(snapshot.commit, _LATELY))
    return any(include(key) and not snapshot.claims(key) for keys in changes for key in keys)


def _look(
    workspace: Workspace,
    survey: Survey,
    query: Query,
    forecasts: list[KeyForecast],
    health: Mapping[Key, Health | None] | None,
) -> _Look:
    """Only the last look has `health`, and only that one is shown."""
    snapshot, include, now = survey.snapshot, query.filters.keys(survey.snapshot), time.time()
    followed = {one.s.key: one.outlook.followed for one in forecasts if one.steps or one.s.wanted}
    blamed = {} if health is None else workspace.sources.blame.of_what_is_followed(followed, snapshot.commit)
    rows = (
        status_row(one.s, one.as_a_look((health or {}).get(one.s.key), now), blamed.get(one.s.key)) for one in forecasts
    )
    controls = (control_row(*pair) for pair in survey.clusters.controls(snapshot, include))
    holders = _branches_with(snapshot, query.commit) if query.commit else []
    tenants = _tenants_alone(snapshot, holders)
    problems = (one for one in snapshot.problems if not tenants or _concerns(snapshot, one, tenants))
    errors = [*problems, *survey.problems(include)]
    shown = (survey.as_told(row) for row in rows if row and (not tenants or row["tenant"] in tenants))
    found = status_document(snapshot, shown, errors, (), controls, now)
    for section in ("releases", "rollouts"):
        found[section] = [row for row in found[section] if query.filters.profile in (None, row["profile"])]
    served = {one.s.key for one in forecasts if query.commit and trials.runs_the_commit(one.s, query.commit)}
    open_rows = []
    for row in found["releases"]:
        if key_in(row) in served and row["state"] in _KEPT_BACK:
            row["reason"] = f"{row['candidate']} has arrived, and a newer candidate waits: {row['reason']}"
        else:
            open_rows.append(row)
    code = exit_code(found | {"releases": open_rows})
    ends = (step.until for forecast in forecasts for step in forecast.steps if step.until)
    next_change = min(ends, default=float("inf"))
    if query.commit and not holders and (workspace.sources.head or "").startswith(query.commit):
        return _Look(found, ERROR, None, next_change)  # it is not signed, as the errors say
    if query.commit and not holders:
        message = f"the commit {query.commit} is not in the fleet's branch yet, nor in one that it reads"
        found["warnings"].append({"file": None, "line": None, "message": message})
        return _Look(found, code or NOT_CONVERGED, f"the commit {query.commit}", next_change)
    if query.filters and not found["releases"] and _was_removed_lately(workspace, snapshot, query.filters):
        found["warnings"].append({"file": None, "line": None, "message": "what the filters match is removed and gone"})
    elif query.filters and not found["releases"]:
        # A pipeline's gate must not pass on a misspelt filter.
        level, code = ("warnings", code) if query.wait is None else ("errors", ERROR)
        found[level].append({"file": None, "line": None, "message": "no release matches the filters"})
    is_broken = any(problem.file in snapshot.unreadable_profiles for problem in errors)
    for_a_person = [Code.PROFILE_UNREADABLE] if is_broken else []
    moving = sum(row["state"] in _MOVING and row["code"] not in for_a_person for row in open_rows)
    return _Look(found, code, f"{moving} releases" if moving and code != OK else None, next_change)
