"""Resolves one release of one profile on each of its clusters, and again only where an input changed."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from gitsync.base.errors import FileError, GitsyncError, NotFetchedYet, Problem
from gitsync.base.faults import describe
from gitsync.base.goyaml import to_json
from gitsync.fleet import slips
from gitsync.fleet.inputs import Inputs, ProfileRepo
from gitsync.fleet.release_input import Chart, ReleaseInput
from gitsync.fleet.schema import ChartSpec, Cluster, Release
from gitsync.fleet.snapshot import Wanted
from gitsync.fleet.values import MARKER, Layer, PlainValues, substitute, substitute_text

_VARIABLES = "${cluster.name}, ${cluster.labels.KEY} or ${cluster.vars.KEY}"


@dataclass(slots=True)
class ReleaseResolver:
    """Lives for as long as the release's own text, its profile's settings and the defaults stay the same."""

    release: Release
    blank: Wanted  # all that is equal on every cluster
    claims: dict[str, Wanted] = field(default_factory=dict)  # published, so replaced and never changed
    failed: set[str] = field(default_factory=set)
    doubts: list[str] = field(default_factory=list)  # warnings
    _clusters: Mapping[str, Cluster] | None = None
    # Each input as it was when read, and the clusters that read it.
    _files: dict[str, tuple[str | None, list[str]]] = field(default_factory=dict)
    _charts: dict[ChartSpec, tuple[Chart, list[str]]] = field(default_factory=dict)

    def update(
        self, clusters: Mapping[str, Cluster], home: ProfileRepo, inputs: Inputs, place: tuple[str, int]
    ) -> None:
        stale = self.failed | self._with_changed_inputs(home, inputs)
        if clusters is not self._clusters:
            before = self._clusters or {}
            stale |= {name for name in before.keys() | clusters.keys() if before.get(name) is not clusters.get(name)}
            self._clusters = clusters
        if not stale:
            return
        self._forget(stale)
        self.claims, self.failed = dict(self.claims), set()
        shared: dict[tuple[int, ...], Wanted] = {}
        inline = PlainValues(place[0], self.release.values), MARKER in to_json(self.release.values)
        for name in stale:
            self.claims.pop(name, None)
            if name not in clusters:
                continue
            try:
                self.claims[name] = self._resolve(clusters[name], home, inputs, inline, shared)
            except Exception as error:
                problem = Problem(*place, f'release "{self.release.name}": {describe(error)}')
                if isinstance(error, FileError) and error.file:
                    problem = error.problem()
                self.claims[name] = replace(self.blank, problem=problem, fetching=isinstance(error, NotFetchedYet))
                self.failed.add(name)
        self.doubts = [*self._paths_that_match_nothing(clusters), *self._mistyped_variables(home, inputs)]

    def _paths_that_match_nothing(self, clusters: Mapping[str, Cluster]) -> Iterator[str]:
        resolved = [cluster for name, cluster in clusters.items() if name not in self.failed]
        for file in self.release.values_files:
            found = (self._files[substitute_text(file.path, cluster)][0] for cluster in resolved)
            if file.optional and resolved and not any(found):
                yield f"the optional values file {file.path} exists for no cluster; check its path"

    def _mistyped_variables(self, home: ProfileRepo, inputs: Inputs) -> Iterator[str]:
        own = [self.release.values, self.release.chart.version, [file.path for file in self.release.values_files]]
        places = {"": slips.mistyped_variables(to_json(own))}
        places |= {
            f" in {path}": inputs.mistyped_variables(path, blob, home)
            for path, (blob, _) in self._files.items()
            if blob
        }
        for where, texts in places.items():
            for text in dict.fromkeys(texts):
                yield f'"{text}"{where} is not substituted; write {_VARIABLES}'

    def _with_changed_inputs(self, home: ProfileRepo, inputs: Inputs) -> set[str]:
        stale: set[str] = set()
        for path, (blob, readers) in self._files.items():
            with contextlib.suppress(Exception):  # resolving it again meets the fault, and reports it
                if home.tree.blob(path) == blob:
                    continue
            stale.update(readers)
        for spec, (chart, readers) in self._charts.items():
            with contextlib.suppress(Exception):
                if inputs.chart(spec, home) == chart:
                    continue
            stale.update(readers)
        return stale

    def _forget(self, clusters: set[str]) -> None:
        for read in (self._files, self._charts):
            for _, readers in read.values():
                readers[:] = [name for name in readers if name not in clusters]
        self._files = {path: entry for path, entry in self._files.items() if entry[1]}
        self._charts = {spec: entry for spec, entry in self._charts.items() if entry[1]}

    def _resolve(
        self,
        cluster: Cluster,
        home: ProfileRepo,
        inputs: Inputs,
        inline: tuple[PlainValues, bool],
        shared: dict[tuple[int, ...], Wanted],
    ) -> Wanted:
        spec = _for_cluster(self.release.chart, cluster)
        chart = inputs.chart(spec, home)
        self._charts.setdefault(spec, (chart, []))[1].append(cluster.name)
        found: list[tuple[Layer, bool]] = []
        for file in self.release.values_files:
            path = substitute_text(file.path, cluster)
            blob = home.tree.blob(path)
            self._files.setdefault(path, (blob, []))[1].append(cluster.name)
            if blob:
                found.append(inputs.values(path, blob, home))
            elif not file.optional:
                raise GitsyncError(f"the values file {path} is missing; commit it, or mark it optional: true")
        found += [(source, False) for source in self.release.values_from]
        if self.release.values:
            found.append(inline)
        layers = tuple(_substituted(layer, cluster) if varies else layer for layer, varies in found)
        identity = (id(chart), *map(id, layers))  # clusters with the very same inputs share one result
        if identity not in shared:
            made_from = ReleaseInput.of(chart, layers, self.blank.options.crds)
            shared[identity] = replace(self.blank, input=made_from, sources=(home.source, *chart.sources))
        return shared[identity]


def _substituted(layer: Layer, cluster: Cluster) -> Layer:
    assert isinstance(layer, PlainValues)
    try:
        return PlainValues(layer.origin, substitute(layer.values, cluster))
    except GitsyncError as error:
        raise GitsyncError(f"in {layer.origin}, {error}") from None


def _for_cluster(spec: ChartSpec, cluster: Cluster) -> ChartSpec:
    for name, text in (("version", spec.version), ("ref", spec.ref)):
        if text and MARKER in text:
            if not (substituted := substitute_text(text, cluster)).strip():
                raise GitsyncError(f"the chart's {name} {text} is empty; give the variable a value")
            return spec.model_copy(update={name: substituted})
    return spec
