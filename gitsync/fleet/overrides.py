"""A release as its overrides make it for some clusters."""

from dataclasses import dataclass
from typing import Any

from gitsync.fleet.schema import ChartSpec, Cluster, Image, Options, Patch, Release, RepoFile


@dataclass(frozen=True, slots=True)
class Variant:
    options: Options
    chart: ChartSpec | None
    values_files: tuple[RepoFile, ...]
    values: tuple[tuple[int, dict[str, Any]], ...]  # each with the number of its override, or 0
    manifests: tuple[RepoFile, ...]
    patches: tuple[Patch, ...]
    images: tuple[Image, ...]


def matching(release: Release, cluster: Cluster) -> tuple[int, ...]:
    """The overrides that apply, counted from 1."""
    numbered = enumerate(release.overrides, 1)
    return tuple(number for number, override in numbered if override.selector.matches(cluster.all_labels))


def variant(release: Release, numbers: tuple[int, ...], defaults: Options, *, suspended: bool) -> Variant:
    overrides = [release.overrides[number - 1] for number in numbers]
    parts = (release, *overrides)
    own = {name: getattr(part, name) for part in parts for name in part.model_fields_set & Options.model_fields.keys()}
    own |= {"suspend": True} if suspended else {}
    chart, manifests = release.chart, tuple(entry for part in parts for entry in part.manifests)
    for override in overrides:
        if chart and override.version:
            chart = chart.model_copy(update={"version": override.version})
        if chart and chart.git and override.ref:
            chart = chart.model_copy(update={"ref": override.ref})
        elif override.ref:
            manifests = tuple(m.model_copy(update={"ref": override.ref}) if m.git else m for m in manifests)
    return Variant(
        defaults.model_copy(update=own) if own else defaults,
        chart,
        tuple(file for part in parts for file in part.values_files),
        tuple((number, part.values) for number, part in zip((0, *numbers), parts, strict=True) if part.values),
        manifests,
        tuple(patch for part in parts for patch in part.patches),
        tuple(image for part in parts for image in part.images),
    )
