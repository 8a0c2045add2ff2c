"""Finds what a helmfile's templates take from outside the repository, before they are evaluated."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gitsync.base.errors import Problem, Problems
from gitsync.importers.drafts import Conversion, Place

_ACTION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_CALL = re.compile(
    r"""(?<![.\w"])(?:(fetchSecretValue|expandSecretRefs)\b|(?:requiredEnv|env)\s+["`](\w+)|(?:exec|envExec)\s)"""
)
_NAME_OF_A_SECRET = re.compile("TOKEN|SECRET|PASS|KEY|CREDENTIAL", re.IGNORECASE)


def secret_variables(file: Path, conversion: Conversion) -> set[str]:
    """The environment variables that are to get stand-ins. Warns of all others, and raises at a call for a secret.

    helmfile has no switch to stop it fetching secrets, so it must not see such a call.
    """
    secrets = set()
    for place, fetches, variable in _calls(file):
        if fetches:
            message = f"{fetches} would put a secret into the new fleet; write the plain ref+ URL there"
            raise Problems(Problem(place.file, place.line, message))
        if variable and _NAME_OF_A_SECRET.search(variable):
            secrets.add(variable)
            continue
        what = f"${variable}" if variable else "the output of a command"
        state = " (it is not set)" if variable and variable not in os.environ else ""
        conversion.warn(place, f"{what} is written as it is here and now{state}; check it, and that it is no secret")
    return secrets


def _calls(file: Path) -> Iterator[tuple[Place, str | None, str | None]]:
    root = next((folder for folder in (file, *file.parents) if (folder / ".git").exists()), file.parent)
    for template in sorted(filter(Path.is_file, root.rglob("*.gotmpl"))):
        text = template.read_text(errors="replace")
        for found in (call for action in _ACTION.finditer(text) for call in _CALL.finditer(text, *action.span())):
            line = text.count("\n", 0, found.start()) + 1
            yield Place(os.path.relpath(template), line, "Template", template.name), found[1], found[2]
