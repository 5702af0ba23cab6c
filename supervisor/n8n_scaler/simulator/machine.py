"""Simulated time, and cores that processes share."""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

Callback = Callable[[], None]


@dataclass(slots=True, eq=False)
class Process:
    """Computes one thing at a time, in order, as node does."""

    # The cores that it uses while nothing competes.
    width: float = 1.0
    tasks: int = 0
    given_cpu_seconds: float = 0.0
    # The machine's progress at which its last task ends.
    done_at: float = 0.0


class Machine:
    """When processes want more cores than there are, all slow down alike.

    So computing is timed on a second clock, `progress`, which runs at that common speed, and no
    task needs rescheduling when another begins.
    """

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self.now = 0.0
        self.cpu_seconds = 0.0
        self._progress = 0.0
        self._wanted_cores = 0.0
        self._order = itertools.count()
        self._timers: list[tuple[float, int, Callback]] = []
        self._tasks: list[tuple[float, int, Process, Callback | None]] = []

    def after(self, seconds: float, then: Callback) -> None:
        heapq.heappush(self._timers, (self.now + seconds, next(self._order), then))

    def compute(self, process: Process, cpu_seconds: float, then: Callback | None = None) -> None:
        if not process.tasks:
            self._wanted_cores += process.width
            process.done_at = self._progress
        process.tasks += 1
        process.given_cpu_seconds += cpu_seconds
        process.done_at += cpu_seconds / process.width
        heapq.heappush(self._tasks, (process.done_at, next(self._order), process, then))

    def used_by(self, process: Process) -> float:
        """CPU-seconds so far."""
        left = max(0.0, process.done_at - self._progress) * process.width
        return process.given_cpu_seconds - left

    def run_until(self, end: float) -> None:
        timers, tasks = self._timers, self._tasks
        while True:
            wanted = self._wanted_cores
            speed = self.cores / wanted if wanted > self.cores else 1.0
            timer_at = timers[0][0] if timers else math.inf
            task_at = self.now + (tasks[0][0] - self._progress) / speed if tasks else math.inf
            at = min(timer_at, task_at, end)
            if at > self.now:
                step = (at - self.now) * speed
                self._progress += step
                self.cpu_seconds += step * wanted
                self.now = at
            if task_at == at:
                self._finish_task()
            elif timer_at == at:
                heapq.heappop(timers)[2]()
            else:
                return

    def _finish_task(self) -> None:
        _, _, process, then = heapq.heappop(self._tasks)
        process.tasks -= 1
        if not process.tasks:
            # Exactly zero when idle, or rounding errors would add up over a week.
            self._wanted_cores = self._wanted_cores - process.width if self._tasks else 0.0
        if then:
            then()
