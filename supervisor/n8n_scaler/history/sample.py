"""What one minute or one hour came to. docs/history.md describes each field."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any

from n8n_scaler.history import histogram

MINUTE = 60
HOUR = 3600
DAY = 86400
# Workers that use this much of the cores open to them are computing, not waiting.
SATURATED = 0.7


@dataclass(slots=True)
class Sample:
    start: int
    span: int = MINUTE

    # Totals. A `_seconds` field is a reading multiplied by the time for which it held.
    observed_seconds: float = 0.0
    arrivals: int = 0
    job_seconds: float = 0.0
    waiting_seconds: float = 0.0
    worker_seconds: float = 0.0
    max_worker_seconds: float = 0.0
    measured_worker_seconds: float = 0.0
    memory_byte_seconds: float = 0.0
    worker_cpu_seconds: float = 0.0
    worker_core_seconds: float = 0.0
    backlog_core_seconds: float = 0.0
    backlog_cpu_seconds: float = 0.0
    backlog_worker_cpu_seconds: float = 0.0
    host_cpu_seconds: float = 0.0
    host_core_seconds: float = 0.0

    # The highest reading.
    peak_demand: int = 0
    peak_waiting: int = 0
    peak_workers: int = 0
    worst_wait: float = 0.0
    longest_run: float = 0.0
    max_workers: int = 0
    compose_workers: int = 0
    concurrency: int = 0
    cores: int = 0
    memory_total_bytes: int = 0
    memory_spare_bytes: int = 0
    worker_budget_bytes: int = 0
    peak_host_memory_bytes: int = 0
    peak_worker_memory_bytes: int = 0
    boot_seconds: float = 0.0

    waits: list[int] = field(default_factory=list)
    runs: list[int] = field(default_factory=list)
    holds: dict[str, float] = field(default_factory=dict)
    # Executions by workflow id, when the largest worker grew to its peak.
    running_at_peak: dict[str, int] = field(default_factory=dict)
    # Minutes only.
    arrivals_by_second: list[int] = field(default_factory=list)

    @property
    def needed_workers(self) -> int:
        """To leave no job waiting, as far as the maximum allows."""
        return min(self.max_workers, math.ceil(self.peak_demand / max(1, self.concurrency)))

    @property
    def workers_saturated(self) -> bool:
        return self.worker_cpu_seconds > SATURATED * self.worker_core_seconds


FIELDS = tuple(each.name for each in fields(Sample))
_TOTALS = FIELDS[FIELDS.index("observed_seconds") : FIELDS.index("peak_demand")]
_HIGHEST = FIELDS[FIELDS.index("peak_demand") : FIELDS.index("waits")]


def combine(samples: Sequence[Sample], start: int, span: int) -> Sample:
    values: dict[str, Any] = {name: sum(map(attrgetter(name), samples)) for name in _TOTALS}
    values |= {name: max(map(attrgetter(name), samples), default=0) for name in _HIGHEST}
    holds: defaultdict[str, float] = defaultdict(float)
    for sample in samples:
        for reason, seconds in sample.holds.items():
            holds[reason] += seconds
    fullest = max(samples, key=attrgetter("peak_worker_memory_bytes"), default=Sample(start))
    return Sample(
        start,
        span,
        waits=histogram.merge(sample.waits for sample in samples),
        runs=histogram.merge(sample.runs for sample in samples),
        holds=dict(holds),
        running_at_peak=fullest.running_at_peak,
        **values,
    )


def grouped(samples: Sequence[Sample], span: int) -> dict[int, list[Sample]]:
    """By the start of each stretch of `span` seconds."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.start // span * span].append(sample)
    return dict(groups)


def coarsen(samples: Sequence[Sample], span: int) -> list[Sample]:
    return [combine(group, start, span) for start, group in grouped(samples, span).items()]
