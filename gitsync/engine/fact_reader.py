"""Works out the costly facts from a few plain reads, in one way for a real cluster and for a commit that stands in."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from gitsync.base.errors import GitsyncError, InputError
from gitsync.base.messages import redacted_warning
from gitsync.base.threads import AnswerCache
from gitsync.engine.observer import Observer
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import History, Record, last_deployed
from gitsync.model.manifests import HookRun, Json, Objects, Ref, Rendered
from gitsync.model.snapshot import Key, ReleaseId
from gitsync.objects import diff, schemas
from gitsync.objects.encrypted import is_encrypted
from gitsync.objects.other_tools import Grip, Manager
from gitsync.observe import traces
from gitsync.observe.updates import Update
from gitsync.rules import revisions, successors
from gitsync.rules.facts import Adoption, CrdChange, Health, Hooks, Inspection, LiveObject, Neighbour, Preview, Trial
from gitsync.rules.needs import (
    CheckAccount,
    CheckDrift,
    CheckHealth,
    Costly,
    FindRecords,
    Inspect,
    ReadContents,
    ReadManager,
    ReadNeighbours,
    Render,
)
from gitsync.rules.situation import Situation

_INSTALL_EVENTS = {"pre-install", "post-install"}


@dataclass(frozen=True, slots=True)
class Revision:
    chart: str
    rendered: Rendered
    was_install: bool = False
    hook_runs: tuple[HookRun, ...] = ()
    values: Json = field(default_factory=dict, repr=False)  # those that it was given


class FactReader(ABC):
    """`cache` keeps what the cluster's other releases have, from one decision to the next."""

    def __init__(self, observer: Observer, cache: AnswerCache) -> None:
        self._observer = observer
        self._cache = cache

    @abstractmethod
    def revision(self, s: Situation, record: Record) -> Revision:
        """What one of a release's records holds."""

    @abstractmethod
    def rendered(self, s: Situation) -> Rendered:
        """What the wanted release renders to."""

    @abstractmethod
    def live(self, s: Situation, ref: Ref, like: Json, *, metadata_only: bool = True) -> Json | None:
        """The object, if it exists. `like` is the object as rendered."""

    def live_objects(self, s: Situation, objects: Objects, *, metadata_only: bool = True) -> Objects:
        """Those of these objects that exist."""
        found = ((ref, self.live(s, ref, obj, metadata_only=metadata_only)) for ref, obj in objects.items())
        return {ref: live for ref, live in found if live}

    def own_objects(self, s: Situation, objects: Objects) -> Objects:
        """Like `live_objects`, for the release's own. A reader may keep these for the rest of its decision."""
        return self.live_objects(s, objects)

    # What only a real cluster can tell. Without one, nothing is found.

    def drifted_objects(self, s: Situation) -> tuple[Ref, ...]:
        return ()

    def health(self, s: Situation, need: CheckHealth) -> Health:
        return Health(need.version)

    def records_elsewhere(self, s: Situation) -> History:
        return ()

    def grip_of(self, manager: Manager) -> Grip:
        return Grip.NOT_FOUND

    def account_trouble(self, need: CheckAccount) -> str | None:
        return None

    def instances(self, s: Situation, crd: Json, version: str) -> list[Json]:
        return []

    def in_namespace(self, name: str) -> list[str]:
        return []

    def schema(self, api_version: str, kind: str) -> schemas.Schema | None:
        return None

    def has_install_hooks(self, s: Situation) -> bool:
        """Whether the wanted release has hooks that run on an install."""
        return False

    def tried(
        self, s: Situation, after: Rendered, verb: str, existing: Iterable[LiveObject], new: Iterable[LiveObject]
    ) -> Trial:
        """What the server says of a revision, given the release's own objects and those that are `new` to it."""
        return Trial()

    def gather(self, s: Situation, need: Costly) -> Situation:
        match need:
            case Inspect():
                return s.knowing(need, self._inspect(s))
            case Render():
                return s.knowing(need, self.preview(s, self.rendered(s)))
            case CheckDrift():
                return s.knowing(need, self.drifted_objects(s))
            case CheckHealth():
                return s.knowing(need, self.health(s, need))
            case ReadNeighbours():
                return s.knowing(need, tuple(self._neighbours(s, need.everyone)))
            case ReadContents():
                return s.knowing(need, tuple(self._contents(s, need.ref)))
            case FindRecords():
                return s.knowing(need, self.records_elsewhere(s))
            case ReadManager():
                return s.knowing(need, self.grip_of(need.manager))
            case CheckAccount():
                return s.knowing(need, self.account_trouble(need))
            case _:
                raise AssertionError(f"the observer answers {need}")

    def current(self, s: Situation) -> Objects:
        """The objects of a release's last deployed revision, and of any attempt after it."""
        if not (s.record and s.installed):
            return {}
        return self.revision(s, last_deployed(s.history)).rendered.objects | self.revision(s, s.record).rendered.objects

    def unsettled(self, s: Situation) -> list[tuple[Record, Rendered]]:
        """The revisions that may have a part in a release's objects, oldest first."""
        found = []
        for record in revisions.unsettled(s.history) if s.installed else s.history[-1:]:
            try:
                found.append((record, self.revision(s, record).rendered))
            except GitsyncError:
                if record in (s.record, last_deployed(s.history)):  # helm does not need the others, either
                    raise
        return found

    def earlier(self, s: Situation, ref: Ref) -> list[Json]:
        """The object as each unsettled revision has it, oldest first."""
        return [rendered.objects[ref] for _, rendered in self.unsettled(s) if ref in rendered.objects]

    def as_held(self, s: Situation, ref: Ref, holder: ReleaseId | None) -> Json | None:
        """The object as the manifest of another release has it."""
        return self.current(s.of(Key(s.key.cluster, *holder))).get(ref) if holder and holder != s.key.release else None

    def updates_for(
        self,
        s: Situation,
        after: Rendered,
        existing: Iterable[LiveObject],
        new: Iterable[LiveObject],
        read: Callable[[Objects], Objects],
    ) -> list[Update]:
        """What a revision makes of the release's own objects, and of those that it takes over."""
        revisions, current = [rendered.objects for _, rendered in self.unsettled(s)], self.current(s)
        own = {obj.ref: obj for obj in existing if obj.ref in after.objects and obj.ref in current}
        taken = {obj.ref: obj for obj in new}
        updates = []
        for ref, live in read({ref: obj for ref, obj in after.objects.items() if ref in own or ref in taken}).items():
            wanted = after.objects[ref]
            if live["apiVersion"] != wanted.get("apiVersion"):  # that one is not served
                continue
            if ref in taken:
                updates.append(Update.of_takeover(s, taken[ref], live, self.as_held(s, ref, taken[ref].holder), wanted))
            else:
                earlier = [objects[ref] for objects in revisions if ref in objects]
                updates.append(Update.of_own(s, own[ref], live, earlier, wanted))
        return updates

    def preview(self, s: Situation, rendered: Rendered) -> Preview:
        before = self.current(s)
        changed = {ref: obj for ref, obj in rendered.objects.items() if not diff.same(before.get(ref), obj)}
        new = self._existing(s, {ref: obj for ref, obj in changed.items() if ref not in before})
        verbs = ["upgrade" if s.upgrades else "install", *(["test"] if s.options.test else [])]
        crds = {ref: obj for ref, obj in changed.items() if ref.is_crd}
        if s.options.crds == "upgrade":
            crds |= {ref: obj for ref, obj in rendered.crds.items() if ref.is_crd}
        crd_changes = (self._crd_change(s, ref, crd, ref in rendered.crds) for ref, crd in crds.items())
        adoptions = tuple(self._adoption(s, obj) for obj in new)
        unknown = schemas.unknown_fields(changed | rendered.hooks, rendered.crds | crds, self.schema)
        trial = self.tried(s, rendered, verbs[0], s.inspection.besides(()) if s.inspection else (), new)
        return Preview(
            objects=frozenset(rendered.objects),
            crds=frozenset(rendered.crds),
            hooks=self._hooks(s, rendered, *verbs),
            adoptions=adoptions,
            crd_changes=tuple(filter(None, crd_changes)),
            unknown_fields=unknown,
            encrypted=tuple(ref for ref, obj in (rendered.objects | rendered.hooks).items() if is_encrypted(obj)),
            trial=trial,
            warnings=(
                *rendered.doubts,
                *(redacted_warning(w, s.has_secrets) for w in rendered.warnings + trial.warnings),
            ),
            has_post_hook=rendered.has_hook_after(verbs[0]),
        )

    def _inspect(self, s: Situation) -> Inspection:
        assert s.record
        newest, deployed = self.revision(s, s.record).rendered, self.revision(s, last_deployed(s.history))
        live = traces.objects_of(s, self.unsettled(s), partial(self.own_objects, s))
        target = s.rollback_target
        good = next((self.revision(s, old).rendered for old in s.history if old.version == target), Rendered())
        known_to_helm = newest.objects.keys() | deployed.rendered.objects.keys()

        def existing(objects: Objects) -> tuple[LiveObject, ...]:
            versions = ((ref, str(obj.get("apiVersion"))) for ref, obj in objects.items())
            return tuple(replace(live[ref], api_version=version) for ref, version in versions if ref in live)

        inspection = Inspection(
            chart=deployed.chart,
            newest=existing(newest.objects),
            deployed=existing(deployed.rendered.objects),
            good=frozenset(good.objects),
            uninstall_hooks=self._hooks(s, newest, "delete"),
            rollback_hooks=self._hooks(s, good, "rollback"),
            has_post_rollback_hook=good.has_hook_after("rollback"),
            rollback_trial=self.tried(s, good, "rollback", live.values(), ()) if target else Trial(),
            earlier=tuple(obj for ref, obj in live.items() if ref not in known_to_helm),
            never_installed=self._never_installed(s, live.values()),
        )
        return self._for_going_back(s, inspection, newest, good) if target and s.rollback else inspection

    def _for_going_back(self, s: Situation, inspection: Inspection, newest: Rendered, good: Rendered) -> Inspection:
        """Adds what may have happened to the objects of an old revision since it ran."""
        changed = {ref: obj for ref, obj in good.objects.items() if not diff.same(newest.objects.get(ref), obj)}
        crd_changes = (self._crd_change(s, ref, crd, in_folder=False) for ref, crd in changed.items() if ref.is_crd)
        dropped = self._existing(s, {ref: obj for ref, obj in changed.items() if ref not in newest.objects})
        passed_on = tuple(obj for obj in dropped if obj.taken)
        return replace(inspection, passed_on=passed_on, rollback_crd_changes=tuple(filter(None, crd_changes)))

    def _existing(self, s: Situation, objects: Objects) -> tuple[LiveObject, ...]:
        return tuple(
            traces.described(s, ref, objects[ref], live) for ref, live in self.live_objects(s, objects).items()
        )

    def _hooks(self, s: Situation, rendered: Rendered, *verbs: str) -> Hooks:
        replaced = rendered.hooks_replaced_on(*verbs)
        others = {ref: hook for ref, hook in rendered.hooks_on(*verbs).items() if ref not in replaced}
        read = partial(self.live, s, metadata_only=False)
        stale = traces.stale_hooks(s, others, self.unsettled(s), read, reinstall=s.installed and "install" in verbs)
        return Hooks(self._existing(s, replaced), tuple(stale), any(ref.runs_once for ref in (*replaced, *others)))

    def _never_installed(self, s: Situation, objects: Iterable[LiveObject]) -> bool:
        failed = revisions.failed_in_a_row(s.history)
        if not (s.wanted and failed and self.revision(s, failed[0]).was_install):
            return False
        previously = s.wanted.previously
        has_predecessor = any(old.key.release_name == previously for old in successors.leaving(s))
        if previously and (has_predecessor or any(obj.adopted for obj in objects)):
            return False  # it is installed without its hooks
        attempts = (self.revision(s, record) for record in failed)
        runs = [[run for run in a.hook_runs if run.events & _INSTALL_EVENTS] for a in attempts if a.was_install]
        if (
            any(obj.adopted for obj in objects)
            and any(runs)
            and not any(run.started for hooks in runs for run in hooks)
        ):
            return False  # it was adopted without them
        if any(runs):
            return not any(hooks and all(run.passed for run in hooks) for hooks in runs)
        return failed[-1].digest != s.digest and self.has_install_hooks(s)

    def _adoption(self, s: Situation, obj: LiveObject) -> Adoption:
        holder = s.of(Key(s.key.cluster, *obj.holder)) if obj.holder and obj.taken else None
        return Adoption(obj, self.revision(holder, holder.record).chart if holder and holder.record else None)

    def _crd_change(self, s: Situation, ref: Ref, crd: Json, in_folder: bool) -> CrdChange | None:
        if not (live := self.live(s, ref, crd, metadata_only=False)):
            return None
        losses = schemas.losses(live, crd, partial(self.instances, s, live))
        holder = manifests.holder(live)
        return CrdChange(
            ref,
            in_folder,
            owner=manifests.annotations(live).get(marks.OWNER),
            held_by=holder if in_folder and self.as_held(s, ref, holder) else None,
            dropped_versions=tuple(schemas.dropped_versions(live, crd)),
            narrowed=tuple(sorted(losses.narrowed)),
            lost_fields=tuple(sorted(losses.in_use)),
            used_by=tuple(sorted(set(map(_name, losses.users)))),
        )

    def _neighbours(self, s: Situation, everyone: bool) -> Iterator[Neighbour]:
        releases = s.snapshot.releases_on(s.key.cluster) | (s.cluster_state.histories.keys() if everyone else set())
        for release in sorted(releases - {s.key.release}):
            other = self._observer.with_input(s.of(Key(s.key.cluster, *release)))
            if other.wanted or (everyone and other.installed):
                yield self._neighbour(other)

    def _neighbour(self, other: Situation) -> Neighbour:
        """A failure that may pass is never kept in the cache."""
        try:
            stored = self._cache.get(("stored", other.key), other.history, partial(self._stored, other))
        except GitsyncError as error:
            return Neighbour(other.key, unknown=str(error), unread=True)
        try:
            return replace(self._about_to_have(other), stored=stored)
        except GitsyncError as error:
            if other.suspended:  # it gets no next revision until a person says so
                return Neighbour(other.key, stored, unrenderable=True)
            return Neighbour(other.key, stored, unknown=f"{error}; or pause that release")

    def _about_to_have(self, other: Situation) -> Neighbour:
        """The release with what its next revision has, if it is to get one."""
        if not other.wanted or other.up_to_date:
            return Neighbour(other.key)
        if other.input:
            return self._cache.get(("wanted", other.key), (other.input, other.installed), partial(self._wanted, other))
        if other.wanted.problem and other.wanted.unfetched:
            raise GitsyncError(other.wanted.problem.message)
        if other.values_trouble and other.values_trouble.may_pass:
            raise GitsyncError(other.values_trouble.reason)
        return Neighbour(other.key, unrenderable=True)

    def _stored(self, other: Situation) -> frozenset[Ref]:
        return frozenset(self.current(other))

    def _wanted(self, other: Situation) -> Neighbour:
        tried = [record for record in other.history if record.by_gitsync and record.digest == other.digest]
        with contextlib.suppress(InputError):  # its own step reports why it does not render
            rendered = self.revision(other, tried[-1]).rendered if tried else self.rendered(other)
            crds = rendered.objects | rendered.hooks | ({} if other.options.crds == "skip" else rendered.crds)
            brings = frozenset(manifests.served_kinds(crds))
            return Neighbour(other.key, rendered=frozenset(rendered.objects), brings=brings)
        return Neighbour(other.key, unrenderable=True)

    def _contents(self, s: Situation, ref: Ref) -> list[str]:
        if ref.is_namespace:
            return self.in_namespace(ref.name)
        crd = self.live(s, ref, {"apiVersion": f"{ref.group}/v1"}, metadata_only=False)
        if not crd:
            return []
        return sorted(
            _name(obj) for version in manifests.served_versions(crd)[:1] for obj in self.instances(s, crd, version)
        )


def _name(obj: Json) -> str:
    metadata = obj["metadata"]
    return f"{obj['kind']}/{metadata['name']}" + (f" in {metadata['namespace']}" if "namespace" in metadata else "")
