"""Sends messages through Apprise. Each service has a queue and a thread, so one that is down delays no other."""

import logging
from pathlib import Path
from typing import Any

from gitsync.base.errors import GitsyncError
from gitsync.base.faults import describe
from gitsync.base.logs import log
from gitsync.base.mailbox import Mailbox
from gitsync.notify.messages import Message
from gitsync.rules.backoff import Schedule

_BACKLOG = 100  # messages; beyond that the oldest are dropped
_TRIES = 8
_RETRY = Schedule(2, 300)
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


class Chat:
    """Sends the messages in its mailbox to one service. Once that is closed, each gets only one more try."""

    def __init__(self, service: Any) -> None:
        self._service = service
        self.mailbox = Mailbox[Message]("chat", self._try_for_a_while, _BACKLOG)

    def _try_for_a_while(self, message: Message) -> None:
        name = self._service.service_name
        for failures in range(_TRIES):
            if self._was_taken(message):
                return
            if not failures:
                log(logging.WARNING, f"a notification to {name} is not delivered, and is tried again; check notifyFile")
            if failures + 1 == _TRIES or self.mailbox.closes_within(_RETRY.delay(failures)):
                break
        log(logging.ERROR, f"a notification to {name} is given up: {message.title}")

    def _was_taken(self, message: Message) -> bool:
        import apprise

        try:
            only = apprise.Apprise([self._service])
            kind, text = apprise.NotifyType(message.level), apprise.NotifyFormat.TEXT
            return bool(only.notify(message.body, message.title, kind, body_format=text))
        except Exception as error:
            describe(error)
            return False
