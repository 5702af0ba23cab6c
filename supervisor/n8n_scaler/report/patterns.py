"""Finds the times at which load keeps needing more workers, in the host's time zone."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from n8n_scaler.history.sample import MINUTE, Sample

# A minute belongs to a window if it was busy on this share of the days or hours seen.
REGULAR = 0.7
FEWEST_DAYS = 3
FEWEST_HOURS = 24
# A weekday takes part if it has this share of the busiest weekday's busy time.
ACTIVE_WEEKDAY = 0.25
SLOT_MINUTES = 5
# A shorter lull does not split a daily window.
LONGEST_LULL_SLOTS = 4
MOST_WINDOWS = 6
# The windows must hold this share of the need beyond the quiet level.
COVERAGE = 0.8
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


@dataclass(frozen=True)
class Recurrence:
    cron: str
    minutes: int
    workers: int


class _Minute(NamedTuple):
    start: int
    wall: time.struct_time
    # Workers needed beyond the quiet level.
    excess: int


class _Stretch(NamedTuple):
    first_slot: int
    slots: int
    excess: int


def recurrences(samples: Sequence[Sample], quiet: int) -> list[Recurrence]:
    """Empty unless a few windows explain most of the need for more than `quiet` workers."""
    minutes = [
        _Minute(sample.start, time.localtime(sample.start), max(0, sample.needed_workers - quiet))
        for sample in samples
    ]
    total = sum(minute.excess for minute in minutes)
    found: list[Recurrence] = []
    for find in (_hourly, _daily):
        windows, minutes = find(minutes, quiet)
        found += windows
        if sum(minute.excess for minute in minutes) <= (1 - COVERAGE) * total:
            return found if len(found) <= MOST_WINDOWS else []
    return []


def _hourly(minutes: list[_Minute], quiet: int) -> tuple[list[Recurrence], list[_Minute]]:
    """The windows, and the minutes that they leave."""

    def slot(minute: _Minute) -> int:
        return minute.wall.tm_min

    stretches = list(_stretches(minutes, slot, 60, FEWEST_HOURS, lull=1))
    # Busy through most of most hours is a long day, not an hourly batch.
    if sum(stretch.slots for stretch in stretches) > 45:
        return [], minutes
    starts = _alike(stretches, lambda first: (0, first))
    windows = [
        Recurrence(f"{_listed(firsts)} * * * *", slots, quiet + excess)
        for (_, slots), (firsts, excess) in starts.items()
    ]
    inside = _inside(stretches, 60)
    return windows, [minute for minute in minutes if slot(minute) not in inside]


def _daily(minutes: list[_Minute], quiet: int) -> tuple[list[Recurrence], list[_Minute]]:
    def slot(minute: _Minute) -> int:
        return (minute.wall.tm_hour * 60 + minute.wall.tm_min) // SLOT_MINUTES

    cycle = 24 * 60 // SLOT_MINUTES
    weekdays = _active_weekdays(minutes)
    on_those_days = [minute for minute in minutes if minute.wall.tm_wday in weekdays]
    stretches = list(_stretches(on_those_days, slot, cycle, FEWEST_DAYS, LONGEST_LULL_SLOTS))
    days = {range(7): "*", range(5): "mon-fri"}
    field = next((text for some, text in days.items() if weekdays == set(some)), None)
    field = field or ",".join(_WEEKDAYS[day] for day in sorted(weekdays))
    starts = _alike(stretches, lambda first: divmod(first * SLOT_MINUTES, 60)[::-1])
    windows = [
        Recurrence(f"{minute} {_listed(hours)} * * {field}", slots * SLOT_MINUTES, quiet + excess)
        for (minute, slots), (hours, excess) in starts.items()
    ]
    inside = _inside(stretches, cycle)
    return windows, [m for m in minutes if m.wall.tm_wday not in weekdays or slot(m) not in inside]


def _active_weekdays(minutes: list[_Minute]) -> set[int]:
    """A weekday that was hardly seen is taken to be like the others."""
    busy: list[list[bool]] = [[] for _ in _WEEKDAYS]
    for minute in minutes:
        busy[minute.wall.tm_wday].append(minute.excess > 0)
    shares = {day: statistics.fmean(seen) for day, seen in enumerate(busy) if len(seen) >= 12 * 60}
    enough = ACTIVE_WEEKDAY * max(shares.values(), default=0)
    return {day for day in range(7) if shares.get(day, math.inf) >= enough}


def _stretches(
    minutes: list[_Minute], slot: Callable[[_Minute], int], cycle: int, fewest: int, lull: int
) -> Iterator[_Stretch]:
    """The runs of slots in a cycle that are regularly busy. One may wrap around its end."""
    slot_seconds = MINUTE if cycle == 60 else SLOT_MINUTES * MINUTE
    peaks: list[defaultdict[int, int]] = [defaultdict(int) for _ in range(cycle)]
    for minute in minutes:
        seen, occasion = peaks[slot(minute)], minute.start // slot_seconds
        seen[occasion] = max(seen[occasion], minute.excess)
    regular = [
        index
        for index, seen in enumerate(peaks)
        if len(seen) >= fewest and sum(map(bool, seen.values())) >= REGULAR * len(seen)
    ]
    runs: list[list[int]] = []
    for index in regular:
        if runs and index - runs[-1][-1] <= lull + 1:
            runs[-1].append(index)
        else:
            runs.append([index])
    if len(runs) > 1 and runs[0][0] + cycle - runs[-1][-1] <= lull + 1:
        runs[-1] += [index + cycle for index in runs[0]]
        del runs[0]
    for run in runs:
        # The usual peak of the busiest slot: a schedule is for what comes every time.
        excess = max(statistics.median_high(peaks[index % cycle].values()) for index in run)
        yield _Stretch(run[0], run[-1] - run[0] + 1, excess)


def _alike(
    stretches: list[_Stretch], split: Callable[[int], tuple[int, int]]
) -> dict[tuple[int, int], tuple[list[int], int]]:
    """Stretches that one cron expression can name. `split` gives the part of a stretch's start
    that they must share, and the part that the expression lists."""
    groups: dict[tuple[int, int], tuple[list[int], int]] = {}
    for stretch in stretches:
        shared, listed = split(stretch.first_slot)
        starts, excess = groups.get((shared, stretch.slots), ([], 0))
        groups[shared, stretch.slots] = [*starts, listed], max(excess, stretch.excess)
    return groups


def _inside(stretches: list[_Stretch], cycle: int) -> set[int]:
    return {(first + step) % cycle for first, slots, _ in stretches for step in range(slots)}


def _listed(numbers: list[int]) -> str:
    return ",".join(map(str, sorted(numbers)))
