"""`plan`: against the clusters, or with --base against another commit."""

import contextlib
import sys
from typing import Any

import click

from gitsync.base.errors import GitsyncError, Problem, UsageError, problems_of
from gitsync.cli.common import (
    clusters_from_flag,
    folder_argument,
    include_flag,
    kube_version_flag,
    output_flag,
    progress,
    settings_flags,
    show_live_flag,
    show_plan,
    verbose_flag,
)
from gitsync.engine.cluster_watch import Role
from gitsync.engine.workspace import Workspace
from gitsync.model.schema import ANY_DRIFT, DriftMode
from gitsync.settings import Settings, load_settings
from gitsync.status.base_plan import plan_against_base
from gitsync.status.forecast import ShowProgress, to_plan
from gitsync.status.plan import Plan
from gitsync.status.rows import control_row
from gitsync.status.survey import Survey
from gitsync.status.tables import control_text


@click.command()
@folder_argument
@click.option("--base", metavar="REF", help="Compare with this commit instead of the clusters; needs no credentials.")
@click.option("--drift", is_flag=True, help="Also check the releases with drift: warn.")
@click.option("--exit-code", is_flag=True, help="Exit with 3 if there is any step.")
@show_live_flag
@include_flag
@clusters_from_flag
@kube_version_flag
@output_flag
@verbose_flag
@settings_flags("pending-timeout")
def plan(
    config: str | None,
    folder: str | None,
    base: str | None,
    drift: bool,
    exit_code: bool,
    show_live: bool,
    includes: tuple[str, ...],
    clusters_from: str | None,
    kube_version: str | None,
    output: str,
    verbose: bool,
    **flags: Any,
) -> None:
    """Show what a push would change, on every cluster.

    Reads DIR (default: this folder) with its uncommitted edits, or --repo. Writes nothing to any cluster.
    """
    if folder and flags["repo"]:
        raise UsageError("give either DIR or --repo")
    if base is not None and drift:
        raise UsageError("--drift reads the clusters, and --base does not; give one of them")
    if base is None and clusters_from:
        raise UsageError("--clusters-from is for --base; a plan against the clusters asks the hubs")
    try:
        settings = load_settings(config, flags)
        with progress() as show_progress:
            workspace = Workspace(settings, folder, kube_version, includes, clusters_from)
            workspace.helm.require_supported(settings.cache_dir)
            if base is not None:
                result = plan_against_base(settings, workspace, base, show_progress)
            else:
                result = plan_against_clusters(settings, workspace, show_progress, drift=drift, show_live=show_live)
    except UsageError:
        raise
    except GitsyncError as error:
        result = Plan(None, errors=problems_of(error))
    show_plan(result, output, verbose)
    sys.exit(result.exit_code(any_step=exit_code))


def plan_against_clusters(
    settings: Settings, workspace: Workspace, progress: ShowProgress, *, drift: bool, show_live: bool
) -> Plan:
    check_drift: frozenset[DriftMode] = ANY_DRIFT if drift else frozenset({"correct"})
    with contextlib.closing(
        Survey(settings, workspace, Role.READ_ONCE, check_drift, whole_way=True, show_live=show_live)
    ) as survey:
        survey.load()
        forecasts = survey.forecasts(lambda key: not survey.snapshot.is_unread(key), progress)
        whole = survey.clusters.shard == survey.snapshot.clusters.keys() and not survey.out_of_reach()
        errors = [*survey.problems(lambda _: True), *survey.only_told_of()]
        plan = to_plan(survey.snapshot, forecasts, errors, whole=whole)
        controls = (control_text(control_row(*pair)) for pair in survey.clusters.controls(survey.snapshot))
        plan.warnings.extend(Problem(None, None, text) for text in controls)
        return plan
