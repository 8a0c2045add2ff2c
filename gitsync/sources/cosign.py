"""Has cosign check the signature of a chart in a registry, against the keys of `cosignKeys`."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.base.text import listing, one_line
from gitsync.model import digest

_TIMEOUT = 120
# The key is what is trusted. Asking the public transparency log would tell it of private charts, and need the internet.
_FLAGS = ("--insecure-ignore-tlog",)
# Where a chart has a signature in cosign 3's format, it does not look at those in the one before.
_FORMATS = ("--new-bundle-format=true", "--new-bundle-format=false")


def fingerprint(keys: Sequence[Path]) -> str:
    """A digest of the keys, so that a cached chart is checked again when they change."""
    try:
        return digest.of_bytes(b"".join(key.read_bytes() for key in keys))
    except OSError as error:
        raise GitsyncError(f"cannot read {error.filename}: {error.strerror}; check cosignKeys") from None


def verify(keys: Sequence[Path], chart: str, *, plain_http: bool, helm_logins: Path, folder: Path) -> None:
    """Raises unless one of the keys has signed `chart`, which is a repository and a digest. `folder` is for scratch."""
    program = process.find("cosign", "install cosign 3, as cosignKeys is set")
    env, said = os.environ | _logins(chart.partition("/")[0], helm_logins, folder), ""
    flags = (*_FLAGS, *(["--allow-http-registry"] if plain_http else []))
    for form in _FORMATS:
        for key in keys:
            command = [program, "verify", f"--key={key}", form, *flags, "--", chart]
            if not (done := process.run(command, timeout=_TIMEOUT, env=env)).returncode:
                return
            said = said or "".join(re.findall("^Error: (.*)", done.stderr.decode(errors="replace"), re.MULTILINE)[:1])
    cure = "sign it with `cosign sign --key`, or add its key to cosignKeys"
    raise GitsyncError(f"{chart} is not signed by {listing(key.name for key in keys)} ({one_line(said, 200)}); {cure}")


def _logins(host: str, helm_logins: Path, folder: Path) -> dict[str, str]:
    """The environment that gives cosign helm's registry logins. By itself it reads only Docker's."""
    with contextlib.suppress(OSError):
        if re.search(rf'"(https?://)?{re.escape(host)}[/"]|"credsStore"', helm_logins.read_text(errors="replace")):
            (folder / "config.json").symlink_to(helm_logins.absolute())
            return {"DOCKER_CONFIG": str(folder)}
    return {}
