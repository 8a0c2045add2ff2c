"""Which files and folders a kustomization names. With them, a push is known to change it without a build."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import ValidationError

from gitsync.base import goyaml, yamltext
from gitsync.base.errors import FileError
from gitsync.fleet import manifest_text
from gitsync.model.helm_charts import HelmChartsEntry
from gitsync.model.manifests import mapping_at
from gitsync.model.release_input import Use

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_REPLACED = ("helmcharts", "helmglobals", "resources")
REMOTE = re.compile(r"\w+://|git::|\w[-\w.]*@[-\w.]+:|(github|gitlab)\.com[/:]|bitbucket\.org/")


def names_in(text: str) -> Iterator[tuple[str, Use]]:
    """The paths in a kustomization, from its folder. One that this overlooks is missing in the build, which fails."""
    for document, line in manifest_text.documents(text):
        if not isinstance(document, dict):
            raise FileError("a kustomization must be a mapping (key: value)", line)
        fields = _as_go_reads(document)
        if fields.get("helmchartinflationgenerator"):
            raise FileError(
                "helmChartInflationGenerator is not built; `kustomize edit fix` makes helmCharts of it", line
            )
        yield from _paths(Use.VALUES, *(list(entry.values_files) for entry in _entries(fields, line)))
        yield from _paths(Use.OBJECTS, *(fields.get(name) for name in ("resources", "bases", "components")))
        yield from _paths(Use.OBJECTS, *(fields.get(name) for name in ("patchesstrategicmerge", "patches")))
        yield from _paths(Use.OBJECTS, fields.get("patchesjson6902"))
        yield from _paths(
            Use.DATA, *(fields.get(name) for name in ("crds", "configurations", "openapi", "replacements"))
        )
        for name, use in (("configmapgenerator", Use.DATA), ("secretgenerator", Use.SECRET_DATA)):
            for generator in _listed(fields.get(name)):
                yield from _inputs_of(generator, use)
        for entry in (
            entry for name in ("generators", "transformers", "validators") for entry in _listed(fields.get(name))
        ):
            yield from names_in_plugin(entry) if _is_inline(entry) else _paths(Use.PLUGIN, entry)


class ForHelm(NamedTuple):
    """What a kustomization says that bears on charts: its own, and those of the kustomizations that it names."""

    entries: tuple[HelmChartsEntry, ...] = ()
    chart_home: str = "charts"
    namespace: str | None = None


def for_helm(text: str) -> ForHelm:
    """Reads the chart fields of a kustomization that `names_in` has accepted."""
    for document, line in manifest_text.documents(text):
        fields = _as_go_reads(document)
        home = _as_go_reads(mapping_at(fields, "helmglobals")).get("charthome") or ForHelm().chart_home
        return ForHelm(_entries(fields, line), str(home), str(fields.get("namespace") or "") or None)
    return ForHelm()


def with_resources_for_its_charts(text: str, names: list[str]) -> str:
    """The kustomization with these files, which hold what its charts render, in place of `helmCharts`."""
    document = manifest_text.documents(text)[0][0]
    resources = [*_listed(_as_go_reads(document).get("resources")), *names]
    rest = {name: value for name, value in document.items() if name.casefold() not in _REPLACED}
    return yamltext.dump(rest | {"resources": resources})


def _entries(fields: dict[str, Any], line: int) -> tuple[HelmChartsEntry, ...]:
    found, names = [], {str(field.alias).casefold(): field.alias for field in HelmChartsEntry.model_fields.values()}
    for number, entry in enumerate(_listed(fields.get("helmcharts")), 1):
        if isinstance(entry, dict):
            entry = {names.get(name.casefold(), name): value for name, value in entry.items()}
        try:
            found.append(HelmChartsEntry.model_validate(entry))
        except ValidationError as error:
            fault = error.errors()[0]
            where = "".join(f"{part} of " for part in fault["loc"][:1])
            what = "Kustomize has no such field" if fault["type"] == "extra_forbidden" else fault["msg"]
            cure = "put it in quotes" if fault["type"] == "string_type" else "mend it"
            raise FileError(
                f"{where}chart {number} in helmCharts: {what.removeprefix('Value error, ')}; {cure}", line
            ) from None
    return tuple(found)


def names_in_plugin(text: str) -> Iterator[tuple[str, Use]]:
    """The paths in a plugin's configuration, from the folder of the kustomization that uses it."""
    configs = [config for config, _ in manifest_text.documents(text)]
    for config in configs:
        if isinstance(config, list):
            configs += config
        elif isinstance(config, dict):
            config = _as_go_reads(config)
            configs += _listed(config.get("items"))
            yield from _paths(Use.OBJECTS, config, config.get("paths"))
            yield from _paths(Use.DATA, config.get("replacements"), config.get("targetfilepath"))
            yield from _inputs_of(config, Use.SECRET_DATA if config.get("kind") == "SecretGenerator" else Use.DATA)


def _inputs_of(generator: Any, use: Use) -> Iterator[tuple[str, Use]]:
    if isinstance(generator, dict):
        generator = _as_go_reads(generator)
        files = [str(entry).rpartition("=")[2] for entry in _listed(generator.get("files"))]
        yield from _paths(use, files, generator.get("envs"), generator.get("env"))


def _paths(use: Use, *fields: Any) -> Iterator[tuple[str, Use]]:
    for entry in (entry for field in fields for entry in _listed(field)):
        path = _as_go_reads(entry).get("path") if isinstance(entry, dict) else entry
        if isinstance(inline := _as_go_reads(entry).get("patch") if isinstance(entry, dict) else entry, str):
            goyaml.limit_aliases(inline)
        if isinstance(path, str) and path and not _is_inline(path):
            if REMOTE.match(path):
                raise FileError(f"{path} is remote; commit it, or list it in manifests as {{git, ref, path}}")
            yield path, use


def _as_go_reads(fields: dict[str, Any]) -> dict[str, Any]:
    """Folds the case of the field names, as Go ignores it. Refuses two that differ only in case: Go may take either."""
    folded = {name.casefold(): value for name, value in fields.items()}
    if len(folded) < len(fields):
        raise FileError("a field is set twice, in different cases; keep one")
    return folded


def _listed(field: Any) -> list[Any]:
    return field if isinstance(field, list) else [] if field is None else [field]


def _is_inline(entry: Any) -> bool:
    return isinstance(entry, str) and ("\n" in entry or entry.startswith("{"))
