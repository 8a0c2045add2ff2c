"""Everything that a release is made from: chart, values, manifests and patches. It gives the digest and the render."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.model import digest
from gitsync.model.helm_charts import HelmChartsEntry
from gitsync.model.schema import Cluster, CrdPolicy, ValuesFrom
from gitsync.model.tenants import Tenant
from gitsync.model.values import EncryptedValues, Layer, PlainValues

CORE_GROUP = "^$"
NO_NAMESPACE = "_non_namespaceable_"  # what Kustomize matches a target with, for an object that has none
NO_CHART = "gitsync-manifests"  # the name of the empty chart under which helm stores a release that has only manifests

NO_CHART_ID = digest.of_bytes(NO_CHART.encode())
ClusterValues: TypeAlias = tuple[tuple[str, bytes], ...]  # for each of valuesFrom: the object's UID, the key's content


class Use(Enum):
    OBJECTS = auto()  # resources, patches and the like: YAML
    PLUGIN = auto()  # the configuration of a built-in generator or transformer, which may name more files
    DATA = auto()  # taken as it is
    SECRET_DATA = auto()
    VALUES = auto()  # of a chart in `helmCharts`


@dataclass(frozen=True, slots=True)
class File:
    path: str
    blob: str
    use: Use
    encrypted: bool = False
    references: tuple[str, ...] = ()  # to variables; of a file that was not parsed, also those in its comments
    mistyped: tuple[str, ...] = ()
    objects: int | None = None  # how many, if it was parsed


@dataclass(frozen=True, slots=True)
class InnerChart:
    """A chart that a kustomization lists under `helmCharts`."""

    kustomization: str  # its path
    chart: "Chart"
    namespace: str | None  # its own, or that of the nearest kustomization that has one
    entry: HelmChartsEntry = field(compare=False)
    layers: tuple[PlainValues | EncryptedValues, ...] = field(compare=False)  # valuesFile, valuesInline, the others


@dataclass(frozen=True, slots=True)
class Unit:
    """One plain file, or one kustomization with all that it reads."""

    id: str
    files: tuple[File, ...]
    folder: str | None = None  # the kustomization's
    links: tuple[tuple[str, str], ...] = ()  # each path that it names and that is a symlink, and the real one
    charts: tuple[InnerChart, ...] = ()  # no part of `id`, as only a pull tells theirs
    # What its entry of `manifests` adds:
    edited: tuple[str, str] | None = None  # the path and the text of a kustomization that takes the place of its own
    overlays: tuple[str, ...] = ()  # their texts
    substitute: tuple[tuple[str, str], ...] | None = None

    @property
    def has_secrets(self) -> bool:
        return any(file.encrypted for file in self.files)


@dataclass(frozen=True, slots=True)
class Manifests:
    prefix: str  # goes before a path in messages
    path: str
    units: tuple[Unit, ...]
    read: Callable[[File], bytes] = field(compare=False, repr=False)

    @property
    def files(self) -> Iterator[File]:
        return (file for unit in self.units for file in unit.files)

    @property
    def has_secrets(self) -> bool:
        return any(unit.has_secrets for unit in self.units)

    def emptiness(self) -> GitsyncError:
        cure = "to uninstall its objects, take it out of manifests"
        return GitsyncError(f"{self.prefix}{self.path or '.'} holds no Kubernetes object; {cure}")


@dataclass(frozen=True, slots=True)
class ResolvedPatch:
    origin: str
    content: dict[str, Any] | list[Any]  # a strategic merge patch, or the operations of a JSON patch
    target: dict[str, str]
    options: dict[str, bool]

    @property
    def as_written(self) -> dict[str, str]:
        """The target without what only narrows it to one object."""
        return {name: text for name, text in self.target.items() if text != CORE_GROUP and NO_NAMESPACE not in text}


@dataclass(frozen=True, slots=True)
class Chart:
    """A chart's exact content. `pack` makes its archive, for the cache to call when it has none."""

    id: str
    name: str
    version: str
    pack: Callable[[], bytes] = field(compare=False, repr=False)
    sources: tuple[str, ...] = ()
    pulled: bool = False  # it comes whole from a Helm repository or a registry
    blobs: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # of its files in Git, by name


@dataclass(frozen=True, slots=True)
class Additions:
    """What a release has besides its chart. Patches and images are in Kustomize's form, with variables substituted."""

    manifests: tuple[Manifests, ...] = ()
    patches: tuple[ResolvedPatch, ...] = ()
    images: tuple[dict[str, str], ...] = ()
    variables: tuple[tuple[str, str], ...] = ()  # each reference in the manifests, and what it stands for,
    cluster: Cluster | None = field(default=None, repr=False)  # and a cluster on which that is so

    def __bool__(self) -> bool:
        return bool(self.manifests or self.patches or self.images)

    @property
    def has_secrets(self) -> bool:
        return any(source.has_secrets for source in self.manifests)

    @property
    def inner_charts(self) -> list[InnerChart]:
        return [one for source in self.manifests for unit in source.units for one in unit.charts]


_NO_ADDITIONS = Additions()


@dataclass(frozen=True, slots=True)
class ReleaseInput:
    """Two inputs are equal if their digests are."""

    digest: str
    values_id: str
    chart: Chart = field(compare=False)
    layers: tuple[Layer, ...] = field(compare=False)
    crds: CrdPolicy = field(compare=False)
    additions: Additions = field(default=_NO_ADDITIONS, compare=False)
    tenant: Tenant | None = field(default=None, compare=False)
    cluster_values: ClusterValues = field(default=(), compare=False, repr=False)  # empty until a cluster is read

    @classmethod
    def of(
        cls,
        chart: Chart,
        layers: tuple[Layer, ...],
        crds: CrdPolicy,
        additions: Additions | None = None,
        tenant: Tenant | None = None,
    ) -> "ReleaseInput":
        values_id, additions = digest.of_values(layers), additions or _NO_ADDITIONS
        whole = digest.of_release(
            chart.id,
            values_id,
            crds,
            manifests=sorted(unit.id for source in additions.manifests for unit in source.units),
            charts=sorted(one.chart.id for one in additions.inner_charts),
            variables=additions.variables,
            patches=[(patch.content, patch.target, patch.options) for patch in additions.patches],
            images=additions.images,
            identity=tenant and list(tenant.identity),
        )
        return cls(whole, values_id, chart, layers, crds, additions, tenant)

    def with_recorded_values(self, values: dict[str, Any]) -> "ReleaseInput":
        """For a render from what Helm's record has, in place of all layers. The digest stays."""
        return replace(self, layers=(PlainValues("its record", values),))

    def with_cluster_values(self, contents: ClusterValues) -> "ReleaseInput":
        """Adds what valuesFrom names, so that the digest and helm see the same content."""
        return replace(self, digest=digest.with_values_from(self.digest, contents), cluster_values=contents)

    @property
    def charts(self) -> list[Chart]:
        """Its own, and those that its kustomizations have."""
        return [self.chart, *(one.chart for one in self.additions.inner_charts)]

    @property
    def values_from(self) -> tuple[ValuesFrom, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, ValuesFrom))

    @property
    def has_secrets(self) -> bool:
        return self.additions.has_secrets or not all(isinstance(layer, PlainValues) for layer in self.layers)
