"""Finds bursts in demand: rises too steep for a boot to keep up with."""

import math
from collections import deque
from dataclasses import dataclass

# A burst adds most of a worker's slots within this many seconds.
STEEP = 10.0
# It is measured until it has not grown for a while, or until boots could have answered it.
LEVELLED, LONGEST_RISE = 5.0, 20.0
# What follows sooner is part of the same burst.
APART = 22.0


@dataclass(frozen=True, slots=True, order=True)
class Burst:
    start: float
    # By how many it raised the jobs that wait or run.
    jobs: int


@dataclass(slots=True)
class _Rise:
    start: float
    base: int
    peak: int
    peak_at: float


class BurstDetector:
    def __init__(self) -> None:
        # Each change of demand, from the one that held STEEP seconds ago.
        self._changes: deque[tuple[float, int]] = deque()
        self._rise: _Rise | None = None
        self._last_start = -math.inf

    @property
    def rising_since(self) -> float:
        return self._rise.start if self._rise else math.inf

    @property
    def background(self) -> int:
        """The demand that a burst would come on top of."""
        if self._rise:
            return self._rise.base
        return min((demand for _, demand in self._changes), default=0)

    def add(self, at: float, demand: int, concurrency: int) -> Burst | None:
        """Demand holds until the next call. Returns a burst once its size is known."""
        changes, burst = self._changes, None
        if (rise := self._rise) and at > min(rise.peak_at + LEVELLED, rise.start + LONGEST_RISE):
            burst, self._rise = Burst(rise.start, rise.peak - rise.base), None
        while len(changes) > 1 and changes[1][0] <= at - STEEP:
            changes.popleft()
        if changes and changes[-1][1] == demand:
            return burst
        changes.append((at, demand))
        if not self._rise:
            self._rise = self._beginning(at, demand, concurrency)
        elif demand > self._rise.peak:
            self._rise.peak, self._rise.peak_at = demand, at
        return burst

    def _beginning(self, at: float, demand: int, concurrency: int) -> _Rise | None:
        base = self.background
        # Random arrivals alone move demand by about its square root.
        noise = math.sqrt(base)
        if demand - base < max(3, concurrency, 4 * noise):
            return None
        start = at
        for changed_at, earlier in reversed(self._changes):
            if earlier <= base + 2 * noise + 1:
                break
            start = changed_at
        if start < self._last_start + APART:
            return None
        self._last_start = start
        return _Rise(start, base, demand, at)
