"""Finds the releases that `log` and the controls are given, and refuses a filter that matches none."""

from gitsync.base.errors import GitsyncError, Problem
from gitsync.commands.filters import Filters, matches
from gitsync.commands.forecast import ShowProgress
from gitsync.commands.survey import Survey
from gitsync.fleet.snapshot import Key
from gitsync.rules.situation import Situation


def select(survey: Survey, filters: Filters, progress: ShowProgress) -> tuple[list[Situation], list[Problem]]:
    """The releases on the clusters that can be seen, and an error for each of the others."""
    survey.load()
    include = filters.keys(survey.snapshot)
    found = [s for s in survey.situations(include, progress) if s.wanted or s.record]
    found = [s for s in found if filters.profile in (None, s.profile)]
    troubles = {name: trouble for name, trouble in survey.clusters.troubles().items() if trouble}
    errors = [
        survey.snapshot.problem_of_cluster(name, trouble.reason)
        for name, trouble in troubles.items()
        if include(Key(name, "", ""))
    ]
    for pattern, glob in zip(filters.patterns, filters.globs, strict=True):
        may_be_unseen = any(matches(glob, Key(name, "", "")) for name in troubles)
        if not (may_be_unseen or any(matches(glob, s.key) for s in found)):
            of = f' of the profile "{filters.profile}"' if filters.profile else ""
            raise GitsyncError(f'no release{of} matches "{pattern}"; `gitsync status` lists them')
    seen = (survey.observer.with_input(s) for s in found if not s.trouble)
    return sorted(seen, key=lambda s: s.key), errors
