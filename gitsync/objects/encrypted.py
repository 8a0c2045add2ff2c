"""Finds objects that SOPS has encrypted, which would put ciphertext where a password should be. Pure."""

import re
from collections.abc import Iterator
from typing import Any

from gitsync.model.manifests import Json

# As it is, or in base64 as a Secret's data would have it.
_CIPHERTEXT = re.compile(r"ENC\[AES256_GCM,data:.*,type:\w+\]|RU5DW0FFUzI1Nl9HQ00sZGF0YT[\w+/=]+")


def is_encrypted(obj: Json) -> bool:
    """Whether any of its values is ciphertext. An operator's own kind for such objects does not count."""
    return "sops" not in str(obj["kind"]).lower() and any(map(_CIPHERTEXT.fullmatch, _texts(obj)))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
