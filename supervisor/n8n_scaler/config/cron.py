"""Cron expressions and time zones, read as cron reads them.

APScheduler parses the fields and finds the next matching wall time. What is here makes up for
where it differs from cron:

- It numbers weekdays from Monday, and has no 7.
- It wants both the day and the weekday to match, where cron takes either.
- It ignores a step after a name (jan-dec/3), and refuses one as long as its range (*/24).
- It has no @daily, and does not say when an expression can never fire.
- It treats skipped and repeated hours in its own way, so it is given no zone.
"""

import bisect
import difflib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
lazy from zoneinfo import ZoneInfo, available_timezones

lazy from apscheduler.triggers.cron import CronTrigger  # type: ignore[import-untyped]

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_EXAMPLE = 'write minute, hour, day, month and weekday, like "0 8 * * mon-fri"'
_LONGEST_TEXT = 500
_LARGEST_CLOCK_CHANGE = 3 * 3600
# APScheduler searches up to the year 9999, and every date has met every weekday within 40 years.
_LAST_DECADES = datetime(9950, 1, 1, tzinfo=UTC)
_PART = re.compile(r"(?:\*|(\d+)(?:-(\d+))?)(?:/(\d+))?", re.ASCII)


def _trigger(**fields: str) -> Any:
    return CronTrigger(timezone=UTC, **fields)


@dataclass(frozen=True)
class _Field:
    name: str
    first: int
    last: int
    words: str = ""

    def translate(self, text: str) -> str:
        """The field as APScheduler must be given it."""
        try:
            parts = re.sub("[a-z]{3,}", self._number, text).split(",")
            translated = ",".join(map(self._translate_part, parts))
            _trigger(**{"day_of_week" if self is _WEEKDAY else self.name: translated})
        except ValueError:
            words = self.words.split()
            by_name = f" or {words[0][:3]} to {words[-1][:3]}" if words else ""
            raise ValueError(
                f"{text!r} does not fit the {self.name} field; use {self.first} to {self.last}"
                f"{by_name}, ranges from low to high, and steps of 1 to "
                f"{self.last - self.first + 1}"
            ) from None
        return translated

    def _number(self, word: re.Match[str]) -> str:
        words = enumerate(self.words.split(), self.first)
        return next((str(number) for number, full in words if full.startswith(word[0])), word[0])

    def _translate_part(self, part: str) -> str:
        if not (match := _PART.fullmatch(part)):
            raise ValueError(part)
        start, end, step = match.groups()
        low = int(start or self.first)
        high = int(end or (start if start and not step else self.last))
        if self is _WEEKDAY and high == 0 < low:
            high = 7  # sat-sun
        if not (low <= high <= self.last and int(step or 1) <= self.last - self.first + 1):
            raise ValueError(part)
        values = range(low, high + 1, int(step or 1))
        if self is _WEEKDAY:
            return ",".join(str((weekday - 1) % 7) for weekday in values)
        return part if len(values) > 1 else str(low)


_WEEKDAY = _Field("weekday", 0, 7, "sunday monday tuesday wednesday thursday friday saturday")
_MONTHS = "january february march april may june july august september october november december"
_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day", 1, 31),
    _Field("month", 1, 12, _MONTHS),
    _WEEKDAY,
)


def _split(text: str) -> list[str]:
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"is over the limit of {_LONGEST_TEXT} characters; {_EXAMPLE}")
    plain = text.strip().lower()
    fields = _SHORTHANDS.get(plain, plain).split()
    if len(fields) == len(_FIELDS):
        return fields
    if plain.startswith("@"):
        raise ValueError(f"{text!r} is not one of {', '.join(_SHORTHANDS)}")
    if len(fields) == 6:
        raise ValueError(f"{text!r} has six fields; leave out the seconds and {_EXAMPLE}")
    raise ValueError(f"{text!r} is not a cron expression; {_EXAMPLE}")


class Cron:
    """The Unix times at which an expression fires, in the given zone or else the host's."""

    def __init__(self, text: str, zone: str | None = None) -> None:
        fields = _split(text)
        minute, hour, day, month, weekday = map(_Field.translate, _FIELDS, fields, strict=True)
        dates = [{"day": day}, {"day_of_week": weekday}]
        if fields[2].startswith("*") or fields[4].startswith("*"):
            dates = [dates[0] | dates[1]]
        triggers = (_trigger(minute=minute, hour=hour, month=month, **date) for date in dates)
        self._triggers = [each for each in triggers if each.get_next_fire_time(None, _LAST_DECADES)]
        if not self._triggers:
            raise ValueError(f"{text!r} never fires: those months have no such day")
        self._zone = ZoneInfo(zone) if zone else None
        hourly, hours = _trigger(hour=hour), (_LAST_DECADES.replace(hour=h) for h in range(24))
        self._every_hour = all(hourly.get_next_fire_time(None, each) == each for each in hours)

    def next_after(self, moment: float) -> float:
        # Around a clock change, a wall time that has passed may be still to come.
        shifts = (-_LARGEST_CLOCK_CHANGE, _LARGEST_CLOCK_CHANGE)
        offset = min(self._offset(moment + shift) for shift in shifts)
        found: list[float] = []
        for wall in self._wall_times(int(moment) + offset):
            firings = self._firings(wall)
            found += [firing for firing in firings if firing > moment]
            if firings and firings[0] > moment:
                break
        return min(found)

    def last_until(self, moment: float) -> float | None:
        """The latest firing up to and including `moment`; None if there was none since 1970."""
        now, back = int(moment), 60
        while self.next_after(now - back) > now:
            if back > now:
                return None
            back *= 4
        seconds = range(now - back, now + 1)
        return seconds[bisect.bisect_right(seconds, moment, key=self.next_after)]

    def _wall_times(self, start: float) -> Iterator[datetime]:
        while True:
            since = datetime.fromtimestamp(start, UTC)
            wall = min(trigger.get_next_fire_time(None, since) for trigger in self._triggers)
            yield wall.replace(tzinfo=self._zone)
            start = wall.timestamp() + 1

    def _firings(self, wall: datetime) -> list[float]:
        """An hourly rule follows the clock. Any other fires once, even if skipped or repeated."""
        first, second = wall.timestamp(), wall.replace(fold=1).timestamp()
        if first <= second:
            return [first, second] if self._every_hour else [first]
        if self._every_hour:
            return []
        around = range(int(second), int(first) + 1)
        return [around[bisect.bisect_left(around, self._offset(first), key=self._offset)]]

    def _offset(self, moment: float) -> float:
        wall = datetime.fromtimestamp(int(moment), self._zone)
        return wall.replace(tzinfo=UTC).timestamp() - int(moment)


def expression(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be a text in quotes; {_EXAMPLE}")
    Cron(value)
    return " ".join(value.split())


@functools.cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def time_zone(value: object) -> str:
    zones = _zones()
    if not zones:
        raise ValueError("this host has no time zone data; install its tzdata package")
    text = str(value)[:100].strip().lower().replace(" ", "_")
    if text in zones:
        return zones[text]
    guesses = [zone for zone in sorted(zones) if zone.endswith(f"/{text}")]
    guesses = guesses or difflib.get_close_matches(text, zones, n=1, cutoff=0.8)
    fix = f'did you mean "{zones[guesses[0]]}"?' if guesses else 'write it like "Europe/Berlin"'
    raise ValueError(f"{str(value)[:100]!r} is not a time zone; {fix}")
