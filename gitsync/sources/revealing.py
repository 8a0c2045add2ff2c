"""The encrypted files among manifests: decrypted, or with stand-ins if there are no keys."""

import contextlib
import json
import re
from itertools import groupby
from typing import Any

from gitsync.base.errors import FileError, GitsyncError
from gitsync.fleet import manifest_text
from gitsync.fleet.values import MARKER
from gitsync.objects.manifests import Json
from gitsync.objects.parsing import SEPARATOR
from gitsync.sources import decryption
from gitsync.sources.decryption import Keys

# How sops's own fields look in each form of file.
_FORMS = {"dotenv": rb"(?m)^sops_mac=", "ini": rb"(?m)^\[sops\]", "yaml": rb"(?m)^sops:"}


def documents(text: str, origin: str, keys: Keys | None) -> list[tuple[Any, int | None]]:
    """The documents of a file with encrypted ones. Those that were encrypted together share their MAC."""
    parts = [(part, document) for part in SEPARATOR.split(text) for document, _ in manifest_text.documents(part)[:1]]
    found: list[Any] = []
    for mac, grouped in groupby(parts, lambda part: manifest_text.is_encrypted(part[1]) and part[1]["sops"]["mac"]):
        texts, as_stored = zip(*grouped, strict=True)
        if not mac:
            found += as_stored
        else:
            revealed = _decrypted("\n---".join(texts), origin, keys) if keys else [_stand_in(one) for one in as_stored]
            found += map(_escaped, revealed, as_stored)
    return [(document, None) for document in found]


def _decrypted(text: str, origin: str, keys: Keys) -> list[Any]:
    plain = decryption.decrypted(text.encode(), origin, keys, "json" if origin.endswith(".json") else "yaml")
    try:
        return [document for document, _ in manifest_text.documents(plain.decode())]
    except FileError:  # its message could quote a secret
        raise GitsyncError(f"{origin} is not valid YAML once it is decrypted; mend it with sops") from None


def _stand_in(document: Json) -> Any:
    if str(document.get("kind")).startswith("ENC["):
        raise FileError("even its kind is encrypted; encrypt with --encrypted-regex '^(data|stringData)$'")
    return decryption.dummy({name: value for name, value in document.items() if name != "sops"})


def _escaped(value: Any, stored: Any) -> Any:
    """Escapes `${cluster.` in each value that was encrypted, so that nothing is substituted in a secret."""
    if isinstance(value, dict):
        return {
            key: _escaped(item, stored.get(key) if isinstance(stored, dict) else stored) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_escaped(item, stored) for item in value]
    return value.replace(MARKER, f"${MARKER}") if isinstance(value, str) and "ENC[" in str(stored) else value


def _form_of(content: bytes, origin: str) -> str:
    """Tells sops's format from the content, since such files often end in .encrypted.

    sops stores a binary file as JSON with the one key "data".
    """
    with contextlib.suppress(ValueError, TypeError):
        return "binary" if set(json.loads(content)) == {"data", "sops"} and not origin.endswith(".json") else "json"
    return next((form for form, pattern in _FORMS.items() if re.search(pattern, content)), "binary")


def data(content: bytes, origin: str, keys: Keys | None) -> bytes:
    """Decrypts a file of a secretGenerator, or with no keys puts stand-ins in it."""
    if keys:
        return decryption.decrypted(content, origin, keys, _form_of(content, origin))
    text = re.sub(r"(?m)^sops_.*\n?", "", content.decode(errors="replace"))
    return re.sub(r"ENC\[[^]]*\]", lambda found: str(decryption.dummy(found[0])), text).encode()
