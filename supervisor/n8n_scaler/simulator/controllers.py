"""What steers a simulated stack: the real policy, or a rule that names a number of replicas."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.decision import Action, Bounds, Decision
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.readings import FinishedJob, HostReading, QueueReading
from n8n_scaler.domain.snapshot import Overrides, Snapshot
from n8n_scaler.domain.worker import Worker, WorkerCost
from n8n_scaler.history.sample import DAY
from n8n_scaler.policy.boots import BUSY_TICK, IDLE_TICK, forecast_lead
from n8n_scaler.policy.bounds import bounds
from n8n_scaler.policy.decide import decide
from n8n_scaler.policy.forecast.forecaster import Forecaster
from n8n_scaler.policy.state import PolicyState
from n8n_scaler.policy.trend import CPU_WINDOW
from n8n_scaler.simulator.loads import Load
from n8n_scaler.simulator.world import Server, World

# At rest only a schedule changes anything. It is looked at this often, and at every tick for
# this long before a job arrives.
SCHEDULE_TICK = 30.0


class Controller(Protocol):
    """Good for one run."""

    def first_workers(self, server: Server) -> int: ...

    def act(self, world: World) -> float:
        """Returns the seconds until it acts again."""


class Rule(Protocol):
    @property
    def period(self) -> float: ...

    def step(self, now: float, waiting: int, current: int) -> int: ...


@dataclass(frozen=True)
class Fixed:
    workers: int
    period: float = math.inf

    def step(self, now: float, waiting: int, current: int) -> int:
        return self.workers


@dataclass(frozen=True)
class ByRule:
    """Acts like `compose up --scale`: all boots at once, the newest stopped first, no fence."""

    rule: Rule
    workers: int = 1
    first_step: float = 0.0

    def first_workers(self, server: Server) -> int:
        return self.workers

    def act(self, world: World) -> float:
        if world.now < self.first_step:
            return self.first_step - world.now
        live = world.live
        replicas = self.rule.step(world.now, len(world.waiting), len(live))
        for _ in range(replicas - len(live)):
            world.start(world.server.concurrency)
        for replica in live[replicas:]:
            world.signal(replica)
        return self.rule.period


def fixed(workers: int) -> ByRule:
    return ByRule(Fixed(workers), workers)


class ByPolicy:
    """Stands in for the daemon's loop and the reconciler around the real policy."""

    def __init__(
        self,
        settings: Settings,
        overrides: Callable[[float], Overrides] = lambda now: Overrides(),
        watch: Callable[[Snapshot, Decision], None] = lambda snapshot, decision: None,
    ) -> None:
        self._settings = settings
        self._overrides = overrides
        self._watch = watch
        self._state = PolicyState()
        self._forecaster = Forecaster()
        self._last_tick = -IDLE_TICK
        self._reported_jobs = 0
        self._cpu_seconds: dict[object, float] = {}

    def first_workers(self, server: Server) -> int:
        return max(server.compose_workers, self._settings.workers.min or 0)

    def bounds_on(self, server: Server) -> Bounds:
        """Asked instead of a run."""
        world = World(Load([], 0), server, self.first_workers(server))
        return bounds(self._observe(world), self._settings)

    def act(self, world: World) -> float:
        snapshot = self._observe(world)
        if self._settings.forecast.enabled:
            demand = len(world.waiting) + world.active
            self._forecaster.observe(world.now, demand, world.server.concurrency, world.fenced)
            snapshot = replace(snapshot, expected=self._forecaster.expected(world.now))
        if not self._state.trend.samples:
            # The daemon was there before the load, and saw a quiet host.
            _, self._state = decide(replace(snapshot, now=-CPU_WINDOW), self._settings, self._state)
        decision, self._state = decide(snapshot, self._settings, self._state)
        self._watch(snapshot, decision)
        for concurrency in decision.add:
            world.start(concurrency or world.server.concurrency)
        target = next((r for r in world.replicas if r.name == decision.target), None)
        if target and decision.action is Action.SCALE_IN:
            world.cordon(target)
        elif target and decision.action is Action.SCALE_OUT:
            world.take_back(target)
        world.signal_if_empty()
        return self._pause(world, snapshot, decision)

    def _pause(self, world: World, snapshot: Snapshot, decision: Decision) -> float:
        states = [r.state for r in world.replicas if r.state is not WorkerState.PARKED]
        if world.waiting or world.active or any(s is not WorkerState.READY for s in states):
            return BUSY_TICK
        rest = world.next_arrival - world.now
        rest = min(rest, max(IDLE_TICK, self._forecaster.next_news - world.now))
        for load in snapshot.expected:
            lead = forecast_lead(decision.bounds.max, None, snapshot.workers.cost.boot_seconds)
            rest = min(rest, max(IDLE_TICK, load.in_seconds - lead))
        if len(states) > decision.bounds.min:
            rest = min(rest, IDLE_TICK)
        elif self._settings.schedule:
            rest = min(rest, max(IDLE_TICK, min(SCHEDULE_TICK, rest - SCHEDULE_TICK)))
        # Whole ticks are skipped up to the one before the next job, so it is noticed no sooner.
        return max(BUSY_TICK, min(rest, DAY) // BUSY_TICK * BUSY_TICK)

    def _observe(self, world: World) -> Snapshot:
        server, machine, now = world.server, world.machine, world.now
        used: dict[object, float] = {r: machine.used_by(r.process) for r in world.replicas}
        used["host"], used["boots"] = machine.cpu_seconds, world.boot_cpu_seconds
        scale = 100 / (now - self._last_tick)
        percent = {key: (used[key] - self._cpu_seconds.get(key, 0.0)) * scale for key in used}
        workers = tuple(
            Worker(
                name=r.name,
                state=r.state,
                concurrency=r.concurrency,
                extra=r.number > server.compose_workers,
                active_jobs=r.jobs,
                memory_bytes=None if r.created_at is None else server.worker_memory_bytes,
                cpu_percent=percent[r],
                age_seconds=max(0.0, now - (r.created_at or 0) - server.create_seconds),
                goal=r.goal,
            )
            for r in world.replicas
        )
        finished = world.finished[self._reported_jobs :]
        seen = tuple(
            FinishedJob(run.start - run.arrival, run.end - run.start)
            for run in finished
            if run.start <= self._last_tick
        )
        self._cpu_seconds, self._last_tick, self._reported_jobs = used, now, len(world.finished)
        oldest = now - world.waiting[0].arrival if world.waiting else 0.0
        return Snapshot(
            now=now,
            queue=QueueReading(
                len(world.waiting), world.active, oldest, world.arrivals, fenced=world.fenced
            ),
            host=HostReading(
                server.cores,
                server.memory_total_bytes,
                server.memory_spare_bytes - sum(worker.memory_bytes or 0 for worker in workers),
                percent["host"] / server.cores,
                percent["boots"] / server.cores,
            ),
            workers=Pool(
                Role.WORKER,
                workers,
                WorkerCost(
                    server.concurrency,
                    server.worker_budget_bytes,
                    # As the daemon learns it. A replayed history may have slow boots.
                    boot_seconds=min(60.0, max(5.0, server.create_seconds + server.boot_seconds)),
                ),
            ),
            finished_jobs=seen,
            overrides=self._overrides(now),
        )
