"""A burst that recurs, at an interval or after a trigger, and when it is due next."""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
lazy from zoneinfo import ZoneInfo

from n8n_scaler.domain import formatting
from n8n_scaler.policy.forecast.bursts import Burst

# A trigger's firings, each at the start of its minute, in order.
Timetable = tuple[float, ...]
# By its name; None is the host's own.
Zone = str | None

# The occurrences that time and size are judged by.
REMEMBERED = 6
# Seconds by which even a punctual burst may be early, and by which any may be late.
LEAST_MARGIN, GRACE = 2.0, 8.0
# n8n picks a second of the minute, and the workflow may fetch its items before it sends them.
LONGEST_LAG = 120.0
# A shorter interval looks the same after the clocks have changed by an hour.
FEELS_CLOCK_CHANGES = 2 * 3600.0


def tolerance(period: float) -> float:
    """How far from its time a burst may come and still be the same one."""
    return min(0.12 * period, 120.0)


def clock_change(zone: Zone, before: float, after: float) -> float:
    """By how many seconds the same time of day comes later than it did."""
    rules = ZoneInfo(zone) if zone else None
    first, second = (
        datetime.fromtimestamp(at, rules).replace(tzinfo=UTC) for at in (before, after)
    )
    return round(after - before - (second - first).total_seconds())


def last_firings(timetable: Timetable, at: float) -> Timetable:
    """The two before a burst at that time, if the later one can have caused it."""
    index = bisect.bisect(timetable, at + 1)
    fits = index >= 2 and at - timetable[index - 1] <= LONGEST_LAG
    return timetable[index - 2 : index] if fits else ()


@dataclass(slots=True, eq=False)
class Pattern:
    seen: list[Burst]
    period: float
    # The key of the timetable that it follows in place of its period.
    trigger: str | None = None
    # Seconds from that trigger's firing to each burst.
    lags: list[float] = field(default_factory=list)
    # Until it has had this many more hits, a miss ends it.
    hits_owed: int = 0
    # When it is due. After a clock change that is two times, until one has proved right.
    due: tuple[float, ...] = ()
    # Seconds by which it may be early or late.
    margin: float = LEAST_MARGIN
    # Those that it was found by, to be used again if it is given up.
    first: list[Burst] = field(default_factory=list)

    @property
    def jobs(self) -> int:
        """The second largest, so that one freak does not set the size."""
        return sorted(burst.jobs for burst in self.seen)[-2]

    @property
    def patience(self) -> float:
        """For how long past its time workers wait for it."""
        return 1.5 * self.margin + GRACE

    @property
    def reach(self) -> float:
        """How far from its time a burst still counts as this one."""
        return max(self.patience, tolerance(self.period))

    @property
    def half_round(self) -> float:
        """This long after it was due, the next time is the next round's."""
        return LONGEST_LAG if self.trigger else self.period / 2

    @property
    def recurs(self) -> str:
        if self.trigger:
            return "with a Schedule Trigger"
        return f"every {formatting.span(self.period)}"

    def record(self, burst: Burst, due: float) -> None:
        if self.trigger:
            lag = statistics.fmean(self.lags) + burst.start - due
            self.lags = [*self.lags, lag][-REMEMBERED:]
        shift = due - self.due[0]
        earlier = [replace(each, start=each.start + shift) for each in self.seen]
        self.seen = [*earlier, burst][-REMEMBERED:]

    def plan_by_interval(self, after: float, zones: Sequence[Zone]) -> None:
        last = self.seen[-1].start
        times = [burst.start - last for burst in self.seen]
        rounds = [round(at / self.period) for at in times]
        period, offset = statistics.linear_regression(rounds, times)
        self._set_margin([at - period * n - offset for n, at in zip(rounds, times, strict=True)])
        # People choose whole minutes, so take those if the times allow it.
        whole = 60 * round(period / 60)
        self.period = whole if abs(whole - period) * -rounds[0] <= self.margin else period
        origin = last + statistics.fmean(times) - self.period * statistics.fmean(rounds)
        due = origin + self.period * (math.floor((after - origin) / self.period) + 1)
        felt = zones if self.period >= FEELS_CLOCK_CHANGES else ()
        changes = {clock_change(zone, last, due) for zone in felt} - {0}
        self.due = (due, *(due + change for change in sorted(changes)))

    def plan_by_timetable(self, after: float, timetable: Timetable) -> None:
        lag = statistics.fmean(self.lags)
        self._set_margin([each - lag for each in self.lags])
        index = bisect.bisect(timetable, after - lag)
        self.due = tuple(firing + lag for firing in timetable[index : index + 1])

    def _set_margin(self, errors: Sequence[float]) -> None:
        # A line through few points fits them much better than it will fit the next.
        worst = max(map(abs, errors)) * 2 * REMEMBERED / len(errors)
        self.margin = LEAST_MARGIN + min(worst, tolerance(self.period))
