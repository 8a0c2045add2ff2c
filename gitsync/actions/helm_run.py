"""Runs one helm that writes, behind the relay, and allows it exactly what the step's change set has."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

from gitsync.actions import waiting
from gitsync.actions.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.kube.api import KubeError
from gitsync.kube.records import secret_name
from gitsync.kube.relay import relay_for
from gitsync.kube.server_side_apply import ServerSideApply
from gitsync.model import manifests
from gitsync.model.manifests import Json, Ref, Rendered
from gitsync.release.helm import Target
from gitsync.release.object_change import applying
from gitsync.rules.changes import ChangeSet, Fate, Verb

# An apply also succeeds where the object exists. So two releases that bring one new object take turns, and look first.
_MAKING = [threading.Lock() for _ in range(64)]


class StepPermit:
    """The relay's `Permit` for one step. Until `allow` is called, helm can only read.

    Helm runs the pre hooks, applies or deletes the objects, and then runs the post hooks. gitsync does its own part in
    between, while the relay holds helm's next request: it waits until the objects are ready, or it deletes them.
    """

    def __init__(self, work: Work) -> None:
        self.error: Exception | None = None  # of gitsync's own part, which then fails helm
        self.has_ended = threading.Event()
        self._work = work
        self._changes: ChangeSet | None = None
        self._hooks: set[Ref] = set()
        self._has_applied = False
        self._has_run_a_hook = False  # after which any object may differ from what the change set says
        self._lock = threading.Lock()  # guards the field below, and is held while it runs
        self._while_helm_waits: Callable[[], None] | None = None

    def allow(self, changes: ChangeSet, rendered: Rendered, delete: Callable[[], None] | None = None) -> None:
        """`delete` is for an uninstall, and is called when helm asks for its first deletion."""
        work = self._work
        self._changes, self._hooks = changes, {hook.ref for hook in changes.hooks}
        if delete:
            self._while_helm_waits = delete
        elif work.s.options.wait and changes.has_post_hook:
            self._while_helm_waits = lambda: waiting.until_ready(work, rendered.objects, self.has_ended)
        if work.step.lingers:
            work.replanner.step_aside()

    def end(self) -> None:
        """Returns once gitsync's own part has stopped too."""
        self.has_ended.set()
        with self._lock:
            self._while_helm_waits = None

    def before_write(self, ref: Ref) -> bool:
        if not self._changes:
            return False
        if ref in self._hooks:
            self._before_a_hook()
        key = self._work.s.key
        is_a_record = ref.is_secret and ref.namespace == key.namespace
        is_a_record = is_a_record and ref.name.rstrip("0123456789") in ("", secret_name(key.name, 0)[:-1])
        is_a_new_hook = not ref.name and any(hook._replace(name="") == ref for hook in self._hooks)
        return is_a_record or is_a_new_hook or ref in self._hooks or ref in self._changes.objects

    def before_delete(self, ref: Ref) -> bool:
        if ref in self._hooks:
            self._before_a_hook()
            return True
        if self._changes and self._changes.verb is Verb.DELETE:
            self._work_while_helm_waits()
        return False

    def apply(self, ref: Ref, obj: Json, warn: Callable[[str], None]) -> Json:
        """Creates a hook, returns an unchanged object unwritten, or applies one.

        A new object is looked for first, since an apply would take it from whoever has made it meanwhile.
        """
        work, changes = self._work, self._changes
        assert changes
        if ref in self._hooks and (manifests.is_hook(obj) or ref not in changes.objects):
            waiting.until_gone(work, {ref: obj}, self.has_ended)  # its last run
            if changes.verb is Verb.DELETE:
                return ServerSideApply(work.live_objects, ref, warn=warn).run(obj).stored
            return work.live_objects.create(ref, obj, warn=warn)  # an apply would overwrite what it has made to last
        self._has_applied = True
        change = changes.objects[ref]
        if change.fate is Fate.UNCHANGED and not (self._has_run_a_hook or changes.influences):
            live = work.live_objects.get(ref, obj)
            if live and manifests.holder(live) == work.s.key.release:
                return live
        apply = replace(applying(work.live_objects, changes.verb, change, work.earlier.get(ref, ())), warn=warn)
        if change.fate is not Fate.MADE or ref in self._hooks:
            return apply.run(obj).stored
        with _MAKING[hash((work.s.key.cluster, ref)) % len(_MAKING)]:
            live = work.live_objects.get(ref, obj, metadata_only=True)
            if live and manifests.holder(live) != work.s.key.release:
                raise KubeError(f"{ref} already exists: something has made it since this step was planned", 422)
            return apply.run(obj).stored

    def _before_a_hook(self) -> None:
        self._has_run_a_hook = True
        if self._has_applied:
            self._work_while_helm_waits()

    def _work_while_helm_waits(self) -> None:
        with self._lock:
            task, self._while_helm_waits = self._while_helm_waits, None
            try:
                if task:
                    task()
            except Exception as error:
                self.error = error
            if self.error:
                raise GitsyncError("gitsync has stopped this step")


@contextlib.contextmanager
def behind_the_relay(work: Work) -> Iterator[tuple[Target, StepPermit]]:
    """Starts a relay for one run of helm. Yields helm's target, and a permit that allows only reads so far.

    If helm fails because gitsync's own work in between has, the error is that work's.
    """
    key, permit = work.s.key, StepPermit(work)
    with relay_for(work.reader.client, key.cluster) as relay:
        relay.permit = permit
        try:
            yield Target(*key.release, relay.kubeconfig, work.fleet_state.lease.identity, work.note_warning), permit
        except HelmError as error:
            raise permit.error or error from None
        finally:
            permit.end()
