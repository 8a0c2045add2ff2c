"""Releases that need each other's kinds or namespaces: which of them goes first, and whether any can."""

from collections.abc import Sequence
from enum import Enum, auto

from gitsync.base.graphs import reachable
from gitsync.model.manifests import Ref
from gitsync.model.snapshot import Key
from gitsync.objects import kinds
from gitsync.rules import gates
from gitsync.rules.changes import ChangeSet, Fate, IsThere
from gitsync.rules.facts import Neighbour
from gitsync.rules.situation import Situation


class Turn(Enum):
    WAITS = auto()
    GOES_FIRST = auto()  # in two parts, of which the second waits
    NEVER_COMES = auto()


def turn(s: Situation, changes: ChangeSet, bringer: Neighbour, neighbours: Sequence[Neighbour]) -> Turn:
    """Whether a release that lacks what `bringer` brings waits for it, goes first, or can never get it.

    cert-manager and Prometheus each need the other's CRDs, so either can go first. One that is named in a dependsOn of
    the circle cannot, as it has to be in sync for the others to move.
    """
    others = {other.key: other for other in neighbours}

    def needs(key: Key) -> set[Key]:
        return {one.key for one in neighbours if one.key != key and _lacks_what_it_brings(s, others[key], one)}

    def depends_on(key: Key) -> set[Key]:
        return set(gates.pending_dependencies(s.of(key)))

    awaited = {bringer.key, *reachable(bringer.key, lambda key: (needs(key) | depends_on(key)) & others.keys())}
    named = {key for one in awaited for key in depends_on(one)}
    if s.key not in named:
        return Turn.GOES_FIRST if any(_needs_ours(s, changes, others[key]) for key in awaited) else Turn.WAITS
    can_go_first = any(not depends_on(key) for key in awaited - named)
    return Turn.WAITS if can_go_first else Turn.NEVER_COMES


def namespaces_of(s: Situation, other: Neighbour) -> set[str]:
    """Those that its next revision makes."""
    peer = s.of(other.key)
    for_its_records = {other.key.namespace} if peer.options.create_namespace and not peer.installed else set()
    return for_its_records | {ref.name for ref in other.rendered if ref.is_namespace}


def _lacks_what_it_brings(s: Situation, user: Neighbour, bringer: Neighbour) -> bool:
    used = {(ref.group, ref.kind) for ref in user.rendered}
    of_kinds = (IsThere(s.key, kind=kind) for kind in bringer.brings if (kind[0].rpartition("/")[0], kind[1]) in used)
    of_namespaces = (IsThere(s.key, namespace=name) for name in namespaces_of(s, bringer) & _guest_in(s, user))
    return not all(s.need(need) for need in (*of_kinds, *of_namespaces))


def _needs_ours(s: Situation, changes: ChangeSet, other: Neighbour) -> bool:
    made: list[Ref] = [change.ref for change in changes.having(Fate.MADE)]
    groups = {kinds.group_of_crd(ref.name) for ref in made if ref.is_crd}
    namespaces = {ref.name for ref in made if ref.is_namespace} | {s.key.namespace}
    lacks_one = any(not s.need(IsThere(s.key, namespace=name)) for name in namespaces & _guest_in(s, other))
    return lacks_one or any(ref.group in groups for ref in other.rendered)


def _guest_in(s: Situation, other: Neighbour) -> set[str]:
    """The namespaces that it uses, and does not make."""
    return {other.key.namespace, *(ref.namespace for ref in other.rendered)} - namespaces_of(s, other)
