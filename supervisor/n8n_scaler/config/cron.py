"""Cron expressions and time zones, read as cron reads them.

APScheduler's trigger finds the next matching wall time. It gets plain numbers and no zone, since
its weekdays, its day fields and its daylight saving all differ from cron's.
"""

import bisect
import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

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
_MONTH_LENGTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_LONGEST_TEXT = 500
_LARGEST_CLOCK_CHANGE = 3 * 3600


@dataclass(frozen=True)
class _Field:
    title: str
    first: int
    last: int
    names: str = ""

    def parse(self, text: str) -> set[int]:
        return {number for part in text.split(",") for number in self._range(part)}

    def _range(self, part: str) -> range:
        span, slash, step = part.partition("/")
        if slash and not (step.isdecimal() and 1 <= int(step) <= self.last - self.first + 1):
            raise ValueError(
                f"the step in {part!r} does not fit the {self.title} field; "
                f"use 1 to {self.last - self.first + 1}"
            )
        if span == "*":
            return range(self.first, self.last + 1, int(step or 1))
        start, dash, end = span.partition("-")
        low = self._number(start)
        high = self._number(end) if dash else self.last if slash else low
        if self is _WEEKDAY and high == 0 < low:
            high = 7  # sat-sun
        if low > high:
            raise ValueError(
                f"the {self.title} range {span!r} runs backwards; "
                f'write "{low}-{self.last},{self.first}-{high}"'
            )
        return range(low, high + 1, int(step or 1))

    def _number(self, word: str) -> int:
        names = self.names.split()
        for number, name in enumerate(names, self.first):
            if len(word) >= 3 and name.startswith(word):
                return number
        if word.isdecimal() and self.first <= int(word) <= self.last:
            return int(word)
        by_name = f" or {names[0][:3]} to {names[-1][:3]}" if names else ""
        raise ValueError(
            f"{word!r} does not fit the {self.title} field; "
            f"use {self.first} to {self.last}{by_name}"
        )


_WEEKDAY = _Field("weekday", 0, 7, "sunday monday tuesday wednesday thursday friday saturday")
_MONTH = _Field(
    "month",
    1,
    12,
    "january february march april may june july august september october november december",
)
_FIELDS = (_Field("minute", 0, 59), _Field("hour", 0, 23), _Field("day", 1, 31), _MONTH, _WEEKDAY)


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
        from zoneinfo import ZoneInfo

        from apscheduler.triggers.cron import CronTrigger  # type: ignore[import-untyped]

        fields = _split(text)
        minutes, hours, days, months, weekdays = map(_Field.parse, _FIELDS, fields)
        weekdays = {(weekday - 1) % 7 for weekday in weekdays}  # APScheduler's 0 is Monday
        day_exists = min(days) <= max(_MONTH_LENGTHS[month - 1] for month in months)
        if fields[2].startswith("*") or fields[4].startswith("*"):
            dates = [{"day": days, "day_of_week": weekdays}] if day_exists else []
        else:
            dates = [{"day_of_week": weekdays}] + ([{"day": days}] if day_exists else [])
        if not dates:
            raise ValueError(f"{text!r} never fires: those months have no day {min(days)}")
        rules = [date | {"minute": minutes, "hour": hours, "month": months} for date in dates]
        self._triggers = [
            CronTrigger(timezone=UTC, **{key: ",".join(map(str, rule[key])) for key in rule})
            for rule in rules
        ]
        self._zone = ZoneInfo(zone) if zone else None
        self._every_hour = len(hours) == 24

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


def time_zone(value: object) -> str:
    from zoneinfo import available_timezones

    zones = {zone.lower(): zone for zone in available_timezones()}
    if not zones:
        raise ValueError("this host has no time zone data; install its tzdata package")
    text = str(value)[:100].strip().lower().replace(" ", "_")
    if text in zones:
        return zones[text]
    guesses = [zone for zone in sorted(zones) if zone.endswith(f"/{text}")]
    guesses = guesses or difflib.get_close_matches(text, zones, n=1, cutoff=0.8)
    fix = f'did you mean "{zones[guesses[0]]}"?' if guesses else 'write it like "Europe/Berlin"'
    raise ValueError(f"{str(value)[:100]!r} is not a time zone; {fix}")
