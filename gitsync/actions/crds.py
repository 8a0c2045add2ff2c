"""Applies the CRDs that stay outside Helm's record, and notes them in the ledger."""

from dataclasses import replace

from gitsync.actions import waiting
from gitsync.actions.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.kube.objects import Refused
from gitsync.model import manifests, marks
from gitsync.model.manifests import Json
from gitsync.release.object_change import applying
from gitsync.rules import crds
from gitsync.rules.changes import Change, Fate, Verb


def apply(work: Work) -> None:
    """Applies the step's CRDs, and returns once their kinds are served."""
    s, changes = work.s, work.step.changes
    stamps, right_for = crds.stamps(s, changes), crds.right_for(s, changes)
    writing = [change for change in changes.crds if change.fate in (Fate.MADE, Fate.CHANGED)]
    if changes.verb is Verb.REPAIR:
        stamps = dict(s.memory.crds or ()) | stamps
    else:
        work.remember(lambda entry: entry.but(crds_for=right_for))  # first, since it may fail half way
        if s.options.crds == "upgrade":  # for their marks
            writing += (change for change in changes.crds if change.fate is Fate.UNCHANGED)
    applied = {change.ref: _apply_one(work, change) for change in writing}
    stamps |= {ref.name: manifests.stamp_of(crd) for ref, crd in applied.items()}
    assert s.input
    is_worth_a_note = stamps or (s.options.crds != "skip" and work.reader.renderer.charts.may_have_crds(s.input))
    noted = tuple(stamps.items()) if is_worth_a_note else None
    work.remember(lambda entry: entry.but(crds=noted, crds_for=right_for))
    waiting.until_established(work, applied)


def _apply_one(work: Work, change: Change) -> Json:
    s, prepared = work.s, work.reader.prepared(work.s)
    crd = {name: value for name, value in prepared.crds[change.ref].items() if name != "status"}
    try:
        apply = replace(applying(work.live_objects, work.step.changes.verb, change, ()), warn=work.warn)
        return apply.run(manifests.annotated(crd, {marks.OWNER: s.desired.mark})).stored
    except Refused as error:  # no value reaches a CRD
        raise GitsyncError(error.explained(prepared.input.additions.has_secrets)) from None
