"""The Applications that an ApplicationSet makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gitsync.base.lazy import lazy
from gitsync.importers.argocd.clusters import ArgoCluster
from gitsync.importers.argocd.documents import GROUP, Document
from gitsync.importers.argocd.generators import KINDS, Generators, Parameters
from gitsync.importers.argocd.repository import Repository
from gitsync.importers.argocd.templates import Language
from gitsync.model.manifests import Json, mapping_at
from gitsync.model.values import merge, parse_values
from gitsync.release.helm import Helm


class Made(NamedTuple):
    app: Document  # with the place of its ApplicationSet
    origin: ArgoCluster | None


@dataclass
class Generated:
    """What one ApplicationSet makes for these clusters."""

    document: Document
    clusters: Sequence[ArgoCluster]
    at_hand: Repository
    helm: Helm

    @lazy
    def generators(self) -> Generators:
        spec = self.document.obj["spec"]
        language = Language(
            bool(spec.get("goTemplate")), self.helm, "missingkey=zero" in (spec.get("goTemplateOptions") or ())
        )
        return Generators(language, self.clusters, self.at_hand, self.document.place)

    @lazy
    def applications(self) -> list[Made]:
        spec, found = self.document.obj["spec"], []
        for generator in spec["generators"]:
            own = (mapping_at(generator, kind, "template") for kind in KINDS)
            template = merge([spec.get("template") or {}, *map(_without_blanks, own)])
            found += self._filled(template, self.generators.of(generator))
        return found

    def _filled(self, template: Json, sets: list[Parameters]) -> list[Made]:
        texts = [template, self.document.obj["spec"].get("templatePatch") or ""]
        filled, found = self.generators.language.filled(texts, [one.values for one in sets]), []
        for one, (app, patch) in zip(sets, filled, strict=True):
            obj = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "Application"} | _patched(app, parse_values(patch))
            found.append(Made(Document(obj, self.document.place), one.cluster))
        return found


def _without_blanks(template: Json) -> Json:
    """The server fills a generator's template with empty fields, which override nothing."""
    fields = {name: _without_blanks(value) if isinstance(value, dict) else value for name, value in template.items()}
    return {name: value for name, value in fields.items() if value or name == "automated"}


def _patched(obj: Json, patch: Json) -> Json:
    """A null removes a field."""
    result = dict(obj)
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            is_merged = isinstance(value, dict) and isinstance(obj.get(name), dict)
            result[name] = _patched(obj[name], value) if is_merged else value
    return result
