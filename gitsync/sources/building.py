"""Turns a release's manifests into objects: decrypted, built, and with the cluster's variables. Safe across threads."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

from gitsync.base import yamltext
from gitsync.base.errors import FileError, GitsyncError
from gitsync.fleet import manifest_text
from gitsync.fleet.kustomization import Use
from gitsync.fleet.manifest_files import File, Manifests, Unit
from gitsync.fleet.release_input import Additions
from gitsync.fleet.values import MARKER, substitute
from gitsync.objects.manifests import SEPARATOR, Json
from gitsync.sources import decryption, kustomize

_FORMS = {".yaml": "yaml", ".yml": "yaml", ".json": "json", ".env": "dotenv", ".ini": "ini"}
# Kustomize drops quotes, and "${cluster.vars.port}" would become a number. So such a text goes through it marked.
_QUOTED_REFERENCE = re.compile(r"""(["'])(\$\{cluster\.[^}\n]*\})\1""")
_IS_TEXT = "__gitsync_text__"


@dataclass(frozen=True, slots=True)
class Built:
    origin: str
    obj: Json


def objects(additions: Additions, *, with_keys: bool) -> Iterator[Built]:
    """Without keys, each secret is a stand-in."""
    for source in additions.manifests:
        found = False
        for unit in source.units:
            origin = source.prefix + (unit.files[0].path if unit.folder is None else unit.folder or ".")
            try:
                for document, line in _documents(source, unit, origin, with_keys):
                    if additions.cluster and any(file.references or file.encrypted for file in unit.files):
                        document = substitute(document, additions.cluster)
                    for obj in manifest_text.objects_in(document, line):
                        found = True
                        yield Built(origin, obj)
            except FileError as error:
                raise GitsyncError(str(error.problem(origin))) from None
        if not found:
            raise source.emptiness()


def _documents(source: Manifests, unit: Unit, origin: str, with_keys: bool) -> list[tuple[Any, int | None]]:
    if unit.folder is None:
        text = manifest_text.decoded(source.read(unit.files[0]))
        return _revealed(text, origin, with_keys) if unit.files[0].encrypted else [*manifest_text.documents(text)]
    has_secrets = any(file.encrypted for file in unit.files)
    built = (_build.__wrapped__ if has_secrets else _build)(source, unit, origin, with_keys and has_secrets)
    documents = [document for document, _ in manifest_text.documents(built)]
    if any(file.references for file in unit.files):
        documents = [_unmarked(one, all_text=one.get("kind") in ("ConfigMap", "Secret")) for one in documents]
    return [(document, None) for document in documents]


@lru_cache(maxsize=16)  # a base is the same on many clusters, since variables come afterwards
def _build(source: Manifests, unit: Unit, origin: str, with_keys: bool) -> str:
    files = {file.path: _for_kustomize(source, file, with_keys) for file in unit.files}
    has_secrets = with_keys and any(file.encrypted for file in unit.files)
    return kustomize.build(files, unit.folder or "", unit.links, what=origin, has_secrets=has_secrets)


def _for_kustomize(source: Manifests, file: File, with_keys: bool) -> bytes:
    content, origin = source.read(file), source.prefix + file.path
    if file.use is Use.SECRET_DATA and file.encrypted:
        return _revealed_data(content, origin, with_keys)
    if file.use in (Use.DATA, Use.SECRET_DATA):
        return content
    text = manifest_text.decoded(content)
    if file.encrypted:
        return "---\n".join(yamltext.dump(document) for document, _ in _revealed(text, origin, with_keys)).encode()
    return _QUOTED_REFERENCE.sub(rf"\1\2{_IS_TEXT}\1", text).encode()


def _unmarked(value: Any, *, all_text: bool) -> Any:
    if isinstance(value, dict):
        return {key.replace(_IS_TEXT, ""): _unmarked(item, all_text=all_text) for key, item in value.items()}
    if isinstance(value, list):
        return [_unmarked(item, all_text=all_text) for item in value]
    return str(value).replace(_IS_TEXT, "") if isinstance(value, str) and (all_text or _IS_TEXT in value) else value


def _revealed(text: str, origin: str, with_keys: bool) -> list[tuple[Any, int | None]]:
    """The documents of a file with encrypted ones. Those that were encrypted together share their MAC."""
    parts = [(part, found[0][0]) for part in SEPARATOR.split(text) if (found := manifest_text.documents(part))]
    documents = []
    for mac, grouped in groupby(parts, lambda part: manifest_text.is_encrypted(part[1]) and part[1]["sops"]["mac"]):
        texts, as_stored = zip(*grouped, strict=True)
        if not mac:
            documents += as_stored
        else:
            found = _decrypted("\n---".join(texts), origin) if with_keys else [_stand_in(one) for one in as_stored]
            documents += map(_escaped, found)
    return [(document, None) for document in documents]


def _decrypted(text: str, origin: str) -> list[Any]:
    plain = decryption.decrypted(text.encode(), origin, "json" if origin.endswith(".json") else "yaml")
    try:
        return [document for document, _ in manifest_text.documents(plain.decode())]
    except FileError:  # its message could quote a secret
        raise GitsyncError(f"{origin} is not valid YAML once it is decrypted; mend it with sops") from None


def _stand_in(document: Json) -> Any:
    if str(document.get("kind")).startswith("ENC["):
        raise FileError("even its kind is encrypted; encrypt with --encrypted-regex '^(data|stringData)$'")
    return decryption.dummy({name: value for name, value in document.items() if name != "sops"})


def _escaped(value: Any) -> Any:
    """Nothing is substituted in what was encrypted."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value.replace(MARKER, f"${MARKER}") if isinstance(value, str) else value


def _revealed_data(content: bytes, origin: str, with_keys: bool) -> bytes:
    """A file of a secretGenerator. As sops does, we tell its form by its ending."""
    if with_keys:
        name = posixpath.basename(origin)
        return decryption.decrypted(content, origin, _FORMS.get(name[name.rfind(".") :], "binary"))
    text = re.sub(r"(?m)^sops_.*\n?", "", content.decode(errors="replace"))
    return re.sub(r"ENC\[[^]]*\]", lambda found: str(decryption.dummy(found[0])), text).encode()
