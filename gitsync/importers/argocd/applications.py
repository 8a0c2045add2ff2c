"""Reads Applications, and converts each into releases with their cluster, options and order."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from gitsync.base import goyaml
from gitsync.base.errors import FileError, GitsyncError, Problems
from gitsync.base.text import listing
from gitsync.fleet import manifest_text
from gitsync.importers.argocd.options import add_options
from gitsync.importers.argocd.sources import add_chart, add_manifests, kind_of
from gitsync.importers.drafts import Conversion, Draft, Place, Unconvertible, as_a_name, converting
from gitsync.objects import old_tools
from gitsync.objects.manifests import Json, annotations

_GROUP = "argoproj.io"
_OWN_KINDS = ("Application", "ApplicationSet", "AppProject")
_REMARKS = {
    "ApplicationSet": "only the Applications that it has made are converted, and only those in this file",
    "AppProject": "its limits and sync windows are not carried over; see tenants, and `gitsync pause`",
}
_SPEC = {
    "source",
    "sources",
    "destination",
    "project",
    "syncPolicy",
    "ignoreDifferences",
    "info",
    "revisionHistoryLimit",
}


def convert(file: Path) -> Conversion:
    conversion, waves = Conversion(), {}
    for obj, place in _objects(file):
        if obj["kind"] not in _OWN_KINDS or not obj["apiVersion"].startswith(f"{_GROUP}/"):
            conversion.leave(place, "it is no Application; put it among the manifests of a release")
        elif obj["kind"] != "Application" or _has_only_applications(obj):
            conversion.plumbing.add(place)
            if remark := _REMARKS.get(obj["kind"]):
                conversion.warn(place, remark)
        else:
            with converting(conversion, place):
                for draft in _drafts(obj, place, conversion):
                    conversion.add(draft)
                    waves[draft.cluster, draft.release] = _wave(obj)
    for (cluster, release), (parent, wave) in waves.items():
        earlier = {
            name: number
            for (on, name), (of, number) in waves.items()
            if (on, of) == (cluster, parent) and number < wave
        }
        if parent and earlier:
            conversion.drafts[cluster, release].depends_on += [
                n for n in earlier if earlier[n] == max(earlier.values())
            ]
    return conversion


def _objects(file: Path) -> Iterator[tuple[Json, Place]]:
    try:
        if file.stat().st_size > manifest_text.MAX_BYTES:
            raise FileError(f"is larger than {manifest_text.MAX_BYTES >> 20} MiB; export one project at a time")
        found = []
        for node in goyaml.parse(manifest_text.decoded(file.read_bytes()), goyaml.MAX_MANIFEST_NODES):
            document = goyaml.typed(node)
            is_a_list = isinstance(document, dict) and isinstance(document.get("items"), list)
            for number, obj in enumerate(manifest_text.objects_in(document, goyaml.line_of(node, ()))):
                line = goyaml.line_of(node, ("items", number) if is_a_list else ())
                found.append((obj, Place(str(file), line, obj["kind"], obj["metadata"]["name"])))
    except FileError as error:
        raise Problems(error.problem(str(file))) from None
    except OSError as error:
        raise GitsyncError(f"cannot read {file}: {error.strerror}; name a file") from None
    if not any(obj["kind"] == "Application" for obj, _ in found):
        raise GitsyncError(f"{file} has no Application; write it with `kubectl get applications -A -o yaml`")
    yield from found


def _resources(app: Json) -> list[bool]:
    """For each object that it has, whether that is Argo CD's own."""
    found = (app.get("status") or {}).get("resources") or ()
    return [resource.get("group") == _GROUP and resource.get("kind") in _OWN_KINDS for resource in found]


def _has_only_applications(app: Json) -> bool:
    return bool(_resources(app)) and all(_resources(app))


def _wave(app: Json) -> tuple[str | None, int]:
    """The Application that has made it, and its sync wave there."""
    parent = old_tools.application_of(app) or (app["metadata"].get("labels") or {}).get(old_tools.INSTANCE)
    with suppress(ValueError):
        return parent, int(annotations(app).get("argocd.argoproj.io/sync-wave", 0))
    return parent, 0


def _drafts(app: Json, place: Place, conversion: Conversion) -> list[Draft]:
    spec, status = app["spec"], app.get("status") or {}
    conversion.leave_unknown(place, spec, _SPEC)
    if not (sources := spec.get("sources") or ([spec["source"]] if spec.get("source") else [])):
        raise Unconvertible("it has no source; write this release by hand")
    types = (status.get("sourceTypes") if spec.get("sources") else [status.get("sourceType")]) or ()
    cluster, namespace = _cluster(spec["destination"], conversion), spec["destination"].get("namespace")
    if not namespace:
        conversion.warn(place, "it names no namespace, so its record goes to default")
    drafts: dict[str, Draft] = {}
    for number, source in enumerate(sources):
        kind = kind_of(source, types[number] if number < len(types) else None)
        name = (source.get("helm") or {}).get("releaseName") or app["metadata"]["name"]
        name = name if kind == "Helm" else next(iter(drafts), name[:53].rstrip("-."))
        if kind == "Values":
            continue
        draft = drafts.setdefault(name, Draft(cluster, namespace or "default", name, name, place))
        if kind == "Helm":
            add_chart(draft, source, sources, conversion)
        else:
            add_manifests(draft, source, kind, conversion)
    if not drafts:
        raise Unconvertible("its sources are only references, and render nothing; remove it, or mend it")
    last_sync = ((status.get("operationState") or {}).get("syncResult") or {}).get("resources") or ()
    hooks = sorted({f"{one['kind']}/{one['name']}" for one in last_sync if one.get("hookType")})
    for draft in drafts.values():
        add_options(draft, app, conversion)
        if hooks and draft.manifests:
            cure = "take it out of the source, or make it a hook of a chart"
            draft.missing.append(f"the hook {listing(hooks)} would be made at once, as an ordinary object; {cure}")
        if any(_resources(app)):
            draft.missing.append(
                "it also has Applications, which gitsync would then apply; move those out of its source"
            )
    return list(drafts.values())


def _cluster(destination: Json, conversion: Conversion) -> str:
    host = urlsplit(destination.get("server") or "").hostname or ""
    address = destination.get("name") or ("in-cluster" if host.startswith("kubernetes.default") else host)
    if not address:
        raise Unconvertible("its destination names no cluster; write this release by hand")
    port = urlsplit(destination.get("server") or "").port if address == host else None
    name = as_a_name(f"{address}-{port}" if port not in (None, 443) else address, 63)
    conversion.clusters.setdefault(name, {"context": destination.get("name")})
    return name
