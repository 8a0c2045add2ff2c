"""plan, validate and explain."""

import sys
from typing import Any

import click

from gitsync.cli.common import output_flag, progress, settings_flags, show, show_plan, verbose_flag
from gitsync.errors import GitsyncError, UsageError, problems_of
from gitsync.text import count

folder_argument = click.argument("folder", metavar="[DIR]", required=False, type=click.Path())
kube_version_flag = click.option(
    "--kube-version", metavar="X.Y.Z", help="What charts are told when there is no cluster.  [default: 1.34.0]"
)


@click.command()
@folder_argument
@click.option("--base", metavar="REF", help="Compare with this commit instead of the clusters; needs no credentials.")
@click.option("--drift", is_flag=True, help="Also check the releases with drift: warn.")
@click.option("--exit-code", is_flag=True, help="Exit with 3 if there is any step.")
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
    kube_version: str | None,
    output: str,
    verbose: bool,
    **flags: Any,
) -> None:
    """Show what a push would change, on every cluster.

    Reads DIR (default: this folder) with its uncommitted edits, or --repo. Writes nothing to any cluster.
    """
    from gitsync.forecast import base as offline
    from gitsync.forecast import live
    from gitsync.forecast.workspace import Workspace
    from gitsync.report.plan import Plan
    from gitsync.settings import load_settings

    if folder and flags["repo"]:
        raise UsageError("give either DIR or --repo")
    if base is not None and drift:
        raise UsageError("--drift reads the clusters, and --base does not; give one of them")
    try:
        settings = load_settings(config, flags)
        with progress() as report:
            workspace = Workspace(settings, folder, kube_version)
            _, head = workspace.helm.path, workspace.head()
            if base is not None:
                result = offline.plan(settings, head, workspace.base(base, head), workspace.renderer, report)
            else:
                result = live.plan(settings, head, workspace.renderer, report, drift=drift)
    except UsageError:
        raise
    except GitsyncError as error:
        result = Plan(None, errors=problems_of(error))
    show_plan(result, output, verbose)
    sys.exit(result.exit_code(any_step=exit_code))


@click.command()
@folder_argument
@kube_version_flag
@output_flag
@settings_flags("fetch-timeout")
def validate(config: str | None, folder: str | None, kube_version: str | None, output: str, **flags: Any) -> None:
    """Check a fleet repository and render its charts, with no cluster."""
    from gitsync.forecast.validate import document
    from gitsync.forecast.validate import validate as check
    from gitsync.forecast.workspace import Workspace
    from gitsync.report.terminal import problem_rows
    from gitsync.settings import load_settings

    try:
        settings = load_settings(config, flags)
        with progress() as report:
            workspace = Workspace(settings, folder, kube_version)
            _, head = workspace.helm.path, workspace.head()
            found = check(head, workspace.renderer, settings.workers, report)
    except UsageError:
        raise
    except GitsyncError as error:
        found = document(problems_of(error), [])
    if found["errors"]:
        total = f"Not valid: {count(len(found['errors']), 'error')}."
    else:
        total = (
            "Valid: " + ", ".join(count(found[f"{noun}s"], noun) for noun in ("cluster", "profile", "release")) + "."
        )
    show(found, output, lambda width: "\n".join([*problem_rows(found, width), total]))
    sys.exit(bool(found["errors"]))


@click.command()
@click.argument("release", metavar="CLUSTER/NAMESPACE/NAME")
@folder_argument
@output_flag
@settings_flags("fetch-timeout")
def explain(config: str | None, release: str, folder: str | None, output: str, **flags: Any) -> None:
    """Show who wants a release, and which file set each value."""
    from gitsync.fleet.snapshot import Key
    from gitsync.forecast import explain as explaining
    from gitsync.forecast.workspace import Workspace
    from gitsync.settings import load_settings

    if release.count("/") != 2:
        raise UsageError(f'"{release}" is not CLUSTER/NAMESPACE/NAME')
    with progress():
        found = explaining.explain(Workspace(load_settings(config, flags), folder).head(), Key(*release.split("/")))
    show(found, output, lambda width: explaining.explanation_text(found, width))
    sys.exit(bool(found["errors"]))
