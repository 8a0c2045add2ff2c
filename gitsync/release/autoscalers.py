"""Tells whether an autoscaler has an object's replicas. It leaves its name on them when it goes, and none at zero."""

from gitsync.model.manifests import Json, Objects, Ref, mapping_at
from gitsync.objects import kinds, other_writers
from gitsync.release.reader import Reader
from gitsync.rules.situation import Situation


def have_it(s: Situation, reader: Reader, ref: Ref, live: Json, after: Objects) -> bool | None:
    """Whether an autoscaler has the object's replicas. None if the object's own marks tell."""
    if mapping_at(live, "spec").get("replicas") == 0 and mapping_at(after[ref], "spec").get("replicas"):
        return _may_scale_to_zero(s, reader, ref, after) or None
    return False if _have_let_go(s, reader, ref, live, after) else None


def _may_scale_to_zero(s: Situation, reader: Reader, ref: Ref, after: Objects) -> bool:
    """Whether its autoscaler can scale it to zero, as KEDA can. With a plain one, zero is a person's doing."""
    dropped = _dropped(s, reader, ref, after)
    staying = (one for one in reader.autoscalers(ref.namespace) if _targets(one, ref) and _stays(one, dropped))
    return any(one["metadata"].get("ownerReferences") or one["spec"].get("minReplicas") == 0 for one in staying)


def _have_let_go(s: Situation, reader: Reader, ref: Ref, live: Json, after: Objects) -> bool:
    """Whether the step stops the object; or changes its count or drops its autoscaler, and leaves it with none."""
    before, count = reader.current(s), mapping_at(after[ref], "spec").get("replicas")
    if count is None or ref not in before or not other_writers.is_autoscaled(live):
        return False
    is_changed = mapping_at(before[ref], "spec").get("replicas") != count
    if is_changed and count == 0:  # at which an autoscaler stops, too
        return True
    dropped = _dropped(s, reader, ref, after)
    if not (is_changed or dropped) or any(scales(one, obj, ref) for one, obj in after.items()):
        return False
    return not any(_targets(one, ref) and _stays(one, dropped) for one in reader.autoscalers(ref.namespace))


def _dropped(s: Situation, reader: Reader, target: Ref, after: Objects) -> set[tuple[str, str]]:
    before = reader.current(s).items()
    return {(ref.kind, ref.name) for ref, obj in before if ref not in after and scales(ref, obj, target)}


def _stays(autoscaler: Json, dropped: set[tuple[str, str]]) -> bool:
    metadata = autoscaler["metadata"]
    owners = ((owner["kind"], owner["name"]) for owner in metadata.get("ownerReferences") or ())
    return dropped.isdisjoint([("HorizontalPodAutoscaler", metadata["name"]), *owners])


def scales(ref: Ref, obj: Json, target: Ref) -> bool:
    return kinds.scales_others(ref) and ref.namespace == target.namespace and _targets(obj, target)


def _targets(autoscaler: Json, ref: Ref) -> bool:
    target = mapping_at(autoscaler, "spec", "scaleTargetRef")
    return (target.get("kind", "Deployment"), target.get("name")) == (ref.kind, ref.name)
