"""Which deletions need an entry in allowDelete, and which entries there are."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from gitsync.base.text import listing
from gitsync.model.approval_yaml import approval_text
from gitsync.model.codes import Code
from gitsync.model.manifests import Ref
from gitsync.model.schema import Approval, Fleet
from gitsync.model.snapshot import Key
from gitsync.rules.changes import ChangeSet
from gitsync.rules.findings import Finding, Severity
from gitsync.rules.needs import ReadContents
from gitsync.rules.situation import Situation
from gitsync.rules.tenancy import may_bear_on

_PROTECTED = {
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apps", "StatefulSet"),  # its retention policy may take its claims along
}


def is_protected(fleet: Fleet, ref: Ref) -> bool:
    """Whether deleting it needs an approval that names it."""
    return (ref.group, ref.kind) in _PROTECTED or is_listed(fleet, ref)


def is_listed(fleet: Fleet, ref: Ref) -> bool:
    return any(fnmatchcase(name, glob) for glob in fleet.protect for name in (ref.kind, f"{ref.kind}.{ref.group}"))


def holds_data(ref: Ref) -> bool:
    """Whether deleting it may lose what no render brings back: a Secret, a StatefulSet or a custom resource."""
    return ref.is_custom or ref.is_stateful_set or ref.is_secret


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


def protected(s: Situation, refs: Iterable[Ref]) -> list[Ref]:
    return [ref for ref in dict.fromkeys(refs) if is_protected(s.snapshot.fleet, ref)]


def unapproved(s: Situation, deleted: Iterable[Ref]) -> list[Ref]:
    names = {name for entry in entries(s) for name in _to_delete(entry)}
    return sorted((ref for ref in protected(s, deleted) if str(ref) not in names), key=str)


def protected_objects(s: Situation, changes: ChangeSet) -> Iterator[Finding]:
    """Holds a step that deletes protected objects, unless entries name them all."""
    if missing := unapproved(s, changes.lost):
        taker = pending_takeover(s)
        cure = f"what {taker.release_name} takes over first is kept, and needs no approval" if taker else ""
        hold = asking(
            s, Code.PROTECTED_OBJECTS, f"would delete {described(s, missing)}", cure, objects=names_of(missing)
        )
        yield replace(hold, objects=tuple(missing)).waking_also(*filter(None, [taker]))
    names = set(names_of(protected(s, changes.lost)))
    yield from used(entry for entry in entries(s) if _to_delete(entry) & names)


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
