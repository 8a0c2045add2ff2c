"""Renders a wanted release, as its upgrade would or with no cluster at all. Changes nothing. Safe across threads."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gitsync.base.errors import GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.charts import archive
from gitsync.charts.cache import ChartCache
from gitsync.fleet import digest
from gitsync.fleet.release_input import Chart, ReleaseInput
from gitsync.fleet.schema import Options
from gitsync.fleet.snapshot import Key, Wanted
from gitsync.fleet.values import PlainValues, Values
from gitsync.helm import redaction
from gitsync.helm.program import Helm, HelmError, Target
from gitsync.kube.client import Client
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


@dataclass(frozen=True, slots=True)
class Prepared:
    """A release's input in the form that helm takes. The dry run and the deploy of one decision share it."""

    input: ReleaseInput
    chart_file: Path
    values: Values = field(repr=False)
    crds: Objects  # those of crds/, in the chart and in the subcharts that these values enable


class Renderer:
    def __init__(self, helm: Helm, cache: ChartCache, kube_version: str | None = None) -> None:
        self._offline_version = kube_version or OFFLINE_KUBE_VERSION
        self._helm = helm
        self._cache = cache
        self._traits: dict[str, _Traits] = {}  # by chart; any thread adds one, or replaces the whole

    def prepare(self, key: Key, made_from: ReleaseInput, client: Client | None) -> Prepared:
        """Decrypts and merges the values. With no cluster, secrets get stand-ins and valuesFrom is left out."""
        values = decryption.merged_values(made_from, decryption.decrypt if client else decryption.stand_ins)
        crds: Objects = {}
        if made_from.crds != "skip" and (crds_only := self._traits_of(made_from.chart).crds_only):
            crds = self._crds(key, crds_only, values, made_from.has_secrets, client)
        return Prepared(made_from, self._cache.path(made_from.chart), values, crds)

    def render(
        self, key: Key, prepared: Prepared, options: Options, client: Client | None, *, exists: bool
    ) -> Rendered:
        """A dry run where the cluster allows one, and otherwise `helm template`."""
        crds = prepared.crds
        if prepared.input.crds == "skip" and (crds_only := self._traits_of(prepared.input.chart).crds_only):
            # They are not applied, but one that has moved there from the templates must still not be deleted.
            crds = self._crds(key, crds_only, prepared.values, prepared.input.has_secrets, client)
        with discreetly(prepared.input.has_secrets):
            if client and all(client.objects.is_namespaced(*kind) is not None for kind in _kinds(prepared.crds)):
                try:
                    release = self._helm.dry_run(
                        client.target(key), prepared.chart_file, prepared.values, options, exists=exists
                    )
                    return replace(
                        manifests.of_release(release, key.namespace, client.objects.is_namespaced), crds=crds
                    )
                except HelmError as error:
                    if not (_UNKNOWN_KIND.search(str(error)) or "is in progress" in str(error)):
                        raise
            return replace(self._template(key, prepared, client, exists), crds=crds)

    def render_offline(self, key: Key, wanted: Wanted, *, exists: bool = False) -> Rendered:
        assert wanted.input
        return self.render(key, self.prepare(key, wanted.input, None), wanted.options, None, exists=exists)

    def is_volatile(self, made_from: ReleaseInput) -> bool:
        """Whether two renders might differ."""
        return self._mentions(made_from, _VOLATILE)

    def may_have_protected_hooks(self, made_from: ReleaseInput) -> bool:
        return self._mentions(made_from, _PROTECTED_KIND) and self._mentions(made_from, _HOOK)

    def _mentions(self, made_from: ReleaseInput, pattern: re.Pattern[bytes]) -> bool:
        """Searches the chart, and the values too, since charts pass them to `tpl`."""
        values = to_json([layer.values for layer in made_from.layers if isinstance(layer, PlainValues)]).encode()
        return pattern in self._traits_of(made_from.chart).mentions or bool(pattern.search(values))

    def _crds(self, key: Key, crds_only: Chart, values: Values, has_secrets: bool, client: Client | None) -> Objects:
        flags = ["--include-crds", "--skip-schema-validation", self._kube_version(client)]
        with discreetly(has_secrets):
            text = self._helm.template(Target(*key.release), self._cache.path(crds_only), values, flags)
        return manifests.parse(text, key.namespace)

    def _template(self, key: Key, prepared: Prepared, client: Client | None, exists: bool) -> Rendered:
        """Renders without a dry run, which fails on kinds that are still to come, and on a lock about to be lifted."""
        versions = {name for version, kind in _kinds(prepared.crds) for name in (version, f"{version}/{kind}")}
        flags, target = [self._kube_version(client)], Target(*key.release)
        if exists:
            flags.append("--is-upgrade")
        if client:
            versions.update(client.objects.api_versions())
            if self._helm.major < 4:  # there it turns `lookup` on and checks no kinds; Helm 4 cannot part the two
                flags, target = [*flags, "--dry-run=server"], client.target(key)
        flags += [f"--api-versions={version}" for version in sorted(versions)]
        text = self._helm.template(target, prepared.chart_file, prepared.values, flags)
        scope = [client.objects.is_namespaced] if client else []
        return manifests.of_template(manifests.parse(text, key.namespace, *scope))

    def _kube_version(self, client: Client | None) -> str:
        return f"--kube-version={client.objects.kube_version() if client else self._offline_version}"

    def _traits_of(self, chart: Chart) -> _Traits:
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
