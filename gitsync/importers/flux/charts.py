"""Converts the chart of a HelmRelease."""

import posixpath
from dataclasses import dataclass

from gitsync.base.text import without_credentials
from gitsync.importers import commented
from gitsync.importers.checkout import inside
from gitsync.importers.differences import escaped
from gitsync.importers.drafts import Conversion, Draft, Layer, Unconvertible, given
from gitsync.importers.flux import known_fields, other_repositories
from gitsync.importers.flux.other_repositories import in_git
from gitsync.importers.flux.walk import Applied, Name, Walk, named_by
from gitsync.model.manifests import Json
from gitsync.model.values import merge, parse_values


@dataclass
class Charts:
    """Flux's valuesFiles take the place of the chart's values.yaml, and gitsync's are merged over it."""

    walk: Walk
    draft: Draft
    conversion: Conversion

    def add(self, helm_release: Applied, form: Json) -> None:
        """`form` is its spec with gitsync's variables."""
        namespace, draft = helm_release.name[1], self.draft
        if reference := helm_release.obj["spec"].get("chartRef"):
            if reference["kind"] not in ("OCIRepository", "HelmChart"):
                raise Unconvertible(f"its chart is an {reference['kind']}; publish it to a registry, or commit it")
            source = self._source(named_by(reference, namespace))
            if reference["kind"] == "OCIRepository":
                draft.chart = _in_a_registry(source.obj["spec"])
                return
            namespace, spec, version = source.name[1], source.obj["spec"], source.obj["spec"].get("version")
        else:
            spec, version = helm_release.obj["spec"]["chart"]["spec"], form["chart"]["spec"].get("version")
            known_fields.CHART.check(spec, draft, self.conversion, "chart.spec.")
        name = named_by(spec["sourceRef"], namespace)
        if name[0] == "GitRepository" and spec.get("reconcileStrategy") != "Revision":
            what = "Flux deploys a chart from Git only once its version changes, and gitsync at each change"
            self.conversion.warn(draft.place, f"{what}; the adoption is held if one is pending")
        if self.walk.is_this_repository(name):
            self._add_own(name, spec)
        elif name[0] == "GitRepository":
            self._add_from_git(self._source(name), spec)
        elif name[0] == "HelmRepository":
            draft.chart = _in_a_repository(self._source(name).obj["spec"], spec["chart"], str(version or "*"))
            if set(map(inside, spec.get("valuesFiles") or ())) - {"values.yaml"}:
                draft.missing.append(
                    "its valuesFiles are inside the chart; commit copies, and list them in valuesFiles"
                )
        else:
            raise Unconvertible(f"its chart is in a {name[0]}; publish it to a registry, or commit it")

    def _source(self, name: Name) -> Applied:
        if name not in self.walk.objects:
            raise Unconvertible(
                f"its source {'/'.join(name)} is not defined in this repository; write this release by hand"
            )
        other_repositories.check(self.walk.objects[name], self.draft, self.conversion)
        return self.walk.objects[name]

    def _add_from_git(self, source: Applied, spec: Json) -> None:
        draft, names = self.draft, list(map(inside, spec.get("valuesFiles") or ()))
        draft.chart = in_git(source, spec["chart"])
        if other_repositories.excluded(source, spec["chart"], draft):
            draft.missing.append(f"the GitRepository {source.name[2]}'s ignore may bear on its chart; use .helmignore")
        if names and (own := _defaults_of(spec)) not in names:
            draft.missing.append(f"its valuesFiles replace {own}; set what only that file has to null in values")
        optional = given(optional=spec.get("ignoreMissingValuesFiles") or None)
        draft.layers += (Layer(entry=in_git(source, name) | optional) for name in _after_the_defaults(names, spec))

    def _add_own(self, source: Name, spec: Json) -> None:
        draft, folder = self.draft, spec["chart"]
        files = self.walk.files_of(source, folder, draft.place, draft.missing)
        if not (metadata := files.get(inside(f"{folder}/Chart.yaml"))):
            raise Unconvertible(f"{folder} has no Chart.yaml; check the folder that you have named")
        names = list(map(inside, spec.get("valuesFiles") or ()))
        if (absent := [name for name in names if name not in files]) and not spec.get("ignoreMissingValuesFiles"):
            raise Unconvertible(f"its values file {absent[0]} is missing; a path is given from the repository's root")
        texts = {name: files[name].read_text(encoding="utf-8-sig") for name in names if name in files}
        if texts and _defaults_of(spec) not in texts:
            instead = commented.written_like(next(iter(texts.values())), merge(map(parse_values, texts.values())))
            draft.chart = self.conversion.files.add_chart(metadata.parent, instead)
            return
        draft.chart = self.conversion.files.add_chart(metadata.parent)
        for name in _after_the_defaults(list(texts), spec):
            path = f"values/{draft.release}-{posixpath.basename(name)}"
            draft.layers.append(Layer(path, escaped(parse_values(texts[name])), texts[name]))


def _defaults_of(spec: Json) -> str:
    return inside(f"{spec['chart']}/values.yaml")


def _after_the_defaults(names: list[str], spec: Json) -> list[str]:
    return names[1:] if names[:1] == [_defaults_of(spec)] else names


def _in_a_registry(spec: Json) -> Json:
    ref = spec.get("ref") or {}
    if ref.get("semverFilter") or not (ref.get("digest") or ref.get("semver") or ref.get("tag")):
        raise Unconvertible("its source follows latest, or filters tags; name a version there, and import again")
    pin = (
        {"digest": ref["digest"]}
        if ref.get("digest")
        else {"version": str(ref.get("semver") or ref["tag"]).replace("_", "+")}
    )
    return {"oci": spec["url"].rstrip("/"), **pin} | given(plainHttp=spec.get("insecure") or None)


def _in_a_repository(spec: Json, chart: str, version: str) -> Json:
    url = without_credentials(spec["url"].rstrip("/"))
    if url.startswith("oci://"):
        return {"oci": f"{url}/{chart}", "version": version} | given(plainHttp=spec.get("insecure") or None)
    return {"repo": url, "name": chart, "version": version}
