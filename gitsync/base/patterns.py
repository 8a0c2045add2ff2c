"""Users' regular expressions, in RE2: that is Kustomize's dialect, and no pattern takes it longer than linear time."""

from functools import lru_cache
from typing import Any

import re2

_QUIET = re2.Options()
_QUIET.log_errors = False


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    """Raises `ValueError` with the cause."""
    try:
        return re2.compile(pattern, _QUIET)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None


def matches(pattern: str, text: str) -> bool:
    """Whether it matches the whole text."""
    return bool(compiled(pattern).fullmatch(text))
