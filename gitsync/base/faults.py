"""Turns whatever one source, cluster or release throws into its own error, so that the rest goes on."""

import logging
import traceback

from gitsync.base.errors import GitsyncError
from gitsync.base.logs import log

_reported: set[tuple[type, str, int | None]] = set()  # only ever added to, so it needs no lock


def describe(error: Exception, **fields: str) -> str:
    """Returns the message for an error. For one that gitsync did not foresee, it also logs the traceback.

    Call it inside the `except` block. Each place in the code is logged only once.
    """
    if isinstance(error, GitsyncError | OSError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if (place := (type(error), frame.filename, frame.lineno)) not in _reported:
        _reported.add(place)
        log(logging.ERROR, "internal error", exc_info=True, **fields)
    return f"internal error ({type(error).__name__}); please report the logged traceback"
