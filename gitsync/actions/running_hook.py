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
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.objects import symptoms
from gitsync.objects.health import Unready
from gitsync.objects.symptoms import Cause, Symptom
from gitsync.release.readiness import Judged, Parts
from gitsync.rules.facts import Health
from gitsync.rules.steps import Uninstall

_BETWEEN_LOOKS = 3.0  # seconds, unless one of its pods changes


class RunningHook:
    """Follows one hook, on a thread of its own, until any thread calls `end`."""

    def __init__(self, work: Work, ref: Ref, made: Json, others: Objects) -> None:
        """`others` are the revision's objects, for which the hook may be waiting."""
        self._ref = ref
        self._work = work
        self._made = made
        self._others = others
        self._has_secrets = work.s.has_secrets
        self._last: Unready | None = Unready(ref, "it has not been seen to end")
        self._crashed: list[Symptom] = []  # as the watch has last told
        self._is_given_up = self._has_ended = False
        self._changed = threading.Event()
        by_name = {"fieldSelector": f"metadata.name={ref.name}"}
        pods = {"labelSelector": selector_of(made)} if ref.kind == "Job" else by_name
        subject = Subject(work.reader.client.api, path_of(ref.namespace, "pods"), pods, self._heard)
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
        if self._last and self._crashed and not any(symptom.is_a_fault for symptom in self._last.symptoms):
            # It has removed itself before it could be read again.
            self._last = replace(self._last, reason=str(self._crashed[0]), symptoms=tuple(self._crashed))
        if self._last:
            self._work.unready = [self._last]
            self._work.witness.see(self._work.reader.client, [self._last], whatever_the_cause=True)

    def _heard(self, event: Json) -> None:
        found = symptoms.of_a_pod(event["object"], lambda: None, quote=not self._has_secrets)
        self._crashed = [symptom for symptom in found if symptom.cause is Cause.CRASH] or self._crashed
        self._changed.set()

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
            has_crashed = self._last.symptoms[0].is_a_fault and "DeadlineExceeded" not in found.reason
            found = replace(
                found, symptoms=self._last.symptoms, reason=self._last.reason if has_crashed else found.reason
            )
        self._last = found
        health = waiting.told(work, self._with_the_others(Health(0, (found,))) if found else Health(0))
        # An uninstall's hook may be a backup, and its release's `failEarly` has left Git with it.
        may_end = not (self._has_ended or isinstance(work.step, Uninstall))
        if found and not found.failed and may_end and work.replanner.is_in_vain(health):
            work.witness.see(work.reader.client, [found], whatever_the_cause=True)
            # Kubernetes then fails it. So helm ends as for any failed hook, and it cannot run after the rollback.
            overdue = live | {"spec": live["spec"] | {"activeDeadlineSeconds": 1}}
            work.live_objects.update(self._ref, live, overdue, manager="gitsync")
            self._is_given_up = True

    def _with_the_others(self, health: Health) -> Health:
        """Once the hook looks stuck, adds those of the revision's objects that exist."""
        if health.hopeless_at() is None:
            return health
        work = self._work
        standard, lookup = waiting.standard_for(work), waiting.lookup_for(work)
        parts = Parts(work.live_objects.existing(Judged.of(self._others, work.s.options).like))
        unready = (*health.unready, *parts.health(0, standard, lookup).unready)
        return parts.with_prospects(Health(0, unready), standard, lookup)
