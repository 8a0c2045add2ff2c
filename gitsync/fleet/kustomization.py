"""Which files and folders a kustomization names. With them, a push is known to change it without a build."""

import re
from collections.abc import Iterator
from typing import Any

from gitsync.base import goyaml
from gitsync.base.errors import FileError
from gitsync.fleet import manifest_text
from gitsync.model.release_input import Use

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
REMOTE = re.compile(r"\w+://|git::|\w[-\w.]*@[-\w.]+:|(github|gitlab)\.com[/:]|bitbucket\.org/")


def names_in(text: str) -> Iterator[tuple[str, Use]]:
    """The paths in a kustomization, from its folder. One that this overlooks is missing in the build, which fails."""
    for document, line in manifest_text.documents(text):
        if not isinstance(document, dict):
            raise FileError("a kustomization must be a mapping (key: value)", line)
        fields = _as_go_reads(document)
        if fields.get("helmcharts") or fields.get("helmchartinflationgenerator"):
            raise FileError("helmCharts is not built; give the release a chart, and patches", line)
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
    """Go ignores the case of a field's name. Of two that differ only in that, it might take the one we do not."""
    folded = {name.casefold(): value for name, value in fields.items()}
    if len(folded) < len(fields):
        raise FileError("a field is set twice, in different cases; keep one")
    return folded


def _listed(field: Any) -> list[Any]:
    return field if isinstance(field, list) else [] if field is None else [field]


def _is_inline(entry: Any) -> bool:
    return isinstance(entry, str) and ("\n" in entry or entry.startswith("{"))
