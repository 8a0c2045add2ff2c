"""Values that are secret: decrypting them, and keeping them out of what people and logs see."""

import re
from collections.abc import Callable
from typing import Any

from gitsync import process
from gitsync.errors import FileError, GitsyncError
from gitsync.fleet import digest
from gitsync.fleet.schema import ValuesFrom
from gitsync.fleet.snapshot import Wanted
from gitsync.fleet.values import Clear, Encrypted, Values, merge, parse_values

# The parts of helm's errors that are known to hold no value.
_SAFE = re.compile(
    r"[-\w./]+/templates/[-\w./]+(?::\d+){0,2}"
    r"|context deadline exceeded|timed out waiting for the condition|did not finish in \w+|resource not ready"
    r"|(?:pre|post)-(?:install|upgrade|rollback|delete)|is forbidden|already exists|field is immutable"
    r"|invalid ownership metadata|no matches for kind \"\w+\"|nil pointer evaluating|YAML parse error"
    r"|execution error|denied the request|failed calling webhook|cannot unmarshal|illegal base64 data"
    r"|values don't meet the specifications of the schema|another operation \S+ is in progress"
    r"|\b(?:spec|metadata)(?:\.\w+|\[\d+\])+: (?:Invalid|Required|Unsupported|Duplicate) value"
)
# The API server quotes the whole patch of an object that it refuses, and helm names its kind before that.
_ABOUT_A_SECRET = re.compile(r"[kK]ind\W{0,6}Secret\b|Secret (\"\S+\" is invalid|in version)|stringData")


def helm_error(text: str, has_secrets: bool) -> str:
    """A chart can encode a secret anyhow, so searching for it is no use: only known-safe phrases are kept."""
    cure = "; to take the object over, set takeOwnership: true" * ("exists and cannot be imported" in text)
    if not has_secrets and not _ABOUT_A_SECRET.search(text):
        return text + cure
    phrases = "; ".join(dict.fromkeys(_SAFE.findall(text))) or "helm failed"
    return f"{phrases} (the rest is withheld, as it may quote a secret; see `helm history`, or run helm by hand){cure}"


def merged_values(
    wanted: Wanted, read: Callable[[ValuesFrom], bytes], decrypt: Callable[[Encrypted], Values]
) -> Values:
    layers = []
    for layer in wanted.layers:
        if isinstance(layer, Clear):
            layers.append(layer.values)
        elif isinstance(layer, Encrypted):
            layers.append(decrypt(layer))
        else:
            layers.append(_parse_quietly(read(layer), f"{layer.key} of {layer}"))
    return merge(layers)


def decrypt(file: Encrypted) -> Values:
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


def stand_ins(file: Encrypted) -> Values:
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
