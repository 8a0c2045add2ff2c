"""The waits inside a step, while helm stands still. Any other wait holds no worker, and is the planner's."""

import threading
import time
from collections.abc import Iterator
from dataclasses import replace

from gitsync.actions.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.kube.lookups import Requests
from gitsync.model.manifests import Objects
from gitsync.objects.health import Standard
from gitsync.release import readiness
from gitsync.rules.facts import Health
from gitsync.rules.readiness import why_given_up

_LONGEST_PAUSE = 2.0  # seconds between looks
_TO_BE_ESTABLISHED = 60.0  # seconds, for a CRD


def until_ready(work: Work, objects: Objects, called_off: threading.Event) -> None:
    """Waits for a revision's objects, so that its post hooks find them ready. They settle after those."""
    timed_out = True
    for _ in looks(work, called_off):
        if not (found := health_of(work, objects)).unready:
            return
        if found.has_failed or work.replanner.is_in_vain(found):
            timed_out = False
            break
    work.unready = found.worst_first
    raise GitsyncError(why_given_up(work.s, found, timed_out))


def health_of(work: Work, objects: Objects) -> Health:
    """Reads the health of these objects, and passes it to `told`."""
    judged = readiness.Judged.of(objects, work.s.options)
    parts = readiness.Parts.of(work.s, judged, work.live_objects.existing(judged.like))
    return told(work, parts.health(0, standard_for(work), lookup_for(work)))


def standard_for(work: Work) -> Standard:
    """The standard of readiness for the revision that helm is at work on."""
    began = max((record.created for record in work.records.history(work.s.key.release)), default=0)
    return Standard(work.s.options, work.reader.client.api.now(), began, quote=not work.s.has_secrets)


def lookup_for(work: Work) -> Requests:
    return Requests(work.reader.client, work.reader.clients.own)


def told(work: Work, health: Health) -> Health:
    """Tells the status and the witness what the step waits for. Returns it as the health of helm's revision."""
    version = max((record.version for record in work.records.history(work.s.key.release)), default=0)
    health = replace(health, version=version, clock_ahead=work.reader.health_reader.clock_ahead)
    work.replanner.show(health if health.unready else None)
    work.witness.see(work.reader.client, [unready for unready in health.unready if unready.ref.runs_once])
    return health


def until_gone(work: Work, objects: Objects, called_off: threading.Event | None = None) -> Objects:
    """Waits for those of the objects that have been deleted. Returns any that a finalizer has kept past the timeout."""
    for _ in looks(work, called_off or threading.Event()):
        if not (objects := terminating(work, objects)):
            break
    return objects


def terminating(work: Work, objects: Objects) -> Objects:
    live = work.live_objects.existing(objects, metadata_only=True)
    return {ref: obj for ref, obj in live.items() if obj["metadata"].get("deletionTimestamp")}


def until_established(work: Work, crds: Objects) -> None:
    give_up = time.monotonic() + _TO_BE_ESTABLISHED
    for ref, crd in crds.items():
        while not work.live_objects.is_established(crd):
            if time.monotonic() > give_up:
                raise GitsyncError(f"{ref} was not established in a minute; see its status.conditions")
            time.sleep(0.05)


def looks(work: Work, called_off: threading.Event) -> Iterator[None]:
    """Yields at once, and then less and less often until the release's timeout."""
    give_up, pause = time.monotonic() + work.s.options.timeout, 0.02
    while True:
        yield
        if time.monotonic() > give_up or called_off.wait(pause := min(pause * 1.5, _LONGEST_PAUSE)):
            return
        work.require_lease()
