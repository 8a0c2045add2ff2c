"""Runs one helm that writes, behind the relay, and allows it exactly what the step's change set has.

Helm reads and applies one object after another, so it is answered from what the step has read. That hides nothing that
the step writes: an apply names the `resourceVersion` that was read, and if the server refuses that, the object is read
and applied anew. All that was read is forgotten once a hook has run, or gitsync has deleted something or waited.

Helm is also held still where gitsync has work of its own:

- at its first object, to judge the deletions again and carry out those that go first;
- at its last object, to apply the second part;
- at its first post hook, until the objects are ready;
- at an uninstall's first deletion, which follows the pre-delete hooks, to delete the objects and see them gone.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from gitsync.actions import prune, waiting
from gitsync.actions.running_hook import RunningHook
from gitsync.actions.second_part import SecondPart
from gitsync.actions.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.kube import discovery
from gitsync.kube.api import KubeError
from gitsync.kube.records import secret_name
from gitsync.kube.relay import Known, Relay, relay_for
from gitsync.kube.server_side_apply import HasChanged, ServerSideApply
from gitsync.model import argo_hooks, manifests
from gitsync.model.manifests import Json, Ref, Rendered
from gitsync.objects import comparison
from gitsync.release.helm import Target
from gitsync.release.object_change import applying
from gitsync.rules.changes import Change, ChangeSet, Fate, Verb, to_read
from gitsync.rules.steps import Uninstall


class _Moment(Enum):
    FIRST_OBJECT = auto()
    LAST_OBJECT = auto()
    POST_HOOKS = auto()


class StepPermit:
    """The relay's `Permit` for one step. Until `allow` is called, helm can only read.

    Helm runs the pre hooks, applies or deletes the objects, and then runs the post hooks. gitsync does its own work in
    between, while the relay holds helm's next request. An object that is as before is not applied at all.
    """

    def __init__(self, work: Work, relay: Relay) -> None:
        self.error: Exception | None = None  # of gitsync's own work, which then fails helm
        self.has_ended = threading.Event()
        self._work = work
        self._relay = relay
        self._changes: ChangeSet | None = None
        self._rendered = Rendered()
        self._hooks: set[Ref] = set()
        self._second_part = SecondPart(work, ChangeSet(), {})
        self._ending_a_hook = threading.Lock()
        self._running_hook: RunningHook | None = None  # helm runs one at a time
        self._has_applied = False
        self._has_run_a_hook = False
        self._remembered: dict[Ref, Json | None] = {}  # objects that are yet to be applied; None for one that is new
        self._lock = threading.Lock()  # guards the two fields below, and is held while a task runs
        self._tasks: dict[_Moment, Callable[[], None]] = {}
        self._unanswered: set[Ref] = set()  # the objects that helm has yet to apply

    def allow(self, changes: ChangeSet, rendered: Rendered, delete: Callable[[], None] | None = None) -> None:
        """`delete` is for an uninstall, and is called when helm asks for its first deletion."""
        work, ended = self._work, self.has_ended
        self._changes, self._rendered, self._hooks = changes, rendered, {hook.ref for hook in changes.hooks}
        self._second_part, self._unanswered = SecondPart(work, changes, rendered.objects), set(changes.objects)
        # A rollback leaves out an object whose kind is gone.
        self._unanswered -= {c.ref for c in changes.objects.values() if c.lacks_its_kind and not c.comes_second}
        self._remembered = _as_read(work, changes)
        self._relay.pretend(discovery.stand_in_crds(changes.coming_kinds))
        if delete or changes.going_first:
            self._tasks[_Moment.FIRST_OBJECT] = delete or partial(prune.those_in_the_way, work, ended)
        if work.s.options.wait and not delete:
            self._tasks[_Moment.POST_HOOKS] = partial(waiting.until_ready, work, rendered.objects, ended)
        if work.step.lingers:
            work.replanner.step_aside()

    def end(self) -> None:
        """Returns once gitsync's own work has stopped too."""
        self.has_ended.set()
        with self._lock:
            self._tasks = {}
        self._after_a_hook()

    def read(self, ref: Ref) -> Known | None:
        change, remembered = self._changes and self._changes.objects.get(ref), self._remembered
        if change and _is_only_updated(change) and ref in self._unanswered and ref not in remembered:
            remembered[ref] = self._work.live_objects.get(ref, {"apiVersion": change.api_version})  # for its apply too
        return Known(change.api_version, remembered[ref]) if change and ref in remembered else None

    def before_write(self, ref: Ref) -> bool:
        if not self._changes:
            return False
        ref, key = self._as_rendered(ref), self._work.s.key
        if ref in self._hooks:
            self._before_a_hook(ref)
        is_a_record = ref.is_secret and ref.namespace == key.namespace
        is_a_record = is_a_record and ref.name.rstrip("0123456789") in ("", secret_name(key.name, 0)[:-1])
        is_a_new_hook = not ref.name and any(hook._replace(name="") == ref for hook in self._hooks)
        return is_a_record or is_a_new_hook or ref in self._hooks or ref in self._changes.objects

    def before_delete(self, ref: Ref) -> bool:
        self._after_a_hook()  # which may be the one that goes, with its log
        # After the objects, helm also asks to delete a pre hook that was an object of the last revision.
        if (ref := self._as_rendered(ref)) in self._hooks and (not self._has_applied or self._is_a_post_hook(ref)):
            self._before_a_hook(ref)
            return True
        if self._changes and self._changes.verb is Verb.DELETE:
            self._work_while_helm_waits(_Moment.FIRST_OBJECT)
        return False

    def apply(self, ref: Ref, obj: Json, warn: Callable[[str], None]) -> Json:
        ref, changes, rendered = self._as_rendered(ref), self._changes, self._rendered
        assert changes
        self._after_a_hook()
        self._work.unready = []  # helm goes on, so that hook has passed, even if it was gone before the last look
        if ref in self._hooks and (manifests.is_hook(obj) or ref not in changes.objects):
            made = self._make_a_hook(ref, obj, warn)
            if ref.runs_once and not self.has_ended.is_set():
                others = rendered.objects | {one: hook for one, hook in rendered.hooks.items() if not one.runs_once}
                self._running_hook = RunningHook(self._work, ref, made, others)
            return made
        self._has_applied, change = True, changes.objects[ref]
        self._work_while_helm_waits(_Moment.FIRST_OBJECT)
        stored = self._second_part.take(change, partial(self._write, changes.verb, change, obj, warn))
        with self._lock:
            self._unanswered.discard(ref)
            if not self._unanswered:
                self._tasks[_Moment.LAST_OBJECT] = self._apply_the_second_part
        self._work_while_helm_waits(_Moment.LAST_OBJECT)
        return stored or obj

    def _write(self, verb: Verb, change: Change, obj: Json, warn: Callable[[str], None]) -> Json:
        ref, objects = change.ref, self._work.live_objects
        if change.lacks_its_kind and not objects.is_namespaced(change.api_version, ref.kind):  # as was not known before
            obj = obj | {"metadata": {name: value for name, value in obj["metadata"].items() if name != "namespace"}}
        apply = replace(applying(objects, verb, change, self._work.earlier.get(ref, ())), warn=warn)
        if change.fate is Fate.MADE and ref not in self._hooks:
            return self._make(apply, obj)
        return self._change(change, apply, obj)

    def _make_a_hook(self, ref: Ref, hook: Json, warn: Callable[[str], None]) -> Json:
        work = self._work
        waiting.until_gone(work, {ref: hook}, self.has_ended)  # its last run
        if isinstance(work.step, Uninstall):
            return ServerSideApply(work.live_objects, ref, warn=warn).run(hook).stored
        return work.live_objects.create(ref, hook, warn=warn)  # an apply would overwrite what it has made to last

    def _make(self, apply: ServerSideApply, obj: Json) -> Json:
        """Makes a new object, if it is still missing. A plain apply would take it from whoever has made it since."""
        s, ref = self._work.s, apply.ref
        self._remembered.pop(ref, None)
        try:
            return apply.run(obj, unless_changed=True).stored
        except HasChanged as changed:
            holder = manifests.holder(changed.live or {})
            may_be_a_hooks = holder is None and self._has_run_a_hook and s.observed.upgrades
            if holder != s.key.release and not may_be_a_hooks:
                cause = f"{ref} already exists: something has made it since this step was planned"
                raise KubeError(cause, 422) from None
        return apply.run(obj).stored

    def _change(self, change: Change, apply: ServerSideApply, obj: Json) -> Json:
        """Applies an object. It takes the fields only now, so an earlier failure leaves them to their owners."""
        ref = change.ref
        if change.fate is Fate.MADE_AGAIN or change.is_taken_over:
            return apply.run(obj).stored
        live = self._remembered.pop(ref, None) or self._work.live_objects.get(ref, obj)
        for is_the_first_try in (True, False):  # an object that its controller keeps writing to must not fail the step
            if not (live and live["apiVersion"] == change.api_version):
                break
            live = apply.take_fields(obj, live, forgetting=change.keeps_old_fields)
            if change.is_as_before and comparison.has_all_of(ref, live, obj, change.left_alone):
                return live
            try:
                return apply.run(obj, live, unless_changed=is_the_first_try).stored
            except HasChanged as changed:
                live = changed.live
        return apply.run(obj).stored

    def _apply_the_second_part(self) -> None:
        self._second_part.apply(self.has_ended)
        self._relay.pretend(())

    def _as_rendered(self, ref: Ref) -> Ref:
        """A render puts an object in the release's namespace if its kind is not served yet, whatever its scope."""
        placed = ref._replace(namespace=self._work.s.key.namespace)
        return placed if not ref.namespace and (placed in self._hooks or placed in self._rendered.objects) else ref

    def _is_a_post_hook(self, ref: Ref) -> bool:
        return bool(self._changes and ref in self._rendered.hooks_after(self._changes.verb))

    def _after_a_hook(self) -> None:
        with self._ending_a_hook:
            hook, self._running_hook = self._running_hook, None
            if hook:
                hook.end()

    def _before_a_hook(self, ref: Ref) -> None:
        self._has_run_a_hook, self._remembered = True, {}  # it may change any object
        is_due = self._has_applied and self._is_a_post_hook(ref)
        if is_due and not argo_hooks.runs_with_the_objects(self._rendered.hooks[ref]):
            self._work_while_helm_waits(_Moment.POST_HOOKS)

    def _work_while_helm_waits(self, moment: _Moment) -> None:
        with self._lock:
            task = self._tasks.pop(moment, None)
            try:
                if task:
                    self._remembered = {}
                    task()
            except Exception as error:
                self.error = error
            if self.error:
                raise GitsyncError("gitsync has stopped this step")


def _is_only_updated(change: Change) -> bool:
    """Whether the object exists, and nothing but its apply writes to it."""
    return change.fate in (Fate.CHANGED, Fate.UNCHANGED) and not change.is_taken_over


def _as_read(work: Work, changes: ChangeSet) -> dict[Ref, Json | None]:
    """What the step has read of its objects, as far as its own work since then cannot have changed that."""
    if any(change.is_cleared_first for change in changes.changes):  # what those owned has gone with them
        return {}
    objects = changes.objects.values()
    new = (change.ref for change in objects if change.fate is Fate.MADE and not change.ref.is_namespace)
    return dict.fromkeys(new) | work.reader.as_read(to_read(filter(_is_only_updated, objects)))


@contextlib.contextmanager
def behind_the_relay(work: Work) -> Iterator[tuple[Target, StepPermit]]:
    """Starts a relay for one run of helm. Yields helm's target, and a permit that allows only reads so far.

    If helm fails because gitsync's own work in between has, the error is that work's.
    """
    key = work.s.key
    with relay_for(work.reader.client, key.cluster) as relay:
        relay.permit = permit = StepPermit(work, relay)
        try:
            yield Target(*key.release, relay.kubeconfig, work.fleet_state.lease.identity, work.note_warning), permit
        except HelmError as error:
            raise permit.error or error from None
        finally:
            permit.end()
