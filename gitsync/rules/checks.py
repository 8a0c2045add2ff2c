"""A wave's `checks`: what Prometheus has to say of a cluster while a candidate soaks there.

Each ask covers the soak so far, so it does not matter whether a gitsync was running all the while. A soak counts only
from when every check has had data without a gap.
"""

import zlib
from collections.abc import Iterator

from gitsync.base.errors import GitsyncError
from gitsync.base.text import one_line
from gitsync.model import promql
from gitsync.model.ledger_entry import Soak
from gitsync.model.schema import Check, Cluster
from gitsync.rules import trials
from gitsync.rules.facts import Reading
from gitsync.rules.findings import Wake
from gitsync.rules.needs import AskPrometheus
from gitsync.rules.situation import Situation

_SOONEST, _LATEST = 1.0, 15.0  # seconds between asks
REASON_LENGTH = 300  # a thousand must fit in one ConfigMap


def asked(s: Situation, noted: Soak, fresh: float = 0) -> tuple[Soak, Wake]:
    """The note with the checks' verdict, and when to ask again. A breach stands until the checks are changed."""
    assert s.record
    wave = trials.own_wave(s)
    checks = wave.checks if wave else ()
    which = f"{zlib.crc32(repr(checks).encode()):x}"
    if noted.breach and noted.checks == which:
        return noted, Wake()
    if noted.breach:
        noted = noted.model_copy(update={"breach": None, "checks": None, "healthy_since": s.now})
    if not (wave and checks):
        return noted.model_copy(update={"unanswered": None}), Wake()
    pause, began = min(max(wave.soak / 10, _SOONEST), _LATEST), max(s.record.since, noted.healthy_since)
    again = Wake(at=s.now + pause, objects=True)
    try:
        address, queries = questions(s.cluster, checks)
    except GitsyncError as error:
        return noted.model_copy(update={"unanswered": one_line(str(error), REASON_LENGTH)}), Wake()
    if s.now < began:  # the time of being in sync is rounded up
        return noted, again
    readings = s.need(AskPrometheus(address, queries, began, fresh or s.now - pause / 2))
    answers = list(zip(checks, readings, strict=True))
    if breach := next((text for check, reading in answers for text in _breaches(check, reading)), None):
        return noted.model_copy(update={"breach": breach, "checks": which, "unanswered": None}), Wake()
    for check, reading in answers:
        if reading.since is None:
            why = f"has no answer: {reading.error}" if reading.error else "has no data"
            return noted.model_copy(
                update={"unanswered": one_line(f'the check "{check.name}" {why}', REASON_LENGTH)}
            ), again
    since = max(reading.since or 0 for reading in readings)
    return noted.model_copy(update={"unanswered": None} | ({"healthy_since": since} if since > began else {})), again


def questions(cluster: Cluster, checks: tuple[Check, ...]) -> tuple[str, tuple[str, ...]]:
    """Where to ask, and what. Raises if the cluster's file lacks something for that."""
    if not cluster.prometheus:
        raise GitsyncError("the checks cannot be asked, since the cluster's file names no prometheus")
    queries = []
    for check in checks:
        try:
            queries.append(promql.substituted(check.query, cluster))
        except GitsyncError as error:
            raise GitsyncError(f'the check "{check.name}" cannot be asked: {error}') from None
    return cluster.prometheus, tuple(queries)


def _breaches(check: Check, reading: Reading) -> Iterator[str]:
    if check.max is not None and reading.highest is not None and reading.highest > check.max:
        yield f'the check "{check.name}" has reached {reading.highest:g}, and its max is {check.max:g}'
    if check.min is not None and reading.lowest is not None and reading.lowest < check.min:
        yield f'the check "{check.name}" has fallen to {reading.lowest:g}, and its min is {check.min:g}'
