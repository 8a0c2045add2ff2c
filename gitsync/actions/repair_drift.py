"""Applies the objects that have drifted, as helm, and with no new revision."""

from dataclasses import replace

from gitsync.actions.work import Work
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import last_deployed
from gitsync.release.object_change import applying
from gitsync.rules.changes import Fate, Verb


def run(work: Work) -> None:
    s, drifted = work.s, work.step.changes.having(Fate.MADE, Fate.CHANGED)
    stored = work.stored(last_deployed(s.history).version).objects
    work.replanner.confirm()
    live = work.reader.live(s, {change.ref: stored[change.ref] for change in drifted})
    for change in drifted:
        ref = change.ref
        apply = replace(applying(work.live_objects, Verb.REPAIR, change, [stored[ref]]), warn=work.note_warning)
        if ref in live:
            apply.take_fields(stored[ref], live[ref])
        apply.run(manifests.with_helms_marks(stored[ref], s.key.release))
        if not change.live:
            work.live_objects.mark(ref, stored[ref], {"annotations": {marks.OWNER: s.desired.mark}})
