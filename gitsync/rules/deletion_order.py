"""When each deletion of a step has its turn.

What a revision drops goes once that revision is ready, unless it stands in that revision's way. Of what goes together,
the custom resources come first, since the controller that removes their finalizers may be among the rest.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gitsync.base.text import listing
from gitsync.model.manifests import Ref
from gitsync.objects import kinds, refusals
from gitsync.rules import deletion_guards
from gitsync.rules.changes import ChangeSet, Fate
from gitsync.rules.facts import LiveObject
from gitsync.rules.findings import Finding
from gitsync.rules.situation import Situation

_NEVER_IN_THE_WAY = {
    "ConfigMap", "Secret", "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding",
    "Job", "CronJob",
}  # fmt: skip


def with_those_in_the_way(s: Situation, changes: ChangeSet) -> ChangeSet:
    """The change set in which dropped objects that stand in the way are deleted before anything is applied."""
    reasons = ((change, _why_it_goes_first(s, changes, change.ref)) for change in changes.having(Fate.DELETED))
    return changes.replacing(replace(change, goes_first=why) for change, why in reasons if why)


def if_in_the_way(dropped: Iterable[Ref]) -> str:
    """A cure to add to that of a failure, for these objects of an earlier revision, which are still there."""
    suspects = listing((ref for ref in dropped if ref.kind not in _NEVER_IN_THE_WAY), 3)
    return f"if the old {suspects} is in the way, list it under pruneFirst" if suspects else ""


def staying_for_now(changes: ChangeSet) -> list[Ref]:
    return [change.ref for change in changes.having(Fate.DELETED) if not change.goes_first]


def awaited(s: Situation, changes: ChangeSet) -> list[LiveObject]:
    """The custom resources that have to be gone before the rest is deleted."""
    rest = [ref for ref in changes.deleted if kinds.is_built_in(ref) and not ref.has_webhooks]
    has_to_wait = any(s.options.wait or kinds.is_workload(ref) for ref in rest)
    return [obj for obj in changes.going if has_to_wait and not kinds.is_built_in(obj.ref)]


def custom_resources_linger(s: Situation, changes: ChangeSet, other_cure: str = "") -> Iterator[Finding]:
    """Delays the other deletions while the `awaited` custom resources have all been deleted, and some remain."""
    if all(obj.deleted_at for obj in awaited(s, changes)):
        yield from deletion_guards.is_still_going(s, awaited(s, changes), other_cure)


def _why_it_goes_first(s: Situation, changes: ChangeSet, ref: Ref) -> str | None:
    if kinds.is_named_by(ref, s.options.prune_first):
        return "pruneFirst names it"
    if why := dict(changes.in_the_way).get(ref):
        return why
    # A policy stays for as long as the one that replaces it may not work.
    is_replaced = not ref.namespace and any(change.ref.kind == ref.kind for change in changes.having(Fate.MADE))
    if refusals.is_influential(ref) and not (ref.holds_others or is_replaced):
        return "it could refuse what is applied"
    return None
