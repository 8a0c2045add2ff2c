"""Follows a hook's Job or Pod while helm waits for it: helm would say only that it has failed, and may delete it."""

import contextlib
import contextvars
import threading
from dataclasses import replace

from gitsync.actions import waiting
from gitsync.actions.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.base.logs import describe
from gitsync.kube.lookups import path_of, selector_of
from gitsync.kube.watches import LastingWatch, Subject
from gitsync.model.manifests import Json, Ref
from gitsync.objects.health import Unready
from gitsync.rules.facts import Health

_BETWEEN_LOOKS = 3.0  # seconds, unless one of its pods changes


class RunningHook:
    """It has a thread of its own until `end`. Any thread may call that."""

    def __init__(self, work: Work, ref: Ref, made: Json) -> None:
        self._ref = ref
        self._work = work
        self._made = made
        self._last: Unready | None = None
        self._is_given_up = self._has_ended = False
        self._changed = threading.Event()
        pods = (
            {"labelSelector": selector_of(made)}
            if ref.kind == "Job"
            else {"fieldSelector": f"metadata.name={ref.name}"}
        )
        subject = Subject(work.reader.client.api, path_of(ref.namespace, "pods"), pods, lambda _: self._changed.set())
        self._watch = LastingWatch(subject, "", lambda _: None)
        context = contextvars.copy_context()  # it says under which Lease the step writes
        self._thread = threading.Thread(target=context.run, args=(self._follow,), name="hook", daemon=True)
        self._thread.start()

    def end(self) -> None:
        """Takes a last look. If the hook has not passed, it becomes the step's `unready`, and its logs are read."""
        self._has_ended = True
        self._watch.stop()
        self._changed.set()
        self._thread.join()
        self._look()
        self._work.replanner.show(None)
        if self._last:
            self._work.unready = [self._last]
            self._work.witness.see(self._work.reader.client, [self._last], whatever_the_cause=True)

    def _follow(self) -> None:
        while not self._is_given_up:
            self._changed.wait(_BETWEEN_LOOKS)
            self._changed.clear()
            if self._has_ended:
                return
            self._look()

    def _look(self) -> None:
        try:
            with contextlib.suppress(GitsyncError):  # helm's own wait has the last word
                if not self._is_given_up and (live := self._work.live_objects.get(self._ref, self._made)):
                    self._judge(live)
        except Exception as error:
            describe(error, cluster=self._work.s.key.cluster)

    def _judge(self, live: Json) -> None:
        work = self._work
        found = waiting.standard_for(work).unfinished_hook(self._ref, live, waiting.lookup_for(work))
        if found and not found.symptoms and self._last and self._last.symptoms:  # its pods are gone
            found = replace(self._last, failed=found.failed)
        self._last = found
        health = waiting.told(work, Health(0, (found,) if found else ()))
        if found and not (found.failed or self._has_ended) and work.replanner.is_in_vain(health):
            work.witness.see(work.reader.client, [found], whatever_the_cause=True)
            # Kubernetes then fails it. So helm ends as for any failed hook, and it cannot run after the rollback.
            overdue = live | {"spec": live["spec"] | {"activeDeadlineSeconds": 1}}
            work.live_objects.update(self._ref, live, overdue, manager="gitsync")
            self._is_given_up = True
