"""Says what a step changes in a real cluster, field by field, with all that may be secret taken out."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.model.cluster_state import Record, last_deployed
from gitsync.model.manifests import Rendered
from gitsync.model.release_input import ReleaseInput
from gitsync.model.snapshot import Key
from gitsync.objects import diff
from gitsync.objects.hiding import Public, Texts
from gitsync.release import diffs
from gitsync.release.cluster_reader import ClusterReader
from gitsync.rules.changes import Fate
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Deploy, RepairDrift, Rollback, Step

InputAt: TypeAlias = Callable[[str, Key, str | None], ReleaseInput | None]  # by commit, key and profile


@dataclass(frozen=True)
class Describer:
    """Only with `input_at` does it run helm, to tell the secret values of a release from the others."""

    reader: ClusterReader
    input_at: InputAt | None = None

    def diffs(self, s: Situation, step: Step) -> list[diff.ObjectDiff]:
        reader, changes = self.reader, step.changes
        if isinstance(step, Deploy):
            assert s.input
            after = reader.rendered(s)
            is_volatile = self.input_at and reader.renderer.charts.is_volatile(s.input)
            again = partial(reader.rendered, s, again=True) if is_volatile else None
            before = reader.stored(s, last_deployed(s.history).version) if s.installed else Rendered()
            shown = replace(after, hooks={}) if step.no_hooks else after
            return self._shown(s, step, diffs.of_a_step(s, changes, before, shown, again), after)
        if isinstance(step, Rollback) and s.rollback_target:
            good = replace(reader.stored(s, s.rollback_target), hooks={})
            return self._shown(
                s, step, diffs.of_a_step(s, changes, reader.stored(s, s.observed.newest_version), good), good
            )
        if isinstance(step, RepairDrift):
            ops = {Fate.MADE: diff.Op.CREATE, Fate.CHANGED: diff.Op.UPDATE}
            edits = ((c, tuple(replace(field, reset=True) for field in c.fields)) for c in changes.having(*ops))
            found = [diff.ObjectDiff(ops[change.fate], change.ref, fields) for change, fields in edits]
            shown_edits = self._shown(s, step, found, reader.stored(s, last_deployed(s.history).version))
            return [_with_fields(one, partial(replace, reset=False)) for one in shown_edits]  # here that is no news
        return [diff.ObjectDiff(diff.Op.DELETE, ref) for ref in changes.deleted]

    def _shown(self, s: Situation, step: Step, found: list[diff.ObjectDiff], after: Rendered) -> list[diff.ObjectDiff]:
        """The changes without the secrets of this release, or of those that it takes objects from."""
        if not any(change.fields for change in found):
            return found
        holders = {change.live.holder for change in step.changes.objects.values() if change.live and change.live.taken}
        releases = [s, *(s.of(Key(s.key.cluster, *holder)) for holder in holders if holder)]
        past = [(one, record, held) for one in releases if one.record for record, held in self.reader.unsettled(one)]
        if any(one.has_secrets for one in releases):
            public = self._public(s, step, after, past)
            has_no_values = not (s.input and s.input.additions.has_secrets)
            exempt = [diff.Source.CRDS] if has_no_values else []
            found = [c if c.source in exempt else _with_fields(c, partial(public.shown, c.ref.kind)) for c in found]
        if by_hand := [self.reader.revision(one, record).values for one, record, _ in past if _is_by_hand(one, record)]:
            in_git = [self.reader.prepared(s).values] if isinstance(step, Deploy) else []
            found = [_with_fields(change, Texts.only_in(by_hand, in_git).shown) for change in found]
        return found

    def _public(
        self, s: Situation, step: Step, after: Rendered, past: Iterable[tuple[Situation, Record, Rendered]]
    ) -> Public:
        made_from = s.wanted.input if s.wanted else None
        public = Public(
            self.reader.renderer.charts.public_words(made_from) if made_from else set(), knows_the_past=True
        )
        if made_from and isinstance(step, Deploy):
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
        if s.wanted and s.wanted.input and record.digest == s.desired.digest:
            return self._with_stand_ins(s, s.wanted.input)
        made_from = self.input_at(record.commit, s.key, record.profile) if self.input_at and record.commit else None
        return self._with_stand_ins(s, made_from) if made_from else None

    def _with_stand_ins(self, s: Situation, made_from: ReleaseInput) -> Rendered | None:
        if self.input_at:
            with contextlib.suppress(GitsyncError):  # then less is shown
                prepared = self.reader.renderer.prepare(s.key, made_from, self.reader.client, with_keys=False)
                # `lookup` could find a secret.
                return self.reader.renderer.render(prepared, upgrade=s.observed.upgrades, lookup=False)
        return None


def _is_by_hand(s: Situation, record: Record) -> bool:
    """A rollback by gitsync is as much its own as the revision that it copies."""
    failure = s.memory.failure if s.memory.rollback == record.version else None
    return record.revision != (record.copy_of or (failure and failure.good) or record.version)


def _with_fields(change: diff.ObjectDiff, shown: Callable[[diff.Field], diff.Field]) -> diff.ObjectDiff:
    return replace(change, fields=tuple(map(shown, change.fields)))
