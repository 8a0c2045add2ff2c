"""Takes the place of helm-secrets while helmfile is evaluated, so that nothing is ever decrypted.

Run as a program, it prints a SOPS file with a dummy for each secret. Two runs with another `ROUND` give other dummies.
"""

import os
import sys
from pathlib import Path
from typing import Any

from gitsync.base import yamltext
from gitsync.model.values import EncryptedValues, parse_values
from gitsync.sources import sops

ROUND = "GITSYNC_STAND_IN_ROUND"


def _other(dummy: Any, stored: Any) -> Any:
    if isinstance(dummy, dict):
        return {key: _other(value, stored.get(key)) for key, value in dummy.items()}
    if isinstance(dummy, list):
        return [*dummy, "other"]
    if dummy == stored:  # it is not encrypted
        return dummy
    return not dummy if isinstance(dummy, bool) else dummy + 1 if isinstance(dummy, int) else f"other{dummy}"


def main(path: str) -> None:
    file = EncryptedValues(path, Path(path).read_bytes())
    dummies = sops.stand_ins(file)
    sys.stdout.write(
        yamltext.dump(_other(dummies, parse_values(file.ciphertext)) if os.environ[ROUND] == "2" else dummies)
    )


if __name__ == "__main__":
    main(sys.argv[-1])
