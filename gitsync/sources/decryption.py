"""Merges a release's values, decrypting SOPS files or putting stand-ins in their place."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gitsync.base import process
from gitsync.base.errors import FileError, GitsyncError, InputError
from gitsync.fleet import digest
from gitsync.fleet.release_input import ReleaseInput
from gitsync.fleet.schema import ValuesFrom
from gitsync.fleet.values import EncryptedValues, PlainValues, Values, merge, parse_values, with_value_at

_STAND_IN = "from-the-cluster"
_NOWHERE = "http://127.0.0.1:0"  # nothing can listen there


@dataclass(frozen=True, slots=True)
class Keys:
    """What sops may decrypt with: all that gitsync has, or only a tenant's age key in the folder of those."""

    tenant: str | None = None
    folder: Path | None = None

    def environment(self, origin: str) -> dict[str, str]:
        if self.tenant is None:
            return dict(os.environ)
        if not (self.folder and (self.folder / self.tenant).is_file()):
            cure = (
                f"put it in {self.folder / self.tenant}" if self.folder else "name its folder in the setting tenantKeys"
            )
            raise GitsyncError(f'{origin} is encrypted, and the tenant "{self.tenant}" has no age key; {cure}')
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            "SOPS_AGE_KEY_FILE": str(self.folder / self.tenant),
            # With no home sops finds no other key, and with no network no KMS takes the machine's role for one.
            **dict.fromkeys(("HOME", "GNUPGHOME"), str(process.scratch() / "no-home")),
            **dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), _NOWHERE),
        }

    @property
    def cure(self) -> str:
        if self.tenant:
            return f'encrypt it for the age key of the tenant "{self.tenant}", as no other is tried'
        return "give it a key that fits, such as with SOPS_AGE_KEY_FILE"


def merged_values(made_from: ReleaseInput, decrypt: Callable[[EncryptedValues], Values]) -> Values:
    """All layers in order. Unless the input has its content, valuesFrom is empty, or a stand-in at its targetPath."""
    from_cluster = iter(made_from.cluster_values)
    values: Values = {}
    for layer in made_from.layers:
        if isinstance(layer, PlainValues):
            values = merge([values, layer.values])
        elif isinstance(layer, EncryptedValues):
            values = merge([values, decrypt(layer)])
        else:
            values = _with_cluster_value(values, layer, next(from_cluster, None))
    return values


def _with_cluster_value(values: Values, source: ValuesFrom, found: tuple[str, bytes] | None) -> Values:
    uid, content = found or ("", b"")
    if not source.target_path:
        return merge([values, _parse_quietly(content, f"{source.key} of {source}")])
    if found and not uid:  # it is optional, and missing
        return values
    try:
        result: Values = with_value_at(values, source.target_path, content.decode() if found else _STAND_IN)
    except UnicodeError:
        raise InputError(f"{source.key} of {source} is not UTF-8 text, as a value must be") from None
    return result


def decrypt(file: EncryptedValues, keys: Keys) -> Values:
    return _parse_quietly(decrypted(file.ciphertext, file.origin, keys), file.origin)


def decrypted(ciphertext: bytes, origin: str, keys: Keys, form: str = "yaml") -> bytes:
    """`form` is one of sops's own: yaml, json, dotenv, ini or binary."""
    sops = process.find("sops", f"install it to decrypt {origin}")
    command = [sops, "--decrypt", f"--input-type={form}", f"--output-type={form}", "/dev/stdin"]
    done = process.run(command, timeout=60, stdin=ciphertext, env=keys.environment(origin))
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        if "MAC mismatch" in said or "Could not decrypt value" in said:
            raise InputError(f"{origin} was changed outside sops; edit it with `sops {origin}`")
        raise GitsyncError(f"sops cannot decrypt {origin} (exit code {done.returncode}); {keys.cure}")
    return done.stdout


def stand_ins(file: EncryptedValues) -> Values:
    """The file's shape without its key: each secret becomes a dummy of its type that changes when it does."""
    values = parse_values(file.ciphertext)
    del values["sops"]
    dummies: Values = dummy(values)
    return dummies


def dummy(value: Any) -> Any:
    """The value with a stand-in for each ciphertext in it."""
    if isinstance(value, dict):
        return {key: dummy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [dummy(item) for item in value if not str(item).endswith(",type:comment]")]
    if not (isinstance(value, str) and (kind := re.fullmatch(r"ENC\[.*,type:(\w+)\]", value))):
        return value
    token = digest.of_bytes(value.encode())
    number = int(token[:3], 16) + 1
    return {"bool": True, "int": number, "float": number}.get(kind[1], f"sops{token[:20]}")


def _parse_quietly(content: bytes, name: str) -> Values:
    try:
        return parse_values(content)
    except FileError as error:  # its message could quote the content
        raise InputError(f"{name} is not a YAML mapping (line {error.line}); fix it") from None
