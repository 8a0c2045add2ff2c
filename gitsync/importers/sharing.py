"""One release for several clusters: what is alike is written once, and the rest as overrides."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, TypeVar

from gitsync.base.goyaml import to_json
from gitsync.fleet import manifest_text
from gitsync.importers import commented, differences
from gitsync.importers.drafts import Draft, Files, Layer, Manifest, given
from gitsync.importers.selecting import Selecting, as_written
from gitsync.model.manifests import Json
from gitsync.model.values import merge
from gitsync.objects import diff

T = TypeVar("T")

_FITS_IN_A_PROFILE = 400  # characters of JSON


def grouped(items: Iterable[T], by: Callable[[T], Any]) -> list[list[T]]:
    """Groups the items for which `by` gives the same, largest group first."""
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(to_json(by(item)), []).append(item)
    return sorted(groups.values(), key=len, reverse=True)


def fixed_part(draft: Draft) -> Any:
    """What no override can change. Drafts that differ in it are different entries."""
    chart = draft.chart
    if isinstance(chart, dict) and "digest" not in chart:
        chart = {name: bool(value) if name in ("version", "ref") else value for name, value in chart.items()}
    return chart, draft.values_from, sorted(draft.depends_on)


@dataclass
class _Parts:
    """The fields of the release, and of each cluster's override."""

    own: dict[str, Json]
    shared: Json = field(default_factory=dict)

    def share_lists(self, name: str, lists: Mapping[str, Sequence[Any]]) -> None:
        length = _alike_at_the_start(lists.values())
        self.shared[name] = [*self.shared.get(name, ()), *next(iter(lists.values()))[:length]]
        for cluster, items in lists.items():
            self.own[cluster][name] = [*self.own[cluster].get(name, ()), *items[length:]]


def entry_for(drafts: list[Draft], files: Files, selecting: Selecting) -> Json:
    """The drafts are of one release, and have the same `fixed_part`."""
    first, parts = drafts[0], _Parts({draft.cluster: {} for draft in drafts})
    chart = _chart(drafts, parts)
    _values(drafts, parts, files)
    patches = _objects(drafts, parts, files)
    parts.share_lists("manifests", {draft.cluster: draft.manifests for draft in drafts})
    parts.share_lists("patches", {draft.cluster: [*draft.patches, *patches[draft.cluster]] for draft in drafts})
    parts.share_lists("images", {draft.cluster: draft.images for draft in drafts})
    options = {
        name: value for name, value in first.options.items() if all(d.options.get(name) == value for d in drafts)
    }
    for draft in drafts:
        parts.own[draft.cluster] |= {name: value for name, value in draft.options.items() if name not in options}
    overrides = list(_overrides(parts.own, selecting))
    rest = given(valuesFrom=first.values_from, dependsOn=sorted(first.depends_on), **options, overrides=overrides)
    return given(name=first.name, namespace=first.namespace, chart=chart, **parts.shared) | rest


def _overrides(own: dict[str, Json], selecting: Selecting) -> Iterator[Json]:
    """One for each set of clusters that have a field, or one key of their values, in common."""
    having: dict[str, tuple[Json, list[str]]] = {}
    for cluster, fields in own.items():
        pieces = [{name: value} for name, value in given(**fields).items() if name != "values"]
        for piece in (*pieces, *({"values": {key: value}} for key, value in fields.get("values", {}).items())):
            having.setdefault(differences.identity_of(piece), (piece, []))[1].append(cluster)
    for group in grouped(having.values(), lambda pair: pair[1]):
        if selector := selecting.selector_for(group[0][1], own):
            yield {"selector": as_written(selector), **merge(piece for piece, _ in group)}


def _chart(drafts: list[Draft], parts: _Parts) -> Json | str | None:
    """With the version that most clusters have."""
    usual = grouped(drafts, lambda draft: draft.chart)[0][0].chart
    for draft in drafts:
        if isinstance(draft.chart, dict) and isinstance(usual, dict):
            parts.own[draft.cluster] |= {name: value for name, value in draft.chart.items() if usual[name] != value}
    return usual


def _values(drafts: list[Draft], parts: _Parts, files: Files) -> None:
    layers = {draft.cluster: list(draft.layers) for draft in drafts}
    inline = {draft.cluster: draft.values for draft in drafts}
    place = _alike_at_the_start(layers.values())
    parting = {cluster: own[place] for cluster, own in layers.items() if len(own) > place}
    if len(parting) == len(layers) and all(layer.values is not None for layer in parting.values()):
        is_one_file = len({layer.path for layer in parting.values()}) == 1
        for draft in drafts if is_one_file else ():
            own = layers[draft.cluster]
            shared, rest = _parted(own[place], [layer.values or {} for layer in parting.values()], draft.cluster)
            is_last = len(own) == place + 1 and not (draft.values_from or any(other.values for other in drafts))
            if is_last and len(to_json(rest.values)) < _FITS_IN_A_PROFILE:
                inline[draft.cluster], rest = rest.values or {}, Layer()
            # The shared file has one text, whichever cluster names it.
            shared = replace(shared, text=parting[drafts[0].cluster].text)
            own[place : place + 1] = [layer for layer in (shared, rest) if layer.values]
    parts.share_lists("valuesFiles", {c: [_stored(layer, files) for layer in own] for c, own in layers.items()})
    parts.shared["values"] = differences.usual(list(inline.values()))
    for cluster, values in inline.items():
        parts.own[cluster]["values"] = differences.beyond(values, parts.shared["values"])


def _parted(layer: Layer, on_all: list[Json], cluster: str) -> tuple[Layer, Layer]:
    shared = differences.usual(on_all)
    stem, ending = posixpath.splitext(layer.path)
    return replace(layer, values=shared), Layer(
        f"{stem}.{cluster}{ending}", differences.beyond(layer.values or {}, shared)
    )


def _stored(layer: Layer, files: Files) -> Json | str:
    if layer.entry:
        return layer.entry["path"] if layer.entry.keys() == {"path"} else layer.entry
    return files.add(layer.path, layer.ciphertext or commented.written_like(layer.text, layer.values))


def _objects(drafts: list[Draft], parts: _Parts, files: Files) -> dict[str, list[Json]]:
    """Writes each object once, in a folder for the clusters that have it. Returns the patches that each needs."""
    forms: dict[object, dict[str, Manifest]] = {}
    for draft in drafts:
        for manifest in draft.objects:
            variables = frozenset(differences.variables_in(manifest.obj))  # no patch can take one out
            which = manifest.ciphertext or manifest.identity, variables, to_json(manifest.substitute)
            forms.setdefault(which, {})[draft.cluster] = manifest
    folders: dict[tuple[tuple[str, ...], str], list[Manifest]] = {}
    patches: dict[str, list[Json]] = {draft.cluster: [] for draft in drafts}
    for by_cluster in forms.values():
        usual = _usual(list(by_cluster.values()))
        folders.setdefault((tuple(by_cluster), to_json(usual.substitute)), []).append(usual)
        for cluster, manifest in by_cluster.items():
            patches[cluster] += filter(None, [differences.patch_between(usual.obj, manifest.obj)])
    for (clusters, _), manifests in folders.items():
        is_shared, substitute = len(clusters) == len(drafts), manifests[0].substitute
        home = f"manifests/{drafts[0].release}" + ("" if substitute is None else ".encrypted")
        folder = files.add_folder(home if is_shared else f"{home}.{'.'.join(clusters[:3])}", _as_files(manifests))
        for fields in [parts.shared] if is_shared else (parts.own[cluster] for cluster in clusters):
            fields.setdefault("manifests", []).append(
                folder if substitute is None else {"path": folder, "substitute": substitute}
            )
    return patches


def _usual(forms: list[Manifest]) -> Manifest:
    """The form that most clusters have; and of those, the one that stands in the old repository."""
    times = Counter(to_json(form.obj) for form in forms)

    def is_as_written(form: Manifest) -> bool:
        return any(diff.same(value, form.obj) for _, value, _ in commented.documents_in(form.text))

    return forms[0] if len(times) == 1 else max(forms, key=lambda form: (times[to_json(form.obj)], is_as_written(form)))


def _as_files(manifests: list[Manifest]) -> dict[str, bytes]:
    folder, texts = Files(), dict[str, list[str]]()
    for manifest in manifests:
        name = manifest.file.lstrip(".#")
        if manifest.ciphertext:
            folder.add(name if name.endswith(manifest_text.ENDINGS) else f"{name}.yaml", manifest.ciphertext)
        else:
            texts.setdefault(posixpath.splitext(name)[0], []).append(
                commented.written_like(manifest.text, manifest.obj)
            )
    for stem, documents in texts.items():
        folder.add(f"{stem}.yaml", "---\n".join(documents))
    return folder.contents


def _alike_at_the_start(lists: Iterable[Sequence[Any]]) -> int:
    columns = zip(*lists, strict=False)
    return sum(1 for _ in takewhile(lambda column: all(_bare(item) == _bare(column[0]) for item in column), columns))


def _bare(item: Any) -> Any:
    """What is compared of it."""
    if isinstance(item, Layer):
        return item.path, differences.identity_of([item.values, item.entry]), item.ciphertext
    return differences.identity_of(item)
