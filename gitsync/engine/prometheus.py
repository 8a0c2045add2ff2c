"""Asks Prometheus for a rollout's checks. Safe across threads."""

import json
import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import urllib3

from gitsync import __version__
from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError
from gitsync.base.text import one_line
from gitsync.kube.transport import pool_manager
from gitsync.rules.facts import Reading
from gitsync.rules.needs import AskPrometheus

_TIMEOUT = 10.0
_AFTER_A_TIMEOUT = 60.0  # seconds for which a query is not sent again, or it would keep the workers waiting
_MOST_POINTS = 120  # of one series in one answer
_MOST_BYTES = 4 * 2**20
_MOST_KEPT = 10_000  # answers


class Prometheus:
    """`tokens` has a file for each address that gets a token."""

    def __init__(self, tokens: Mapping[str, Path], clock: Clock) -> None:
        self._tokens = tokens
        self._clock = clock
        self._pool = lru_cache(maxsize=64)(lambda address: pool_manager(address, None, {}))
        # Each entry is replaced in one write, so these need no lock.
        self._answers: dict[tuple[str, str, float], tuple[float, Reading]] = {}  # with when each was asked
        self._too_slow: dict[object, tuple[float, str]] = {}  # by address, or address and query: until when, and how

    def answer(self, need: AskPrometheus) -> tuple[Reading, ...]:
        if len(self._answers) + len(self._too_slow) > _MOST_KEPT:
            self._answers, self._too_slow = {}, {}
        return tuple(self._reading(need, query) for query in need.queries)

    def _reading(self, need: AskPrometheus, query: str) -> Reading:
        now, address = self._clock.time(), need.address
        asked_at, reading = self._answers.get((address, query, need.since), (-math.inf, Reading()))
        if asked_at >= need.fresh:
            return reading
        until, error = max(self._too_slow.get(which, (0, "")) for which in (address, (address, query)))
        if now < until:
            return Reading(error=error)
        try:
            reading = self._read(address, query, need.since, now)
        except GitsyncError as failure:
            reading = Reading(error=str(failure))
        self._answers[address, query, need.since] = now, reading
        return reading

    def _read(self, address: str, query: str, since: float, now: float) -> Reading:
        """Runs a range query whose last point is now. It counts in milliseconds, as Prometheus does."""
        end, span = int(now * 1000), max(int((now - since) * 1000), 0)
        step = max(span // _MOST_POINTS, 1000)
        times = range(end - span // step * step, end + 1, step)
        form = {"query": query, "start": times[0] / 1000, "end": end / 1000, "step": f"{step}ms", "timeout": _TIMEOUT}
        answer = self._request(address, {name: str(value) for name, value in form.items()})
        try:
            series = answer["data"]["result"]
            points = [(round(at * 1000), float(value)) for one in series for at, value in one.get("values", ())]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise GitsyncError(
                f"{address} does not answer as Prometheus does; check the cluster's prometheus"
            ) from None
        points = [(at, value) for at, value in points if not math.isnan(value)]
        values, gaps = [value for _, value in points], set(times) - {at for at, _ in points}
        whole_since = None if end in gaps else (max(gaps) + step) / 1000 if gaps else since
        return Reading(min(values, default=None), max(values, default=None), whole_since)

    def _request(self, address: str, form: dict[str, str]) -> Any:
        """Follows no redirect, which would take the token elsewhere."""
        token = self._token(address)
        headers = {"User-Agent": f"gitsync/{__version__}"} | ({"Authorization": f"Bearer {token}"} if token else {})
        how: dict[str, Any] = {"timeout": _TIMEOUT, "retries": False, "preload_content": False}
        try:
            url = f"{address}/api/v1/query_range"
            with self._pool(address).request("GET", url, fields=form, headers=headers, **how) as answer:
                status, body = answer.status, answer.read(_MOST_BYTES + 1)
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            message = f"cannot reach {address} ({type(error).__name__})"
            if type(error) in (urllib3.exceptions.ReadTimeoutError, urllib3.exceptions.ConnectTimeoutError):
                which = (address, form["query"]) if isinstance(error, urllib3.exceptions.ReadTimeoutError) else address
                self._too_slow[which] = self._clock.time() + _AFTER_A_TIMEOUT, message
            raise GitsyncError(message) from None
        if len(body) > _MOST_BYTES:
            raise GitsyncError(f"the answer is over {_MOST_BYTES >> 20} MiB; sum the query's series up")
        return _decoded(address, status, body, token)

    def _token(self, address: str) -> str | None:
        """Read each time, so that it can be rotated."""
        if address not in self._tokens:
            return None
        try:
            return self._tokens[address].read_text(encoding="utf-8-sig").strip()
        except (OSError, ValueError):
            raise GitsyncError(
                f"its token in prometheusTokens cannot be read; put it in {self._tokens[address]}"
            ) from None


def _decoded(address: str, status: int, body: bytes, token: str | None) -> Any:
    """Of a refusal, only Prometheus's own words are quoted. Another server's could hold anything."""
    if status in (401, 403):
        cure = "check its token" if token else "give it a token in the setting prometheusTokens"
        raise GitsyncError(f"{address} answered {status}; {cure}")
    try:
        said = json.loads(body)
    except ValueError:
        said = None
    if status != 200 or not isinstance(said, dict):
        error = said.get("error") if isinstance(said, dict) and said.get("errorType") == "bad_data" else None
        raise GitsyncError(f"{address} answered {status}" + (f": {one_line(str(error), 200)}" if error else ""))
    return said
