"""Converts all that Flux applies to each cluster.

A Kustomization becomes a profile, with a release for each of its HelmReleases and one for its other objects.
"""

import base64
import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from gitsync.base import yamltext
from gitsync.base.errors import GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.base.text import as_a_name
from gitsync.fleet import manifest_text
from gitsync.importers import building
from gitsync.importers.building import Builder
from gitsync.importers.checkout import Checkout
from gitsync.importers.differences import patch_between
from gitsync.importers.drafts import Conversion, Draft, Manifest, Unconvertible, converting
from gitsync.importers.flux import dependencies, options, other_repositories
from gitsync.importers.flux.forms import Forms
from gitsync.importers.flux.helm_releases import HelmReleases, release_of
from gitsync.importers.flux.walk import HOME, Applied, Hints, Kustomization, Walk
from gitsync.model.manifests import Json
from gitsync.model.schema import Fleet
from gitsync.objects.other_tools import flux_policy
from gitsync.sources import kustomize

_SOURCES = (
    "GitRepository",
    "HelmRepository",
    "OCIRepository",
    "HelmChart",
    "Bucket",
    "ArtifactGenerator",
    "FluxInstance",
)
_REPLACED_BY = {"Alert": "notifyFile", "Provider": "notifyFile or forge", "Receiver": "webhookSecretFile"}
_FLUX_ITSELF = ("flux2", "flux2-sync", "flux-operator", "flux-instance")
_NO_PLACE_OF_ITS_OWN = Fleet.model_fields["state_namespace"].default  # for the record of objects without a namespace


def convert(folder: Path, paths: Mapping[str, str], hints: Mapping[str, Hints]) -> Conversion:
    if not folder.is_dir():
        raise GitsyncError(f"{folder} is not a folder; name the root of the Flux repository")
    kustomize.program("building what Flux builds")
    conversion, root = Conversion(), folder.resolve()
    builder = Builder(Checkout(root))
    for cluster, path in paths.items():
        conversion.clusters[cluster] = {}
        walk = Walk(builder, conversion, path, hints[cluster])
        walk.run()
        _Cluster(cluster, walk, builder, conversion).convert()
    if (root / ".sops.yaml").is_file():
        conversion.files.add(".sops.yaml", (root / ".sops.yaml").read_bytes())
    return conversion


class _Cluster:
    def __init__(self, name: str, walk: Walk, builder: Builder, conversion: Conversion) -> None:
        self._name = name
        self._walk = walk
        self._builder = builder
        self._conversion = conversion
        self._forms = Forms(walk, name, self._conversion)
        self._releases: dict[Kustomization | Applied, Draft] = {}
        self._spent: set[Applied] = set()

    def convert(self) -> None:
        for applied in self._walk.applied():
            with converting(self._conversion, applied.place):
                if applied.is_of_flux:
                    self._convert_own_kind(applied)
        for one in self._walk.kustomizations.values():
            with converting(self._conversion, one.place):
                self._convert_objects(one)
        dependencies.add(self._walk, self._releases, self._conversion)

    def _convert_own_kind(self, applied: Applied) -> None:
        kind, conversion, root = applied.name[0], self._conversion, self._walk.root
        if kind == "HelmRelease":
            self._convert_helm_release(applied)
        elif kind in (*_SOURCES, *_REPLACED_BY) or applied.name == ("Kustomization", root.namespace, root.name):
            conversion.plumbing.add(applied.place)
            if kind in _REPLACED_BY:
                conversion.warn(applied.place, f"gitsync has the setting {_REPLACED_BY[kind]} for that")
        elif kind.startswith("Image"):
            raise Unconvertible(
                "gitsync writes nothing to Git; Renovate updates images, and a configuration for charts is here"
            )
        elif kind != "Kustomization":
            raise Unconvertible("only Flux can act on it; write out what it makes as releases of a profile")

    def _convert_helm_release(self, applied: Applied) -> None:
        converter = HelmReleases(self._walk, self._forms, self._name, self._conversion)
        draft, spent = converter.draft(applied, _profile_of(applied.by))
        chart = draft.chart if isinstance(draft.chart, dict) else {}
        self._spent.update(spent)
        if (chart.get("name") or chart.get("oci", "").rpartition("/")[2]) in _FLUX_ITSELF:
            self._conversion.plumbing.add(applied.place)
            return
        if checks := list(options.health(applied.by.spec, draft)):
            draft.options["health"] = [*draft.options.get("health", ()), *checks]
        draft.options |= {"suspend": True} if applied.by.spec.get("suspend") else {}
        draft.is_orphaned |= not applied.by.spec.get("prune") or flux_policy(applied.obj, "prune") == "disabled"
        draft.missing += applied.by.all_obstacles
        self._conversion.add(draft)
        self._releases[applied] = draft

    def _convert_objects(self, one: Kustomization) -> None:
        own = {applied.name[::2] for applied in one.applied}
        for check in () if one.elsewhere else one.spec.get("healthChecks") or ():
            if (check["kind"], check["name"]) not in own and check["kind"] != "HelmRelease":
                cure = "gitsync waits for each release's own objects, so see that dependsOn names the one that has it"
                self._conversion.warn(one.place, f"it checks the health of {check['kind']}/{check['name']}; {cure}")
        plain = list(self._plain_objects(one))
        if not (plain or one.elsewhere or one.remotes):
            self._conversion.converted |= {one.place} if one.applied and one.parent else set()
            return
        draft = Draft(self._name, *self._release_for(one, plain), _profile_of(one), one.place)
        draft.missing += one.all_obstacles
        other_repositories.add_manifests(draft, one, self._forms, self._conversion)
        converted = []
        for applied in plain:
            with converting(self._conversion, applied.place):
                self._add_object(draft, applied)
                converted.append(applied.place)
        draft.patches += options.common_metadata(one.spec)
        options.of_kustomization(one, draft)
        if draft.objects or draft.manifests:
            self._conversion.add(draft)
            self._conversion.converted.update(converted)
            self._releases[one] = draft

    def _plain_objects(self, one: Kustomization) -> Iterator[Applied]:
        for applied in (applied for applied in one.applied if not applied.is_of_flux):
            labels = applied.obj["metadata"].get("labels") or {}
            is_marked = labels.get("app.kubernetes.io/part-of") == "flux"
            is_at_home = applied.name[1] in ("", HOME, self._walk.root.namespace)
            is_fluxs = (is_marked and is_at_home) or applied.name == ("Namespace", "", HOME)
            if is_fluxs or flux_policy(applied.obj, "ssa") == "ignore":  # which Flux never applies
                self._conversion.plumbing.add(applied.place)
            elif applied in self._spent and not self._is_named_elsewhere(applied):
                self._conversion.converted.add(applied.place)
            else:
                yield applied

    def _is_named_elsewhere(self, generated: Applied) -> bool:
        """Whether more than a HelmRelease's valuesFrom has its name."""
        others = (applied.obj for applied in generated.by.applied if applied is not generated)
        rests = (obj["spec"].get("values") if obj["kind"] == "HelmRelease" else obj for obj in others)
        kept = (draft.values_from for draft in self._releases.values())
        return any(f'"{generated.name[2]}"' in to_json(rest) for rest in (*rests, *kept))

    def _release_for(self, one: Kustomization, plain: list[Applied]) -> tuple[str, str]:
        """A namespace and a name for its plain objects' release: where those are, but not in Flux's own namespace."""
        homes = Counter(applied.name[1] for applied in plain if applied.name[1] not in ("", HOME))
        target = one.spec.get("targetNamespace")
        namespace = (
            target
            if target not in (None, HOME) or ((one.elsewhere or one.remotes) and target)
            else min(homes, key=lambda name: (-homes[name], name), default=_NO_PLACE_OF_ITS_OWN)
        )
        taken = {(draft.namespace, draft.name) for draft in self._releases.values()}
        with contextlib.suppress(KeyError, AttributeError):
            taken |= {release_of(applied) for applied in self._walk.applied() if applied.name[0] == "HelmRelease"}
        names = (
            as_a_name(_profile_of(one), 53 - len(ending)) + ending
            for ending in ("", "-manifests", *(f"-{n}" for n in range(2, 99)))
        )
        return namespace, next(name for name in names if (namespace, name) not in taken)

    def _add_object(self, draft: Draft, applied: Applied) -> None:
        if manifest_text.is_encrypted(applied.obj):
            return self._add_encrypted(draft, applied)
        if applied.name[0] == "Secret" and _holds_ciphertext(applied.obj):
            cure = "list a copy of that kustomization under manifests"
            reason = f"Secret/{applied.name[2]} is generated from a SOPS file; {cure}"
            draft.missing.append(reason)
            raise Unconvertible(reason)
        form, text = self._forms.of(applied), self._forms.text_of(applied)
        draft.missing += [why for why in self._forms.note(applied, form) if why not in draft.missing]
        file = applied.built.path.name if text else as_a_name(f"{applied.name[0]}-{applied.name[2]}", 100)
        as_written = any("namespace" not in value.get("metadata", {}) for part, value, _ in self._sources_of(applied))
        if as_written and _needs_no_namespace(applied, form, draft):
            del form["metadata"]["namespace"]
        return draft.objects.append(Manifest(file, form, text))

    def _sources_of(self, applied: Applied) -> list[tuple[str, Json, int]]:
        documents = self._builder.documents(applied.built.path) if applied.built.source else ()
        return [document for document in documents if document[0] == applied.built.source]

    def _add_encrypted(self, draft: Draft, applied: Applied) -> None:
        """The file is copied as it is, or its MAC would not hold. What Flux has made of it becomes a patch."""
        sources = [value for _, value, _ in self._sources_of(applied)]
        if not (sources and manifest_text.is_encrypted(sources[0])):
            raise Unconvertible(
                "an encrypted patch is merged into it; put the whole object in one SOPS file, under manifests"
            )
        documents = self._builder.documents(applied.built.path)
        encrypted = [(text, value) for text, value, _ in documents if manifest_text.is_encrypted(value)]
        visible = to_json([obj for _, obj in encrypted])
        may_have_variables = "${" in visible or any(_hides_text(obj) for _, obj in encrypted)
        substitute = self._forms.substitute_of(applied.by, visible) if may_have_variables else None
        source = building.read(applied.variables.applied(yamltext.dump(sources[0])))
        before, after = (
            {name: value for name, value in obj.items() if name != "sops"} for obj in (source, applied.obj)
        )
        if "namespace" not in before["metadata"] and _needs_no_namespace(applied, after, draft):
            after["metadata"] = {name: value for name, value in after["metadata"].items() if name != "namespace"}
        patch = patch_between(before, after)
        if "ENC[" in to_json(patch):
            raise Unconvertible(
                "it is merged with other encrypted files; put the whole object in one SOPS file, under manifests"
            )
        ciphertext = "---\n".join(text for text, _ in encrypted).encode()
        content = applied.built.path.read_bytes() if len(encrypted) == len(documents) else ciphertext
        draft.objects.append(Manifest(applied.built.path.name, before, ciphertext=content, substitute=substitute))
        draft.missing += self._forms.note(applied, patch)
        draft.patches += [patch] if patch else []


def _profile_of(one: Kustomization) -> str:
    return one.name if one.parent else "base"


def _needs_no_namespace(applied: Applied, obj: Json, draft: Draft) -> bool:
    """Whether the release's namespace will do. Not if it has namesakes, which a patch for it would then reach too."""
    namesakes = (other for other in applied.by.applied if other is not applied and other.name[::2] == applied.name[::2])
    return obj["metadata"].get("namespace") == draft.namespace and not any(namesakes)


def _hides_text(obj: Json) -> bool:
    """Whether what is encrypted of it could have a variable, which Flux substitutes once it has decrypted."""
    without = ("sops", "data") if obj.get("kind") == "Secret" else ("sops",)
    return "ENC[" in to_json({name: value for name, value in obj.items() if name not in without})


def _holds_ciphertext(secret: Json) -> bool:
    with contextlib.suppress(ValueError, TypeError):
        return any(b"ENC[AES256_GCM," in base64.b64decode(text) for text in (secret.get("data") or {}).values())
    return False
