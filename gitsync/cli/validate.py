"""`validate`: every fault that shows without a cluster, all at once."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import product
from typing import Any

import click

from gitsync import planner
from gitsync.base import messages
from gitsync.base.errors import GitsyncError, Problem, UsageError, problems_of
from gitsync.base.logs import describe
from gitsync.base.text import count, listing
from gitsync.cli.common import (
    clusters_from_flag,
    folder_argument,
    include_flag,
    kube_version_flag,
    output_flag,
    progress,
    settings_flags,
    show,
)
from gitsync.engine.workspace import Workspace, before_the_first_commit
from gitsync.model.manifests import Json
from gitsync.model.snapshot import Key, Wanted
from gitsync.rules import gates
from gitsync.rules.findings import Severity
from gitsync.settings import load_settings
from gitsync.status.base_plan import ClustersAtBase
from gitsync.status.doubts import about_rollouts, idle_profiles
from gitsync.status.forecast import ShowProgress
from gitsync.status.terminal import problem_rows


@click.command()
@folder_argument
@include_flag
@clusters_from_flag
@kube_version_flag
@output_flag
@settings_flags("cosign-keys")
def validate(
    config: str | None,
    folder: str | None,
    includes: tuple[str, ...],
    clusters_from: str | None,
    kube_version: str | None,
    output: str,
    **flags: Any,
) -> None:
    """Check a fleet repository and render its charts, with no cluster."""
    try:
        settings = load_settings(config, flags)
        with progress() as show_progress:
            workspace = Workspace(settings, folder, kube_version, includes, clusters_from)
            workspace.helm.require_supported(settings.cache_dir)
            found = check(workspace, settings.workers, show_progress)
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


def check(workspace: Workspace, workers: int, progress: ShowProgress) -> Json:
    snapshot, renderer = workspace.head(), workspace.renderer
    found: dict[tuple[str, Problem], list[str]] = {}  # by level: the clusters where it holds
    distinct: dict[object, list[tuple[Key, Wanted]]] = {}

    def note(level: str, key: Key, profile: str | None, message: str) -> None:
        problem = snapshot.problem_of_release(key, profile, f'release "{key.name}": {message}')
        found.setdefault((level, problem), []).append(key.cluster)

    empty = ClustersAtBase(snapshot, before_the_first_commit(snapshot), workspace.sources)
    situations = empty.situations(snapshot.clusters)
    for s in situations:
        _, gate = empty.observer.ask(lambda s: gates.broken_dependencies(s) or gates.closed_gate(s), s)
        if s.wanted and gate and gate.severity is Severity.ERROR:
            note("errors", s.key, s.wanted.profile, gate.message)
        for rival in planner.rivals(s):
            note("warnings", s.key, rival.profile, rival.reason)
        for claim in s.desired.claims:
            if not claim.problem:
                distinct.setdefault((s.key.release, claim.input), []).append((s.key, claim))

    def render(users: list[tuple[Key, Wanted]]) -> list[tuple[str, str]]:
        """The level and the text of each problem."""
        key, claim = users[0]
        assert claim.input
        try:
            return [
                ("warnings", remark)
                for remark in renderer.render(renderer.prepare(key, claim.input, None), upgrade=False).remarks
            ]
        except Exception as error:
            if claim.has_secrets and not messages.is_syntax_error(str(error)):
                return [("warnings", f"does not render without its secret values: {describe(error)}")]
            return [("errors", f"does not render: {describe(error)}")]

    with ThreadPoolExecutor(workers) as pool:
        for number, (users, problems) in enumerate(
            zip(distinct.values(), pool.map(render, distinct.values()), strict=True)
        ):
            progress(f"rendered {number + 1} of {len(distinct)}")
            for (key, claim), (level, message) in product(users, problems):
                note(level, key, claim.profile, message)

    doubts = [
        *snapshot.warnings,
        *snapshot.needless_lines,
        *idle_profiles(snapshot),
        *about_rollouts(snapshot, snapshot.profiles),
    ]
    result = {"errors": list(snapshot.problems), "warnings": doubts}
    for (level, problem), clusters in found.items():
        result[level].append(Problem(problem.file, problem.line, f"{problem.message} (on {listing(sorted(clusters))})"))
    counts = {"clusters": len(snapshot.clusters), "profiles": len(snapshot.profiles), "rendered": len(distinct)}
    return (
        document(result["errors"], result["warnings"]) | counts | {"releases": sum(bool(s.wanted) for s in situations)}
    )


def document(errors: list[Problem], warnings: list[Problem]) -> Json:
    def in_order(problems: list[Problem]) -> list[Json]:
        return [asdict(problem) for problem in sorted(problems, key=lambda p: (p.file or "", p.line or 0))]

    return {"version": 1, "errors": in_order(errors), "warnings": in_order(warnings)}
