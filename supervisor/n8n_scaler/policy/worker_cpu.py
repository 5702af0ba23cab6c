"""Workers whose limit is their one thread rather than their slots.

Jobs that compute queue up inside a worker, where Redis cannot see them wait. One worker for
each core is then best: fewer leave cores idle, and more only cost their boots.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.snapshot import Snapshot

# Seconds over which a worker's CPU is smoothed, and until a new worker's means anything.
SMOOTHING, SETTLING = 2.0, 4.0
# In percent of one core. A boot beside it leaves a worker less than it wants.
FULL, CONTENDED = 80.0, 65.0


@dataclass(frozen=True, slots=True)
class SmoothedCpu:
    percent: float = 0.0
    watched_seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class WorkerCpu:
    # Of each ready worker, by name.
    readings: Mapping[str, SmoothedCpu] = field(default_factory=dict)

    def after(self, snapshot: Snapshot, seconds: float) -> WorkerCpu:
        share, readings = 1 - math.exp(-seconds / SMOOTHING), {}
        for worker in snapshot.workers.members:
            if worker.state is WorkerState.READY:
                before = self.readings.get(worker.name, SmoothedCpu())
                change = min(100.0, worker.cpu_percent or 0.0) - before.percent
                readings[worker.name] = SmoothedCpu(
                    before.percent + share * change, before.watched_seconds + seconds
                )
        return WorkerCpu(readings)

    @property
    def saturated(self) -> bool:
        """Whether every worker keeps a core busy, but for those too new to tell."""
        busy = [reading.percent > CONTENDED for reading in self.readings.values()]
        calm = (
            cpu.percent <= CONTENDED and cpu.watched_seconds > SETTLING
            for cpu in self.readings.values()
        )
        return any(busy) and not any(calm)

    def workers_wanted(self, snapshot: Snapshot, cpu_limit: float) -> int:
        """0 while one will do. A job cannot be split, so never more than there are jobs."""
        demand = snapshot.queue.demand if snapshot.queue else 0
        return min(self._threads(FULL, snapshot, cpu_limit), demand)

    def workers_kept(self, snapshot: Snapshot, cpu_limit: float) -> int:
        """For very short jobs. Fewer could not catch up after a drain's fence."""
        return min(self._threads(CONTENDED, snapshot, cpu_limit), len(self.readings))

    def _threads(self, percent_each: float, snapshot: Snapshot, cpu_limit: float) -> int:
        filled = int(sum(reading.percent for reading in self.readings.values()) // percent_each)
        if not filled or not snapshot.host:
            return 0
        return min(filled + 1, usable_cores(snapshot.host.cores, cpu_limit))


def usable_cores(cores: int, cpu_limit: float) -> int:
    return math.ceil(cores * cpu_limit / 100)
