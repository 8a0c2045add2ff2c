"""What is done to live objects just before helm runs, so that it does the right thing to them."""

import contextlib
from collections.abc import Iterator
from functools import partial

from gitsync.applier.work import Work
from gitsync.base.errors import GitsyncError
from gitsync.kube.objects import Refused
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import last_deployed
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.model.snapshot import as_marked
from gitsync.objects import drift, merge, twins


def take_over(work: Work, wanted: Objects) -> None:
    s = work.s
    for ref in work.step.takes:
        work.require_lease()
        holder = manifests.holder(work.objects.get(ref, wanted[ref], metadata_only=True) or {})
        work.objects.hand_over(ref, wanted[ref], work.inspector.as_held(s, ref, holder), s.key.release, s.mark)


def give_away(work: Work) -> None:
    """Passes objects to the releases that need them: with their content, if those have them already."""
    s = work.s
    for handover in work.step.gives:
        work.require_lease()
        ref, release, owner = (
            handover.ref,
            handover.to.release,
            f"{s.snapshot.fleet.name}/{as_marked(handover.profile)}",
        )
        # What a tenant has written is applied only with its own rights.
        is_trusted = s.of(handover.to).identity in (None, s.identity)
        ours, theirs = work.like(ref), work.inspector.as_held(s, ref, release) if is_trusted else None
        only_marks: Json = {"apiVersion": ours.get("apiVersion"), "metadata": {}}
        try:
            work.objects.hand_over(ref, theirs or only_marks, ours if theirs else None, release, owner)
        except Refused as error:
            if error.status != 422:
                raise
            work.objects.hand_over(ref, only_marks, None, release, owner)  # its drift check reports the rest


def keep_live(work: Work) -> None:
    """Tells an upgrade or a rollback, by the annotation that it honours, what it must not delete."""
    for ref in work.step.keep:
        work.require_lease()
        live = work.objects.get(ref, like := work.like(ref), metadata_only=True)
        if live and not manifests.is_kept_live(live):
            work.objects.annotate(ref, like, {marks.HELM_POLICY: "keep"})
            work.kept_by_us[ref] = like


@contextlib.contextmanager
def ending_the_keeping(work: Work) -> Iterator[None]:
    """Takes off what `keep_live` sets meanwhile, however helm ends. It would stop every later deletion."""
    try:
        yield
    except Exception:
        with contextlib.suppress(GitsyncError):  # the first error is the one to report
            _end_keeping(work)
        raise
    _end_keeping(work)


def _end_keeping(work: Work) -> None:
    for ref, like in work.kept_by_us.items():
        work.require_lease()
        work.objects.annotate(ref, like, {marks.HELM_POLICY: None})


def with_live_values(work: Work, wanted: Objects) -> Objects:
    """The objects that have fields under driftIgnore with `keep`, with the values that those have now."""
    found = {}
    for ref, obj in wanted.items():
        paths = drift.kept_paths(ref, obj, work.s.options.drift_ignore)
        if paths and (live := work.objects.get(ref, obj)):
            found[ref] = merge.with_values_of(ref, obj, live, paths, or_own=True)
    return found


def set_twins(work: Work, before: Objects, wanted: Objects) -> dict[Ref, list[str]]:
    """Sets the live lists that helm's patch would get wrong. Returns their paths, for each object that has any."""
    done = {}
    made_again = {obj.ref for obj in work.step.recreates}
    for ref in (ref for ref in wanted if ref in before and not ref.is_custom and ref not in made_again):
        if before[ref] != wanted[ref] and (paths := list(twins.changed_lists(before[ref], wanted[ref]))):
            work.require_lease()
            with_wanted_lists = partial(merge.with_values_of, ref, source=wanted[ref], paths=paths)
            with contextlib.suppress(Refused):  # helm meets the same refusal, and reports it
                if work.objects.change(ref, wanted[ref], with_wanted_lists):
                    done[ref] = paths
    return done


def compared_with(work: Work) -> Objects:
    """The objects of the revision against which helm makes its patches."""
    s = work.s
    return work.inspector.stored(s, last_deployed(s.history).version).objects if s.upgrades else {}


def undo_attempts(work: Work, wanted: Objects) -> None:
    """Takes back the fields of failed revisions that helm would overlook, and might then wait on for ever."""
    s = work.s
    if not s.installed:
        return
    revisions = work.inspector.unsettled(s)
    base = compared_with(work)
    for ref in dict.fromkeys(ref for _, rendered in revisions for ref in rendered.objects if ref in wanted):
        # One that helm only finds, it compares with the new manifest itself; a built-in one also with what is live.
        bare = {name: wanted[ref].get(name) for name in ("apiVersion", "kind", "metadata")}
        known = base.get(ref, wanted[ref] if ref.is_custom else bare)
        attempts = [obj for obj in work.inspector.earlier(s, ref) if obj not in (known, wanted[ref])]
        if attempts and ref not in work.taken:
            work.require_lease()
            with contextlib.suppress(Refused):  # it may be valid only together with the rest; it is verified afterwards
                work.objects.change(ref, wanted[ref], partial(_undone, work, ref, known, attempts, wanted[ref]))


def _undone(work: Work, ref: Ref, base: Json, attempts: list[Json], wanted: Json, live: Json) -> Json:
    target = manifests.with_marks_of(merge.undone(ref, live, base, attempts, wanted), live)
    return merge.with_values_of(ref, target, live, drift.kept_paths(ref, wanted, work.s.options.drift_ignore))
