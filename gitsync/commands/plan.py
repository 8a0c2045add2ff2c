"""`plan` against the clusters."""

import contextlib

from gitsync.commands.forecast import Progress, to_plan
from gitsync.commands.survey import Survey
from gitsync.commands.workspace import Workspace
from gitsync.engine.cluster_watch import Role
from gitsync.fleet.schema import DriftMode
from gitsync.report.plan import Plan
from gitsync.settings import Settings


def plan_against_clusters(settings: Settings, workspace: Workspace, progress: Progress, *, drift: bool) -> Plan:
    check_drift: frozenset[DriftMode] = frozenset({"correct", "warn"} if drift else {"correct"})
    with contextlib.closing(Survey(settings, workspace, Role.READ_ONCE, check_drift, whole_way=True)) as survey:
        survey.load()
        forecasts = survey.forecasts(lambda _: True, progress)
        troubles = survey.clusters.troubles()
        whole = len(troubles) == len(survey.snapshot.clusters) and not any(troubles.values())
        return to_plan(survey.snapshot, forecasts, survey.problems(lambda _: True), whole=whole)
