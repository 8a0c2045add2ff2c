"""Runs one helm that writes, behind the relay, and allows it exactly what the step's change set has."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from gitsync.actions import prune, waiting
from gitsync.actions.running_hook import RunningHook
from gitsync.actions.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.kube.api import KubeError
from gitsync.kube.records import secret_name
from gitsync.kube.relay import relay_for
from gitsync.kube.server_side_apply import ServerSideApply
from gitsync.model import manifests
from gitsync.model.manifests import Json, Objects, Ref, Rendered
from gitsync.objects import comparison
from gitsync.release.helm import Target
from gitsync.release.object_change import applying
from gitsync.rules.changes import Change, ChangeSet, Fate, Verb
from gitsync.rules.steps import Uninstall

# An apply also succeeds where the object exists. So two releases that bring one new object take turns, and look first.
_MAKING = [threading.Lock() for _ in range(64)]


class StepPermit:
    """The relay's `Permit` for one step. Until `allow` is called, helm can only read.

    Helm runs the pre hooks, applies or deletes the objects, and then runs the post hooks. gitsync does its own work in
    between, while the relay holds helm's next request: it deletes what goes, and waits for the objects.
    """

    def __init__(self, work: Work) -> None:
        self.error: Exception | None = None  # of gitsync's own work, which then fails helm
        self.has_ended = threading.Event()
        self._work = work
        self._changes: ChangeSet | None = None
        self._hooks: set[Ref] = set()
        self._awaited_by_hooks: Objects = {}
        self._ending_a_hook = threading.Lock()
        self._running_hook: RunningHook | None = None  # helm runs one at a time
        self._has_applied = False
        self._has_run_a_hook = False  # after which any object may differ from what has been read of it
        self._lock = threading.Lock()  # guards the field below, and is held while it runs
        self._while_helm_waits: Callable[[], None] | None = None

    def allow(self, changes: ChangeSet, rendered: Rendered, delete: Callable[[], None] | None = None) -> None:
        """`delete` is for an uninstall, and is called when helm asks for its first deletion."""
        self._changes, self._hooks = changes, {hook.ref for hook in changes.hooks}
        self._awaited_by_hooks = rendered.objects | {
            ref: obj for ref, obj in rendered.hooks.items() if not ref.runs_once
        }
        if delete:
            self._while_helm_waits = delete
        elif changes.has_post_hook:
            self._while_helm_waits = partial(self._before_the_post_hooks, rendered.objects)
        if self._work.step.lingers:
            self._work.replanner.step_aside()

    def end(self) -> None:
        """Returns once gitsync's own work has stopped too."""
        self.has_ended.set()
        with self._lock:
            self._while_helm_waits = None
        self._after_a_hook()

    def before_write(self, ref: Ref) -> bool:
        if not self._changes:
            return False
        ref, key = self._as_rendered(ref), self._work.s.key
        if ref in self._hooks:
            self._before_a_hook()
        is_a_record = ref.is_secret and ref.namespace == key.namespace
        is_a_record = is_a_record and ref.name.rstrip("0123456789") in ("", secret_name(key.name, 0)[:-1])
        is_a_new_hook = not ref.name and any(hook._replace(name="") == ref for hook in self._hooks)
        return is_a_record or is_a_new_hook or ref in self._hooks or ref in self._changes.objects

    def before_delete(self, ref: Ref) -> bool:
        self._after_a_hook()  # which may be the one that goes, with its log
        if self._as_rendered(ref) in self._hooks:
            self._before_a_hook()
            return True
        if self._changes and self._changes.verb is Verb.DELETE:
            self._work_while_helm_waits()
        return False

    def apply(self, ref: Ref, obj: Json, warn: Callable[[str], None]) -> Json:
        ref, changes = self._as_rendered(ref), self._changes
        assert changes
        self._after_a_hook()
        self._work.unready = []  # helm goes on, so that hook has passed, even if it was gone before the last look
        if ref in self._hooks and (manifests.is_hook(obj) or ref not in changes.objects):
            made = self._make_a_hook(ref, obj, warn)
            if ref.runs_once and not self.has_ended.is_set():
                self._running_hook = RunningHook(self._work, ref, made, self._awaited_by_hooks)
            return made
        self._has_applied, change = True, changes.objects[ref]
        apply = applying(self._work.live_objects, changes.verb, change, self._work.earlier.get(ref, ()))
        if change.fate is Fate.MADE and ref not in self._hooks:
            return self._make(replace(apply, warn=warn), obj)
        return self._change(change, replace(apply, warn=warn), obj)

    def _make_a_hook(self, ref: Ref, hook: Json, warn: Callable[[str], None]) -> Json:
        work = self._work
        waiting.until_gone(work, {ref: hook}, self.has_ended)  # its last run
        if isinstance(work.step, Uninstall):
            return ServerSideApply(work.live_objects, ref, warn=warn).run(hook).stored
        return work.live_objects.create(ref, hook, warn=warn)  # an apply would overwrite what it has made to last

    def _make(self, apply: ServerSideApply, obj: Json) -> Json:
        """Looks first, since an apply would take the object from whoever has made it meanwhile."""
        s, ref = self._work.s, apply.ref
        with _MAKING[hash((s.key.cluster, ref)) % len(_MAKING)]:
            live = self._work.live_objects.get(ref, obj, metadata_only=True)
            holder = manifests.holder(live) if live else s.key.release
            may_be_a_hooks = holder is None and self._has_run_a_hook and s.observed.upgrades
            if holder != s.key.release and not may_be_a_hooks:
                raise KubeError(f"{ref} already exists: something has made it since this step was planned", 422)
            return apply.run(obj).stored

    def _change(self, change: Change, apply: ServerSideApply, obj: Json) -> Json:
        """Takes the object's fields only now, so that a step which fails earlier leaves them to their owners."""
        work, ref = self._work, change.ref
        if change.fate is Fate.MADE_AGAIN or change.is_taken_over:
            return apply.run(obj).stored
        live = (
            work.live_objects.get(ref, obj) if self._has_run_a_hook else work.reader.live(work.s, {ref: obj}).get(ref)
        )
        if live and live["apiVersion"] == change.api_version:
            apply.take_fields(obj, live, forgetting=change.keeps_old_fields)
            if change.is_as_before and comparison.has_all_of(ref, live, obj, change.left_alone):
                return live
        return apply.run(obj).stored

    def _as_rendered(self, ref: Ref) -> Ref:
        """A render puts a hook in the release's namespace if its kind is not served yet, whatever its scope."""
        placed = ref._replace(namespace=self._work.s.key.namespace)
        return placed if not ref.namespace and placed in self._hooks else ref

    def _after_a_hook(self) -> None:
        with self._ending_a_hook:
            hook, self._running_hook = self._running_hook, None
            if hook:
                hook.end()

    def _before_a_hook(self) -> None:
        self._has_run_a_hook = True
        if self._has_applied:
            self._work_while_helm_waits()

    def _before_the_post_hooks(self, objects: Objects) -> None:
        work = self._work
        if work.step.changes.deleted:  # now, as Helm would: an old object can keep a new one from becoming ready
            prune.delete(work, work.replanner.judge_the_deletions())
        if work.s.options.wait:
            waiting.until_ready(work, objects, self.has_ended)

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
