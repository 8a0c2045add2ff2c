"""Sums up new objects against a ResourceQuota. A dry run tries each as if it were the only one. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal

from gitsync.model.manifests import Json
from gitsync.objects import comparison
from gitsync.objects.immutables import storage_of


def exceeded(quota: Json, new: Iterable[tuple[str, Json]]) -> Iterator[str]:
    """Each limit that these objects pass together, in words. An object comes with its resource, as `jobs.batch`."""
    status, spec = quota.get("status") or {}, quota.get("spec") or {}
    if spec.get("scopes") or spec.get("scopeSelector"):
        return
    asked: dict[str, Decimal] = {}
    for name, amount in (use for resource, obj in new for use in _uses(resource, obj).items()):
        asked[name] = asked.get(name, Decimal(0)) + amount
    for name, amount in asked.items():
        written = [(status.get(part) or {}).get(name) for part in ("used", "hard")]
        used, limit = map(comparison.quantity, written)
        if amount and used is not None and limit is not None and used + amount > limit:
            yield f"{name} (it has {written[0]} of {written[1]}, and needs {amount:f} more)"


def _uses(resource: str, obj: Json) -> dict[str, Decimal]:
    uses = Counter([f"count/{resource}", resource])
    spec = obj.get("spec") or {}
    if resource == "services" and spec.get("type") in ("NodePort", "LoadBalancer"):
        uses["services.loadbalancers"] = int(spec["type"] == "LoadBalancer")
        uses["services.nodeports"] = len(spec.get("ports") or ()) if spec.get("allocateLoadBalancerNodePorts", 1) else 0
    storage = comparison.quantity(storage_of(spec)) if resource == "persistentvolumeclaims" else None
    return {name: Decimal(number) for name, number in uses.items()} | ({"requests.storage": storage} if storage else {})
