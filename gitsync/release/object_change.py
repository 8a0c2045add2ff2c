"""Works out what a step makes of one object that exists: which fields change, and whether the server allows it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gitsync.base.lazy import lazy
from gitsync.base.text import listing
from gitsync.kube.objects import LiveObjects
from gitsync.kube.server_side_apply import ServerSideApply
from gitsync.model import manifests, marks
from gitsync.model.manifests import Json, Ref
from gitsync.objects import comparison, dependents, diff, drift, field_owners, other_tools, other_writers
from gitsync.objects.diff import Field, Source
from gitsync.objects.field_owners import CRD_MANAGER
from gitsync.objects.hiding import masked_path
from gitsync.objects.refusals import Ground
from gitsync.release import dry_runs
from gitsync.release.dry_runs import Answer, DryRuns
from gitsync.rules.changes import Change, Fate, Verb
from gitsync.rules.findings import Finding
from gitsync.rules.situation import Situation


@dataclass(frozen=True)
class ObjectChange:
    """`change` says which object it is and whose. `earlier` are its manifests so far, oldest first."""

    s: Situation
    verb: Verb
    change: Change
    live: Json
    earlier: Sequence[Json]
    manifest: Json
    is_autoscaled: bool | None = None  # if the object's own marks do not tell that rightly

    def worked_out(self, server: DryRuns | None) -> tuple[Change, list[Finding]]:
        change, ref = self._as_applied, self.change.ref
        if self._is_plainly_unchanged:
            return replace(change, fate=Fate.UNCHANGED, is_as_before=True), []
        answer = self._ask(server) if server else Answer()
        if change.is_taken_over and answer.refusal and answer.refusal.ground in (Ground.IMMUTABLE, Ground.IN_PLACE):
            gentler = replace(self, change=replace(self.change, keeps_old_fields=True), earlier=())
            if not change.keeps_old_fields:
                return gentler.worked_out(server)
        if change.removes_additions and answer.refusal and answer.refusal.ground is Ground.IMMUTABLE:
            return replace(self, change=replace(self.change, removes_additions=False)).worked_out(server)
        findings = list(answer.findings)
        if not server or (answer.refusal and answer.refusal.ground is Ground.NO_RIGHT):
            findings += [answer.refusal] if answer.refusal else []
            answer = dry_runs.known_to_be_immutable(ref, self.live, self.earlier, self.manifest, self._expected)
        fields = tuple(self._fields(answer.stored))
        is_changed = fields or change.is_taken_over or (answer.refusal and self.verb is not Verb.REPAIR)
        writers = other_writers.writers_of(self.live, [one.path for one in fields]) if self.verb is Verb.REPAIR else {}
        change = replace(
            change,
            fate=Fate.CHANGED if is_changed else Fate.UNCHANGED,
            refusal=answer.refusal,
            obstacle=answer.obstacle,
            writers=tuple(writers.items()),
            claims_lost=tuple(dependents.claims_lost(ref, self.live, answer.stored or self._expected)),
        )
        return replace(change, fields=diff.without_secret_data(ref, fields)), [*findings, *self._resets(fields)]

    @property
    def _ref(self) -> Ref:
        return self.change.ref

    @lazy
    def _as_applied(self) -> Change:
        return replace(self.change, left_alone=self._left_alone, removes_additions=bool(self._additions))

    @lazy
    def _additions(self) -> field_owners.Fields:
        if not self.change.removes_additions:
            return {}
        return other_writers.added_by_hand(self._ref, self.live, self.manifest, self._left_alone)

    @lazy
    def _expected(self) -> Json:
        """What the object becomes by a plain comparison, in the words of its manifest."""
        live = field_owners.lacking(self.live, self._additions)
        expected = comparison.expected(self._ref, live, self.earlier, self.manifest)
        expected = drift.with_values_of(
            self._ref, expected, self.live, self._left_alone, or_own=self.verb is not Verb.REPAIR
        )
        return self._with_marks(expected)

    @property
    def _is_plainly_unchanged(self) -> bool:
        """Whether it needs no dry run."""
        if self.change.is_taken_over or not diff.same(self._with_marks(self.live), self._expected):
            return False
        if self.change.source:  # the stamp of a CRD that is checked for drift has changed
            return self.verb is not Verb.REPAIR
        if self.verb is Verb.REPAIR:
            return not other_writers.may_have_drifted(self._ref, self.live, self.manifest, self._left_alone)
        is_as_before = all(diff.same(before, self.manifest) for before in self.earlier)
        return is_as_before and not field_owners.is_shared(self._ref, self.live, self.manifest)

    @lazy
    def _left_alone(self) -> tuple[str, ...]:
        ref, rules = self._ref, self.s.options.drift_ignore
        ignored, blanks = drift.ignored_paths(ref, rules), comparison.blanks_filled_in(ref, self.live, self.manifest)
        so_far = [] if self.change.source else self.earlier
        theirs = other_writers.left_to_controllers(ref, self.live, [*so_far, self.manifest])
        if self.is_autoscaled is not None:
            theirs = [path for path in theirs if path != other_writers.REPLICAS]
            theirs += [other_writers.REPLICAS] if self.is_autoscaled else []
        if self.verb is Verb.REPAIR:
            return (*(ignored or ()), *blanks, *theirs)
        is_a_neighbours = self.change.is_taken_over and self.change.live and self.change.live.owner
        kept = [] if is_a_neighbours or self.change.source else drift.kept_paths(ref, self.manifest, rules)
        if ref.is_custom and self.earlier and not self.change.is_taken_over:  # its operator may write to it
            edited = diff.fields(self._without_edits(ignored), self.live) if ignored != [] else ()
            kept += (
                path
                for path in (*(found.path for found in edited), *blanks)
                if not _touches(path, self._changed_in_git)
            )
        is_the_last_owners = self.change.is_taken_over and (ref.group, ref.kind) == ("", "Service")  # its selector
        return (*kept, *([] if is_the_last_owners else theirs))

    def _without_edits(self, paths: list[str] | None) -> Json:
        """The live object with what its last manifest says at these paths, or with None everywhere."""
        restored = comparison.restored(self._ref, self.live, self.earlier[-1], ())
        return restored if paths is None else drift.with_values_of(self._ref, self.live, restored, paths)

    @lazy
    def _changed_in_git(self) -> set[str]:
        wanted = drift.as_stored(self._ref, self.manifest)
        return {
            found.path for before in self.earlier for found in diff.fields(drift.as_stored(self._ref, before), wanted)
        }

    def _with_marks(self, obj: Json) -> Json:
        """Marks are no news, so every form that is compared gets the same."""
        key, owner = self.s.key, self.s.desired.mark
        is_taken_back = self.change.live and self.change.live.taken and not self.change.is_taken_over
        if self.change.source or (is_taken_back and obj is self.live):  # nothing else shows that it changes hands
            return manifests.annotated(obj, {marks.OWNER: owner})
        return manifests.with_marks(obj, key.release, owner)

    def _ask(self, server: DryRuns) -> Answer:
        ref, change = self._ref, self.change
        if refusal := dry_runs.headless(ref, self.live, self.earlier, self.manifest):
            return Answer(refusal=refusal, obstacle=server.obstacle(ref, self.manifest, self.live))
        apply = applying(server.live_objects, self.verb, self._as_applied, self.earlier)
        if change.keeps_old_fields:  # a manager that owns nothing removes nothing
            apply = replace(apply, manager="gitsync-takeover")
        return server.of_changing(apply, self._with_marks(self.manifest), self.live, is_taken_over=change.is_taken_over)

    def _fields(self, stored: Json | None) -> Iterator[Field]:
        """The server says which fields change. Those that the manifest explains are shown as it writes them."""
        live = diff.content(self._with_marks(self.live))
        found = list(diff.fields(live, diff.content(self._expected)))
        if stored:
            real = [
                one for one in diff.fields(live, diff.content(self._with_marks(stored))) if not self._is_an_alias(one)
            ]
            changing = {one.path for one in real}
            if self._ref.is_custom:  # the server has left out any field that only the coming CRD knows
                changing |= self._changed_in_git
            found = [one for one in found if _touches(one.path, changing)]
            others = [one for one in real if not _touches(one.path, {other.path for other in found})]
            # Beside a field that is new, the server's defaults for it are no news.
            found += [one for one in others if one.before is not None or not found or one.path in self._changed_in_git]
        manager = self.change.live.manager if self.change.live else None
        for one in (one for one in found if not other_tools.is_a_mark(one, manager)):
            yield one if self.verb is Verb.REPAIR else self._as_written(replace(one, reset=self._is_an_edit(one)))

    def _is_an_alias(self, found: Field) -> bool:
        return found.path.endswith("spec.serviceAccount") and not self._ref.is_custom  # of serviceAccountName

    def _is_an_edit(self, found: Field) -> bool:
        """Whether the live value is as none of the object's manifests has had it."""
        if self.change.is_taken_over or self.change.source or not self.earlier:
            return False
        is_in_a_list = found.path.endswith("]") or isinstance(found.before, list)
        return _touches(found.path, self._edits) or (is_in_a_list and not _touches(found.path, self._changed_in_git))

    @lazy
    def _edits(self) -> set[str]:
        restored = (comparison.restored(self._ref, self.live, before, ()) for before in self.earlier)
        return set.intersection(*({found.path for found in diff.fields(self.live, one)} for one in restored))

    def _as_written(self, found: Field) -> Field:
        if self._ref.is_secret and found.steps[0] == "data":
            forms = (form.get("stringData") or () for form in (*self.earlier, self.manifest))
            if any(diff.deeper(("data",), key) == found.steps for keys in forms for key in keys):
                return found.moved(("stringData", *found.steps[1:]))
        return found

    def _resets(self, fields: Sequence[Field]) -> Iterator[Finding]:
        """Names the values under driftIgnore that are overwritten all the same."""
        ref, ignored = self._ref, drift.ignored_paths(self._ref, self.s.options.drift_ignore)
        if self.verb is not Verb.UPGRADE or ignored == []:
            return
        pattern = drift.pattern(ref, ignored or ())
        reset = [
            masked_path(one.path)
            if ref.is_secret or self.s.has_secrets
            else one.path + (f" from {one.before} to {one.after}" if _is_a_count(ref, one) else "")
            for one in fields
            for path in [one.path.replace("stringData", "data", 1) if ref.is_secret else one.path]
            if one.reset and (ignored is None or pattern.match(path)) and path not in self._changed_in_git
        ]
        if reset:
            cure = "to leave it, add keep: true to its entry in driftIgnore"
            yield Finding.warning(f"the upgrade resets {ref} ({listing(reset, 3)})", cure, objects=(ref,))


def applying(server: LiveObjects, verb: Verb, change: Change, earlier: Sequence[Json]) -> ServerSideApply:
    """How the object of a change is applied. Its dry run and its real write both come from here."""
    manager = CRD_MANAGER if change.source is Source.CRDS else field_owners.HELM
    fills_gaps = verb is not Verb.REPAIR
    return ServerSideApply(
        server, change.ref, earlier, change.left_alone, fills_gaps, manager, change.removes_additions
    )


def _is_a_count(ref: Ref, changed: Field) -> bool:
    return not ref.is_custom and isinstance(changed.before, int) and isinstance(changed.after, int)


def _touches(path: str, others: set[str]) -> bool:
    return path in others or any(diff.overlap(path, other) for other in others)
