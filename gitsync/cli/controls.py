"""`pause`, `resume`, `rollback`, `retry` and `promote`: store the controls, and carry them out if no daemon will."""

import contextlib
import getpass
import re
import signal
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import click

from gitsync.base import logs
from gitsync.base.errors import GitsyncError, NothingToDo, Problem, UsageError, problems_of
from gitsync.base.text import one_line, parse_duration
from gitsync.base.threads import side_by_side
from gitsync.cli.common import F, filter_flags, output_flag, progress, repository_settings, settings_flags, show
from gitsync.cli.sync import sync_once
from gitsync.engine.cluster_watch import ClusterWatch, Role
from gitsync.engine.workspace import Workspace
from gitsync.kube import events
from gitsync.kube.api import Api
from gitsync.model.codes import Action, Code, Result
from gitsync.model.control import Control, Given
from gitsync.model.filters import Filters
from gitsync.model.schema import clusters_named
from gitsync.model.snapshot import Key
from gitsync.rules import control_upkeep
from gitsync.rules.orders import Order, Request
from gitsync.rules.promotion import SeveralCandidates
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Blocked, Deploy, Step
from gitsync.settings import Settings, load_settings
from gitsync.status.controls import Outcome, Touched, controls_text, touched_text
from gitsync.status.forecast import ShowProgress
from gitsync.status.plan import Plan
from gitsync.status.survey import Survey, select

_MOST_REASON_LENGTH = 300  # a thousand must fit in one ConfigMap
_RUN_HELM = ("rollback", "retry", "promote")
_Givers = dict[str, tuple[str, float]]  # for each cluster: who we are there, and its time


def _reason(text: str) -> str:
    if not text.strip() or len(text) > _MOST_REASON_LENGTH:
        raise ValueError(f"say why, in at most {_MOST_REASON_LENGTH} characters; the next person on call will read it")
    return one_line(text)


def _lasting(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("write a time above zero, or leave it out for a pause with no end")
    return seconds


def _commit(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{7,64}|[0-9a-f]{7}-[0-9a-f]{4}", text.lower()):
        raise ValueError("write at least 7 digits of a commit, or a name that `gitsync candidates` shows")
    return text.lower()


def _shared_flags(command: F) -> F:
    dry_run = click.option("--dry-run", is_flag=True, help="Only print what it would touch.")
    return filter_flags(required=True)(dry_run(output_flag(settings_flags("pending-timeout")(command))))


def _reason_flag(*, required: bool) -> Callable[[F], F]:
    return click.option("--reason", type=_reason, metavar="TEXT", required=required, help="Shown with your name.")


@click.command()
@_reason_flag(required=True)
@click.option("--for", "lasts", type=_lasting, metavar="TIME", help="It ends by itself then.  [default: never]")
@_shared_flags
def pause(**arguments: Any) -> None:
    """Stop all changes to these releases, with no commit.

    A filter with a glob, or a cluster alone, also covers the releases that come later.
    """
    _give("pause", **arguments)


@click.command()
@_shared_flags
def resume(**arguments: Any) -> None:
    """End a pause or a rollback, so that these releases follow Git again."""
    _give("resume", **arguments)


@click.command()
@_reason_flag(required=True)
@click.option("--to", "revision", type=click.IntRange(min=1), metavar="REVISION", help="See `gitsync log`.")
@_shared_flags
def rollback(**arguments: Any) -> None:
    """Go back to the last good revision, until Git wants something new.

    That is the last one in sync that is not what Git wants now. A release that still runs it is held there. The guards
    against deletions apply.
    """
    _give("rollback", **arguments)


@click.command()
@click.option("--force", is_flag=True, help="Pull its charts again, and also upgrade a release that is in sync.")
@_reason_flag(required=False)
@_shared_flags
def retry(**arguments: Any) -> None:
    """End a back-off, and try again now."""
    _give("retry", **arguments)


@click.command()
@click.option("--commit", type=_commit, metavar="SHA", help="Which candidate.  [default: the only one that waits]")
@_reason_flag(required=False)
@_shared_flags
def promote(**arguments: Any) -> None:
    """Give these releases a candidate, whatever has been pushed since.

    It approves a wave or a gate. For the candidate that the earlier waves run now, it also skips their soak and
    overrides their failure. It needs --reason to pass a closed window, or a failure where it also approves.
    """
    _give("promote", **arguments)


def _give(
    verb: str,
    config: str | None,
    filters: tuple[str, ...],
    profile: str | None,
    dry_run: bool,
    output: str,
    **flags: Any,
) -> None:
    own = {name: flags.pop(name) for name in ("reason", "lasts", "revision", "force", "commit") if flags.get(name)}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        settings = repository_settings(config, flags)
        logs.configure(settings.log_format)
        invocation = Invocation(dry_run, bool(load_settings(config, flags).repo), _confirm, progress)
        outcome = give(settings, Workspace(settings, None), Request(verb, Filters(filters, profile), **own), invocation)
    except UsageError:
        raise
    except GitsyncError as error:
        outcome = Outcome(verb, None, problems_of(error), dry_run)
    document = outcome.to_json()
    show(document, output, lambda width: controls_text(document, width))
    sys.exit(outcome.exit_code())


def _confirm(outcome: Outcome) -> None:
    """Asks a person before several different releases go back, since a short filter is easily typed."""
    if outcome.verb == "rollback" and len({key.release for key in outcome.touched}) > 1 and sys.stdin.isatty():
        click.echo("\n".join(touched_text(outcome.to_json(), None)), err=True)
        click.confirm("Roll all of these back?", abort=True, err=True)


@dataclass(frozen=True)
class Invocation:
    """How a control's command was started, and how it reaches the person who started it."""

    dry_run: bool
    # A folder's last commit may never have been pushed. So it is deployed only where someone has named the repository.
    may_deploy: bool
    confirm: Callable[[Outcome], None]  # sees what will be touched, before anything is written
    progress: Callable[[], AbstractContextManager[ShowProgress]]


def give(settings: Settings, workspace: Workspace, request: Request, invocation: Invocation) -> Outcome:
    with contextlib.closing(Survey(settings, workspace, Role.READ_ONCE, frozenset())) as survey:
        with invocation.progress() as progress:
            situations, errors = select(survey, request.filters, progress)
            outcome = Outcome(request.verb, survey.snapshot.commit, errors, dry_run=invocation.dry_run)
            givers = _givers(survey, situations)
            orders = _orders(survey, request, situations, givers, outcome)
            if request.verb in _RUN_HELM:
                _foresee(survey, orders, outcome, progress)
        if invocation.dry_run:
            return outcome
        invocation.confirm(outcome)
        stored = _store(survey, request, orders, givers, outcome)
    unattended = [s.key for s in stored if not s.observed.access.other_holder]
    outcome.holders = sorted({s.observed.access.other_holder for s in stored if s.observed.access.other_holder})
    may_run_helm = request.verb == "rollback" or (request.verb in _RUN_HELM and invocation.may_deploy)
    if ours := [key for key in unattended if may_run_helm and not orders[key][1].is_behind]:
        with invocation.progress() as progress:
            outcome.synced = _carry_out(
                settings, ours, {key for key in ours if orders[key][1].is_of_an_older_candidate}, progress
            )
    if request.verb != "pause":
        outcome.unattended = sorted({key.cluster for key in unattended if key not in ours})
    return outcome


def _givers(survey: Survey, situations: list[Situation]) -> _Givers:
    clusters = sorted({s.key.cluster for s in situations})
    apis = [survey.clusters.connected[name].client.api for name in clusters]
    return dict(zip(clusters, side_by_side(lambda api: (_who(api), api.now()), apis), strict=True))


def _orders(
    survey: Survey, request: Request, situations: list[Situation], givers: _Givers, outcome: Outcome
) -> dict[Key, tuple[Situation, Order]]:
    orders, is_refused = {}, False
    for s in situations:
        by, now = givers[s.key.cluster]
        try:
            s, order = survey.observer.ask(partial(request.order, by=by, now=now), s)
        except NothingToDo as why:
            outcome.untouched[s.key] = str(why)
        except GitsyncError as error:
            outcome.errors.append(s.snapshot.problem_of_release(s.key, s.desired.profile, f"{s.key} {error}"))
            # Releases that were tested together go on together, or not at all.
            is_refused |= bool(request.commit) or isinstance(error, SeveralCandidates)
        else:
            orders[s.key], outcome.touched[s.key] = (s, order), Touched(order.does, order.added)
    if is_refused:
        outcome.touched.clear()
    return {} if is_refused else orders


def _who(api: Api) -> str:
    """The name that the cluster knows us by. It is often shared, so the account on this machine follows it."""
    account = socket.gethostname()
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        account = f"{getpass.getuser()} on {account}"
    with contextlib.suppress(GitsyncError, KeyError):
        review = api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return one_line(f"{review['status']['userInfo']['username']} ({account})", 200)
    return account


def _foresee(
    survey: Survey, orders: dict[Key, tuple[Situation, Order]], outcome: Outcome, progress: ShowProgress
) -> None:
    """Asks the planner what it will make of each control."""
    controlled = {key: control_upkeep.with_control(s, order.added[0]) for key, (s, order) in orders.items()}
    steps: dict[Key, Step | None] = {}

    def look_at(keys: list[Key]) -> None:
        forecasts = survey.look_at((controlled.get(key) or survey.situation(key) for key in keys), progress)
        steps.update((forecast.s.key, next(iter(forecast.steps), None)) for forecast in forecasts)

    def cause_of(step: Step) -> Step | None:
        """The hold or the error of another release, behind which this one waits."""
        ahead, seen = step, {step.key}
        while isinstance(ahead, Blocked) and (key := ahead.finding.waits_for) and key not in seen:
            seen.add(key)
            if key not in steps:
                look_at([key])
            if not (further := steps[key]):
                return None
            ahead = further
        return ahead if ahead is not step and not ahead.acts and ahead.action is not Action.WAIT else None

    look_at(ordered := [key for key, (_, order) in orders.items() if not order.is_behind])
    for key in ordered:
        if (step := steps[key]) and step.code is not Code.ROLLED_BACK:
            outcome.touched[key] = replace(outcome.touched[key], step=step, cause=cause_of(step))


def _store(
    survey: Survey, request: Request, orders: dict[Key, tuple[Situation, Order]], givers: _Givers, outcome: Outcome
) -> list[Situation]:
    """Writes to all clusters at once. Returns the releases whose controls are stored."""
    by_cluster: dict[str, list[tuple[Situation, Order]]] = {}
    for key, pair in orders.items():
        by_cluster.setdefault(key.cluster, []).append(pair)
    with ThreadPoolExecutor(32) as pool:
        writes = {
            name: pool.submit(_store_on, survey.clusters.connected[name], request, pairs, *givers[name])
            for name, pairs in by_cluster.items()
        }
    for name, write in writes.items():
        try:
            write.result()
        except GitsyncError as error:
            outcome.errors.append(Problem(None, None, f"cluster {name}: nothing is changed there: {error}"))
            for s, _ in by_cluster.pop(name):
                del outcome.touched[s.key]
    return [s for pairs in by_cluster.values() for s, _ in pairs]


def _store_on(
    watch: ClusterWatch, request: Request, orders: list[tuple[Situation, Order]], by: str, now: float
) -> None:
    added = Control.joined(control for _, order in orders for control in order.added)
    given = [Given.of(control) for control in added]
    if request.verb == "resume":
        ended = {control.release for _, order in orders for control in order.removed}
        ended |= {s.key.release_name for s, order in orders if order.added}  # from a pause that goes on for others
        given = [Given(verb="resume", release=one, by=by, at=now, message=f"resumed by {by}") for one in sorted(ended)]
    watch.fleet_state.controls.store(added, (control for _, order in orders for control in order.removed), given)

    def announce(pair: tuple[Situation, Order]) -> None:
        s, order = pair
        message = (
            f"{s.key.name} is resumed by {by}" if request.verb == "resume" else f"{s.key.name} is {order.added[0]}"
        )
        events.announce(watch.client.api, s.key, s.record.version if s.record else 1, request.verb.title(), message)

    side_by_side(announce, orders)


def _carry_out(settings: Settings, keys: list[Key], older: set[Key], progress: ShowProgress) -> Plan:
    """Takes the Leases, and works these keys alone. The `older` get a candidate that is not the newest."""
    clusters = clusters_named({key.cluster for key in keys})
    plan = sync_once(settings.model_copy(update={"clusters": clusters}), progress, only=set(keys))
    # What is left after a promotion is the turn of a newer candidate, which nobody has asked for.
    served = {one.step.key for one in plan.entries if one.result is Result.DONE and isinstance(one.step, Deploy)}
    entries = [
        entry
        for entry in plan.entries
        if not (
            entry.step.code is Code.ROLLED_BACK or (entry.result is Result.SKIPPED and entry.step.key in served & older)
        )
    ]
    errors = [error for error in plan.errors if not plan.snapshot or error not in plan.snapshot.problems]
    return replace(plan, entries=entries, errors=errors, unchanged=0)
