"""Deletions that need an entry in allowDelete."""

from collections.abc import Iterable
from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model.codes import Code
from gitsync.model.manifests import Ref
from gitsync.model.schema import Approval
from gitsync.model.snapshot import Key
from gitsync.rules.approval_yaml import approval_text
from gitsync.rules.effect import is_protected
from gitsync.rules.needs import ReadContents
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step, Wake
from gitsync.rules.tenancy import may_bear_on


def entries(s: Situation) -> list[Approval]:
    """The entries whose glob matches this key."""
    return [approval for approval in s.snapshot.fleet.allow_delete if approval.fits(s.key)]


def for_the_uninstall(s: Situation) -> list[Approval]:
    """The entries that approve an uninstall. One that only approves a change to a release that stays does not."""
    return [
        entry
        for entry in entries(s)
        if _to_delete(entry) or entry.skip_hooks or not (entry.chart or entry.crd_changes or entry.recreate)
    ]


def _to_delete(entry: Approval) -> set[str]:
    """The objects that the entry allows to be deleted for good. Those that it lists under `recreate` are not."""
    return set(entry.objects) - set(entry.recreate)


def approved(step: Step, by: Iterable[Approval]) -> Step:
    """Records on the step that these entries let it through, and warns of any whose name is a glob."""
    new = [entry for entry in by if entry not in step.approved_by]
    warnings = (
        f"is allowed by the glob {approval_text(entry)} in allowDelete; remove that if it is left over"
        for entry in new
        if set(entry.release.rpartition("/")[2]) & set("*?[")
    )
    return replace(step, approved_by=(*step.approved_by, *new)).warning(*warnings)


def protected(s: Situation, refs: Iterable[Ref]) -> list[Ref]:
    return [ref for ref in dict.fromkeys(refs) if is_protected(s.snapshot.fleet, ref)]


def unapproved(s: Situation, deleted: Iterable[Ref]) -> list[Ref]:
    names = {name for entry in entries(s) for name in _to_delete(entry)}
    return sorted((ref for ref in protected(s, deleted) if str(ref) not in names), key=str)


def check_objects(s: Situation, step: Step, deleted: list[Ref]) -> Step:
    """Holds a step that deletes protected objects, unless entries name them all."""
    if missing := unapproved(s, deleted):
        reason, wake = f"would delete {described(s, missing)}", Wake()
        if taker := pending_takeover(s):
            reason += f"; what {taker.release_name} takes over first is kept, and needs no approval"
            wake = Wake(keys=(taker,))
        return step.held_for(Code.PROTECTED_OBJECTS, reason, objects=names_of(missing)).woken(wake)
    names = names_of(protected(s, deleted))
    return approved(step, (entry for entry in entries(s) if _to_delete(entry) & set(names)))


def described(s: Situation, refs: list[Ref]) -> str:
    """Lists objects, with what is in each Namespace and CRD."""

    def with_contents(ref: Ref) -> str:
        contents = s.need(ReadContents(s.key, ref)) if ref.is_namespace or ref.is_crd else ()
        return f"{ref} (with {listing(contents)})" if contents else str(ref)

    return listing(with_contents(ref) if number < 5 else ref for number, ref in enumerate(refs))


def names_of(refs: Iterable[Ref]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, refs)))


def pending_takeover(s: Situation) -> Key | None:
    """Finds another release on the cluster that has takeOwnership, and has yet to be deployed.

    Until it can be rendered, the objects that it is meant to take look as if nothing needed them.
    """
    if s.wanted and s.options.take_ownership:
        return None
    for release in sorted(s.snapshot.takers - {s.key.release}):
        peer = s.of(Key(s.key.cluster, *release))
        is_to_come = peer.wanted and peer.options.take_ownership and not (peer.up_to_date or peer.suspended)
        if is_to_come and may_bear_on(peer, s):
            return peer.key
    return None
