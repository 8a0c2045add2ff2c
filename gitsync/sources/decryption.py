"""Merges a release's values, decrypting SOPS files or putting stand-ins in their place."""

import re
from collections.abc import Callable
from typing import Any

from gitsync.base import process
from gitsync.base.errors import FileError, GitsyncError
from gitsync.fleet import digest
from gitsync.fleet.release_input import ReleaseInput
from gitsync.fleet.values import EncryptedValues, PlainValues, Values, merge, parse_values


def merged_values(made_from: ReleaseInput, decrypt: Callable[[EncryptedValues], Values]) -> Values:
    """All layers in order. valuesFrom counts as empty unless the input has its content."""
    from_cluster = (content for _, content in made_from.cluster_values)
    layers = []
    for layer in made_from.layers:
        if isinstance(layer, PlainValues):
            layers.append(layer.values)
        elif isinstance(layer, EncryptedValues):
            layers.append(decrypt(layer))
        else:
            layers.append(_parse_quietly(next(from_cluster, b""), f"{layer.key} of {layer}"))
    return merge(layers)


def decrypt(file: EncryptedValues) -> Values:
    sops = process.find("sops", f"install it to decrypt {file.origin}")
    command = [sops, "--decrypt", "--input-type=yaml", "--output-type=yaml", "/dev/stdin"]
    done = process.run(command, timeout=60, stdin=file.ciphertext)
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        if "MAC mismatch" in said or "Could not decrypt value" in said:
            raise GitsyncError(f"{file.origin} was changed outside sops; edit it with `sops {file.origin}`")
        raise GitsyncError(
            f"sops cannot decrypt {file.origin} (exit code {done.returncode}); "
            "give it a key that fits, such as with SOPS_AGE_KEY_FILE"
        )
    return _parse_quietly(done.stdout, file.origin)


def stand_ins(file: EncryptedValues) -> Values:
    """The file's shape without its key: each secret becomes a dummy of its type that changes when it does."""
    values = parse_values(file.ciphertext)
    del values["sops"]
    dummies: Values = _dummy(values)
    return dummies


def _dummy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _dummy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_dummy(item) for item in value if not str(item).endswith(",type:comment]")]
    if not (isinstance(value, str) and (kind := re.fullmatch(r"ENC\[.*,type:(\w+)\]", value))):
        return value
    token = digest.of_archive(value.encode())
    number = int(token[:3], 16) + 1
    return {"bool": True, "int": number, "float": number}.get(kind[1], f"sops{token[:20]}")


def _parse_quietly(content: bytes, name: str) -> Values:
    try:
        return parse_values(content)
    except FileError as error:  # its message could quote the content
        raise GitsyncError(f"{name} is not one YAML mapping (line {error.line}); fix it") from None
