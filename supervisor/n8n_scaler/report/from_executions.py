"""Makes minutes and workflows' totals out of n8n's execution table, as the daemon would have."""

import itertools
import operator
from array import array
from collections.abc import Iterable
from dataclasses import replace
from math import floor

from n8n_scaler.domain import formatting
from n8n_scaler.history import histogram
from n8n_scaler.history.sample import DAY, MINUTE, Sample
from n8n_scaler.history.usage import Usage
from n8n_scaler.n8n.database import Database
from n8n_scaler.n8n.past_executions import PastExecutions, PastJobs
from n8n_scaler.report.recording import Recording, Source

# These two keep it to a few seconds.
MOST_ROWS = 1_200_000
LONGEST_PERIOD = 31 * DAY
CAVEAT = (
    "The daemon has recorded nothing in this period, so this is read from n8n's execution table. "
    "It has no CPU or memory figures, and lacks the executions that n8n has pruned or did not save."
)


def read(database: Database, empty: Recording, stack: Sample) -> Recording:
    """`stack` has the figures of the stack and its host, which every minute is given."""
    start = max(empty.start, empty.end - LONGEST_PERIOD)
    past = PastExecutions(database, start, empty.end, MOST_ROWS)
    samples, usage = add_up(past, start, empty.end, stack)
    names = database.workflow_names(each.workflow_id for each in usage)
    caveat = CAVEAT
    if past.cut_short:
        caveat += f" Only its newest {MOST_ROWS:,} rows were read."
    elif start > empty.start:
        caveat += f" Only the last {formatting.span(LONGEST_PERIOD)} were read."
    usage = [replace(each, name=names.get(each.workflow_id)) for each in usage]
    return replace(empty, source=Source.EXECUTIONS, samples=samples, usage=usage, caveat=caveat)


def add_up(
    past: Iterable[PastJobs], start: float, end: float, stack: Sample
) -> tuple[list[Sample], list[Usage]]:
    """The minutes begin with the first job, since those before it may have been pruned."""
    tally = _Tally(int(start // MINUTE) * MINUTE, end)
    usage: dict[str, Usage] = {}
    for jobs in past:
        tally.add(jobs)
        total = usage.setdefault(jobs.workflow_id, Usage(jobs.workflow_id, int(start), 0))
        total.jobs += len(jobs.arrivals)
        total.wait_seconds += sum(jobs.waits)
        total.worst_wait = max(total.worst_wait, max(jobs.waits, default=0))
        total.slot_seconds += sum(jobs.runs)
    return tally.minutes(stack), list(usage.values())


class _Tally:
    def __init__(self, origin: int, end: float) -> None:
        self._origin, self._end = origin, end
        # By the second. A job that is timed has ended within a day.
        seconds = int(end - origin) + 1
        self._arrivals, self._ends = [0] * seconds, [0] * (seconds + DAY + 1)
        # By the minute in which the job ended.
        self._waits = [array("d") for _ in range(0, len(self._ends), MINUTE)]
        self._runs = [array("d") for _ in self._waits]

    def add(self, jobs: PastJobs) -> None:
        origin, arrivals, ends = self._origin, self._arrivals, self._ends
        waits, runs = self._waits, self._runs
        if not jobs.runs:
            for at in jobs.arrivals:
                arrivals[floor(at - origin)] += 1
                ends[floor(at - origin)] += 1
        for at, wait, run in zip(jobs.arrivals, jobs.waits, jobs.runs, strict=False):
            arrivals[floor(at - origin)] += 1
            ended = floor(at - origin + wait + run)
            ends[ended] += 1
            waits[ended // MINUTE].append(wait)
            runs[ended // MINUTE].append(run)

    def minutes(self, stack: Sample) -> list[Sample]:
        demand = list(
            itertools.accumulate(map(operator.sub, self._arrivals, self._ends, strict=False))
        )
        minutes = (self._minute(at, demand, stack) for at in range(0, len(self._arrivals), MINUTE))
        return list(itertools.dropwhile(lambda minute: not minute.arrivals, minutes))

    def _minute(self, second: int, demand: list[int], stack: Sample) -> Sample:
        start, arrivals = self._origin + second, self._arrivals[second : second + MINUTE]
        waits, runs = (each[second // MINUTE].tolist() for each in (self._waits, self._runs))
        return replace(
            stack,
            start=start,
            observed_seconds=min(MINUTE, self._end - start),
            arrivals=sum(arrivals),
            job_seconds=sum(runs),
            waiting_seconds=sum(waits),
            peak_demand=max(demand[second : second + MINUTE]),
            worst_wait=max(waits, default=0.0),
            longest_run=max(runs, default=0.0),
            waits=histogram.of(waits),
            runs=histogram.of(runs),
            arrivals_by_second=arrivals if any(arrivals) else [],
        )
