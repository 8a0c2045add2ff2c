"""Turns a release's manifests into objects: decrypted, built, and with the cluster's variables. Safe across threads."""

import base64
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from gitsync.base import yamltext
from gitsync.base.errors import FileError, InputError
from gitsync.base.goyaml import Plain
from gitsync.fleet import manifest_text
from gitsync.model.manifests import Json
from gitsync.model.release_input import File, Manifests, ReleaseInput, Unit, Use
from gitsync.model.schema import Cluster
from gitsync.model.values import references, substitute, substitute_text
from gitsync.sources import kustomize, sops
from gitsync.sources.sops import Keys

# Kustomize drops quotes, so its build does not show which variable may become a number. One that may is marked.
_UNQUOTED_REFERENCE = re.compile(r"(?<=[-:] )\$\{cluster\.[^}\n]*\}(?= *$| +#)", re.MULTILINE)
_UNQUOTED = "__gitsync_unquoted__"


@dataclass(frozen=True, slots=True)
class Built:
    origin: str
    obj: Json


def objects(made_from: ReleaseInput, keys: Keys | None) -> Iterator[Built]:
    """Without keys, each secret is a stand-in."""
    additions = made_from.additions
    for source in additions.manifests:
        found = False
        for unit in source.units:
            origin = source.prefix + (unit.files[0].path if unit.folder is None else unit.folder or ".")
            try:
                for document, line in _documents(source, unit, origin, made_from, keys):
                    if additions.cluster and any(file.references or file.encrypted for file in unit.files):
                        document = substitute(document, additions.cluster)
                    for obj in manifest_text.objects_in(document, line):
                        found = True
                        yield Built(origin, obj)
            except FileError as error:
                raise InputError(str(error.problem(origin))) from None
        if not found:
            raise source.emptiness()


def _documents(
    source: Manifests, unit: Unit, origin: str, made_from: ReleaseInput, keys: Keys | None
) -> list[tuple[Any, int | None]]:
    if unit.folder is None:
        text = manifest_text.decoded(source.read(unit.files[0]))
        if unit.files[0].encrypted:
            return sops.documents(text, origin, keys)
        return [*manifest_text.documents(text)]
    additions = made_from.additions
    used = {reference for file in unit.files for reference in file.references}
    not_text = frozenset(name for name, value in additions.variables if name in used and not value.startswith('"'))
    build = _build.__wrapped__ if unit.has_secrets else _build  # no plain text stays in the cache
    built = build(source, unit, origin, not_text, keys if unit.has_secrets else None, bool(made_from.tenant))
    if not (documents := [document for document, _ in manifest_text.documents(built)]):
        raise replace(source, path=unit.folder).emptiness()
    if used and additions.cluster:
        documents = [_with_data_substituted(_unmarked(one), used, additions.cluster) for one in documents]
    return [(document, None) for document in documents]


@lru_cache(maxsize=16)  # a base is the same on many clusters, since variables come afterwards
def _build(
    source: Manifests, unit: Unit, origin: str, not_text: frozenset[str], keys: Keys | None, confined: bool
) -> str:
    files = {file.path: _for_kustomize(source, file, not_text, keys) for file in unit.files}
    return kustomize.build(files, unit.folder or "", unit.links, what=origin, has_secrets=bool(keys), confined=confined)


def _for_kustomize(source: Manifests, file: File, not_text: frozenset[str], keys: Keys | None) -> bytes:
    content, origin = source.read(file), source.prefix + file.path
    if file.use is Use.SECRET_DATA and file.encrypted:
        return sops.data(content, origin, keys)
    if file.use in (Use.DATA, Use.SECRET_DATA):
        return content
    text = manifest_text.decoded(content)
    if file.encrypted:
        documents = sops.documents(text, origin, keys)
        return "---\n".join(yamltext.dump(document) for document, _ in documents).encode()
    return _UNQUOTED_REFERENCE.sub(lambda found: found[0] + (_UNQUOTED if found[0] in not_text else ""), text).encode()


def _unmarked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    if not isinstance(value, str):
        return value
    return (Plain if _UNQUOTED in value else str)(value.replace(_UNQUOTED, ""))


def _with_data_substituted(obj: Json, used: set[str], cluster: Cluster) -> Json:
    """A secretGenerator has put its variables out of sight, in base64."""

    def substituted(encoded: Any) -> Any:
        with contextlib.suppress(ValueError, TypeError):
            text = base64.b64decode(encoded).decode().replace(_UNQUOTED, "")
            if (found := references(text)) and used.issuperset(found):
                return base64.b64encode(substitute_text(text, cluster).encode()).decode()
        return encoded

    if obj.get("kind") != "Secret" or not isinstance(obj.get("data"), dict):
        return obj
    return obj | {"data": {key: substituted(value) for key, value in obj["data"].items()}}
