"""What the policy carries from one tick to the next."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from n8n_scaler.config.schema import MOST_WORKERS, Settings
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker
from n8n_scaler.policy.boots import boots_at_once
from n8n_scaler.policy.cpu import HostCpu
from n8n_scaler.policy.members import is_booting
from n8n_scaler.policy.trend import Trend
from n8n_scaler.policy.worker_cpu import WorkerCpu

# A healthy worker with a free slot takes a job in milliseconds.
STARVED_WAIT = 3.0
NEAR_MEMORY_LIMIT = 0.85


@dataclass(frozen=True, slots=True)
class Cooldown:
    """When demand last needed a certain number of workers, and how long to keep them after."""

    needed_at: float
    delay: float = 0.0


@dataclass(frozen=True, slots=True)
class WorkerHealth:
    # Seconds for which jobs waited while it had a free slot and took none.
    starved_seconds: float = 0.0
    progress: int = 0
    oversized_since: float | None = None


@dataclass(frozen=True, slots=True)
class PolicyState:
    trend: Trend = field(default_factory=Trend)
    cpu: HostCpu = field(default_factory=HostCpu)
    # Since when every reading has been known.
    known_since: float | None = None
    waiting_since: float | None = None
    # Since when jobs have waited, and none has run, while the only worker left is stopping.
    abandoned_since: float | None = None
    # Slots that this host should have for demand, and with workers.spare_slots free as well.
    slots_wanted: int = 0
    slots_with_spare: int = 0
    # cooldowns[n] is for n + 1 workers.
    cooldowns: tuple[Cooldown, ...] = ()
    health: Mapping[str, WorkerHealth] = field(default_factory=dict)
    worker_cpu: WorkerCpu = field(default_factory=WorkerCpu)
    # When we replaced a worker for being stuck or too large.
    healed_at: tuple[float, ...] = ()

    def after(self, snapshot: Snapshot, settings: Settings) -> PolicyState:
        trend = self.trend.after(snapshot)
        limit = settings.limits.cpu_percent
        cpu = self.cpu.after(trend, limit)
        queue, now = snapshot.queue, snapshot.now
        if queue is None or queue.paused or queue.stranded or snapshot.blind:
            return PolicyState(trend, cpu, cooldowns=self.cooldowns, healed_at=self.healed_at)
        members, cost = snapshot.workers.members, snapshot.workers.cost
        slots_a_turn = cost.concurrency * boots_at_once(snapshot.host)
        slots = trend.slots_wanted(queue.demand, cost.boot_seconds, slots_a_turn)
        remote = remote_slots(snapshot)
        worker_cpu = self.worker_cpu.after(snapshot, trend.samples[-1].seconds)
        by_cpu = worker_cpu.workers_kept if trend.has_subsecond_jobs else worker_cpu.workers_wanted
        threads = by_cpu(snapshot, limit)
        slots = max(0, slots - remote, threads * cost.concurrency)
        spare = settings.workers.spare_slots
        with_spare = max(slots, trend.without_peaks(queue.demand) + spare - remote)
        host_known = snapshot.host is not None and snapshot.host.cpu_percent is not None
        states = {w.state for w in members if w.state.running or is_booting(w)}
        abandoned = states == {WorkerState.STOPPING} and queue.waiting > 0 and not queue.active
        return PolicyState(
            abandoned_since=_since(self.abandoned_since, abandoned, now),
            trend=trend,
            cpu=cpu,
            known_since=_since(self.known_since, host_known, now),
            waiting_since=_since(self.waiting_since, queue.waiting > 0, now),
            slots_wanted=slots,
            slots_with_spare=with_spare,
            cooldowns=self._cooldowns(math.ceil(with_spare / cost.concurrency), now, settings),
            health={
                worker.name: self._health(worker, snapshot, queue, trend, settings)
                for worker in members
                if worker.state is WorkerState.READY
            },
            worker_cpu=worker_cpu,
            healed_at=self.healed_at,
        )

    def _cooldowns(self, workers: int, now: float, settings: Settings) -> tuple[Cooldown, ...]:
        """With scale_in.max_after, a gap after which load came back is outwaited next time."""
        longest = settings.scale_in.max_after or 0.0
        workers = min(workers, MOST_WORKERS)
        renewed = []
        for cooldown in self.cooldowns[:workers]:
            gap = now - cooldown.needed_at
            delay = 0.0 if gap > longest else max(cooldown.delay, min(longest, 1.25 * gap))
            renewed.append(Cooldown(now, delay))
        return (*renewed, *[Cooldown(now)] * (workers - len(renewed)), *self.cooldowns[workers:])

    def _health(
        self,
        worker: Worker,
        snapshot: Snapshot,
        queue: QueueReading,
        trend: Trend,
        settings: Settings,
    ) -> WorkerHealth:
        before = self.health.get(worker.name, WorkerHealth())
        if worker.active_jobs is None:
            # Not knowing whose jobs are whose, suspect it only when nothing moves at all.
            progress = queue.arrivals - queue.waiting
            slots = sum(w.slots for w in snapshot.workers.members if w.state is WorkerState.READY)
            full = queue.active >= slots
        else:
            progress, full = worker.active_jobs, worker.active_jobs >= worker.slots
        starved = 0.0 if full or progress > before.progress else before.starved_seconds
        if queue.waiting and queue.oldest_wait_seconds >= STARVED_WAIT and not full:
            starved += trend.samples[-1].seconds
        largest = settings.recycle.memory
        oversized = (worker.memory_limit_used or 0) >= NEAR_MEMORY_LIMIT or (
            largest is not None and (worker.memory_bytes or 0) > largest
        )
        return WorkerHealth(
            starved, progress, _since(before.oversized_since, oversized, snapshot.now)
        )

    def keep_until(self, workers: int, settings: Settings) -> float:
        """When demand will have fitted in fewer than this many workers for long enough."""
        if self.known_since is None:
            return math.inf
        after = settings.scale_in.after
        ends = (
            cooldown.needed_at + max(after, cooldown.delay)
            for cooldown in self.cooldowns[max(0, workers - 1) :]
        )
        return max(self.known_since + after, max(ends, default=-math.inf))

    def having_healed(self, now: float) -> PolicyState:
        return replace(self, healed_at=(*self.healed_at[-9:], now))


def remote_slots(snapshot: Snapshot) -> int:
    usual = snapshot.remote_workers * snapshot.workers.cost.concurrency
    return max(0, usual + snapshot.remote_slots_more)


def _since(before: float | None, holds: bool, now: float) -> float | None:
    if not holds:
        return None
    return now if before is None else before
