"""Everything that a release is made from. One such input feeds its digest, its render and its deploy."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from gitsync.fleet import digest
from gitsync.fleet.schema import CrdPolicy, ValuesFrom
from gitsync.fleet.values import Layer, PlainValues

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
class ReleaseInput:
    """Two inputs are equal if their digests are."""

    digest: str
    values_id: str
    chart: Chart = field(compare=False)
    layers: tuple[Layer, ...] = field(compare=False)
    crds: CrdPolicy = field(compare=False)
    cluster_values: ClusterValues = field(default=(), compare=False, repr=False)  # empty until a cluster is read

    @classmethod
    def of(cls, chart: Chart, layers: tuple[Layer, ...], crds: CrdPolicy) -> "ReleaseInput":
        values_id = digest.of_values(layers)
        return cls(digest.of_release(chart.id, values_id, crds), values_id, chart, layers, crds)

    def with_cluster_values(self, contents: ClusterValues) -> "ReleaseInput":
        """Adds what valuesFrom names, so that the digest and helm see the same content."""
        return replace(self, digest=digest.with_values_from(self.digest, contents), cluster_values=contents)

    @property
    def values_from(self) -> tuple[ValuesFrom, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, ValuesFrom))

    @property
    def has_secrets(self) -> bool:
        return not all(isinstance(layer, PlainValues) for layer in self.layers)
