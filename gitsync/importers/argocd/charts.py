"""Converts a source that is a chart, with its values."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from gitsync.base.errors import FileError
from gitsync.base.goyaml import Plain
from gitsync.base.text import without_credentials
from gitsync.importers import assignments
from gitsync.importers.argocd.sources import Source
from gitsync.importers.checkout import inside
from gitsync.importers.differences import escaped
from gitsync.importers.drafts import Draft, Layer, Unconvertible, given
from gitsync.model.manifests import Json, mapping_at
from gitsync.model.values import merge, parse_values


def add_chart(draft: Draft, source: Source, sources: list[Source]) -> None:
    if draft.chart:
        raise Unconvertible("it has several charts under one release name; write a release for each")
    helm = mapping_at(source.spec, "helm")
    draft.chart = _where(source)
    optional = given(optional=helm.get("ignoreMissingValueFiles") or None)
    files = list(values_files(source, sources, draft))
    draft.layers += (Layer(entry=home.in_git(path) | optional) for home, path in files)
    if values := inline_values(source):
        text = "" if helm.get("valuesObject") else helm["values"]
        draft.layers.append(Layer(f"values/{draft.release}.yaml", escaped(values), text))
    pairs = list(parameters(source, draft))
    if items := [path for path, _ in pairs if "[" in path]:
        if any(home.files is None for home, _ in files):
            draft.missing.append(
                f"{items[0]} sets one item of a list that a values file may have; write the whole list"
            )
        values = merge([*contents_of(files), values])
    draft.values = escaped(assignments.as_values(pairs, values))
    draft.options |= given(crds="skip" if helm.get("skipCrds") else None)
    if (helm.get("namespace") or draft.namespace) != draft.namespace:
        draft.missing.append(
            "helm.namespace differs from its destination; give the release the one that its objects have"
        )


def _where(source: Source) -> Json:
    url, name = without_credentials(source.spec["repoURL"].rstrip("/")), source.spec.get("chart")
    version = str(source.spec.get("targetRevision") or "*")
    if url.startswith("oci://"):
        return {"oci": url, "digest" if version.startswith("sha256:") else "version": version}
    if name and url.startswith(("http://", "https://")):
        return {"repo": url, "name": name, "version": version}
    return {"oci": f"oci://{url}/{name}", "version": version} if name else source.in_git(source.folder)


def inline_values(source: Source) -> Json:
    helm = mapping_at(source.spec, "helm")
    try:
        return helm.get("valuesObject") or parse_values(helm.get("values") or "")
    except FileError as error:
        unfilled = re.search(r"\{\{ *metadata\.(\w+)s\.([^} ]+)", helm["values"])
        why = f"a cluster lacks the {unfilled[1]} {unfilled[2]}" if unfilled else f"line {error.line}: {error}"
        raise Unconvertible(f"helm.values is no YAML, for Argo CD either; {why}") from None


def values_files(source: Source, sources: list[Source], draft: Draft) -> Iterator[tuple[Source, str]]:
    """The path of each values file, with the source whose repository has it."""
    names = mapping_at(source.spec, "helm").get("valueFiles") or ()
    located = [(name, _located(name, source, sources, draft)) for name in names]
    seen = {(found[0].spec["repoURL"], found[1]) for _, found in located if found}
    for number, (name, found) in enumerate(located):
        if found and not re.search(r"[*?\[]", found[1]):
            yield found
        elif found and found[0].files is not None:
            pattern = re.compile(_as_a_regex(found[1]))
            matching = sorted(filter(pattern.fullmatch, found[0].files), key=PurePosixPath)
            yield from ((found[0], path) for path in matching if (found[0].spec["repoURL"], path) not in seen)
            seen.update((found[0].spec["repoURL"], path) for path in matching)
        elif number or name != "values.yaml":  # which is the chart's own, and comes first anyway
            draft.missing.append(f"the values file {name} is not one file in Git; commit it, and add it to valuesFiles")


def contents_of(files: list[tuple[Source, str]]) -> Iterator[Json]:
    """The values of those files that are in the repository being imported."""
    return (parse_values(home.files[path].read_bytes()) for home, path in files if home.files and path in home.files)


def _located(name: str, source: Source, sources: list[Source], draft: Draft) -> tuple[Source, str] | None:
    reference, _, path = name.partition("/")
    if home := next((other for other in sources if f"${other.spec.get('ref')}" == reference), None):
        return home, inside(source.with_its_environment(path, draft))
    if "://" in name or source.spec.get("chart") or source.spec["repoURL"].startswith("oci://"):
        return None
    return source, inside(posixpath.join(source.folder, source.with_its_environment(name, draft)))


def _as_a_regex(glob: str) -> str:
    wildcards = {"**/": "(.*/)?", "*": "[^/]*", "?": "[^/]"}
    parts = re.findall(r"\*\*/|\[[^]]+\]|.", glob)
    return "".join(wildcards.get(part) or (part if len(part) > 1 else re.escape(part)) for part in parts)


def parameters(source: Source, draft: Draft) -> Iterator[tuple[str, Any]]:
    """Each path and value that the source's helm parameters set, in helm's order: --set, --set-string, --set-file."""
    helm = mapping_at(source.spec, "helm")
    for parameter in sorted(helm.get("parameters") or (), key=lambda one: bool(one.get("forceString"))):
        text = source.with_its_environment(str(parameter.get("value", "")), draft)
        is_a_list = text.startswith("{") and text.endswith("}")
        text = text if is_a_list else re.sub(r"(?<!\\),", r"\\,", text)
        as_text = bool(parameter.get("forceString"))
        for path, value in assignments.of(parameter["name"], text, as_text=as_text):
            # If it becomes a variable, that may be a number too.
            yield path, Plain(value) if isinstance(value, str) and not as_text else value
    for parameter in helm.get("fileParameters") or ():
        if file := (source.files or {}).get(inside(posixpath.join(source.folder, parameter["path"]))):
            yield parameter["name"], file.read_bytes().decode()
        else:
            draft.missing.append(f"fileParameters names {parameter['path']}, which is not here; write it into values")
