"""Compares a render with a cluster, and so makes the change set of a step. It changes nothing.

The render is the wanted release's for an install or upgrade, and a stored revision's for a rollback or a drift check.
For each of its objects this reads what is live, and asks the server by a dry run what that becomes. What the step
drops is added later, by `rules.fates`, since what becomes of that is a decision.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from gitsync.base import messages
from gitsync.base.errors import InputError
from gitsync.base.lazy import lazy
from gitsync.base.text import listing
from gitsync.base.threads import side_by_side
from gitsync.model import manifests
from gitsync.model.codes import Code
from gitsync.model.manifests import Json, Objects, Ref, Rendered
from gitsync.model.snapshot import Key
from gitsync.objects import diff, drift, kinds, other_tools, other_writers, providers, schemas
from gitsync.objects.diff import Source
from gitsync.objects.encrypted import is_encrypted
from gitsync.objects.field_owners import CRD_MANAGER
from gitsync.objects.pods import has_pods
from gitsync.objects.refusals import Ground
from gitsync.release import autoscalers, contention, generated, origins
from gitsync.release.dry_runs import DryRuns, refused
from gitsync.release.object_change import ObjectChange
from gitsync.release.reader import Reader
from gitsync.rules.changes import Change, ChangeSet, Fate, Verb
from gitsync.rules.facts import CrdChange, LiveObject
from gitsync.rules.findings import Finding
from gitsync.rules.situation import Situation

_LARGEST_RECORD = 2**20
_MARGIN = 0.02  # of the estimate of its size


def of_the_wanted_release(s: Situation, reader: Reader) -> ChangeSet:
    rendered = reader.rendered(s)
    for ref, obj in rendered.everything.items():
        if kinds.is_built_in(ref) and not isinstance(obj.get("spec") or {}, dict):
            raise InputError(f"the spec of {ref} is no mapping; check its indentation")
    found = _of_a_new_revision(s, reader, Verb.UPGRADE if s.observed.upgrades else Verb.INSTALL, rendered)
    found = generated.noted_in(s, reader, found, rendered)
    warnings = (*rendered.remarks, *(messages.redacted_warning(text, s.has_secrets) for text in rendered.warnings))
    found = found.adding(findings=[*_faults_in(s, reader, rendered), *map(Finding.warning, warnings)])
    if not (s.mode.tries_all or s.mode.offline):
        return found
    doubts = [Finding.unverified(rendered.may_differ)] if rendered.may_differ else []
    found = found.adding(findings=[*_of_record_size(reader.record_size(s)), *doubts])
    return replace(found, looked_up=frozenset(reader.looked_up(s)))


def of_a_stored_revision(s: Situation, reader: Reader, verb: Verb, only: str | None = None) -> ChangeSet:
    if verb is Verb.DELETE:
        return _Comparison(
            s, reader, verb, replace(reader.stored(s, s.observed.newest_version), objects={})
        ).change_set()
    if verb is Verb.ROLLBACK:
        assert s.rollback_target
        return _of_a_new_revision(s, reader, verb, reader.stored(s, s.rollback_target))
    if only == "crds":
        return _as_a_repair(s, reader, {}, reader.wanted_crds(s))
    stored = reader.stored(s, s.observed.newest_version).objects
    if only == "workloads":
        return _as_a_repair(s, reader, {ref: obj for ref, obj in stored.items() if has_pods(ref)}, {})
    return _as_a_repair(s, reader, stored, _crds_in_doubt(s, reader))


def _as_a_repair(s: Situation, reader: Reader, stored: Objects, crds: Objects) -> ChangeSet:
    def watched(objects: Objects) -> Objects:
        ignored = {ref for ref in objects if drift.ignored_paths(ref, s.options.drift_ignore) is None}
        return {ref: obj for ref, obj in objects.items() if ref not in ignored and not drift.removes_itself(obj)}

    return _Comparison(s, reader, Verb.REPAIR, Rendered(watched(stored), crds=watched(crds))).change_set()


def _crds_in_doubt(s: Situation, reader: Reader) -> Objects:
    """The CRDs to check for drift. No record has them, so it takes a render, which the ledger's stamps mostly save."""
    if not s.in_sync or s.options.crds == "skip":
        return {}
    if s.memory.crds is None:
        return reader.crds_if_any(s)
    like = {manifests.crd_named(name): {"apiVersion": "apiextensions.k8s.io/v1"} for name, _ in s.memory.crds}
    stamps = {ref.name: manifests.stamp_of(crd) for ref, crd in reader.live(s, like, metadata_only=True).items()}
    return {} if s.memory.has_these_crds(stamps) else reader.wanted_crds(s)


def _of_a_new_revision(s: Situation, reader: Reader, verb: Verb, after: Rendered) -> ChangeSet:
    """The change set of a new revision, with what its objects need of each other and of those that it drops."""
    found, servers = _Comparison(s, reader, verb, after).change_set(), providers.webhook_servers(after.everything)
    # What is built in comes before the webhooks, and so does what their own pods may need of a wildcard's objects.
    custom = (change for change in found.objects.values() if not kinds.is_built_in(change.ref))
    found = found.replacing(replace(c, served_by=servers[c.ref.group]) for c in custom if c.ref.group in servers)
    return replace(
        found,
        lasting_hooks=after.lasting_hooks(verb) | after.skipped,
        serves_webhooks=bool(servers),
        in_the_way=tuple(contention.in_the_way(s, reader, found, after.objects)) if s.installed else (),
    )


def manifests_so_far(s: Situation, reader: Reader, change: Change, live: Json) -> list[Json]:
    """What the object was applied from until now, oldest first. Its fields go once a new manifest drops them."""
    if change.keeps_old_fields:
        return []
    if change.source is Source.CRDS:  # nothing records those, and an apply replaces their versions whole
        return [{"metadata": {}, "spec": {"versions": live["spec"].get("versions")}}] if change.ref.is_crd else []
    if not change.is_taken_over:
        return reader.earlier(s, change.ref)
    if change.was_its_hook:
        return reader.earlier(s, change.ref, as_a_hook=True)[-1:]
    if as_held := reader.as_held(s, change.ref, holder := manifests.holder(live)):
        return [as_held]
    return reader.earlier(s, change.ref) if holder else list(other_tools.last_applied(live))[-1:]


@dataclass(frozen=True)
class _Comparison:
    s: Situation
    reader: Reader
    verb: Verb
    after: Rendered

    def change_set(self) -> ChangeSet:
        existing = [
            self._of_existing(ref, obj, source)
            for source, objects in self._groups
            for ref, obj in objects.items()
            if ref in self._live
        ]
        worked_out = side_by_side(
            lambda one: one.worked_out(self._dry_runs) if isinstance(one, ObjectChange) else (one, []), existing
        )
        changes = {(change.ref, change.source): self._unless_volatile(change) for change, _ in worked_out}
        findings = [finding for _, found in worked_out for finding in found]
        new = [
            Change(ref, Fate.MADE, _version(obj), source=source)
            for source, objects in self._groups
            for ref, obj in objects.items()
            if ref not in self._live
        ]
        for change, found in side_by_side(self._tried, [*new, *self._hooks()]):
            changes[change.ref, change.source] = change
            findings += found
        order = [
            (ref, source) for source, objects in (*self._groups, (Source.HOOK, self._running_hooks)) for ref in objects
        ]
        change_set = ChangeSet(
            self.verb,
            tuple(map(changes.__getitem__, order)),
            tuple(dict.fromkeys(findings)),
            bool(self.after.hooks_after(self.verb)),
        )
        return self._with_the_whole(change_set)

    @lazy
    def _groups(self) -> list[tuple[Source | None, Objects]]:
        return [(Source.CRDS, {} if self.s.options.crds == "skip" else self.after.crds), (None, self.after.objects)]

    @lazy
    def _live(self) -> Objects:
        return self.reader.live(self.s, {ref: obj for _, objects in self._groups for ref, obj in objects.items()})

    @lazy
    def _current(self) -> Objects:
        return self.reader.current(self.s)

    @lazy
    def _verbs(self) -> list[str]:
        is_tested = self.s.options.test and self.verb in (Verb.INSTALL, Verb.UPGRADE)
        return [self.verb, *(["test"] if is_tested else [])]

    @lazy
    def _running_hooks(self) -> Objects:
        return self.after.hooks_on(*self._verbs)

    @lazy
    def _dry_runs(self) -> DryRuns | None:
        coming = [*(ref for ref in self.after.objects if ref not in self._live), *self._running_hooks]
        return DryRuns(self.s, self.reader.live_objects, coming) if self.reader.live_objects else None

    def _of_existing(self, ref: Ref, obj: Json, source: Source | None) -> ObjectChange | Change:
        """What is left to work out; or the change itself, if the object is not to be compared."""
        s, live = self.s, self._live[ref]
        known = origins.described(s, ref, obj, live)
        change = Change(ref, Fate.UNCHANGED, _version(obj), known, source)
        if (source and s.options.crds != "upgrade") or (self.verb is Verb.REPAIR and known.taken and not source):
            return change
        if ref.is_crd and (source or self.verb is Verb.REPAIR or not diff.same(self._current.get(ref), obj)):
            change = replace(change, crd=self._crd_change(ref, obj, live, source))
        if not source and self.verb in (Verb.INSTALL, Verb.UPGRADE) and ref not in self._current:
            holder = s.of(Key(s.key.cluster, *known.holder)) if known.holder and known.taken else None
            chart = self.reader.revision(holder, holder.record).chart if holder and holder.record else None
            was_its_hook = known.is_hook and bool(self.reader.earlier(s, ref, as_a_hook=True))
            change = replace(change, is_taken_over=True, holders_chart=chart, was_its_hook=was_its_hook)
        if live["apiVersion"] != obj.get("apiVersion"):  # that one is not served, and another may have other fields
            return change if self.verb is Verb.REPAIR else self._tried(replace(change, fate=Fate.CHANGED))[0]
        whole = self._current if self.verb is Verb.REPAIR else self.after.objects  # a repair may look at only a part
        is_autoscaled = None if source else autoscalers.have_it(s, self.reader, ref, live, whole)
        if self.verb is Verb.REPAIR and not source:
            # What was added before a revision says nothing about whether that works.
            counts = s.in_sync or other_writers.last_hand_edit(live) >= s.history[-1].created
            return ObjectChange(
                s, self.verb, replace(change, removes_additions=counts), live, [obj], obj, is_autoscaled
            )
        earlier = manifests_so_far(s, self.reader, change, live)
        if not source and _is_shared_or_kept(change, known, earlier):
            change, earlier = replace(change, keeps_old_fields=True), []
        return ObjectChange(s, self.verb, change, live, earlier, obj, is_autoscaled)

    def _crd_change(self, ref: Ref, crd: Json, live: Json, source: Source | None) -> CrdChange:
        losses, holder = schemas.losses(live, crd, partial(self.reader.instances, self.s, live)), manifests.holder(live)
        return CrdChange(
            held_by=holder if source and self.reader.as_held(self.s, ref, holder) else None,
            dropped_versions=tuple(schemas.dropped_versions(live, crd)),
            narrowed=tuple(sorted(losses.narrowed)),
            lost_fields=tuple(sorted(losses.in_use)),
            used_by=tuple(sorted(set(map(manifests.name_of, losses.users)))),
        )

    def _unless_volatile(self, change: Change) -> Change:
        """With no cluster, an immutable field may only seem to change, such as a password that a helper looks up."""
        refusal = change.refusal
        if (
            refusal
            and refusal.ground is Ground.IMMUTABLE
            and self.reader.may_be_otherwise(self.s, change.ref, refusal.cause)
        ):
            return replace(change, refusal=replace(refusal, ground=Ground.NO_CLUSTER))
        return change

    def _hooks(self) -> Iterator[Change]:
        s, hooks, replaced = self.s, self._running_hooks, self.after.hooks_replaced_on(*self._verbs)
        first, live = self.after.hooks_before(self.verb), self.reader.live(s, hooks)
        stored, reinstall = self.reader.unsettled(s) if live else [], s.installed and self.verb is Verb.INSTALL
        for ref, hook in hooks.items():
            change = Change(ref, Fate.MADE, _version(hook), source=Source.HOOK, runs_first=ref in first)
            if found := live.get(ref):
                was_an_object = manifests.holder(found) == s.key.release and ref not in self.after.objects
                was_an_object = was_an_object and not manifests.is_kept_live(found)
                is_stale = ref not in replaced and (
                    was_an_object or origins.is_stale_hook(ref, hook, found, stored, reinstall=reinstall)
                )
                fate = Fate.MADE_AGAIN if is_stale or ref in replaced else Fate.MADE
                change = replace(change, fate=fate, live=origins.described(s, ref, hook, found), is_stale=is_stale)
            yield change

    def _tried(self, change: Change) -> tuple[Change, list[Finding]]:
        """Tries to make a new object. The daemon tries only those of an upgrade, which must not stop half way."""
        s, server, ref = self.s, self._dry_runs, change.ref
        if not server or self.verb is Verb.DELETE:
            return change, []
        if not server.live_objects.discovery.resource(change.api_version, ref.kind):
            return self._of_an_unserved_kind(change)
        if not (s.mode.tries_all or (self.verb is Verb.UPGRADE and not change.source)):
            return change, []
        if change.source is Source.CRDS:
            answer = server.of_making(ref, self.after.crds[ref], manager=CRD_MANAGER)
        elif change.source is Source.HOOK:
            hook = self.after.hooks[ref]
            may_exist = (
                change.fate is Fate.MADE_AGAIN or ref.runs_once or ref.is_crd or manifests.is_transient_hook(hook)
            )
            answer = server.of_making(ref, hook, may_exist=may_exist)
        else:
            answer = server.of_making(ref, manifests.with_marks(self.after.objects[ref], s.key.release, s.desired.mark))
        return replace(change, refusal=answer.refusal), list(answer.findings)

    def _of_an_unserved_kind(self, change: Change) -> tuple[Change, list[Finding]]:
        ref, version, own = change.ref, change.api_version, self.after.objects | self.after.hooks
        not_tried = [Finding.unverified("one of its kinds is not served yet")]
        if providers.defines(self._groups[0][1], version, ref.kind):  # gitsync applies those before helm starts
            return change, not_tried
        if providers.defines(own, version, ref.kind):
            return replace(change, lacks_its_kind=True), not_tried
        cause = f'{ref} cannot be made: no matches for kind "{ref.kind}" in version "{version}"'
        refusal = refused(ref, Ground.NO_KIND, cause, messages.cure(cause))
        if change.source is Source.HOOK:  # it may be for whatever has run by then
            maker = next(
                (one for one in (self._running_hooks if change.runs_first else own) if kinds.runs_code(one)), None
            )
        else:
            maker = providers.may_bring(own, ref, self._will_be_served)
        return replace(change, lacks_its_kind=True, kind_from=maker, refusal=refusal), []

    def _will_be_served(self, ref: Ref, obj: Json) -> bool:
        assert self._dry_runs
        is_served = self._dry_runs.live_objects.discovery.resource(_version(obj), ref.kind)
        return bool(is_served) or providers.defines(self.after.everything, _version(obj), ref.kind)

    def _with_the_whole(self, found: ChangeSet) -> ChangeSet:
        """Adds what concerns several objects: Helm's record, missing namespaces, and quotas."""
        s, server = self.s, self._dry_runs
        has_tried_all = s.mode.tries_all or self.verb is Verb.UPGRADE
        if not server or self.verb is Verb.DELETE or not (has_tried_all or self.verb is Verb.INSTALL):
            return found
        made = {ref: self.after.objects[ref] for ref, change in found.objects.items() if change.fate is Fate.MADE}
        if s.mode.tries_all and self.verb is not Verb.REPAIR:
            ref, record = server.of_the_record()
            made[ref], answer = record, server.of_making(ref, record)
            found = found.adding(findings=filter(None, (answer.refusal, *answer.findings)))
        first = {
            ref.namespace: ref
            for ref in reversed([*made, *(self._running_hooks if s.mode.tries_all else ())])
            if ref.namespace
        }
        coming = {ref.name for ref in server.coming if ref.is_namespace}
        coming |= {s.key.namespace} if s.options.create_namespace and not s.installed else set()
        may_make_any = any(hook.runs_first and hook.ref.runs_once for hook in found.hooks)
        is_refused = any(change.refusal for change in found.having(Fate.MADE))
        for name, ref in sorted(first.items()):
            if not (name in coming or may_make_any) and server.lacks_namespace(name):
                cure = "create it, or set createNamespace: true" if name == s.key.namespace else "create it"
                cause = f'{ref} cannot be made: the namespace "{name}" does not exist'
                found = found.adding(findings=[refused(ref, Ground.NO_NAMESPACE, cause, cure)])
            elif (
                has_tried_all and not is_refused and ref in made and (over := server.of_quotas(name, made)) is not None
            ):
                found = replace(found, under_quota=found.under_quota | {name}).adding(findings=over)
        return found


def _is_shared_or_kept(change: Change, live: LiveObject, earlier: list[Json]) -> bool:
    """Whether helm owns fields of it for another release, or one that is gone. All releases apply as one manager."""
    if not change.is_taken_over:
        return live.taken
    was_passed_on = live.holder and not (live.taken or live.kept_live)
    return not (earlier or was_passed_on)


def _faults_in(s: Situation, reader: Reader, rendered: Rendered) -> Iterator[Finding]:
    """Finds ciphertext, and the unknown fields of what is new or has changed."""
    encrypted = [ref for ref, obj in (rendered.objects | rendered.hooks).items() if is_encrypted(obj)]
    for ref in encrypted:
        cure = "SOPS files are decrypted only in valuesFiles and manifests, so move it there"
        yield Finding.error(Code.BAD_MANIFEST, f"{ref} is still encrypted", cure, objects=(ref,))
    before = reader.current(s)
    changed = {ref: obj for ref, obj in rendered.objects.items() if not diff.same(before.get(ref), obj)}
    schema = reader.live_objects.schema if reader.live_objects else lambda *_: None
    for ref, paths in schemas.unknown_fields(changed | rendered.hooks, rendered.crds | changed, schema).items():
        if ref not in encrypted:
            fields = listing(reader.shown_path(s, path) for path in paths)
            cause = f"{ref} has {fields}, which the server does not know and drops"
            yield Finding.error(Code.BAD_MANIFEST, cause, "check the spelling and indentation", objects=(ref,))


def _of_record_size(size: int) -> Iterator[Finding]:
    """The size is an estimate, so close to the limit it is only a warning."""
    cause = f"Helm's record would be about {size / 2**20:.2f} MiB, which is too large"
    if size >= _LARGEST_RECORD * (1 + _MARGIN):
        yield Finding.error(Code.FAILED, cause, messages.SHRINK_THE_RECORD, ground=Ground.INVALID)
    elif size >= _LARGEST_RECORD * (1 - _MARGIN):
        yield Finding.warning(cause, "the step fails unless it comes out a little smaller")
        yield Finding.unverified("its record is close to the limit")


def _version(obj: Json) -> str:
    return str(obj.get("apiVersion"))
