"""What a tenant's release may bear on: nothing of the platform's or of another tenant's.

A tenant's other limits are in the loader, which refuses what its files may not name, and in the API server's RBAC.
"""

from collections.abc import Iterable
from dataclasses import replace

from gitsync.model.manifests import Ref
from gitsync.model.snapshot import Key
from gitsync.rules.facts import Neighbour
from gitsync.rules.situation import Situation


def may_bear_on(one: Situation, other: Situation) -> bool:
    """Whether `one` may take objects from `other`, or delay it. A tenant's release may only within its tenant."""
    tenant, others_tenant = one.desired.tenant_name, other.desired.tenant_name
    is_yet_to_be_won = other.wanted and other.observed.owner and other.observed.owning_tenant != others_tenant
    return tenant is None or (tenant == others_tenant and not is_yet_to_be_won)


def may_need_any(s: Situation, key: Key, refs: list[Ref]) -> bool:
    """Whether a release of which nothing is known may need one of these. A tenant's needs no other's namespace."""
    other = s.of(key)
    if may_bear_on(other, s):
        return bool(refs)
    namespaces = {ref.name if ref.is_namespace else ref.namespace for ref in refs}
    return bool(_own_among(other, namespaces)) or any(ref.is_crd for ref in refs)


def as_they_count(s: Situation, neighbours: Iterable[Neighbour]) -> list[Neighbour]:
    """Limits what other tenants' releases can do to this one.

    Only their objects in their own namespaces count as needed, and one that cannot be rendered delays nothing.
    No tenant is told the errors of what is not its own, since it can read its Events.
    """

    def confined(neighbour: Neighbour) -> Neighbour:
        other = s.of(neighbour.key)
        if neighbour.unknown and s.desired.tenant_name not in (None, other.desired.tenant_name):
            neighbour = replace(neighbour, unknown="it cannot be read just now; ask whoever runs the platform")
        if may_bear_on(other, s) or neighbour.unread:
            return neighbour
        allowed = _own_among(other, {ref.namespace for ref in neighbour.stored | neighbour.rendered})

        def own(refs: frozenset[Ref]) -> frozenset[Ref]:
            return frozenset(ref for ref in refs if ref.namespace in allowed)

        return Neighbour(neighbour.key, own(neighbour.stored), own(neighbour.rendered), brings=neighbour.brings)

    return list(map(confined, neighbours))


def _own_among(s: Situation, namespaces: set[str]) -> set[str]:
    """Those that are the release's own or its tenant's."""
    tenant = s.snapshot.tenants.get(s.desired.tenant_name or "")
    return {name for name in namespaces - {""} if name == s.key.namespace or (tenant and tenant.has_namespace(name))}
