"""Reads a commit as if it were a cluster, for `plan --base`: each release has exactly what that commit renders."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from gitsync.base import messages
from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.threads import AnswerCache
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import Record
from gitsync.model.manifests import Json, Objects, Ref, Rendered
from gitsync.model.snapshot import Key, Wanted
from gitsync.objects import drift
from gitsync.objects.diff import ObjectDiff, Op
from gitsync.release import diffs
from gitsync.release.reader import Reader, Revision
from gitsync.release.render import Renderer
from gitsync.rules import successors
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Deploy, Step
from gitsync.sources import sops


class BaseCommitReader(Reader):
    """`installed` gives the claim that won a key at the base commit. Safe across threads."""

    def __init__(self, installed: Callable[[Key], Wanted | None], renderer: Renderer) -> None:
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

    def live(self, s: Situation, objects: Objects, *, metadata_only: bool = False, afresh: bool = False) -> Objects:
        return {ref: live for ref, like in objects.items() if (live := self._live(s, ref, like))}

    def _live(self, s: Situation, ref: Ref, like: Json) -> Json | None:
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

    def installed_again(self, s: Situation, record: Record) -> Rendered | None:
        was, charts = self._installed(s.key), self._renderer.charts
        assert was and was.input
        if charts.is_reproducible(was.input):
            return self._before(s)
        again = self._render(s.key, was, upgrade=False, again=True)
        return replace(again, may_differ="it uses lookup") if charts.looks_up(was.input) else again

    def instances(self, s: Situation, crd: Json, version: str) -> list[Json]:
        group, kind = manifests.defined_kind(crd)
        found = self._on_the_cluster(s).values()
        return [obj for obj in found if (obj.get("apiVersion"), obj["kind"]) == (f"{group}/{version}", kind)]

    def may_render_later(self, s: Situation, error: GitsyncError) -> bool:
        return bool(s.input and s.input.has_secrets) and not messages.is_syntax_error(str(error))

    def looked_up(self, s: Situation) -> set[Ref]:
        assert s.input
        charts, made_from = self._renderer.charts, s.input
        return self._once.get(
            ("looked up", s.key.release, made_from), None, lambda: charts.cluster_dependent(made_from, self.rendered(s))
        )

    def may_be_otherwise(self, s: Situation, ref: Ref, cause: str) -> bool:
        """Such as a Job that is named after the revision, or a password that a helper looks up."""
        assert s.input
        keeps_its_data = ref.is_secret and self._renderer.charts.looks_up(s.input) and "type" not in cause.split()
        return keeps_its_data or ((ref.runs_once or ref.is_secret) and ref in self.looked_up(s))

    def record_size(self, s: Situation) -> int:
        def measure() -> int:
            assert s.input
            values = sops.merged_values(s.input, sops.stand_ins)
            return self._renderer.charts.record_size(s.input.chart, values, self.rendered(s))

        return self._once.get(("size", s.key.release, s.input), None, measure)

    def diffs(self, s: Situation, step: Step) -> list[ObjectDiff]:
        """Releases with the same inputs and the same change set share one answer."""
        if not (isinstance(step, Deploy) and s.input):
            return [ObjectDiff(Op.DELETE, ref) for ref in step.changes.deleted]
        again = partial(self.rendered, s, again=True) if self._renderer.charts.is_volatile(s.input) else None

        def work_out() -> list[ObjectDiff]:
            after = replace(self.rendered(s), hooks={}) if step.no_hooks else self.rendered(s)
            return diffs.of_a_step(s, step.changes, self._before(s), after, again)

        fates = tuple((change.ref, change.fate, change.left_alone) for change in step.changes.changes)
        inputs = (s.key if step.changes.taken_over else s.key.release, s.record and s.record.digest, s.desired.digest)
        try:
            return self._once.get((inputs, fates, step.no_hooks, s.options.test), None, work_out)
        except GitsyncError as error:
            if not self.may_render_later(s, error):
                raise
            self._warn(s, f"cannot be rendered without its secret values, so its changes are not known: {error}")
            return []

    def _may_differ(self, ref: Ref, s: Situation) -> bool:
        """Whether `lookup` or valuesFrom may decide that the release has no such object."""
        with contextlib.suppress(GitsyncError):
            return bool(s.wanted and s.input and (s.wanted.values_from or ref in self.looked_up(s)))
        return False

    def _on_the_cluster(self, s: Situation) -> Objects:
        def gather() -> Objects:
            found: Objects = {}
            for other in (s.of(Key(s.key.cluster, *release)) for release in sorted(s.cluster_state.histories)):
                with contextlib.suppress(GitsyncError):  # it is not this change that breaks it
                    before = self._at_the_base(other.key)
                    marked = {
                        ref: manifests.annotated(crd, {marks.OWNER: other.desired.mark})
                        for ref, crd in before.crds.items()
                    }
                    found = marked | found | {ref: _as_live(other, ref, obj) for ref, obj in before.objects.items()}
            return found

        return self._once.get(("cluster", s.key.cluster), None, gather)

    def _render(self, key: Key, wanted: Wanted, *, upgrade: bool, again: bool = False) -> Rendered:
        def render() -> Rendered | str:
            try:
                assert wanted.input
                return self._renderer.render(self._renderer.prepare(key, wanted.input, None), upgrade=upgrade)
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
    return manifests.with_marks(drift.as_stored(ref, obj), holder.key.release, holder.observed.owners[0])
