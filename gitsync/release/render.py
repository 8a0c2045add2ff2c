"""Renders a wanted release, as its upgrade would or with no cluster at all. Changes nothing. Safe across threads."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gitsync.base import messages
from gitsync.base.errors import GitsyncError, InputError
from gitsync.base.messages import HelmError
from gitsync.kube.client import Client
from gitsync.model import manifests, marks
from gitsync.model.manifests import Objects, Rendered
from gitsync.model.release_input import Chart, ReleaseInput
from gitsync.model.snapshot import Key, Wanted
from gitsync.model.values import Values
from gitsync.objects import block_scalars, parsing
from gitsync.release.additions import Composed, Composer
from gitsync.release.chart_analysis import ChartTraits
from gitsync.release.helm import Helm, Target
from gitsync.sources import sops
from gitsync.sources.chart_cache import ChartCache

OFFLINE_KUBE_VERSION = "1.34.0"  # helm's own default can be too old for a chart's kubeVersion
_NOT_YET = re.compile("no matches for kind|resource mapping not found|is in progress|has no deployed releases")
_IN_A_TEMPLATE = re.compile(r"/templates/\S+:\d+")


@contextlib.contextmanager
def explaining_helm_errors(has_secrets: bool) -> Iterator[None]:
    """Turns helm's own words into an error that may be shown: with a cure, and without secrets."""
    try:
        yield
    except HelmError as error:
        kind = InputError if messages.is_about_the_chart(error.said) else GitsyncError
        raise kind(error.explained(has_secrets)) from None


@dataclass(frozen=True, slots=True)
class Prepared:
    """A release's input in the form that helm takes. The dry run and the deploy of one decision share it."""

    input: ReleaseInput
    chart_file: Path
    values: Values = field(repr=False)
    composer: Composer = field(repr=False)
    has_secrets: bool = False  # and not only stand-ins for them

    @property
    def crds(self) -> Objects:
        """Those of the manifests, and of crds/ in the chart and in the subcharts that these values enable."""
        return self.composer.crds

    @property
    def new_kinds(self) -> set[tuple[str, str]]:
        """The API version and kind of each that its CRDs bring."""
        return set() if self.input.crds == "skip" else manifests.served_kinds(self.crds)


class Renderer:
    def __init__(
        self, helm: Helm, cache: ChartCache, tenant_keys: Path | None, kube_version: str | None = None
    ) -> None:
        self._tenant_keys = tenant_keys
        self._offline_version = kube_version or OFFLINE_KUBE_VERSION
        self.helm = helm
        self._cache = cache
        self.traits = ChartTraits(helm, cache)

    def prepare(self, key: Key, made_from: ReleaseInput, client: Client | None, *, with_keys: bool = True) -> Prepared:
        """Merges the values and builds the manifests. With no cluster or no keys, secrets get stand-ins."""
        with_keys = with_keys and client is not None
        tenant = made_from.tenant.name if made_from.tenant else None
        keys = sops.Keys(tenant, self._tenant_keys) if with_keys else None
        decrypt = partial(sops.decrypt, keys=keys) if keys else sops.stand_ins
        values = sops.merged_values(made_from, decrypt)
        crds_only, has_secrets = self.traits.of(made_from.chart).crds_only, with_keys and made_from.has_secrets
        crds = self._crds(key, crds_only, values, has_secrets, client) if crds_only else {}
        scope = client.objects.is_namespaced if client else lambda *_: None
        composer = Composer.of(made_from, key.namespace, crds, scope, keys)
        return Prepared(made_from, self._cache.path(made_from.chart), values, composer, has_secrets)

    def render(self, key: Key, prepared: Prepared, client: Client | None, *, upgrade: bool) -> Rendered:
        """What the upgrade would render: by its own dry run if there is a cluster, and else by `helm template`."""
        with explaining_helm_errors(prepared.has_secrets):
            if client:
                rendered = self._with_cluster(key, prepared, client, upgrade)
            else:
                rendered = self._template(key, prepared, None, upgrade, prepared.new_kinds)
        _confine(prepared, rendered.hooks | prepared.crds)  # which may not have gone through the gate
        return replace(rendered, crds=prepared.crds)

    def render_offline(self, key: Key, wanted: Wanted, *, upgrade: bool = False) -> Rendered:
        assert wanted.input
        return self.render(key, self.prepare(key, wanted.input, None), None, upgrade=upgrade)

    def with_stand_ins(self, key: Key, made_from: ReleaseInput, client: Client, *, upgrade: bool) -> Rendered:
        """Renders with the cluster's capabilities, but with no secret input, and no `lookup`, which could find one."""
        prepared = self.prepare(key, made_from, client, with_keys=False)
        return self._template(key, prepared, client, upgrade, prepared.new_kinds)

    def compose_at_the_gate(
        self, key: Key, prepared: Prepared, client: Client, render: str, *, upgrade: bool
    ) -> Composed:
        """What helm is to apply, given what it shows at the gate."""
        plain = partial(self._without_the_gate, key, prepared, client, upgrade)
        with explaining_helm_errors(prepared.has_secrets):
            render = block_scalars.restored(
                render, plain, keeps_blank_lines=self.traits.may_keep_blank_lines(prepared.input)
            )
        return self._compose(prepared, render)

    def _compose(self, prepared: Prepared, render: str) -> Composed:
        """Lays the manifests and patches over a render."""
        composed = prepared.composer.compose(render)
        if prepared.input.tenant:
            _confine(prepared, parsing.parse(composed.text, prepared.composer.namespace, prepared.composer.scope))
        return composed

    def read_at_the_gate(self, prepared: Prepared, composed: Composed, dry_run: Rendered | None) -> Rendered:
        """Reads what the gate is to answer. What the gate cannot see is taken from the dry run."""
        namespace, scope = prepared.composer.namespace, prepared.composer.scope
        rendered = self._with_warnings(parsing.of_render(composed.text, namespace, scope), prepared, composed, [])
        for obj in (rendered.objects | rendered.hooks).values():
            if manifests.annotations(obj).pop(marks.HELM_TEMPLATE, None) and not manifests.annotations(obj):
                del obj["metadata"]["annotations"]
        return replace(rendered, crds=dry_run.crds if dry_run else {})

    def _with_cluster(self, key: Key, prepared: Prepared, client: Client, upgrade: bool) -> Rendered:
        coming = {kind for kind in prepared.new_kinds if not client.objects.discovery.resource(*kind)}
        if not coming:
            return self._dry_run(key, prepared, client, upgrade)
        # Helm can use `lookup`, or be told of kinds that are to come, but not both. So the difference that those
        # kinds make is laid over the dry run. The gate sees the real render in any case.
        template = partial(self._template, key, prepared, client, upgrade)
        try:
            without_them = template(set())
        except HelmError:
            return self._with_one_of_them(template, partial(self._dry_run, key, prepared, client, upgrade), coming)
        real, with_them = self._dry_run(key, prepared, client, upgrade), template(coming)

        def overlaid(found: Objects, before: Objects, after: Objects) -> Objects:
            changed = {ref: obj for ref, obj in after.items() if before.get(ref) != obj}
            added = {ref: obj for ref, obj in changed.items() if ref in found or ref not in before}
            return {ref: obj for ref, obj in found.items() if ref in after or ref not in before} | added

        hooks = overlaid(real.hooks, without_them.hooks, with_them.hooks)
        replaced_on = {ref: on for ref, on in (with_them.replaced_on | real.replaced_on).items() if ref in hooks}
        runs_on = {ref: on for ref, on in (with_them.runs_on | real.runs_on).items() if ref in hooks}
        objects = overlaid(real.objects, without_them.objects, with_them.objects)
        return replace(real, objects=objects, hooks=hooks, runs_on=runs_on, replaced_on=replaced_on)

    @staticmethod
    def _with_one_of_them(
        template: Callable[[set[tuple[str, str]]], Rendered],
        dry_run: Callable[[], Rendered],
        coming: set[tuple[str, str]],
    ) -> Rendered:
        """Renders with the coming kinds, or else with `lookup`. For a chart that fails when it has neither."""
        try:
            return template(coming)
        except HelmError:
            return replace(dry_run(), may_differ="it was rendered without the kinds that its CRDs bring")

    def _dry_run(self, key: Key, prepared: Prepared, client: Client, upgrade: bool) -> Rendered:
        seen: list[Composed] = []
        warnings: list[str] = []

        def compose(render: str) -> str:
            seen.append(self.compose_at_the_gate(key, prepared, client, render, upgrade=upgrade))
            return seen[0].text

        try:
            release = self.helm.dry_run(
                client.target(key, warnings.append), prepared.chart_file, prepared.values, compose, upgrade=upgrade
            )
        except HelmError as error:
            # It fails on a kind that another release is still to bring, and on a record that is about to be mended.
            if not _NOT_YET.search(error.said) or _IN_A_TEMPLATE.search(error.said):
                raise
            if seen:
                return self.read_at_the_gate(prepared, seen[0], None)
            return self._template(key, prepared, client, upgrade, set())
        rendered = parsing.of_release(release, key.namespace, prepared.composer.scope)
        texts = [release.get("manifest") or "", *(hook["manifest"] for hook in release.get("hooks") or ())]
        return replace(self._with_warnings(rendered, prepared, seen[0], warnings), text="\n---\n".join(texts))

    def _with_warnings(self, rendered: Rendered, prepared: Prepared, composed: Composed, helms: list[str]) -> Rendered:
        doubts = tuple(prepared.composer.warnings(composed))
        return replace(rendered, warnings=tuple(helms), doubts=doubts, text=composed.text)

    def _crds(self, key: Key, crds_only: Chart, values: Values, has_secrets: bool, client: Client | None) -> Objects:
        flags = ["--include-crds", "--skip-schema-validation", self._kube_version(client)]
        with explaining_helm_errors(has_secrets):
            text = self.helm.template(Target(*key.release), self._cache.path(crds_only), values, flags)
        return parsing.parse(text, key.namespace)

    def _template(
        self,
        key: Key,
        prepared: Prepared,
        client: Client | None,
        upgrade: bool,
        more_kinds: set[tuple[str, str]],
    ) -> Rendered:
        warnings: list[str] = []
        target, flags = Target(*key.release, warn=warnings.append), self._template_flags(client, upgrade, more_kinds)
        composed = self._compose(prepared, self.helm.template(target, prepared.chart_file, prepared.values, flags))
        rendered = parsing.of_render(composed.text, key.namespace, prepared.composer.scope)
        if client and self.traits.looks_up(prepared.input):
            rendered = replace(rendered, may_differ="it was rendered without `lookup`, which helm cannot use there yet")
        return self._with_warnings(rendered, prepared, composed, warnings)

    def _without_the_gate(self, key: Key, prepared: Prepared, client: Client, upgrade: bool) -> str:
        """What plain helm renders. It asks the cluster only for a chart that does."""
        template = partial(self.helm.template, chart=prepared.chart_file, values=prepared.values)
        if self.traits.looks_up(prepared.input):
            flags = ["--dry-run=server", "--take-ownership", "--disable-openapi-validation"]
            try:
                return template(
                    client.target(key, lambda _: None), flags=[*flags, *(["--is-upgrade"] if upgrade else [])]
                )
            except HelmError as error:
                if not _NOT_YET.search(error.said):
                    raise
        return template(Target(*key.release), flags=self._template_flags(client, upgrade, set()))

    def _template_flags(self, client: Client | None, upgrade: bool, more_kinds: set[tuple[str, str]]) -> list[str]:
        versions = {name for version, kind in more_kinds for name in (version, f"{version}/{kind}")}
        versions.update(client.objects.api_versions() if client else ())
        flags = [self._kube_version(client), *(["--is-upgrade"] if upgrade else [])]
        return flags + [f"--api-versions={version}" for version in sorted(versions)]

    def _kube_version(self, client: Client | None) -> str:
        return f"--kube-version={client.objects.kube_version() if client else self._offline_version}"


def _confine(prepared: Prepared, objects: Objects) -> None:
    """Raises if a tenant's object is in another's namespace, or is one. Other kinds without one are left to RBAC."""
    if not (tenant := prepared.input.tenant):
        return
    for ref in objects:
        namespace = ref.name if ref.is_namespace else ref.namespace
        if namespace and not tenant.has_namespace(namespace):
            raise InputError(tenant.trespass(str(ref), namespace))
