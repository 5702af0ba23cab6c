"""The last few seconds of CPU and queue, and the demand that they foretell."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from n8n_scaler.domain.snapshot import Snapshot

CPU_WINDOW = 15.0
# Slots are nearly full from this share on, unless demand is falling.
NEARLY_FULL = 0.9
RATE_WINDOWS = (3.0, 12.0)
# Arrivals are a stream, not one burst, if five or more fall in this many of a window's slices.
SLICES, STREAM_SLICES, STREAM_JOBS = 6, 3, 5
# A few seconds' trend is a rough guide, so it asks for at most this share of the next boots' slots.
MOST_AHEAD = 0.7


@dataclass(frozen=True, slots=True)
class Sample:
    """What happened in the `seconds` up to `at`."""

    at: float
    seconds: float
    # Without what our own booting workers burn.
    cpu_percent: float | None
    boot_percent: float
    arrived: int
    left: int
    demand: int
    # A drain fenced the queue among sub-second jobs, so what piled up is no sign of more load.
    fenced: bool


@dataclass(frozen=True, slots=True)
class Trend:
    samples: tuple[Sample, ...] = ()
    # The previous reading's arrivals and demand.
    last: tuple[int, int] | None = None

    def after(self, snapshot: Snapshot) -> Trend:
        queue, host, now = snapshot.queue, snapshot.host, snapshot.now
        arrived = left = 0
        if queue and self.last:
            arrived = max(0, queue.arrivals - self.last[0])
            left = max(0, self.last[1] + arrived - queue.demand)
        cpu, boots = None, 0.0
        if host and host.cpu_percent is not None:
            cpu, boots = host.cpu_percent - host.boot_cpu_percent, host.boot_cpu_percent
        seconds = min(now - self.samples[-1].at, CPU_WINDOW) if self.samples else 0.1
        kept = (sample for sample in self.samples if sample.at > now - CPU_WINDOW)
        last = (queue.arrivals, queue.demand) if queue else None
        demand, fenced = (
            (queue.demand, queue.fenced and self.has_subsecond_jobs) if queue else (0, False)
        )
        return Trend((*kept, Sample(now, seconds, cpu, boots, arrived, left, demand, fenced)), last)

    def cpu_percent(self, seconds: float = CPU_WINDOW) -> float | None:
        """The time before the first reading counts as the calmest since, not as a burst now."""
        readings = [(sample.cpu_percent, sample.seconds) for sample in self._within(seconds)]
        calmest = min((percent for percent, _ in readings if percent is not None), default=None)
        unseen = seconds - sum(lasted for _, lasted in readings)
        return _mean([*readings, (calmest, max(0.0, unseen))])

    def boot_percent(self, seconds: float) -> float:
        return _mean((sample.boot_percent, sample.seconds) for sample in self._within(seconds)) or 0

    def turns_over(self, seconds: float, window: float) -> bool:
        """Whether jobs have lately left so fast that those here now will be gone in that time."""
        left = sum(sample.left for sample in self._within(window))
        return left > 1 and self.samples[-1].demand <= seconds * left / window

    def _within(self, seconds: float) -> list[Sample]:
        return [sample for sample in self.samples if sample.at > self.samples[-1].at - seconds]

    def drain_rate(self) -> float:
        """Jobs a second by which demand is falling."""
        window = RATE_WINDOWS[0]
        return sum(sample.left - sample.arrived for sample in self._within(window)) / window

    def slots_wanted(self, demand: int, boot_seconds: float, slots_a_turn: int) -> int:
        """Enough for now, and for a steady stream until a worker started now is ready.

        `slots_a_turn` are those of the workers that can boot at the same time.
        """
        if not demand:
            # Jobs too short to be seen still need a worker.
            return min(1, self.samples[-1].arrived)
        demand = self.without_peaks(demand)
        # A lone job is no sign of more to come, even where it fills a worker of concurrency 1.
        more_to_come = demand > 1 and self.drain_rate() <= 0
        wanted = math.floor(demand / NEARLY_FULL) + 1 if more_to_come else demand
        for window in RATE_WINDOWS:
            if arriving := self._stream_rate(window):
                leaving = sum(sample.left for sample in self._within(window)) / window
                growth = max(0.0, arriving - leaving) * boot_seconds
                if leaving:
                    # By Little's law demand levels off once jobs leave as fast as they come.
                    growth = min(growth, demand * max(0.0, arriving / leaving - 1))
                noise = math.sqrt(min(arriving * boot_seconds, demand + growth))
                ahead = min(growth + noise, MOST_AHEAD * slots_a_turn)
                wanted = max(wanted, math.ceil(demand + ahead))
        return wanted

    @property
    def has_subsecond_jobs(self) -> bool:
        """Where all demand turns over within a second, a peak is gone long before any boot."""
        window = RATE_WINDOWS[0]
        fenced = any(sample.fenced for sample in self._within(window))
        return fenced or self.turns_over(1.0, 1.0) or self.turns_over(1.0, window)

    def without_peaks(self, demand: int) -> int:
        if not demand or not self.has_subsecond_jobs:
            return demand
        recent = sorted(s.demand for s in self._within(RATE_WINDOWS[0]) if not s.fenced) or [demand]
        return max(1, min(demand, recent[len(recent) // 2]))

    def _stream_rate(self, window: float) -> float:
        slices = [0] * SLICES
        for sample in self._within(window):
            age = self.samples[-1].at - sample.at
            slices[min(SLICES - 1, int(age / window * SLICES))] += sample.arrived
        busy = sorted(filter(None, slices), reverse=True)
        if len(busy) < STREAM_SLICES or sum(busy) < STREAM_JOBS or not any(slices[:2]):
            return 0.0
        # A burst inside the stream counts as no more than the stream.
        return sum(min(arrived, 2 * busy[STREAM_SLICES - 1]) for arrived in busy) / window


def _mean(readings: Iterable[tuple[float | None, float]]) -> float | None:
    """Of those known, each weighted by its seconds."""
    known = [(value, seconds) for value, seconds in readings if value is not None]
    total = sum(seconds for _, seconds in known)
    return sum(value * seconds for value, seconds in known) / total if total else None
