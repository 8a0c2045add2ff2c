"""Small conversions between values and the words that people read."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_MOST_DAYS = 3650
_GAP = " ... "
_AMOUNT = r"(\d{1,9}(?:\.\d+)?)(ms|[dhms])"
# Control characters, and the marks that reorder or break a line without being seen.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A password may have a slash that nobody has escaped. What follows a host's colon is a port.
_URL_USER = re.compile(r"(\bhttps?://)[^/\s]*@|(\b[a-z+]+://)[^/\s:\[]*:(?:[^/\s]*|(?!\d*/)[^@\s]{1,256})@")
_URL_QUERY = re.compile(r"(\b[a-z+]+://[^\s?'\"]*)\?[^\s'\"]*")


def parse_duration(text: str) -> float:
    if text != "0" and not re.fullmatch(f"(?:{_AMOUNT})+", text):
        raise ValueError(f'"{text}" is not a duration; write one with a unit, such as 30s, 5m or 1h30m')
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text))
    if seconds > _MOST_DAYS * _UNITS["d"]:
        raise ValueError(f'"{text}" is too long; write at most {_MOST_DAYS}d')
    return seconds


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if n) or "0s"


@lru_cache(maxsize=1024)  # thousands of rows have the same few
def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def listing(items: Iterable[object], most: int = 5) -> str:
    names = [str(item) for item in items]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def as_a_name(text: str, most: int = 53) -> str:
    """A DNS label that is as like the text as can be."""
    return re.sub("[^a-z0-9]+", "-", text.lower())[:most].strip("-") or "unnamed"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """One line that cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def without_credentials(text: str) -> str:
    """Drops the password, token and query from every URL in the text."""
    return _URL_QUERY.sub(r"\1", _URL_USER.sub(lambda match: match[1] or match[2], text))


def one_line(text: str, most: int = 700) -> str:
    return shortened(" ".join(without_credentials(text).split()), most)


def shortened(text: str, most: int) -> str:
    """Cuts out the middle. A message leads with its subject, and Kubernetes puts the reason last."""
    half = (most - len(_GAP)) // 2
    return text if len(text) <= most else f"{text[:half]}{_GAP}{text[-half:]}"
