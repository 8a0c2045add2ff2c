"""Answers the planner's costly needs for one decision, from a `Reader`. It changes nothing."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from gitsync.base.errors import GitsyncError, InputError, Problem
from gitsync.base.text import listing
from gitsync.base.threads import AnswerCache
from gitsync.engine.observer import Observer
from gitsync.model import manifests
from gitsync.model.cluster_state import last_deployed
from gitsync.model.manifests import Objects, Ref
from gitsync.model.snapshot import Key
from gitsync.objects import providers
from gitsync.release import change_set, examination, origins
from gitsync.release.dry_runs import DryRuns
from gitsync.release.reader import Reader
from gitsync.rules import repair, revisions, successors
from gitsync.rules.changes import ChangeSet, CompareStored, CompareWanted, IsThere, TryWrites, Verb
from gitsync.rules.facts import Inspection, LiveObject, Neighbour
from gitsync.rules.needs import (
    CheckAccount,
    CheckHealth,
    Costly,
    Examine,
    FindRecords,
    Inspect,
    ReadContents,
    ReadManager,
    ReadNeighbours,
    RenderNewest,
)
from gitsync.rules.situation import Situation

R = TypeVar("R", bound=Reader, covariant=True)
_INSTALL_EVENTS = {"pre-install", "post-install"}


class Inspector(Generic[R]):
    """Answers the needs that cost requests or a run of helm. `cache` keeps what the cluster's other releases have."""

    def __init__(self, reader: R, observer: Observer, cache: AnswerCache) -> None:
        self.reader = reader
        self._observer = observer
        self._cache = cache

    def gather(self, s: Situation, need: Costly[Any]) -> Situation:
        """The situation with one more fact in it."""
        if isinstance(need, Inspect) and not (s := self.reader.refreshed(s)).history:
            return s  # it has been uninstalled meanwhile, so the planner has other questions
        return s.knowing(need, self._answer(s, need))

    def drift_warning(self, s: Situation) -> Problem | None:
        """For a release with `drift: warn`, if the planner has checked it."""
        is_checked = repair.was_checked(s) and s.options.drift == "warn"
        shown = partial(self.reader.shown_path, s)
        what = listing(
            f"{change.ref} ({listing((shown(field.path) for field in change.fields), 3) or 'deleted'})"
            for change in (repair.drifted(repair.drift(s)) if is_checked else ())
        )
        message = f"{s.key} has drifted: {what}; set drift: correct, or add it to driftIgnore"
        return s.snapshot.problem_of_release(s.key, s.observed.owner, message) if what else None

    def _answer(self, s: Situation, need: Costly[Any]) -> object:
        reader = self.reader
        match need:
            case Inspect():
                return self._inspect(s)
            case CompareWanted():
                return self._compare_wanted(s)
            case CompareStored():
                return change_set.of_a_stored_revision(s, reader, need.verb, need.only)
            case TryWrites():
                return DryRuns(s, reader.live_objects).of_other_writes(need) if reader.live_objects else ()
            case IsThere():
                return reader.has(need)
            case CheckHealth():
                return reader.health(s, need)
            case ReadNeighbours():
                return tuple(self._neighbours(s, need.everyone))
            case RenderNewest():
                return self._newest(self._observer.with_input(s.at_the_newest))
            case Examine():
                return examination.of(s, reader, need.objects)
            case ReadContents():
                return tuple(self._contents(s, need.ref))
            case FindRecords():
                return reader.records_elsewhere(s)
            case ReadManager():
                return reader.grip_of(need.manager)
            case CheckAccount():
                return reader.account_trouble(need)
        raise AssertionError(f"the observer answers {need}")

    def _compare_wanted(self, s: Situation) -> ChangeSet | None:
        if self.reader.leaves_the_render_to_helm(s):
            return None
        try:
            return change_set.of_the_wanted_release(s, self.reader)
        except GitsyncError as error:
            if self.reader.may_render_later(s, error):
                return None
            raise

    def _inspect(self, s: Situation) -> Inspection:
        assert s.record
        if s.mode.offline and s.up_to_date:  # a hand-off needs no render
            return Inspection("")
        reader = self.reader
        newest, deployed = (reader.revision(s, s.record).rendered, reader.revision(s, last_deployed(s.history)))
        is_compared_next = bool(s.wanted and not s.up_to_date)  # which needs the whole objects
        live = origins.objects_of(s, reader.unsettled(s), partial(reader.live, s, metadata_only=not is_compared_next))

        def existing(objects: Objects) -> tuple[LiveObject, ...]:
            versions = ((ref, str(obj.get("apiVersion"))) for ref, obj in objects.items())
            return tuple(replace(live[ref], api_version=version) for ref, version in versions if ref in live)

        current = {
            *newest.objects,
            *deployed.rendered.objects,
            *deployed.rendered.lasting_hooks(Verb.UPGRADE, Verb.ROLLBACK),
        }
        return Inspection(
            deployed.chart,
            existing(newest.objects),
            existing(deployed.rendered.objects),
            tuple(obj for ref, obj in live.items() if ref not in current),
            self._never_installed(s, live.values()),
        )

    def _never_installed(self, s: Situation, objects: Iterable[LiveObject]) -> bool:
        failed = revisions.failed_in_a_row(s.history)
        if not (s.wanted and failed and self.reader.revision(s, failed[0]).was_install):
            return False
        previously = s.wanted.previously
        has_predecessor = any(old.key.release_name == previously for old in successors.leaving(s))
        if previously and (has_predecessor or any(obj.adopted for obj in objects)):
            return False  # it is installed without its hooks
        attempts = (self.reader.revision(s, record) for record in failed)
        runs = [[run for run in a.hook_runs if run.events & _INSTALL_EVENTS] for a in attempts if a.was_install]
        if (
            any(obj.adopted for obj in objects)
            and any(runs)
            and not any(run.started for hooks in runs for run in hooks)
        ):
            return False  # it was adopted without them
        if any(runs):
            return not any(hooks and all(run.passed for run in hooks) for hooks in runs)
        return failed[-1].digest != s.desired.digest and self.reader.has_install_hooks(s)

    def _neighbours(self, s: Situation, everyone: bool) -> Iterator[Neighbour]:
        releases = s.snapshot.releases_on(s.key.cluster) | (s.cluster_state.histories.keys() if everyone else set())
        for release in sorted(releases - {s.key.release}):
            other = self._observer.with_input(s.of(Key(s.key.cluster, *release)))
            if other.wanted or (everyone and other.installed):
                yield self._neighbour(other)

    def _neighbour(self, other: Situation) -> Neighbour:
        """What another release has, and is about to have. A failure that may pass is never kept in the cache."""
        try:
            stored, makes_kinds = self._cache.get(("stored", other.key), other.history, partial(self._stored, other))
        except GitsyncError as error:
            return Neighbour(other.key, unknown=str(error), unread=True)
        try:
            coming = self._about_to_have(other)
            return replace(coming, stored=stored, makes_kinds=coming.makes_kinds or makes_kinds)
        except GitsyncError as error:
            if other.suspended:  # it gets no next revision until a person says so
                return Neighbour(other.key, stored, unrenderable=True)
            return Neighbour(other.key, stored, unknown=f"{error}; or pause that release")

    def _newest(self, s: Situation) -> Neighbour:
        try:
            return Neighbour(s.key, rendered=self._stored(s)[0]) if s.up_to_date else self._about_to_have(s)
        except GitsyncError as error:
            return Neighbour(s.key, unknown=str(error))

    def _about_to_have(self, other: Situation) -> Neighbour:
        """The release with what its next revision has, if it is to get one."""
        if not other.wanted or other.up_to_date:
            return Neighbour(other.key)
        if other.input:
            return self._cache.get(("wanted", other.key), (other.input, other.installed), partial(self._wanted, other))
        if other.wanted.problem and other.wanted.unfetched:
            raise GitsyncError(other.wanted.problem.message)
        if other.desired.values_trouble and other.desired.values_trouble.may_pass:
            raise GitsyncError(other.desired.values_trouble.reason)
        return Neighbour(other.key, unrenderable=True)

    def _stored(self, other: Situation) -> tuple[frozenset[Ref], bool]:
        """Its objects, and whether it makes kinds."""
        objects = self.reader.current(other)
        return frozenset(objects), bool(providers.maker_of_kinds(objects))

    def _wanted(self, other: Situation) -> Neighbour:
        tried = [record for record in other.history if record.by_gitsync and record.digest == other.desired.digest]
        with contextlib.suppress(InputError):  # its own step reports why it does not render
            rendered = self.reader.revision(other, tried[-1]).rendered if tried else self.reader.rendered(other)
            crds = rendered.objects | rendered.hooks | ({} if other.options.crds == "skip" else rendered.crds)
            brings = frozenset(manifests.served_kinds(crds.values()))
            makes_kinds = bool(providers.maker_of_kinds(rendered.objects | rendered.hooks))
            return Neighbour(other.key, rendered=frozenset(rendered.objects), brings=brings, makes_kinds=makes_kinds)
        return Neighbour(other.key, unrenderable=True)

    def _contents(self, s: Situation, ref: Ref) -> list[str]:
        if ref.is_namespace:
            return self.reader.in_namespace(ref.name)
        crd = self.reader.live(s, {ref: {"apiVersion": f"{ref.group}/v1"}}).get(ref, {})
        versions = manifests.served_versions(crd)[:1]
        return sorted(manifests.name_of(obj) for version in versions for obj in self.reader.instances(s, crd, version))
