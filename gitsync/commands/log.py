"""`log`: each revision of some releases, from Helm's records and Git."""

import contextlib

from gitsync.commands.filters import Filters
from gitsync.commands.forecast import ShowProgress
from gitsync.commands.selection import select
from gitsync.commands.survey import Survey
from gitsync.commands.workspace import Workspace
from gitsync.engine.cluster_watch import Role
from gitsync.observe.revision_log import read_log
from gitsync.report import log
from gitsync.report.plan import Json
from gitsync.settings import Settings


def read_logs(settings: Settings, workspace: Workspace, filters: Filters, progress: ShowProgress) -> Json:
    with contextlib.closing(Survey(settings, workspace, Role.READ_ONCE, frozenset())) as survey:
        situations, errors = select(survey, filters, progress)
        logs = {}
        for s in situations:
            progress(f"reading {s.key}")
            watch = survey.clusters.connected[s.key.cluster]
            logs[s.key] = read_log(s.key, s.history, watch.client, watch.fleet_state.records, workspace.sources.blame)
        return log.document(logs, errors)
