"""Learns from what is stored: n8n's execution table, the history and the published triggers.

It runs as a process of its own. In the daemon, the Postgres driver and the cron parser would hold
several MiB for good.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from zoneinfo import ZoneInfo

from n8n_scaler.config.cron import Cron
from n8n_scaler.controller.forecasts import TRIGGERS_EVERY, Findings, Sources
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.history.reader import History
from n8n_scaler.history.sample import DAY, MINUTE, Sample
from n8n_scaler.n8n.database import Database, DatabaseUnknown
from n8n_scaler.n8n.past_executions import PastExecutions
from n8n_scaler.n8n.schedule_triggers import Schedule, published_schedules
from n8n_scaler.policy.forecast.bursts import APART, Burst, BurstDetector
from n8n_scaler.policy.forecast.forecaster import Forecaster
from n8n_scaler.policy.forecast.patterns import Timetable, Zone

# Three weekly occurrences, on whichever day the daemon starts.
LOOK_BACK = 22 * DAY
MOST_ROWS = 500_000
# A trigger that fires more often is learnt from its bursts within minutes.
SHORTEST_GAP = 5 * MINUTE
MOST_SCHEDULES, PAST_FIRINGS = 200, 3


def study(sources: Sources) -> Findings:
    """A source that cannot be read is left out."""
    timetables, bursts = None, []
    with closing(Database(sources.database)) as database:
        with suppress(DatabaseUnknown):
            timetables = _timetables(published_schedules(database), sources)
        if sources.history is None:
            return Findings(timetables)
        with suppress(DatabaseUnknown):
            bursts = _bursts(_changes_in_table(database, sources.now), sources)
    with suppress(ScalerError):
        samples = History(sources.history).samples(sources.now - LOOK_BACK, sources.now)
        bursts = _merged(bursts, _bursts(_changes_in_history(samples), sources))
    forecaster = Forecaster(_zones(sources.timezone))
    forecaster.follow(timetables or {}, sources.now)
    for burst in bursts:
        forecaster.learn(burst)
    forecaster.count_misses(sources.now - APART)
    return Findings(timetables, forecaster)


def _changes_in_table(database: Database, now: float) -> Counter[int]:
    """Of demand, by second."""
    changes: Counter[int] = Counter()
    for jobs in PastExecutions(database, now - LOOK_BACK, now, MOST_ROWS):
        # Without those that have no run time, which may have slept and held no slot.
        for arrival, wait, run in zip(jobs.arrivals, jobs.waits, jobs.runs, strict=False):
            changes[int(arrival)] += 1
            changes[int(arrival + wait + run)] -= 1
    return changes


def _changes_in_history(samples: Iterable[Sample]) -> Counter[int]:
    """It has no job's end, so each is taken to stay as long as those of that minute or two did."""
    changes: Counter[int] = Counter()
    minutes = {sample.start: sample for sample in samples if sample.span == MINUTE}
    for start, minute in minutes.items():
        if minute.arrivals:
            both = (minute, minutes.get(start + MINUTE, minute))
            stays = sum(each.job_seconds + each.waiting_seconds for each in both)
            stay = round(stays / sum(each.arrivals for each in both))
            for second, arrived in enumerate(minute.arrivals_by_second, start):
                if arrived:
                    changes[second] += arrived
                    changes[second + stay] -= arrived
    return changes


def _bursts(changes: Counter[int], sources: Sources) -> list[Burst]:
    detector, demand, found = BurstDetector(), 0, []
    for second in (0, *sorted(changes)):
        demand += changes[second]
        found.append(detector.add(second + 0.5, demand, sources.concurrency))
    found.append(detector.add(math.inf, demand, sources.concurrency))
    return list(filter(None, found))


def _merged(exact: list[Burst], rough: list[Burst]) -> list[Burst]:
    """n8n prunes executions or saves none, and the history has only what the daemon saw."""
    known = {int(burst.start // APART) + beside for burst in exact for beside in (-1, 0, 1)}
    others = (burst for burst in rough if int(burst.start // APART) not in known)
    return sorted([*exact, *others])


def _timetables(schedules: set[Schedule], sources: Sources) -> dict[str, Timetable]:
    rules = sorted({(each.cron, each.timezone or sources.timezone) for each in schedules})
    timetables = {}
    for cron, zone in rules[:MOST_SCHEDULES]:
        # n8n takes expressions that cron does not. Their bursts are learnt like any others.
        with suppress(ValueError, KeyError, OSError):
            timetables[f"{cron} {zone}"] = tuple(_firings(Cron(cron, zone), sources.now))
    return timetables


def _firings(cron: Cron, now: float) -> Iterator[float]:
    """The last few, and enough to outlast the next reading of the triggers."""
    at = now
    for _ in range(PAST_FIRINGS):
        at = (cron.last_until(at) or at) - 1
    at, beyond = cron.next_after(at), 0
    while beyond < 2:
        yield at
        beyond += at > now + TRIGGERS_EVERY
        before, at = at, cron.next_after(at)
        if at - before < SHORTEST_GAP:
            raise ValueError("too frequent")


def _zones(n8n_zone: str) -> tuple[Zone, ...]:
    with suppress(ValueError, KeyError, OSError):
        return (ZoneInfo(n8n_zone).key, None)
    return (None,)
