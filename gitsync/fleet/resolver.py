"""Resolves one release of one profile on each of its clusters, and again only where an input has changed."""

import contextlib
import re
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar, cast

from gitsync.base.errors import FetchFailed, FileError, GitsyncError, NotFetchedYet, Problem
from gitsync.base.goyaml import Plain, to_json
from gitsync.base.logs import describe
from gitsync.fleet import mistyped, patches
from gitsync.fleet.inputs import Inputs, ProfileRepo
from gitsync.model.kustomize_fields import Image, Patch
from gitsync.model.release_input import Additions, Manifests, ReleaseInput, ResolvedPatch
from gitsync.model.schema import ChartSpec, Cluster, ManifestsEntry, Options, Release, RepoFile, ValuesFrom
from gitsync.model.snapshot import Wanted, prefix_of
from gitsync.model.values import MARKER, Layer, PlainValues, substitute, substitute_text

T = TypeVar("T")
Located = TypeVar("Located", bound=ChartSpec | RepoFile)
# A method of `Inputs`, and what it is asked.
Question: TypeAlias = tuple[Callable[[Inputs, Any, ProfileRepo], Any], Any]

_ADAPTING = {"kustomize", "overlays", "substitute"}
_VARIABLES = "${cluster.name}, ${cluster.labels.KEY} or ${cluster.vars.KEY}"


@dataclass(frozen=True, slots=True)
class Variant:
    options: Options
    chart: ChartSpec | None
    values_files: tuple[RepoFile, ...]
    values: tuple[tuple[int, dict[str, Any]], ...]  # each with the number of its override, or 0
    manifests: tuple[ManifestsEntry, ...]
    patches: tuple[Patch, ...]
    images: tuple[Image, ...]

    @property
    def from_other_repositories(self) -> list[ChartSpec | RepoFile]:
        return [one for one in (self.chart, *self.values_files, *self.manifests) if one and one.git]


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
        if override.version and chart and (chart.git or chart.version):
            chart = chart.model_copy(update={"version": override.version, "ref": None})
        elif override.version:
            manifests = _following(manifests, version=override.version)
        if override.ref and chart and chart.git:
            chart = chart.model_copy(update={"version": None, "ref": override.ref})
        elif override.ref:
            manifests = _following(manifests, ref=override.ref)
    return Variant(
        defaults.model_copy(update=own) if own else defaults,
        chart,
        tuple(file for part in parts for file in part.values_files),
        tuple((number, part.values) for number, part in zip((0, *numbers), parts, strict=True) if part.values),
        manifests,
        tuple(patch for part in parts for patch in part.patches),
        tuple(image for part in parts for image in part.images),
    )


def _following(
    entries: tuple[ManifestsEntry, ...], *, ref: str | None = None, version: str | None = None
) -> tuple[ManifestsEntry, ...]:
    return tuple(one.model_copy(update={"ref": ref, "version": version}) if one.git else one for one in entries)


@dataclass(slots=True)
class _Round:
    """One update of one release."""

    home: ProfileRepo
    inputs: Inputs
    file: str
    inline: dict[int, tuple[Layer, bool]] = field(default_factory=dict)
    names: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)  # one copy of each list of sources
    shared: dict[Hashable, Wanted] = field(default_factory=dict)  # clusters with the very same inputs share one result


@dataclass(slots=True)
class ReleaseResolver:
    """Lives for as long as the release's own text, its profile's settings and the defaults stay the same."""

    release: Release
    blank: Wanted  # all that is equal on every cluster, with the fleet's defaults for options
    suspended: bool = False  # by its profile
    claims: dict[str, Wanted] = field(default_factory=dict)  # published, so replaced and never changed
    failed: set[str] = field(default_factory=set)
    doubts: list[str] = field(default_factory=list)  # warnings
    _clusters: Mapping[str, Cluster] | None = None
    _variants: dict[tuple[int, ...], Variant] = field(default_factory=dict)
    _reads: dict[Question, tuple[Any, list[str]]] = field(default_factory=dict)  # each answer, and who asked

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
        this = _Round(home, inputs, place[0])
        for name in stale:
            self.claims.pop(name, None)
            if name not in clusters:
                continue
            variant = self._variant(clusters[name])
            try:
                self.claims[name] = self._resolve(clusters[name], variant, this)
            except Exception as error:
                problem = Problem(*place, f'release "{self.release.name}": {describe(error)}')
                if isinstance(error, FileError) and error.file:
                    problem = error.problem()
                fetching, unfetched = isinstance(error, NotFetchedYet), isinstance(error, FetchFailed)
                self.claims[name] = replace(
                    self.blank, options=variant.options, problem=problem, fetching=fetching, unfetched=unfetched
                )
                self.failed.add(name)
        self.doubts = [*self._what_matches_nothing(clusters), *self._mistyped_variables(home, inputs)]

    def _variant(self, cluster: Cluster) -> Variant:
        numbers = matching(self.release, cluster) if self.release.overrides else ()
        if numbers not in self._variants:
            self._variants[numbers] = variant(self.release, numbers, self.blank.options, suspended=self.suspended)
        return self._variants[numbers]

    def _resolve(self, cluster: Cluster, variant: Variant, this: _Round) -> Wanted:
        chart = self._read(Inputs.chart, variant.chart and for_cluster(variant.chart, cluster), cluster, this)
        values_from = tuple(self._values_from(source, cluster) for source in self.release.values_from)
        layers = tuple(self._layers(cluster, variant, values_from, this))
        additions = (
            self._additions(cluster, variant, this) if variant.manifests or variant.patches or variant.images else None
        )
        if not (variant.chart or (additions and additions.manifests)):
            raise GitsyncError(
                "it has no chart, and none of its manifests is there; leave this cluster out by a selector"
            )
        made = additions and (
            *map(id, additions.manifests),
            additions.variables,
            repr((additions.patches, additions.images)),
        )
        elsewhere = (for_cluster(one, cluster) for one in variant.from_other_repositories)
        branches = (this.home.branch, *(one.branch for one in elsewhere))
        identity = (id(variant), id(chart), *map(id, layers), made, branches, values_from)
        if identity not in this.shared:
            made_from = ReleaseInput.of(chart, layers, variant.options.crds, additions, self.blank.tenant)
            # Helm's records, and the loads of other commits, have the same texts.
            made_from = replace(
                made_from, digest=sys.intern(made_from.digest), values_id=sys.intern(made_from.values_id)
            )
            others = (file.git for file in variant.values_files + variant.manifests if file.git)
            sources = (this.home.source, *(name for one in made_from.charts for name in one.sources), *others)
            this.shared[identity] = replace(
                self.blank,
                options=variant.options,
                input=made_from,
                values_from=values_from,
                sources=this.names.setdefault(sources, sources),
                branches=tuple(dict.fromkeys(filter(None, branches))),
            )
        return this.shared[identity]

    def _values_from(self, source: ValuesFrom, cluster: Cluster) -> ValuesFrom:
        if source.cluster and self.blank.tenant:
            raise GitsyncError("a tenant's valuesFrom reads only the release's own cluster; remove cluster")
        which, written = ("secret", source.secret) if source.secret else ("config_map", source.config_map or "")
        name = substitute_text(written, cluster)
        if not re.fullmatch("[a-z0-9][-a-z0-9.]*", name):
            raise GitsyncError(f'{written} in valuesFrom is "{name}", which is no name; change that variable')
        return source if name == written else source.model_copy(update={which: name})

    def _layers(
        self, cluster: Cluster, variant: Variant, values_from: tuple[ValuesFrom, ...], this: _Round
    ) -> Iterator[Layer]:
        found: list[tuple[Layer, bool]] = []
        for file in (for_cluster(file, cluster) for file in variant.values_files):
            if blob := self._read(Inputs.blob, file, cluster, this):
                found.append(this.inputs.values(file.path, blob, this.inputs.repo(file, this.home)))
            elif not file.optional:
                raise GitsyncError(f"the values file {_shown(file)} is missing; commit it, or mark it optional: true")
        found += [(source, False) for source in values_from]
        for number, values in variant.values:
            if number not in this.inline:
                origin = f"{this.file}, override {number}" if number else this.file
                this.inline[number] = PlainValues(origin, values), MARKER in to_json(values)
            found.append(this.inline[number])
        return (_substituted(layer, cluster) if varies else layer for layer, varies in found)

    def _additions(self, cluster: Cluster, variant: Variant, this: _Round) -> Additions:
        sources = []
        for entry in (for_cluster(entry, cluster) for entry in variant.manifests):
            if source := self._read(Inputs.manifests, entry, cluster, this):
                sources.append(source)
            elif not entry.optional:
                raise GitsyncError(
                    f"the manifests {_shown(entry)} are missing; commit them, or mark them optional: true"
                )
        images = (image.model_dump(by_alias=True, exclude_none=True) for image in variant.images)
        return Additions(
            tuple(sources),
            tuple(self._patches(cluster, variant, this)),
            tuple({name: substitute_text(str(text), cluster) for name, text in image.items()} for image in images),
            tuple(sorted({pair for source in sources for pair in _variables_of(source, cluster)})),
            cluster,
        )

    def _patches(self, cluster: Cluster, variant: Variant, this: _Round) -> Iterator[ResolvedPatch]:
        for number, patch in enumerate(variant.patches, 1):
            if patch.path is not None:
                file = for_cluster(RepoFile.model_construct(path=patch.path), cluster)
                if not (blob := self._read(Inputs.blob, file, cluster, this)):
                    raise GitsyncError(f"the patch {file.path} is missing; commit it")
                documents, origin = this.inputs.patch_file(file.path, blob, this.home), f"the patch {file.path}"
            else:
                origin = f"patch {number}"
                try:
                    documents = this.inputs.patch(patch.patch) if isinstance(patch.patch, str) else [patch.patch]
                except FileError as error:
                    raise GitsyncError(f"line {error.line or 1} of {origin}: {error}") from None
            yield from patches.resolved(patch, documents, origin, cluster, self.release.namespace)

    def _read(self, ask: Callable[[Inputs, Any, ProfileRepo], T], what: Any, cluster: Cluster, this: _Round) -> T:
        answer = ask(this.inputs, what, this.home)
        self._reads.setdefault((ask, what), (answer, []))[1].append(cluster.name)
        return answer

    def _with_changed_inputs(self, home: ProfileRepo, inputs: Inputs) -> set[str]:
        stale: set[str] = set()
        for (ask, what), (answer, readers) in self._reads.items():
            with contextlib.suppress(Exception):  # resolving it again meets the fault, and reports it
                if ask(inputs, what, home) == answer:
                    continue
            stale.update(readers)
        return stale

    def _forget(self, clusters: set[str]) -> None:
        for _, readers in self._reads.values():
            readers[:] = [name for name in readers if name not in clusters]
        self._reads = {question: entry for question, entry in self._reads.items() if entry[1]}

    def _what_matches_nothing(self, clusters: Mapping[str, Cluster]) -> Iterator[str]:
        release = self.release
        found: dict[tuple[str, str], bool] = {}
        has_optional = any(
            f.optional for part in (release, *release.overrides) for f in part.values_files + part.manifests
        )
        for cluster in (one for name, one in clusters.items() if has_optional and name not in self.failed):
            variant = self._variant(cluster)
            listed = (("values file", Inputs.blob, variant.values_files), ("path", Inputs.manifests, variant.manifests))
            for noun, ask, files in listed:
                for file in files:
                    exists = bool(self._reads[ask, for_cluster(file, cluster)][0])
                    found[noun, file.path] = found.get((noun, file.path)) or exists
        for noun, path in (what for what, exists in found.items() if not exists):
            yield f"the optional {noun} {path} exists for no cluster; check its path"
        sources = (answer for answer, _ in self._reads.values() if isinstance(answer, Manifests))
        for path in dict.fromkeys(s.prefix + file.path for s in sources for file in s.files if file.objects == 0):
            yield f"{path} holds no object; remove it, or restore what it had"
        for number, override in enumerate(release.overrides, 1):
            if clusters and not any(override.selector.matches(one.all_labels) for one in clusters.values()):
                yield f"override {number} ({override.selector}) matches none of its clusters; check its selector"

    def _mistyped_variables(self, home: ProfileRepo, inputs: Inputs) -> Iterator[str]:
        release = self.release
        parts = (release, *release.overrides)
        own = [
            [part.values, [file.path for file in part.values_files + part.manifests], [p.patch for p in part.patches]]
            for part in parts
        ]
        places = {"": mistyped.variables(to_json([own, release.chart and release.chart.version]))}
        for (ask, what), (answer, _) in self._reads.items():
            if ask is Inputs.blob and answer:
                places[f" in {what.path}"] = inputs.mistyped_variables(what.path, answer, inputs.repo(what, home))
            elif isinstance(answer, Manifests):
                places |= {f" in {file.path}": list(file.mistyped) for file in answer.files}
        for where, texts in places.items():
            for text in dict.fromkeys(texts):
                yield f'"{text}"{where} is not substituted; write {_VARIABLES}'


def _substituted(layer: Layer, cluster: Cluster) -> Layer:
    assert isinstance(layer, PlainValues)
    try:
        return PlainValues(layer.origin, substitute(layer.values, cluster))
    except GitsyncError as error:
        raise GitsyncError(f"in {layer.origin}, {error}") from None


def _variables_of(source: Manifests, cluster: Cluster) -> Iterator[tuple[str, str]]:
    """Yields each variable that the manifests refer to, with its value on this cluster.

    An unknown one is no error in a file that was not parsed. It may be in a comment there, so the build decides.
    """
    for file in source.files:
        for reference in file.references:
            try:
                yield reference, to_json(substitute(Plain(reference), cluster))
            except GitsyncError as error:
                if file.objects is not None:
                    raise GitsyncError(f"in {source.prefix}{file.path}, {error}") from None


def for_cluster(where: Located, cluster: Cluster) -> Located:
    """With the cluster's variables substituted."""
    changes: dict[str, Any] = {}
    if isinstance(where, ManifestsEntry) and where.is_adapted:
        fields = where.model_dump(mode="json", by_alias=True, include=_ADAPTING, exclude_defaults=True)
        if MARKER in to_json(fields):
            filled = ManifestsEntry.model_validate({"path": "any"} | substitute(fields, cluster))
            changes = {name: getattr(filled, name) for name in _ADAPTING}
    for name in ("version", "ref") if isinstance(where, ChartSpec) else ("path", "version", "ref"):
        if (text := getattr(where, name)) and MARKER in text:
            changes[name] = substitute_text(text, cluster).lstrip("/" if name == "path" else "")  # of an empty variable
            if not changes[name].strip():
                whose = "the chart's" if isinstance(where, ChartSpec) else "the"
                raise GitsyncError(f"{whose} {name} {text} is empty; give the variable a value")
    return cast(Located, where.model_copy(update=changes)) if changes else where


def _shown(file: RepoFile) -> str:
    return prefix_of(file.branch) + file.path
