"""Everything that a release is made from. One such input feeds its digest, its render and its deploy."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from gitsync.fleet import digest
from gitsync.fleet.manifest_files import Manifests
from gitsync.fleet.patches import ResolvedPatch
from gitsync.fleet.schema import Cluster, CrdPolicy, ValuesFrom
from gitsync.fleet.tenants import Tenant
from gitsync.fleet.values import Layer, PlainValues

NO_CHART = "gitsync-manifests"  # the name of the empty chart under which helm stores a release that has only manifests

ClusterValues: TypeAlias = tuple[tuple[str, bytes], ...]  # for each of valuesFrom: the object's UID, the key's content


@dataclass(frozen=True, slots=True)
class Chart:
    """A chart's exact content. `pack` makes its archive, for the cache to call when it has none."""

    id: str
    name: str
    version: str
    pack: Callable[[], bytes] = field(compare=False, repr=False)
    sources: tuple[str, ...] = ()
    pulled: bool = False  # it comes whole from a Helm repository or a registry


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


@dataclass(frozen=True, slots=True)
class ReleaseInput:
    """Two inputs are equal if their digests are."""

    digest: str
    values_id: str
    chart: Chart = field(compare=False)
    layers: tuple[Layer, ...] = field(compare=False)
    crds: CrdPolicy = field(compare=False)
    additions: Additions = field(default=Additions(), compare=False)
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
        values_id, additions = digest.of_values(layers), additions or Additions()
        whole = digest.of_release(
            chart.id,
            values_id,
            crds,
            manifests=sorted(unit.id for source in additions.manifests for unit in source.units),
            variables=additions.variables,
            patches=[(patch.content, patch.target, patch.options) for patch in additions.patches],
            images=additions.images,
            identity=tenant and list(tenant.identity),
        )
        return cls(whole, values_id, chart, layers, crds, additions, tenant)

    def with_cluster_values(self, contents: ClusterValues) -> "ReleaseInput":
        """Adds what valuesFrom names, so that the digest and helm see the same content."""
        return replace(self, digest=digest.with_values_from(self.digest, contents), cluster_values=contents)

    @property
    def values_from(self) -> tuple[ValuesFrom, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, ValuesFrom))

    @property
    def has_secrets(self) -> bool:
        return self.additions.has_secrets or not all(isinstance(layer, PlainValues) for layer in self.layers)
