"""Looks for a pattern that ends in the newest burst, and that chance does not explain."""

import bisect
from collections.abc import Mapping, Sequence
from itertools import pairwise

from n8n_scaler.policy.forecast.bursts import Burst
from n8n_scaler.policy.forecast.patterns import (
    GRACE,
    REMEMBERED,
    Pattern,
    Timetable,
    Zone,
    clock_change,
    last_firings,
    tolerance,
)

SHORTEST_PERIOD, LONGEST_PERIOD = 25.0, 7 * 86400.0 + 120
# At about a minute a second occurrence earns one try, which costs less than keeping the workers.
MINUTELY, MINUTELY_CHANCE = (50.0, 65.0), 0.01
# Bursts are alike if neither is more than this many times the other.
ALIKE = 2.5
# The periods over which other bursts are counted, and the bursts that count in any case.
JUDGED_OVER, LATEST = 20, 30
# Seconds within which times count as equal.
PRECISION = 1.5


def by_trigger(bursts: Sequence[Burst], timetables: Mapping[str, Timetable]) -> Pattern | None:
    """A trigger says when, so it is enough that bursts followed its last two firings."""
    *earlier, newest = _alike(bursts)
    for trigger, timetable in timetables.items():
        if firings := last_firings(timetable, newest.start):
            before, lag = firings[0], newest.start - firings[1]
            for burst in earlier:
                if abs(burst.start - before - lag) <= GRACE:
                    lags = [burst.start - before, lag]
                    return Pattern([burst, newest], firings[1] - before, trigger, lags)
    return None


def by_interval(bursts: Sequence[Burst], zones: Sequence[Zone], chance: float) -> Pattern | None:
    """The one of the shortest period that is no likelier than `chance` to be a coincidence."""
    alike = _alike(bursts)
    now = alike[-1].start
    # As they came, and as they would have come had each zone's clocks not changed since.
    views = [alike] + [
        sorted(Burst(each.start + clock_change(zone, each.start, now), each.jobs) for each in alike)
        for zone in zones
        if clock_change(zone, max(alike[0].start, now - 3 * LONGEST_PERIOD), now)
    ]
    for view in views:
        starts = [burst.start for burst in view]
        for index in reversed(range(len(view) - 1)):
            if SHORTEST_PERIOD <= now - starts[index] <= LONGEST_PERIOD:
                chain = _chain(starts, index)
                if _chance(starts, [starts[each] for each in chain]) <= chance:
                    period = (now - starts[chain[0]]) / (len(chain) - 1)
                    owed = int(len(chain) < 3)
                    return Pattern([view[each] for each in chain], period, hits_owed=owed)
    return None


def _alike(bursts: Sequence[Burst]) -> list[Burst]:
    jobs = bursts[-1].jobs
    return [burst for burst in bursts if jobs / ALIKE <= burst.jobs <= jobs * ALIKE]


def _chain(starts: Sequence[float], index: int) -> list[int]:
    """That start and the last, after as many as came before them at the same interval."""
    chain = [index, len(starts) - 1]
    while len(chain) < REMEMBERED and chain[0]:
        period = (starts[-1] - starts[chain[0]]) / (len(chain) - 1)
        wanted = starts[chain[0]] - period
        above = bisect.bisect(starts, wanted, hi=chain[0] - 1)
        nearest = min(max(0, above - 1), above, key=lambda each: abs(starts[each] - wanted))
        if abs(starts[nearest] - wanted) > tolerance(period):
            break
        chain.insert(0, nearest)
    return chain


def _chance(starts: Sequence[float], chain: Sequence[float]) -> float:
    """The more bursts come at other times, the more often or exactly this one must have come.

    With another burst every 10 minutes, one falls within 3 s of a given time once in 100 tries.
    """
    gaps = [after - before for before, after in pairwise(chain)]
    period, now = sum(gaps) / len(gaps), chain[-1]
    if len(chain) < 3:
        minutely = MINUTELY[0] <= period <= MINUTELY[1]
        alone = not _others(starts, chain, now - JUDGED_OVER * period)
        return MINUTELY_CHANCE if minutely and alone else 1.0
    since = max(starts[0], now - JUDGED_OVER * period)
    rate = _others(starts, chain, since) / (now - since)
    if len(starts) > LATEST:
        # Old bursts have been thinned out, and the latest have not.
        rate = max(rate, (LATEST - len(chain)) / (now - starts[-LATEST]))
    error = max(PRECISION, *(abs(after - before) for before, after in pairwise(gaps)))
    # Each burst within the last period was one more try.
    tries = 1 + rate * period
    # A longer chain had more freedom, since its period was fitted anew at each step.
    steps = len(chain) - 2
    return tries**2 * steps**3 * (2 * error * rate) ** steps


def _others(starts: Sequence[float], chain: Sequence[float], since: float) -> int:
    return len(starts) - bisect.bisect_left(starts, since) - len(chain)
