"""Takes the base commit's renders for what is in the clusters."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from gitsync.base import messages
from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.threads import AnswerCache
from gitsync.engine.fact_reader import FactReader, Revision
from gitsync.engine.observer import Observer
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import Record
from gitsync.model.codes import Action
from gitsync.model.manifests import Json, Objects, Ref, Rendered
from gitsync.model.snapshot import Key, Wanted
from gitsync.objects import diff, drift
from gitsync.observe.changes import changes
from gitsync.observe.trial import known_refusals, of_record_size
from gitsync.observe.updates import Update
from gitsync.release.render import Renderer
from gitsync.rules import successors
from gitsync.rules.facts import Inspection, LiveObject, Objection, Trial
from gitsync.rules.needs import Costly, Inspect, Render
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step
from gitsync.sources import sops


class BaseReader(FactReader):
    """`installed` gives the claim that won a key at the base commit. Safe across threads."""

    def __init__(self, observer: Observer, installed: Callable[[Key], Wanted | None], renderer: Renderer) -> None:
        super().__init__(observer, AnswerCache())
        self.warnings: list[Problem] = []
        self._installed = installed
        self._renderer = renderer
        self._once = AnswerCache()  # identical inputs are rendered and compared once, on whichever cluster

    def revision(self, s: Situation, record: Record) -> Revision:
        was = self._installed(s.key)
        made_from = (was and was.input) or s.input
        return Revision(made_from.chart.name if made_from else "", self._before(s))

    def rendered(self, s: Situation, *, again: bool = False) -> Rendered:
        assert s.wanted
        return self._render(s.key, s.wanted, upgrade=s.installed, again=again)

    def live(self, s: Situation, ref: Ref, like: Json, *, metadata_only: bool = True) -> Json | None:
        """The other releases of the cluster are rendered only for an object that is new to this one."""
        for holder in (s, *successors.leaving(s)):
            before = self._before(holder)
            if ref in before.objects:
                return _as_live(holder, ref, before.objects[ref])
            if found := before.hooks.get(ref) or before.crds.get(ref):
                return found
        if manifests.is_hook(like) or ref not in (everything := self._on_the_cluster(s)):
            return None
        holder_name = manifests.holder(everything[ref])
        if holder_name and any(map(partial(self._may_differ, ref), (s, s.of(Key(s.key.cluster, *holder_name))))):
            self._warn(s, f"may clash with {'/'.join(holder_name)} over {ref}; a plan against the clusters can tell")
            return None
        return everything[ref]

    def instances(self, s: Situation, crd: Json, version: str) -> list[Json]:
        group, kind = manifests.defined_kind(crd)
        found = self._on_the_cluster(s).values()
        return [obj for obj in found if (obj.get("apiVersion"), obj["kind"]) == (f"{group}/{version}", kind)]

    def tried(
        self, s: Situation, after: Rendered, verb: str, existing: Iterable[LiveObject], new: Iterable[LiveObject]
    ) -> Trial:
        before = self._before(s).objects
        changed = (obj for obj in existing if before.get(obj.ref) != after.objects.get(obj.ref))
        updates = self._updates(s, changed, new)
        size = self._once.get(("size", s.key.release, s.input), None, partial(self._record_size, s, after))
        return Trial.of_all([*(trial for update in updates for trial in self._judged(s, update)), of_record_size(size)])

    def gather(self, s: Situation, need: Costly) -> Situation:
        if isinstance(need, Inspect) and s.up_to_date:  # a hand-off needs no render
            return s.knowing(need, Inspection(""))
        try:
            return super().gather(s, need)
        except GitsyncError as error:
            if not (isinstance(need, Render) and _may_need_its_secrets(s, error)):
                raise
            return s.knowing(need, None)  # `changes_planned` warns of it

    def changes_planned(self, s: Situation, step: Step) -> list[diff.Change]:
        if step.action is Action.UNINSTALL:
            return changes(s, step, self._before(s), Rendered())
        if step.action not in (Action.INSTALL, Action.UPGRADE) or not s.input:
            return []
        preview = s.known(Render(s.key))
        taken = tuple(found.obj for found in preview.adoptions) if preview else ()
        inputs = s.key if taken else s.key.release, s.record and s.record.digest, s.digest
        decisions = step.keep, step.spared_crds, step.recreates, s.options.drift_ignore, s.options.test
        try:
            return self._once.get((inputs, decisions), None, partial(self._changes, s, step, taken))
        except GitsyncError as error:
            if not _may_need_its_secrets(s, error):
                raise
            self._warn(s, f"cannot be rendered without its secret values, so its changes are not known: {error}")
            return []

    def other_writes(self, s: Situation, step: Step) -> Trial:
        return Trial()

    def cluster_dependent(self, s: Situation) -> set[Ref]:
        assert s.input
        return self._renderer.traits.cluster_dependent(s.input, self.rendered(s))

    def drift_warning(self, s: Situation) -> None:
        return None

    def _changes(self, s: Situation, step: Step, taken: Iterable[LiveObject]) -> list[diff.Change]:
        assert s.input
        again = partial(self.rendered, s, again=True) if self._renderer.traits.is_volatile(s.input) else None
        updates = {update.ref: update for update in self._updates(s, (), taken)}
        return changes(s, step, self._before(s), self.rendered(s), updates, again)

    def _updates(self, s: Situation, own: Iterable[LiveObject], taken: Iterable[LiveObject]) -> list[Update]:
        return self.updates_for(s, self.rendered(s), own, taken, partial(self.live_objects, s))

    def _judged(self, s: Situation, update: Update) -> Iterator[Trial]:
        assert s.input
        ref, jobs = update.ref, [hook for hook in self.rendered(s).hooks_before("upgrade") if hook.runs_once]
        for refusal in known_refusals(update, may_pass=bool(jobs)):
            # Such as a Job that is named after the revision, or a password that a helper looks up.
            if ref.runs_once or ref.is_secret:
                keeps_its_data = ref.is_secret and self._renderer.traits.looks_up(s.input)
                if ref in self.cluster_dependent(s) or (keeps_its_data and "type" not in refusal.reason.split()):
                    yield Trial(objections=(Objection(refusal.reason, unless="it renders otherwise on a cluster"),))
                    continue
            yield Trial(refusals=(refusal,))

    def _record_size(self, s: Situation, after: Rendered) -> int:
        assert s.input
        values = sops.merged_values(s.input, sops.stand_ins)
        return self._renderer.traits.record_size(s.input.chart, values, after)

    def _may_differ(self, ref: Ref, s: Situation) -> bool:
        """Whether `lookup` or valuesFrom may decide that the release has no such object."""
        with contextlib.suppress(GitsyncError):
            return bool(s.wanted and s.input and (s.wanted.values_from or ref in self.cluster_dependent(s)))
        return False

    def _on_the_cluster(self, s: Situation) -> Objects:
        def gather() -> Objects:
            found: Objects = {}
            for other in (s.of(Key(s.key.cluster, *release)) for release in sorted(s.cluster_state.histories)):
                with contextlib.suppress(GitsyncError):  # it is not this change that breaks it
                    before = self._at_the_base(other.key)
                    marked = {
                        ref: manifests.annotated(crd, {marks.OWNER: other.mark}) for ref, crd in before.crds.items()
                    }
                    found = marked | found | {ref: _as_live(other, ref, obj) for ref, obj in before.objects.items()}
            return found

        return self._once.get(("cluster", s.key.cluster), None, gather)

    def _render(self, key: Key, wanted: Wanted, *, upgrade: bool, again: bool = False) -> Rendered:
        def render() -> Rendered | str:
            try:
                return self._renderer.render_offline(key, wanted, upgrade=upgrade)
            except GitsyncError as error:
                return str(error)

        if isinstance(result := self._once.get((key.release, wanted.input, upgrade, again), None, render), str):
            raise GitsyncError(result)
        return result

    def _at_the_base(self, key: Key) -> Rendered:
        was = self._installed(key)
        return self._render(key, was, upgrade=True) if was and not was.problem else Rendered()

    def _before(self, s: Situation) -> Rendered:
        try:
            return self._at_the_base(s.key)
        except GitsyncError as error:  # this may be the very change that mends it
            self._warn(s, f"does not render at the base commit, so its deletions are not known: {error}")
            return Rendered()

    def _warn(self, s: Situation, message: str) -> None:
        profile = s.wanted.profile if s.wanted else None
        self.warnings.append(s.snapshot.problem_of_release(s.key, profile, f"{s.key.release_name} {message}"))


def _as_live(holder: Situation, ref: Ref, obj: Json) -> Json:
    return manifests.with_marks(drift.as_stored(ref, obj), holder.key.release, holder.owners[0])


def _may_need_its_secrets(s: Situation, error: GitsyncError) -> bool:
    return bool(s.input and s.input.has_secrets) and not messages.is_syntax_error(str(error))
