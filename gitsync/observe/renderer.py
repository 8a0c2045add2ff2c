"""Renders a wanted release, as its upgrade would or with no cluster at all. Changes nothing. Safe across threads."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gitsync.base.errors import GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.charts import archive
from gitsync.charts.cache import ChartCache
from gitsync.fleet import digest
from gitsync.fleet.snapshot import Chart, Key, Wanted
from gitsync.fleet.values import PlainValues, Values
from gitsync.helm import redaction
from gitsync.helm.program import Helm, HelmError, Target
from gitsync.kube.connection import Connection
from gitsync.objects import manifests
from gitsync.objects.manifests import Objects, Rendered
from gitsync.sources import decryption

OFFLINE_KUBE_VERSION = "1.34.0"  # helm's own default can be too old for a chart's kubeVersion
_IN_CHART = r"(charts/[^/]+/)*"
_VOLATILE = re.compile(
    rb"\b(rand[A-Z]\w+|gen[A-Z]\w+|uuidv4|htpasswd|bcrypt|encryptAES|shuffle)\b|\{\{[^}]*\b(now|ago)\b"
)
_PROTECTED_KIND = re.compile(rb"kind\W{1,5}(Namespace|PersistentVolume)")
_HOOK = re.compile(rb"helm\.sh/hook")
_UNKNOWN_KIND = re.compile("no matches for kind|resource mapping not found")
_MOST_REMEMBERED = 256


@dataclass(frozen=True, slots=True)
class _Traits:
    crds_only: Chart | None  # the chart without its templates, if it has crds/
    mentions: set[re.Pattern[bytes]]


@contextlib.contextmanager
def discreetly(has_secrets: bool) -> Iterator[None]:
    try:
        yield
    except HelmError as error:
        raise GitsyncError(redaction.redacted(str(error), has_secrets)) from None


class Renderer:
    def __init__(self, helm: Helm, cache: ChartCache, kube_version: str | None = None) -> None:
        self._offline_version = kube_version or OFFLINE_KUBE_VERSION
        self._helm = helm
        self._cache = cache
        self._traits: dict[str, _Traits] = {}

    def chart_file(self, wanted: Wanted) -> Path:
        assert wanted.chart
        return self._cache.path(wanted.chart)

    def values(self, key: Key, wanted: Wanted, cluster: Connection | None) -> Values:
        """With no cluster, secrets are stood in for and valuesFrom is left out."""
        if cluster is None:
            return decryption.merged_values(wanted, lambda _: b"", decryption.stand_ins)
        return decryption.merged_values(wanted, lambda s: cluster.values_from(key.namespace, s)[1], decryption.decrypt)

    def crds(self, key: Key, wanted: Wanted, values: Values, cluster: Connection | None) -> Objects:
        """Those of crds/, in the chart and in the subcharts that these values enable."""
        if not (chart := self._traits_of(wanted).crds_only):
            return {}
        flags = ["--include-crds", "--skip-schema-validation", self._kube_version(cluster)]
        with discreetly(wanted.has_secrets):
            text = self._helm.template(Target(*key.release), self._cache.path(chart), values, flags)
        return manifests.parse(text, key.namespace)

    def render(self, key: Key, wanted: Wanted, cluster: Connection | None, *, exists: bool = False) -> Rendered:
        values = self.values(key, wanted, cluster)
        crds = self.crds(key, wanted, values, cluster)
        new_kinds = set() if wanted.options.crds == "skip" else _kinds(crds)
        with discreetly(wanted.has_secrets):
            if cluster and all(cluster.objects.is_namespaced(*kind) is not None for kind in new_kinds):
                try:
                    release = self._helm.dry_run(
                        cluster.target(key), self.chart_file(wanted), values, wanted.options, exists=exists
                    )
                    return replace(
                        manifests.of_release(release, key.namespace, cluster.objects.is_namespaced), crds=crds
                    )
                except HelmError as error:
                    if not (_UNKNOWN_KIND.search(str(error)) or "is in progress" in str(error)):
                        raise
            return replace(self._template(key, wanted, values, cluster, new_kinds, exists), crds=crds)

    def is_volatile(self, wanted: Wanted) -> bool:
        """Whether two renders might differ."""
        return self._mentions(wanted, _VOLATILE)

    def may_have_protected_hooks(self, wanted: Wanted) -> bool:
        return self._mentions(wanted, _PROTECTED_KIND) and self._mentions(wanted, _HOOK)

    def _mentions(self, wanted: Wanted, pattern: re.Pattern[bytes]) -> bool:
        """Values count too, since charts pass them to `tpl`."""
        values = to_json([layer.values for layer in wanted.layers if isinstance(layer, PlainValues)]).encode()
        return pattern in self._traits_of(wanted).mentions or bool(pattern.search(values))

    def _template(
        self,
        key: Key,
        wanted: Wanted,
        values: Values,
        cluster: Connection | None,
        new_kinds: set[tuple[str, str]],
        exists: bool,
    ) -> Rendered:
        """A dry run fails on kinds that the cluster does not have yet, and on a lock that is about to be lifted."""
        versions = {name for version, kind in new_kinds for name in (version, f"{version}/{kind}")}
        flags = [*["--is-upgrade"] * exists, self._kube_version(cluster)]
        target = Target(*key.release)
        if cluster:
            versions.update(cluster.objects.api_versions())
            if self._helm.major < 4:  # there it turns `lookup` on and checks no kinds; Helm 4 cannot part the two
                flags, target = [*flags, "--dry-run=server"], cluster.target(key)
        flags += [f"--api-versions={version}" for version in sorted(versions)]
        text = self._helm.template(target, self.chart_file(wanted), values, flags)
        scope = [cluster.objects.is_namespaced] if cluster else []
        return manifests.of_template(manifests.parse(text, key.namespace, *scope))

    def _kube_version(self, cluster: Connection | None) -> str:
        return f"--kube-version={cluster.objects.kube_version() if cluster else self._offline_version}"

    def _traits_of(self, wanted: Wanted) -> _Traits:
        chart = wanted.chart
        assert chart
        if (traits := self._traits.get(chart.id)) is None:
            files = self._files(chart)
            crds_only = None
            if any(re.match(f"{_IN_CHART}crds/", name) for name in files):
                stripped = digest.of_archive(f"crds of {chart.id}".encode())
                crds_only = replace(chart, id=stripped, pack=partial(self._without_templates, chart))
            texts = [text for name, text in files.items() if _is_template(name) or name.endswith("values.yaml")]
            patterns = (_VOLATILE, _PROTECTED_KIND, _HOOK)
            traits = _Traits(crds_only, {pattern for pattern in patterns if any(map(pattern.search, texts))})
            if len(self._traits) >= _MOST_REMEMBERED:
                self._traits = {}
            self._traits[chart.id] = traits
        return traits

    def _files(self, chart: Chart) -> archive.Files:
        return archive.unpack(self._cache.path(chart).read_bytes())

    def _without_templates(self, chart: Chart) -> bytes:
        """Helm knows which subcharts are enabled; with no templates it can say so before their CRDs exist."""
        return archive.pack({name: text for name, text in self._files(chart).items() if not _is_template(name)})


def _is_template(name: str) -> bool:
    return bool(re.match(f"{_IN_CHART}templates/", name))


def _kinds(crds: Objects) -> set[tuple[str, str]]:
    specs = [crd.get("spec") or {} for ref, crd in crds.items() if ref.kind == "CustomResourceDefinition"]
    return {
        (f"{spec.get('group')}/{version.get('name')}", (spec.get("names") or {}).get("kind", ""))
        for spec in specs
        for version in spec.get("versions") or ()
        if version.get("served")
    }
