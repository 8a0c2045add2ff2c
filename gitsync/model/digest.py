"""Digests, version 1. A stored format: any change here upgrades every release of every fleet.

A digest is `v1-` and 40 hex digits of a SHA-256. A chart in Git counts by its files' paths and blob ids, and a pulled
one by its archive. A SOPS file counts by its ciphertext. Manifests count by their blob ids and the variables that they
name, patches and images by their content, and a tenant by its name and account.
"""

import hashlib
import hmac
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from gitsync.base.goyaml import to_json
from gitsync.model.schema import ValuesFrom
from gitsync.model.values import EncryptedValues, Layer, PlainValues, merge


def _hash(value: Any) -> str:
    return hashlib.sha256(to_json(value).encode(errors="surrogateescape")).hexdigest()[:40]


def of_files(files: Iterable[tuple[str, str]]) -> str:
    """A chart from Git, by each file's path in it and the id of its content."""
    return _hash(dict(files))


def of_bytes(archive: bytes) -> str:
    return hashlib.sha256(archive).hexdigest()[:40]


def of_values(layers: Sequence[Layer]) -> str:
    """Hashes the layers of values. Those before the first secret layer are merged, and the rest hashed apart.

    Merging is not associative, so layers after one whose content is unknown cannot be merged with each other.
    """
    leading = [layer.values for layer in takewhile(_is_clear, layers) if isinstance(layer, PlainValues)]
    return _hash([merge(leading), *map(_stand_in, layers[len(leading) :])])


def _is_clear(layer: Layer) -> bool:
    return isinstance(layer, PlainValues)


def _stand_in(layer: Layer) -> Any:
    if isinstance(layer, EncryptedValues):
        return ["sops", of_bytes(layer.ciphertext)]
    if isinstance(layer, ValuesFrom):
        return ["from", *filter(None, (layer.target_path, None if layer.read_as == "text" else layer.read_as))]
    return layer.values


def of_release(chart: str, values: str, crds: str, **more: Any) -> str:
    """Hashes a release's input. Empty parts of `more` are left out, so adding a part changes no old digest."""
    given = {name: part for name, part in more.items() if part}
    return "v1-" + _hash([chart, values, crds, *([given] if given else [])])


def with_values_from(digest: str, contents: Iterable[tuple[str, bytes]]) -> str:
    """Adds (UID, content) pairs. Keyed by the UID, so that a label does not let anyone guess a secret."""
    return "v1-" + _hash([digest, *(hmac.new(uid.encode(), data, "sha256").hexdigest() for uid, data in contents)])
