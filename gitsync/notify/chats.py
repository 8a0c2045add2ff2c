"""Reads an Apprise configuration, and sends messages to its services."""

import logging
from pathlib import Path
from typing import Any

from gitsync.base.errors import GitsyncError
from gitsync.base.faults import describe
from gitsync.notify.messages import Message

_MOST_BYTES = 2**16


def read_configuration(file: Path) -> str:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise GitsyncError(f"{file} is larger than {_MOST_BYTES >> 10} KiB; name an Apprise configuration")
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise GitsyncError(f"cannot read {file}: {why}; check notifyFile") from None


def services_in(text: str, file: str) -> list[Any]:
    """The services of an Apprise configuration. No error quotes it, since its URLs hold tokens."""
    import apprise  # only a daemon that notifies pays for this import

    logging.getLogger("apprise").propagate = False  # its messages quote them
    with apprise.LogCapture(level=logging.WARNING) as complaints:  # type: ignore[no-untyped-call]
        services = apprise.ConfigBase.config_parse(text)[0]
        has_faults = bool(complaints.getvalue())
    if has_faults or not services:
        what = "has an entry that Apprise cannot use" if has_faults else "names no service"
        raise GitsyncError(f"{file} {what}; write one URL a line, and check it with `apprise --dry-run --config`")
    return list(services)


def deliver(service: Any, message: Message) -> bool:
    """Whether the service has taken the message."""
    import apprise

    try:
        kind, text = apprise.NotifyType(message.level), apprise.NotifyFormat.TEXT
        return bool(apprise.Apprise([service]).notify(message.body, message.title, kind, body_format=text))
    except Exception as error:
        describe(error)
        return False
