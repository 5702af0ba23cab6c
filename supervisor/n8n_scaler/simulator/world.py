"""A model of a queue-mode stack: the queue, workers that boot and drain, and what that costs."""

import math
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.simulator.loads import Job, Load
from n8n_scaler.simulator.machine import Machine, Process


@dataclass(frozen=True)
class Server:
    """The defaults were measured on n8n 2.38."""

    cores: int = 2
    concurrency: int = 10
    compose_workers: int = 1
    memory_total_bytes: int = 16 * GIB
    # Available while no worker runs.
    memory_spare_bytes: int = 14 * GIB
    worker_memory_bytes: int = 300 * MIB
    worker_budget_bytes: int = GIB
    create_seconds: float = 0.5
    boot_seconds: float = 4.3
    boot_cpu_seconds: float = 6.0
    # What n8n spends on any job: in the worker, and in the main, Postgres and Redis.
    job_cpu_seconds: float = 0.06
    intake_cpu_seconds: float = 0.02
    fence_seconds: float = 0.7
    exit_seconds: float = 1.8


class Run(NamedTuple):
    arrival: float
    start: float
    end: float


@dataclass(eq=False)
class Replica:
    number: int
    concurrency: int
    state: WorkerState = WorkerState.STARTING
    # None while it is parked.
    created_at: float | None = None
    jobs: int = 0
    goal: Goal = Goal.SERVE
    process: Process = field(default_factory=Process)

    @property
    def name(self) -> str:
        return f"worker-{self.number}"


class World:
    def __init__(self, load: Load, server: Server, workers: int) -> None:
        self.server = server
        self.machine = Machine(server.cores)
        self.replicas = [
            Replica(number, server.concurrency, WorkerState.READY, 0.0)
            for number in range(1, workers + 1)
        ]
        self.waiting: deque[Job] = deque()
        self.active = 0
        self.arrivals = 0
        self.finished: list[Run] = []
        self.boots = 0
        self.peak_workers = workers
        self._load = load
        self._last_number = workers
        # Redis serves the worker that has been asking for longest.
        self._asking = deque(self.replicas)
        self._fenced_until = 0.0
        self._main = Process()
        self._booting: list[Process] = []
        self._past_boot_cpu_seconds = 0.0
        self._past_worker_seconds = 0.0
        self._expect_next()

    @property
    def now(self) -> float:
        return self.machine.now

    @property
    def next_arrival(self) -> float:
        jobs = self._load.jobs
        return jobs[self.arrivals].arrival if self.arrivals < len(jobs) else math.inf

    @property
    def fenced(self) -> bool:
        return self.now < self._fenced_until

    @property
    def live(self) -> list[Replica]:
        return [r for r in self.replicas if r.state.live]

    @property
    def boot_cpu_seconds(self) -> float:
        return self._past_boot_cpu_seconds + sum(map(self.machine.used_by, self._booting))

    @property
    def worker_seconds(self) -> float:
        ages = (self.now - r.created_at for r in self.replicas if r.created_at is not None)
        return self._past_worker_seconds + sum(ages)

    def start(self, concurrency: int) -> None:
        """Wakes a parked worker, or else adds one."""
        server = self.server
        replica = next((r for r in self.replicas if r.state is WorkerState.PARKED), None)
        if replica is None:
            self._last_number += 1
            replica = Replica(self._last_number, concurrency)
            self.replicas.append(replica)
        replica.state, replica.created_at = WorkerState.STARTING, self.now
        self.boots += 1
        running = sum(r.created_at is not None for r in self.replicas)
        self.peak_workers = max(self.peak_workers, running)
        process = Process(width=server.boot_cpu_seconds / server.boot_seconds)
        self._booting.append(process)
        ready = partial(self._booted, replica, process)
        begin = partial(self.machine.compute, process, server.boot_cpu_seconds, ready)
        self.machine.after(server.create_seconds, begin)

    def cordon(self, replica: Replica) -> None:
        own = replica.number <= self.server.compose_workers
        replica.state, replica.goal = WorkerState.CORDONED, Goal.PARK if own else Goal.REMOVE

    def take_back(self, replica: Replica) -> None:
        replica.state, replica.goal = WorkerState.READY, Goal.SERVE

    def signal_if_empty(self) -> None:
        """One cordoned worker at a time, behind the fence."""
        empty = (r for r in self.replicas if r.state is WorkerState.CORDONED and not r.jobs)
        if not self.fenced and (replica := next(empty, None)):
            self._fenced_until = self.now + self.server.fence_seconds
            self.machine.after(self.server.fence_seconds, self._dispatch)
            self.signal(replica, self.server.fence_seconds)

    def signal(self, replica: Replica, delay: float = 0.0) -> None:
        replica.state = WorkerState.STOPPING
        if replica in self._asking:
            self._asking.remove(replica)
        if not replica.jobs:
            self.machine.after(delay + self.server.exit_seconds, partial(self._leave, replica))

    def _booted(self, replica: Replica, process: Process) -> None:
        self._booting.remove(process)
        self._past_boot_cpu_seconds += process.given_cpu_seconds
        if replica.state is WorkerState.STARTING:
            replica.state = WorkerState.READY
            self._asking.append(replica)
            self._dispatch()

    def _leave(self, replica: Replica) -> None:
        if replica.created_at is not None:
            self._past_worker_seconds += self.now - replica.created_at
        if replica.number <= self.server.compose_workers:
            replica.state, replica.goal, replica.created_at = WorkerState.PARKED, Goal.SERVE, None
        else:
            self.replicas.remove(replica)

    def _expect_next(self) -> None:
        if self.arrivals < len(self._load.jobs):
            self.machine.after(self.next_arrival - self.now, self._arrive)

    def _arrive(self) -> None:
        self.waiting.append(self._load.jobs[self.arrivals])
        self.arrivals += 1
        self.machine.compute(self._main, self.server.intake_cpu_seconds)
        self._expect_next()
        self._dispatch()

    def _dispatch(self) -> None:
        now = self.machine.now
        while self.waiting and self._asking and not self.fenced:
            job, replica = self.waiting.popleft(), self._next_asking()
            replica.jobs += 1
            self.active += 1
            if replica.jobs < replica.concurrency:
                self._asking.append(replica)
            finish = partial(self._finish, replica, job, now)
            idle = partial(self.machine.after, job.seconds - job.cpu_seconds, finish)
            cpu_seconds = job.cpu_seconds + self.server.job_cpu_seconds
            self.machine.compute(replica.process, cpu_seconds, idle)

    def _next_asking(self) -> Replica:
        """A cordoned worker gets a job only when no other has a free slot."""
        uncordoned = (r for r in self._asking if r.state is not WorkerState.CORDONED)
        replica = next(uncordoned, self._asking[0])
        self._asking.remove(replica)
        return replica

    def _finish(self, replica: Replica, job: Job, started: float) -> None:
        self.finished.append(Run(job.arrival, max(started, job.arrival), self.machine.now))
        self.active -= 1
        replica.jobs -= 1
        if replica.state is WorkerState.STOPPING:
            if not replica.jobs:
                self.machine.after(self.server.exit_seconds, partial(self._leave, replica))
        elif replica.jobs == replica.concurrency - 1:
            self._asking.append(replica)
            self._dispatch()
