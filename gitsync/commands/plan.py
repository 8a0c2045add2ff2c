"""`plan` against the clusters."""

import contextlib

from gitsync.base.errors import Problem
from gitsync.commands.forecast import ShowProgress, to_plan
from gitsync.commands.survey import Survey
from gitsync.commands.workspace import Workspace
from gitsync.engine.cluster_watch import Role
from gitsync.fleet.schema import DriftMode
from gitsync.report.plan import Plan
from gitsync.report.status import control_row
from gitsync.report.status_views import control_text
from gitsync.settings import Settings


def plan_against_clusters(settings: Settings, workspace: Workspace, progress: ShowProgress, *, drift: bool) -> Plan:
    check_drift: frozenset[DriftMode] = frozenset({"correct", "warn"} if drift else {"correct"})
    with contextlib.closing(Survey(settings, workspace, Role.READ_ONCE, check_drift, whole_way=True)) as survey:
        survey.load()
        forecasts = survey.forecasts(lambda key: not survey.snapshot.is_unread(key), progress)
        troubles = survey.clusters.troubles()
        whole = len(troubles) == len(survey.snapshot.clusters) and not any(troubles.values())
        plan = to_plan(survey.snapshot, forecasts, survey.problems(lambda _: True), whole=whole)
        controls = (control_text(control_row(*pair)) for pair in survey.clusters.controls(survey.snapshot))
        plan.warnings.extend(Problem(None, None, text) for text in controls)
        return plan
