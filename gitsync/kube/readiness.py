"""Says which object or hook helm waited for in vain, and why. Helm itself often says only that time ran out."""

import contextlib

from gitsync.kube.api import KubeError
from gitsync.kube.objects import LiveObjects
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.model.schema import Options
from gitsync.objects import health


def not_ready(live: LiveObjects, objects: Objects, options: Options, *, quote: bool) -> list[str]:
    candidates = (ref for ref in objects if health.can_be_unready(ref, options))
    return [
        f"{ref} is not ready: {why}" for ref in candidates if (why := why_not(live, ref, objects[ref], quote=quote))
    ]


def why_not(live: LiveObjects, ref: Ref, rendered: Json, *, quote: bool) -> str | None:
    with contextlib.suppress(KubeError):
        if obj := live.get(ref, rendered):
            return health.why_not_ready(ref, obj, pods_of(live, ref, obj) or (), quote=quote)
    return None


def pods_of(live: LiveObjects, ref: Ref, obj: Json) -> list[Json] | None:
    """None if it is no workload, or its pods may not be read."""
    with contextlib.suppress(KubeError):
        if labels := health.pod_labels(ref, obj):
            return live.pods(ref.namespace, labels)
    return None
