"""`gitsync plan`: its flags and its output."""

import gc
import sys
from typing import Any

import click

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.cli.common import (
    folder_argument,
    include_flag,
    kube_version_flag,
    output_flag,
    progress,
    settings_flags,
    show_plan,
    verbose_flag,
)


@click.command()
@folder_argument
@click.option("--base", metavar="REF", help="Compare with this commit instead of the clusters; needs no credentials.")
@click.option("--drift", is_flag=True, help="Also check the releases with drift: warn.")
@click.option("--exit-code", is_flag=True, help="Exit with 3 if there is any step.")
@include_flag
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
    includes: tuple[str, ...],
    kube_version: str | None,
    output: str,
    verbose: bool,
    **flags: Any,
) -> None:
    """Show what a push would change, on every cluster.

    Reads DIR (default: this folder) with its uncommitted edits, or --repo. Writes nothing to any cluster.
    """
    gc.set_threshold(20_000)  # start-up and large CRDs make many objects and little garbage
    from gitsync.commands.plan import plan_against_clusters
    from gitsync.commands.plan_base import plan_against_base
    from gitsync.commands.workspace import Workspace
    from gitsync.report.plan import Plan
    from gitsync.settings import load_settings

    if folder and flags["repo"]:
        raise UsageError("give either DIR or --repo")
    if base is not None and drift:
        raise UsageError("--drift reads the clusters, and --base does not; give one of them")
    try:
        settings = load_settings(config, flags)
        with progress() as report:
            workspace = Workspace(settings, folder, kube_version, includes)
            workspace.helm.require_supported(settings.cache_dir)
            if base is not None:
                result = plan_against_base(settings, workspace, base, report)
            else:
                result = plan_against_clusters(settings, workspace, report, drift=drift)
    except UsageError:
        raise
    except GitsyncError as error:
        result = Plan(None, errors=problems_of(error))
    show_plan(result, output, verbose)
    sys.exit(result.exit_code(any_step=exit_code))
