"""`candidates`."""

import contextlib
import sys
from collections.abc import Container, Iterator
from typing import Any

import click

from gitsync.base.errors import GitsyncError, Problem, UsageError, problems_of
from gitsync.base.text import listing
from gitsync.cli.common import filter_flags, output_flag, progress, repository_settings, settings_flags, show
from gitsync.engine.cluster_watch import Role
from gitsync.engine.workspace import Workspace
from gitsync.model.filters import Filters
from gitsync.model.manifests import Json
from gitsync.model.snapshot import ReleaseId
from gitsync.rules import trials
from gitsync.rules.situation import Situation
from gitsync.settings import Settings
from gitsync.status.candidates import Lister, candidates_text, document
from gitsync.status.forecast import ShowProgress
from gitsync.status.survey import Survey, select


@click.command()
@filter_flags(required=True)
@output_flag
@settings_flags("clusters")
def candidates(config: str | None, filters: tuple[str, ...], profile: str | None, output: str, **flags: Any) -> None:
    """Show what each wave runs, and what waits.

    A filter picks releases, and each is shown with all of its waves.
    """
    try:
        settings = repository_settings(config, flags)
        with progress() as show_progress:
            found = read_candidates(settings, Workspace(settings, None), Filters(filters, profile), show_progress)
    except UsageError:
        raise
    except GitsyncError as error:
        found = document(None, [], problems_of(error))
    show(found, output, lambda width: candidates_text(found, width))
    sys.exit(bool(found["errors"]))


def read_candidates(settings: Settings, workspace: Workspace, filters: Filters, progress: ShowProgress) -> Json:
    with contextlib.closing(Survey(settings, workspace, Role.READ_ONCE, frozenset())) as survey:
        selected, _ = select(survey, filters, progress, second_hand=True)
        picked = {s.key.release for s in selected}
        staged: dict[ReleaseId, list[Situation]] = {}
        for s in survey.situations(lambda key: key.release in picked, progress):
            if trials.is_staged(s) and not s.observed.trouble:
                staged.setdefault(s.key.release, []).append(survey.observer.with_input(s))
        lister = Lister(survey.observer, workspace, survey.health(s for found in staged.values() for s in found))
        releases = [lister.of_a_release(staged[release]) for release in sorted(staged)]
        errors = survey.problems(lambda _: True)
        if any(s.desired.unreadable_profiles for s in selected):
            errors += survey.snapshot.problems
        return document(survey.snapshot.commit, releases, errors, _without_candidates(selected, staged))


def _without_candidates(selected: list[Situation], staged: Container[ReleaseId]) -> Iterator[Problem]:
    others = [s for s in selected if s.key.release not in staged]
    if plain := listing(sorted({s.key.release_name for s in others if s.wanted})):
        yield Problem(None, None, f"with no rollout and no gate, only the newest commit goes to {plain}")
    if unwanted := listing(sorted({s.key.release_name for s in others if not s.wanted})):
        yield Problem(None, None, f"no profile wants {unwanted} now, and an uninstall is no candidate")
