"""A revision that was failed for not being ready, and is still in place: it may come up after all."""

from gitsync.model.codes import Code
from gitsync.rules import readiness
from gitsync.rules.changes import CompareStored, CompareWanted, Fate, Verb
from gitsync.rules.findings import Finding
from gitsync.rules.situation import Situation
from gitsync.rules.steps import MarkDeployed, Step


def is_possible(s: Situation) -> bool:
    """Whether the revision that is being failed may still come up.

    Not with a Job that removes itself, which would later pass for finished, however it ends.
    """
    return not any(unready.failed or unready.removes_itself for unready in readiness.last_health(s).unready)


def once_it_is_up(s: Situation) -> Step | Finding | None:
    """Takes the failure back once all is ready and has settled, unless that is due to an edit in the cluster."""
    if not s.may_come_up or (found := readiness.health(s)).down:
        return None
    if found.unready:
        return readiness.settling(s, found)
    if s.need(CompareStored(s.key, Verb.REPAIR)).having(Fate.MADE, Fate.CHANGED):
        return None
    return s.step(MarkDeployed, Code.CAME_UP, f"revision {found.version} had failed, and has come up since")


def nothing_to_retry(s: Situation) -> Finding | None:
    """Stops a retry that would apply only what is there already. It would gain nothing, and make a revision."""
    written = s.known(CompareWanted(s.key)) if s.may_come_up else None
    if not (written and s.failure) or any(one.is_gone or one.failed for one in readiness.health(s).unready):
        return None
    changes = (change for change in written.objects.values() if change.fate is not Fate.UNCHANGED)
    if not all(
        change.fate is Fate.MADE and change.ref.runs_once for change in changes
    ):  # those have removed themselves
        return None
    ends = "it is in sync once it comes up, and is tried again when it changes, or on `gitsync retry`"
    return Finding.wait(Code.BACKOFF, f"failed: {s.failure.message}", ends)
