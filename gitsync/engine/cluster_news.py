"""What the rest of gitsync is told of one cluster, and the lines for the log when that changes. Pure."""

import logging
from dataclasses import dataclass, field

from gitsync.rules.cluster_state import Access, Trouble
from gitsync.rules.codes import Code

CONNECTING = Trouble(Code.CONNECTING, "connecting to the cluster")


@dataclass(frozen=True, slots=True)
class Announced:
    trouble: Trouble | None = CONNECTING
    access: Access = field(default_factory=Access)
    warning: str | None = None


def news_between(before: Announced, now: Announced) -> list[tuple[int, str, Code | None]]:
    """The level, message and code of each notice that this change calls for."""
    news: list[tuple[int, str, Code | None]] = []
    if now.trouble and now.trouble not in (before.trouble, CONNECTING):
        news.append((logging.ERROR, now.trouble.reason, now.trouble.code))
    elif not now.trouble and before.trouble not in (None, CONNECTING):
        news.append((logging.INFO, "the cluster is back", None))
    if now.access.other_holder and now.access.other_holder != before.access.other_holder:
        news.append((logging.INFO, f"standing by: the Lease is held by {now.access.other_holder}", None))
    elif now.access.writing_since and before.access.other_holder:
        news.append((logging.INFO, "took the Lease", None))
    if now.warning and not before.warning:
        news.append((logging.WARNING, now.warning, None))
    elif before.warning and not (now.warning or now.trouble):
        news.append((logging.INFO, "Helm's records are being watched again", None))
    return news
