"""The waits inside a step, while helm stands still. Any other wait holds no worker, and is the planner's."""

import threading
import time
from collections.abc import Iterator

from gitsync.actions.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.model.manifests import Objects
from gitsync.objects.health import Standard
from gitsync.release import readiness
from gitsync.rules.facts import Health

_LONGEST_PAUSE = 2.0  # seconds between looks


def until_ready(work: Work, objects: Objects, called_off: threading.Event) -> None:
    """Waits for a revision's objects, so that its post hooks find them ready."""
    s = work.s
    began = work.reader.client.api.now() - 1
    standard = Standard(s.options, began, quote=not s.has_secrets)
    judged = readiness.Judged.of(objects, standard)
    like = {ref: objects[ref] for ref in judged.api_versions}
    for _ in _looks(work, called_off):
        live = work.live_objects.existing(like)
        found = Health(0, readiness.unready(s, standard, judged, live, lambda *_: None))
        if not found.unready:
            return
        if found.has_failed:
            break
    explained = Health(0, readiness.unready(s, standard, judged, live, work.live_objects.pods_of))
    raise GitsyncError(explained.why_given_up(s.options.timeout))


def until_gone(work: Work, objects: Objects, called_off: threading.Event | None = None) -> Objects:
    """Waits for those of the objects that have been deleted. Returns any that a finalizer has kept past the timeout."""
    for _ in _looks(work, called_off or threading.Event()):
        live = work.live_objects.existing(objects)
        if not (objects := {ref: obj for ref, obj in live.items() if obj["metadata"].get("deletionTimestamp")}):
            break
    return objects


def _looks(work: Work, called_off: threading.Event) -> Iterator[None]:
    """Yields at once, and then less and less often until the release's timeout."""
    give_up, pause = time.monotonic() + work.s.options.timeout, 0.02
    while True:
        yield
        if time.monotonic() > give_up or called_off.wait(pause := min(pause * 1.5, _LONGEST_PAUSE)):
            return
        work.require_lease()
