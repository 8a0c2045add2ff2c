"""Objects that have been deleted, and are still there."""

from collections.abc import Iterable

from gitsync.base.text import listing
from gitsync.model.codes import Action, Code
from gitsync.rules.facts import LiveObject
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step, Wake

_SOONEST, _LATEST = 2.0, 60.0  # seconds until the next look


def terminating(objects: Iterable[LiveObject]) -> list[LiveObject]:
    return list({obj.ref: obj for obj in objects if obj.deleted_at is not None and not obj.taken}.values())


def wait_for(s: Situation, step: Step, objects: Iterable[LiveObject], other_cure: str = "") -> Step:
    """Delays the step until these objects are gone, if any is on its way."""
    if not (going := terminating(objects)):
        return step
    reason = f"waits until {described(going)} is gone; see to the controller of that finalizer{other_cure}"
    waited = s.now - max(obj.deleted_at or 0 for obj in going)
    wake = Wake(at=s.now + min(max(waited / 4, _SOONEST), _LATEST), objects=True)
    return step.stopped(Action.WAIT, Code.FINALIZER, reason, wake)


def described(objects: Iterable[LiveObject]) -> str:
    return listing(
        f"{obj.ref} (finalizer {', '.join(obj.finalizers)})" if obj.finalizers else obj.ref for obj in objects
    )
