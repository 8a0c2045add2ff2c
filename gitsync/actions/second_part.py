"""The objects of a revision that the server cannot take before the others work.

Helm is told that each of them is applied. The relay then holds its last request until they really are, so helm runs
the post hooks, and calls the revision deployed, only once all of it is there.
"""

import contextlib
import threading
import time
from collections.abc import Callable

from gitsync.actions import waiting
from gitsync.actions.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.base.text import duration, listing
from gitsync.kube.objects import Refused
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.objects import refusals
from gitsync.rules.changes import Change, ChangeSet
from gitsync.rules.facts import Health

_TO_CATCH_UP = 10.0  # seconds


class SecondPart:
    """`take` is for any of the relay's threads. `apply` is called once they are all done."""

    def __init__(self, work: Work, changes: ChangeSet, objects: Objects) -> None:
        self._work = work
        self._changes = changes
        self._objects = objects
        self._left: dict[Ref, Callable[[], Json]] = {}

    def take(self, change: Change, write: Callable[[], Json]) -> Json | None:
        """Writes the object now if it can be. Otherwise it keeps the write for later, and returns None."""
        try:
            if not change.comes_second:
                return self._at_once(change, write)
        except Refused as error:
            # Or pods would start with the old content, and keep it.
            is_read_by_pods = change.live and change.ref.kind in ("ConfigMap", "Secret")
            is_unanswered = refusals.is_for_lack_of_an_answer(error.status, error.said)
            # Helm applies a Pod before its RuntimeClass.
            is_too_early = refusals.misses_one_of(self._objects, change.ref, error.said)
            if is_read_by_pods or not (is_unanswered or is_too_early):
                raise
        self._left[change.ref] = write
        return None

    def apply(self, called_off: threading.Event) -> None:
        work, ending = self._work, f"; the timeout of {duration(self._work.s.options.timeout)} has passed"
        if not self._left:
            return
        for _ in waiting.looks(work, called_off):
            found = waiting.health_of(work, {r: obj for r, obj in self._objects.items() if r not in self._left})
            if not (obstacles := [why for ref in list(self._left) if (why := self._try(ref, found))]):
                work.replanner.show(None)
                return
            if found.has_failed or (found.unready and work.replanner.is_in_vain(found)):
                ending = ""
                break
        work.unready = found.worst_first
        raise GitsyncError("; ".join(filter(None, (found.reason, listing(obstacles, 3)))) + ending)

    def _at_once(self, change: Change, write: Callable[[], Json]) -> Json:
        """Writes, with retries: a webhook or a quota takes a moment to learn that what was in the way has gone."""
        give_up = time.monotonic() + _TO_CATCH_UP
        while change.refusal and self._changes.going_first and time.monotonic() < give_up:
            with contextlib.suppress(Refused):
                return write()
            time.sleep(0.2)
        return write()

    def _try(self, ref: Ref, found: Health) -> str | None:
        """Applies one object, or says why it has to wait."""
        work, change = self._work, self._changes.objects[ref]
        # A webhook that is down may be passed over, and one that is being replaced would still give the old answer.
        if down := [
            unready.ref for unready in found.unready if change.comes_second and unready.ref in change.served_by
        ]:
            return f"{ref} was not applied, as {listing(down)} serves its webhook"
        if not work.live_objects.discovery.resource(change.api_version, ref.kind):
            return f"{ref} was not applied, as nothing has brought its kind, in {change.api_version}; install its CRD"
        try:
            self._left[ref]()
        except Refused as error:
            is_unanswered = refusals.is_for_lack_of_an_answer(error.status, error.said)
            is_its_own = change.comes_second or self._changes.serves_webhooks
            is_too_early = refusals.misses_one_of(self._left, ref, error.said) or (
                change.comes_second and not work.reader.clients.own.objects.has_namespace(ref.namespace or "default")
            )
            if not (is_too_early or (is_unanswered and (is_its_own or work.replanner.may_get_an_answer()))):
                raise
            return error.cause(work.s.has_secrets)
        del self._left[ref]
        return None
