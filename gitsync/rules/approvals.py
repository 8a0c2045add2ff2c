"""The entries of allowDelete: which of them cover a step, and which one a hold asks for."""

from collections.abc import Iterable, Iterator
from typing import Any

from gitsync.model.approval_yaml import approval_text
from gitsync.model.codes import Code
from gitsync.model.manifests import Ref
from gitsync.model.schema import Approval
from gitsync.model.snapshot import Key
from gitsync.rules.findings import Finding, Severity
from gitsync.rules.situation import Situation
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


def is_in(s: Situation, ref: Ref, listed: Iterable[str]) -> bool:
    """Whether an entry's list names the object. Kind/name is in the release's namespace, or in none."""
    homes = [f"{ref.namespace}/", *[""] * (ref.namespace in ("", s.key.namespace))]
    return not {f"{ref.kind}/{home}{name}" for home in homes for name in (ref.name, ref.shown_name)}.isdisjoint(listed)


def naming(s: Situation, refs: Iterable[Ref]) -> list[Approval]:
    """The entries that allow any of these objects to be deleted."""
    refs = list(refs)
    return [
        entry for entry in entries(s) for listed in [_to_delete(entry)] if any(is_in(s, ref, listed) for ref in refs)
    ]


def names(s: Situation, ref: Ref) -> bool:
    """Whether an entry allows the object to be deleted."""
    return bool(naming(s, [ref]))


def names_of(s: Situation, refs: Iterable[Ref]) -> tuple[str, ...]:
    """As an entry lists them."""
    return tuple(sorted({ref.seen_from(s.key.namespace) for ref in refs}))


def asking(s: Situation, code: Code, cause: str, cure: str = "", **entry: Any) -> Finding:
    """A hold, with the entry of allowDelete that would lift it."""
    return Finding.hold(code, cause, cure, approval=Approval.model_construct(release=str(s.key), **entry))


def used(approving: Iterable[Approval], *, was_needed: bool = True) -> Iterator[Finding]:
    """Notes that these entries have let a step through, and warns of any whose name is a glob."""
    for entry in approving:
        yield Finding(Severity.APPROVED, None, approval_text(entry), approval=entry)
        if was_needed and set(entry.release.rpartition("/")[2]) & set("*?["):
            yield Finding.warning(
                f"is allowed by the glob {approval_text(entry)} in allowDelete", "remove that if it is left over"
            )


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
