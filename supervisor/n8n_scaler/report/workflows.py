"""Which workflows took the workers' time and memory."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from n8n_scaler.history.sample import MINUTE, Sample
from n8n_scaler.history.usage import Usage

LEADING_BY_SLOT_TIME, LEADING_BY_OTHERS = 10, 3
MOST_PEAKS = 5
# Highs that are closer together are one peak.
PEAKS_APART = 30 * MINUTE
# Beside the highest, a peak is this many times the usual size.
PEAK_RISE = 1.25


@dataclass(frozen=True)
class WorkflowTotal:
    id: str
    name: str | None
    jobs: int
    slot_seconds: float
    mean_wait_seconds: float | None
    worst_wait_seconds: float


@dataclass(frozen=True)
class Running:
    id: str
    name: str | None
    running: int


@dataclass(frozen=True)
class MemoryPeak:
    # Unix time of its minute or hour.
    at: float
    worker_bytes: int
    workflows: list[Running]


def ranked(usage: Sequence[Usage]) -> list[WorkflowTotal]:
    """By slot time. One that ran only as a sub-workflow has none, and no job."""
    totals = (
        WorkflowTotal(
            each.workflow_id,
            each.name,
            each.jobs,
            round(each.slot_seconds, 3),
            round(each.wait_seconds / each.jobs, 3) if each.jobs else None,
            round(each.worst_wait, 3),
        )
        for each in usage
        if each.jobs or each.slot_seconds or each.worst_wait
    )
    return sorted(totals, key=attrgetter("slot_seconds", "jobs"), reverse=True)


def leading(totals: Sequence[WorkflowTotal]) -> list[WorkflowTotal]:
    """The first by slot time, and any that leads by jobs or by wait."""
    chosen = set(totals[:LEADING_BY_SLOT_TIME])
    for measure in ("jobs", "worst_wait_seconds"):
        chosen.update(heapq.nlargest(LEADING_BY_OTHERS, totals, key=attrgetter(measure)))
    return [total for total in totals if total in chosen]


def memory_peaks(samples: Sequence[Sample], usage: Sequence[Usage]) -> list[MemoryPeak]:
    """The highest first."""
    size, names = attrgetter("peak_worker_memory_bytes"), {u.workflow_id: u.name for u in usage}
    left = sorted(filter(size, samples), key=size, reverse=True)
    least = PEAK_RISE * size(left[len(left) // 2]) if left else 0
    peaks: list[MemoryPeak] = []
    while left and len(peaks) < MOST_PEAKS:
        top = left[0]
        running = [Running(key, names.get(key), n) for key, n in top.running_at_peak.items()]
        peaks.append(MemoryPeak(top.start, size(top), running))
        left = [s for s in left if abs(s.start - top.start) > PEAKS_APART and size(s) >= least]
    return peaks
