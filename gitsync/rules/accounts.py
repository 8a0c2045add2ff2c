"""A tenant's ServiceAccount: no step without it, and it outlasts the releases that are uninstalled as it."""

from collections.abc import Iterable, Iterator

from gitsync.model.codes import Code
from gitsync.model.manifests import RBAC_GROUP, Ref
from gitsync.model.snapshot import Key
from gitsync.rules.findings import Finding
from gitsync.rules.needs import ReadNeighbours
from gitsync.rules.situation import Situation
from gitsync.rules.successors import leaving


def wait_for_its_maker(s: Situation) -> Finding | None:
    """Waits for a release of the platform's that is about to bring the account, or rights for it."""
    for neighbour in s.need(ReadNeighbours(s.key, s.snapshot.serial, everyone=False)):
        other = s.of(neighbour.key)
        if other.desired.identity or other.in_sync:
            continue
        if needed := sorted(str(ref) for ref in neighbour.stored | neighbour.rendered if _is_needed_by(s, ref)):
            reason = f"waits for {other.key.release_name}, which brings {needed[-1]} for its tenant"
            return Finding.wait(Code.DEPENDENCY, reason).waking_also(other.key)
    return None


def leaving_users(s: Situation, deleted: Iterable[Ref]) -> Iterator[tuple[Key, Ref]]:
    """Each leaving release of a tenant, with each of these objects that its uninstall may need."""
    at_stake = [ref for ref in deleted if ref.group == RBAC_GROUP or ref.kind == "ServiceAccount"]
    for other in leaving(s) if at_stake and not s.desired.identity else ():
        # Whom a ClusterRole serves is not known here, so a tenant that stays may not delay its deletion.
        tenant_is_gone = other.desired.identity and other.desired.identity.tenant not in s.snapshot.tenants
        for ref in at_stake:
            if _is_needed_by(other, ref) or (tenant_is_gone and not ref.namespace):
                yield other.key, ref


def _is_needed_by(s: Situation, ref: Ref) -> bool:
    if not s.desired.identity:
        return False
    if ref.group == RBAC_GROUP:
        return ref.namespace == s.key.namespace
    return (ref.group, ref.kind, f"{ref.namespace}/{ref.name}") == ("", "ServiceAccount", s.desired.identity.account)
