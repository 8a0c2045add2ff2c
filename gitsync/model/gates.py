"""The platform's gates in fleet.yaml, and when their windows are closed."""

from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from gitsync.model.fields import DnsLabel, Duration, Model, SelectorField, matching
from gitsync.model.selectors import Selector

_LONGEST_CLOSURE = 366 * 86400.0
_MOST_OVERLAPS = 1000  # of closures that run into each other, before the search for their end is put off


def _cron(text: str) -> str:
    example = 'write minute, hour, day, month and weekday, such as "0 16 * * FRI"'
    if len(text.split()) != 5:
        raise ValueError(f'"{text}" has not five fields; {example}')
    try:
        CronSim(text, datetime.fromtimestamp(0, UTC))
    except CronSimError as error:
        raise ValueError(f'"{text}" is no cron expression ({error}); {example}') from None
    return text


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'"{name}" is no time zone; write one such as Europe/Berlin') from None
    return name


def _moment(value: Any) -> datetime:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        moment = None
    if not (moment and moment.tzinfo):
        raise ValueError(f'"{value}" is no time with a zone; write one such as 2026-12-20T00:00:00Z')
    return moment


Moment = Annotated[datetime, BeforeValidator(_moment), WithJsonSchema({"type": "string", "format": "date-time"})]


class Window(Model):
    """Closed again and again, with cron and for; or once, with from and until."""

    cron: Annotated[str, AfterValidator(_cron)] | None = Field(None, description="When it closes.")
    lasts: Duration | None = Field(None, alias="for", gt=0, le=_LONGEST_CLOSURE, description="In elapsed time.")
    time_zone: Annotated[str, AfterValidator(_time_zone)] = Field("UTC", description="Of cron.")
    start: Moment | None = Field(None, alias="from")
    until: Moment | None = None

    @model_validator(mode="after")
    def _is_of_one_form(self) -> "Window":
        if self.model_fields_set not in ({"cron", "lasts"}, {"cron", "lasts", "time_zone"}, {"start", "until"}):
            raise ValueError("write either {cron, for, timeZone} or {from, until}")
        if self.start and self.until and self.start >= self.until:
            raise ValueError("until is not after from; swap or mend them")
        return self

    def closed_until(self, now: float) -> float | None:
        """None if it is open."""
        if self.start and self.until:
            return self.until.timestamp() if self.start.timestamp() <= now < self.until.timestamp() else None
        assert self.cron and self.lasts
        return _closed_until(self.cron, self.lasts, self.time_zone, int(now))

    def next_closing(self, now: float) -> float | None:
        """None if it will never close again."""
        if self.start:
            return self.start.timestamp() if now < self.start.timestamp() else None
        assert self.cron
        starts = CronSim(self.cron, datetime.fromtimestamp(now, ZoneInfo(self.time_zone)))
        return next((start.timestamp() for start in starts if start.timestamp() > now), None)


@lru_cache(maxsize=256)
def _closed_until(cron: str, lasts: float, time_zone: str, now: int) -> float | None:
    """The end of the last closure that has begun, unless that is over."""
    just_after = (datetime.fromtimestamp(now, UTC) + timedelta(seconds=1)).astimezone(ZoneInfo(time_zone))
    # In the hour that repeats at the end of daylight saving time, the local time does not say what is past.
    later = just_after.replace(fold=0) + timedelta(hours=just_after.fold)
    starts = (start.timestamp() for start in CronSim(cron, later, reverse=True))
    began = next((start for start in starts if start <= now), None)
    return began + lasts if began is not None and now < began + lasts else None


class Gate(Model):
    name: DnsLabel
    clusters: SelectorField = Field(Selector(), description="Default: all.")
    releases: Annotated[str, matching(r"[^/\s]+/[^/\s]+|\*", "a glob over namespace/name, such as shop/*")] = Field(
        "*", description="A glob over namespace/name. Default: all."
    )
    approve: bool = Field(False, description="A change starts there only on `gitsync promote`.")
    closed: Window | None = Field(None, description="When installs, upgrades and uninstalls wait.")

    @model_validator(mode="after")
    def _says_something(self) -> "Gate":
        if not self.model_fields_set & {"approve", "closed"}:
            raise ValueError("add approve: true, or closed")
        return self

    def names(self, release: tuple[str, str]) -> bool:
        return fnmatchcase("/".join(release), self.releases)

    def covers(self, labels: dict[str, str], release: tuple[str, str]) -> bool:
        return self.names(release) and self.clusters.matches(labels)


def opening(windows: list[Window], now: float) -> tuple[float, bool]:
    """When all of these are open again. With False there is no end in sight, and that is only a time to ask again."""
    for _ in range(_MOST_OVERLAPS):
        if not (ends := [end for window in windows if (end := window.closed_until(now))]):
            return now, True
        now = max(ends)
    return now, False
