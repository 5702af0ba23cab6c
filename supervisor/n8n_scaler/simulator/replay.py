"""Turns recorded minutes back into jobs."""

import bisect
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from random import Random

from n8n_scaler.history import histogram
from n8n_scaler.history.sample import MINUTE, Sample, combine, grouped
from n8n_scaler.policy.boots import BUSY_TICK
from n8n_scaler.simulator.loads import Job, Load
from n8n_scaler.simulator.world import Server

PIECE_SECONDS = 15 * MINUTE
WARM_UP_SECONDS = 3 * MINUTE
# Ticks and jobs that one replay may cost: a few seconds' work.
BUDGET = 80_000


@dataclass
class _Piece:
    start: int
    end: int
    weight: float


def recorded_server(minutes: Sequence[Sample]) -> Server:
    """As it was in the last quarter of an hour in which the stack could be seen."""
    seen = [minute for minute in minutes if minute.cores and minute.concurrency]
    if not seen:
        return Server()
    last = combine(seen[-15:], 0, 0)
    return Server(
        cores=last.cores,
        concurrency=last.concurrency,
        compose_workers=max(1, last.compose_workers),
        memory_total_bytes=last.memory_total_bytes,
        memory_spare_bytes=last.memory_spare_bytes,
        worker_budget_bytes=last.worker_budget_bytes,
    )


def with_boots(server: Server, boots: Sequence[float]) -> Server:
    if not boots:
        return server
    boot = statistics.median_low(boots)
    # Why a boot was slow is not recorded, so it is charged no more CPU than a usual one.
    cpu = server.boot_cpu_seconds * min(1, boot / server.boot_seconds)
    return replace(server, boot_seconds=boot, boot_cpu_seconds=cpu)


def recorded_loads(minutes: Sequence[Sample], server: Server, budget: int = BUDGET) -> list[Load]:
    """All of the minutes, or a weighted sample of them if that would take too long."""
    longest = max(minute.longest_run for minute in minutes)
    return [_load(minutes, piece, longest, server) for piece in _pieces(minutes, budget)]


def _pieces(minutes: Sequence[Sample], budget: int) -> list[_Piece]:
    groups = grouped(minutes, PIECE_SECONDS).values()
    pieces = [
        _Piece(group[0].start, group[-1].start + MINUTE, 1 / chance)
        for group, chance in zip(groups, _chances(list(groups), budget), strict=True)
    ]
    certain = [piece for piece in pieces if piece.weight == 1]
    return _joined(certain + _sampled([piece for piece in pieces if piece.weight > 1]))


def _chances(groups: list[list[Sample]], budget: int) -> list[float]:
    """Of being played. Pieces that outgrow one worker are where settings differ, so the least
    error for the effort comes from favouring those, and those that are quick to play."""
    costs = list(map(_cost, groups))
    merits = [_strain(group) / math.sqrt(cost) for group, cost in zip(groups, costs, strict=True)]
    low, high = 0.0, 2 / min(merits)
    for _ in range(50):
        scale = (low + high) / 2
        spent = sum(min(1, scale * merit) * cost for merit, cost in zip(merits, costs, strict=True))
        low, high = (low, scale) if spent > budget else (scale, high)
    return [min(1.0, high * merit) for merit in merits]


def _sampled(pieces: list[_Piece]) -> list[_Piece]:
    """Taken at even steps from the likeliest to the least, and weighted to stand for them all."""
    if not pieces:
        return []
    pieces = sorted(pieces, key=attrgetter("weight"))
    chances = list(itertools.accumulate(1 / piece.weight for piece in pieces))
    number = max(1, round(chances[-1]))
    marks = ((index + 0.5) * chances[-1] / number for index in range(number))
    chosen = [pieces[index] for index in sorted({bisect.bisect(chances, mark) for mark in marks})]
    stood_for = sum((piece.end - piece.start) * piece.weight for piece in chosen)
    scale = sum(piece.end - piece.start for piece in pieces) / stood_for
    return [_Piece(piece.start, piece.end, piece.weight * scale) for piece in chosen]


def _joined(pieces: list[_Piece]) -> list[_Piece]:
    """Neighbours that stand only for themselves run as one, so a backlog carries over."""
    joined: list[_Piece] = []
    for piece in sorted(pieces, key=attrgetter("start")):
        if joined and joined[-1].end == piece.start and joined[-1].weight == piece.weight == 1:
            joined[-1].end = piece.end
        else:
            joined.append(piece)
    return joined


def _cost(group: list[Sample]) -> float:
    busy = sum(min(MINUTE, minute.job_seconds + minute.arrivals) for minute in group)
    return len(group) + busy / BUSY_TICK + sum(minute.arrivals for minute in group)


def _strain(group: list[Sample]) -> float:
    # The small constant keeps some calm pieces in the sample, for their worker-hours.
    return 0.1 + sum(max(0, m.peak_demand / max(1, m.concurrency) - 1) for m in group)


def _load(minutes: Sequence[Sample], piece: _Piece, longest: float, server: Server) -> Load:
    def between(start: float, end: float) -> Sequence[Sample]:
        first, last = (
            bisect.bisect_left(minutes, at, key=attrgetter("start")) for at in (start, end)
        )
        return minutes[first:last]

    random = Random(piece.start)
    start = piece.start - WARM_UP_SECONDS
    arrivals = sorted(
        minute.start + second + random.random() - start
        for minute in between(start, piece.end)
        for second, number in enumerate(minute.arrivals_by_second)
        for _ in range(number)
    )
    # Jobs are recorded when they end, which may be long after the piece.
    runs = sorted(
        job
        for minute in between(start, piece.end + longest + MINUTE)
        if minute.start - minute.longest_run < piece.end
        for job in _ended_in(minute, piece.end, server, random)
    )
    first = bisect.bisect_left(runs, start, key=attrgetter("arrival"))
    jobs = [
        Job(0.0, left) for job in runs[:first] if (left := job.arrival + job.seconds - start) > 0
    ]
    begun = runs[first:] or runs
    if arrivals and not begun:
        begun = [_typical(minutes)]
    jobs += [
        begun[index * len(begun) // len(arrivals)]._replace(arrival=arrival)
        for index, arrival in enumerate(arrivals)
    ]
    return Load(jobs, piece.end - start, WARM_UP_SECONDS, piece.weight, start)


def _ended_in(minute: Sample, begun_by: float, server: Server, random: Random) -> Iterator[Job]:
    """Each job with the Unix time at which it began to run in place of its arrival."""
    cpu_each = minute.worker_cpu_seconds / max(1, sum(minute.runs))
    for bucket, number in enumerate(minute.runs):
        run = min(histogram.middle(bucket), minute.longest_run)
        if not number or minute.start - run >= begun_by:
            continue
        if minute.workers_saturated and minute.job_seconds:
            # Most of the run was spent queueing for a core, which the model adds by itself.
            share = minute.worker_cpu_seconds / minute.job_seconds
            seconds = cpu = min(run, cpu_each if run <= MINUTE else run * share)
        else:
            seconds, cpu = run, min(run, cpu_each)
        cpu = max(0.0, cpu - server.job_cpu_seconds)
        ends = (minute.start + MINUTE * random.random() for _ in range(number))
        yield from (Job(end - run, seconds, cpu) for end in ends if end - run < begun_by)


def _typical(minutes: Sequence[Sample]) -> Job:
    """For jobs that were never seen to end."""
    arrivals = sum(minute.arrivals for minute in minutes)
    return Job(0.0, sum(minute.job_seconds for minute in minutes) / max(1, arrivals))
