"""Says what a step changes in a real cluster, field by field, without what may be secret. It changes nothing."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.engine.inspector import Inspector
from gitsync.model.cluster_state import Record, last_deployed
from gitsync.model.codes import Action, Code
from gitsync.model.manifests import Rendered
from gitsync.model.release_input import ReleaseInput
from gitsync.model.snapshot import Key
from gitsync.objects import diff
from gitsync.objects.hiding import Public, Texts
from gitsync.observe.changes import changes, crd_as_written
from gitsync.release.render import Renderer
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step

InputAt: TypeAlias = Callable[[str, Key, str | None], ReleaseInput | None]  # by commit, key and profile

_DEPLOYS = (Action.INSTALL, Action.UPGRADE)


@dataclass(frozen=True)
class Describer:
    """Only with `input_at` does it run helm, to tell the secret values of a release from the others."""

    inspector: Inspector
    renderer: Renderer
    input_at: InputAt | None = None

    def changes_made(self, s: Situation, step: Step) -> list[diff.Change]:
        """What a finished step changed, from what it has read anyway."""
        if step.action not in _DEPLOYS:
            return self.changes_planned(s, step)
        if not (made := self.inspector.just_made(s)):
            return []
        return self._shown(s, step, changes(s, step, self._before(s, step), made, self.inspector.updates), made)

    def changes_planned(self, s: Situation, step: Step) -> list[diff.Change]:
        if step.action in _DEPLOYS:
            return self._of_deploying(s, step)
        if step.action is Action.UNINSTALL:
            return changes(s, step, self._before(s, step), Rendered())
        if step.code is Code.DRIFT:
            after = self.inspector.stored(s, last_deployed(s.history).version)
            shown = self._shown(s, step, [drifted.change for drifted in self.inspector.drifted.values()], after)
            return [_with_fields(change, partial(replace, reset=False)) for change in shown]  # here that is no news
        if step.code is Code.ROLLBACK and s.rollback_target:
            good = replace(self.inspector.stored(s, s.rollback_target), hooks={})
            return self._shown(s, step, changes(s, step, self._before(s, step), good, self.inspector.updates), good)
        return [diff.Change(diff.Op.DELETE, ref) for ref in step.deletes]

    def _of_deploying(self, s: Situation, step: Step) -> list[diff.Change]:
        assert s.input
        inspector, before = self.inspector, self._before(s, step)
        after, updates = inspector.rendered(s), inspector.updates
        if s.record and s.record.copy_of:  # what is live now is what the rollback takes back
            before, updates = inspector.stored(s, s.record.version), {}
        live = inspector.live_objects(s, {} if s.options.crds == "skip" else after.crds, metadata_only=False)
        before = replace(before, crds={ref: crd_as_written(live[ref], after.crds[ref]) for ref in live})
        again = partial(inspector.render_again, s) if self.renderer.traits.is_volatile(s.input) else None
        return self._shown(s, step, changes(s, step, before, after, updates, again), after)

    def _before(self, s: Situation, step: Step) -> Rendered:
        """The revision that the step starts from, less the objects that are gone already."""
        if not (s.record and s.inspection and s.installed):
            return Rendered()
        newest = step.action not in _DEPLOYS
        stored = self.inspector.stored(s, (s.record if newest else last_deployed(s.history)).version)
        existing = {obj.ref for obj in (s.inspection.newest if newest else s.inspection.deployed)}
        left = {ref: self.inspector.earlier(s, ref)[-1] for ref in step.deletes if ref not in stored.objects}
        return replace(stored, objects={ref: obj for ref, obj in stored.objects.items() if ref in existing} | left)

    def _shown(self, s: Situation, step: Step, found: list[diff.Change], after: Rendered) -> list[diff.Change]:
        """The changes without the secrets of this release, or of those that it takes objects from."""
        if not any(change.fields for change in found):
            return found
        holders = {update.obj.holder for update in self.inspector.updates.values() if update.obj.taken}
        releases = [s, *(s.of(Key(s.key.cluster, *holder)) for holder in holders if holder)]
        past = [(one, record, held) for one in releases if one.record for record, held in self.inspector.unsettled(one)]
        if any(one.has_secrets for one in releases):
            public = self._public(s, step, after, past)
            has_no_values = not (s.input and s.input.additions.has_secrets)
            exempt = [diff.Source.CRDS] if has_no_values else []
            found = [c if c.source in exempt else _with_fields(c, partial(public.shown, c.ref.kind)) for c in found]
        if by_hand := [
            self.inspector.revision(one, record).values for one, record, _ in past if _is_by_hand(one, record)
        ]:
            in_git = [self.inspector.prepared(s).values] if step.action in _DEPLOYS else []
            found = [_with_fields(change, Texts.only_in(by_hand, in_git).shown) for change in found]
        return found

    def _public(
        self, s: Situation, step: Step, after: Rendered, past: Iterable[tuple[Situation, Record, Rendered]]
    ) -> Public:
        made_from = s.wanted.input if s.wanted else None
        public = Public(self.renderer.traits.public_words(made_from) if made_from else set(), knows_the_past=True)
        if made_from and step.action in _DEPLOYS:
            public.add((self._with_stand_ins(s, made_from) or Rendered()) if made_from.has_secrets else after)
        for one, record, held in past:
            if not record.has_secrets:
                public.add(held)
            elif rendered := self._as_it_was(one, record):
                public.add(rendered)
            else:
                public.knows_the_past = False
        return public

    def _as_it_was(self, s: Situation, record: Record) -> Rendered | None:
        if s.wanted and s.wanted.input and record.digest == s.digest:
            return self._with_stand_ins(s, s.wanted.input)
        made_from = self.input_at(record.commit, s.key, record.profile) if self.input_at and record.commit else None
        return self._with_stand_ins(s, made_from) if made_from else None

    def _with_stand_ins(self, s: Situation, made_from: ReleaseInput) -> Rendered | None:
        if self.input_at:
            with contextlib.suppress(GitsyncError):  # then less is shown
                return self.renderer.with_stand_ins(s.key, made_from, self.inspector.client, upgrade=s.upgrades)
        return None


def _is_by_hand(s: Situation, record: Record) -> bool:
    """A rollback by gitsync is as much its own as the revision that it copies."""
    failure = s.entry.failure if s.entry.rollback == record.version else None
    return record.revision != (record.copy_of or (failure and failure.good) or record.version)


def _with_fields(change: diff.Change, shown: Callable[[diff.Field], diff.Field]) -> diff.Change:
    return replace(change, fields=tuple(map(shown, change.fields)))
