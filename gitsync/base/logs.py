"""The log: one line for each decision, on stderr, as text or JSON. Errors that nobody foresaw are logged here too."""

import json
import logging
import sys
import traceback

from gitsync.base.errors import GitsyncError
from gitsync.base.text import printable, timestamp

_logger = logging.getLogger("gitsync")
_reported: set[tuple[type, str, int | None]] = set()  # only ever added to, so it needs no lock


def log(level: int, message: str, *, exc_info: Exception | bool = False, **fields: str | None) -> None:
    known = {name: str(value) for name, value in fields.items() if value is not None}
    _logger.log(level, "%s", message, exc_info=exc_info, extra={"fields": known})


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        what = " ".join(filter(None, (fields.pop("action", ""), fields.pop("result", ""))))
        where = "/".join(filter(None, (fields.pop("cluster", ""), fields.pop("release", ""))))
        subject = " ".join(filter(None, (what, where)))
        rest = "".join(f" {name}={_as_text(name, value)}" for name, value in fields.items())
        line = f"{timestamp(record.created)} {record.levelname:<7} {subject}{': ' if subject else ''}"
        line = printable(line + record.getMessage() + rest)
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


def _as_text(name: str, value: str) -> str:
    if name == "commit":
        return value[:12]
    return json.dumps(value, ensure_ascii=False) if name in ("author", "subject") else value


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": timestamp(record.created), "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry | getattr(record, "fields", {}))


class _Stderr(logging.Handler):
    """Looks sys.stderr up each time, since the progress display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()
        except (OSError, ValueError):
            self.handleError(record)


def configure(style: str) -> None:
    handler = _Stderr()
    handler.setFormatter(_Json() if style == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    _logger.setLevel(logging.INFO)


def describe(error: Exception, **fields: str) -> str:
    """Returns the message for an error. For one that gitsync did not foresee, it also logs the traceback.

    Each place in the code is logged only once.
    """
    if isinstance(error, GitsyncError | OSError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if (place := (type(error), frame.filename, frame.lineno)) not in _reported:
        _reported.add(place)
        log(logging.ERROR, "internal error", exc_info=error, **fields)
    return f"internal error ({type(error).__name__}); please report the logged traceback"
