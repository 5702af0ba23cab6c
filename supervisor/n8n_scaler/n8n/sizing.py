"""How many workers a stack can have on this host, and how long they need to stop.

The policy's own rules answer, so advice and exports say what the daemon would do.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker, WorkerCost
from n8n_scaler.n8n.instance import DEFAULT_SHUTDOWN_TIMEOUT, Instance
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.policy.admission import room, spare_memory
from n8n_scaler.policy.bounds import BOOT_MEMORY, bounds
from n8n_scaler.policy.timers import timeout_needed
from n8n_scaler.runtime.host import HostProbe
from n8n_scaler.runtime.interface import Runtime

# Between n8n's shutdown timeout and Docker's.
GRACE_MARGIN = 10
# A stop ends with the last execution, so a generous timeout costs nothing.
SUGGESTED_TIMEOUT = 300


@dataclass(frozen=True)
class Capacity:
    # None where the engine is on another host.
    host: HostReading | None
    # The memory budget of one worker with its runners, the memory for all, and how many fit.
    budget: int
    memory: int
    by_memory: int
    # The bounds that the daemon would start with.
    least: int
    most: int


def measure(runtime: Runtime, stack: Stack, settings: Settings) -> Capacity:
    if not runtime.is_local:
        return capacity(stack, settings, None, {})
    readings = {c.id: runtime.usage(c) for c in stack.containers if c.running}
    used = {key: usage.memory_bytes for key, usage in readings.items() if usage}
    return capacity(stack, settings, HostProbe().read(), used)


def capacity(
    stack: Stack, settings: Settings, host: HostReading | None, used: Mapping[str, int]
) -> Capacity:
    """`used` is the memory of each container, by id."""

    def member(instance: Instance) -> Worker:
        container = instance.container
        unit = [container, *stack.own_sidecars(container)]
        idle = WorkerState.PARKED if container.mark else WorkerState.STOPPED
        return Worker(
            container.name,
            WorkerState.READY if container.running else idle,
            settings.workers.concurrency or instance.concurrency,
            extra=container.temporary,
            memory_bytes=sum(used.get(c.id, 0) for c in unit) if container.id in used else None,
        )

    def pool(role: Role, memory: int) -> Pool:
        cost = WorkerCost(stack.template.as_written.concurrency, memory)
        return Pool(role, tuple(map(member, stack.pool(role))), cost)

    budget = settings.workers.memory or stack.worker_memory_budget()
    workers = pool(Role.WORKER, budget)
    snapshot = Snapshot(0, None, host, workers, pool(Role.WEBHOOK, BOOT_MEMORY))
    limits = bounds(snapshot, settings)
    if host is None:
        return Capacity(None, budget, 0, 0, limits.min, limits.max)
    running = sum(worker.live for worker in workers.members)
    spare = spare_memory(snapshot, host, settings)
    # Less than nothing is spare when those that run could not all grow to their budget.
    overbooked = min(0, spare // budget)
    fitting = max(0, running + overbooked) + room(snapshot, workers, settings).members
    memory = max(0, spare + running * budget)
    return Capacity(host, budget, memory, fitting, limits.min, limits.max)


def advisable_timers(worker: Instance, longest_execution: float | None) -> tuple[int, int]:
    """n8n's shutdown timeout and the grace period: its own, unless they are too short."""
    own = math.ceil(worker.shutdown_timeout)
    least = own if own > DEFAULT_SHUTDOWN_TIMEOUT else SUGGESTED_TIMEOUT
    timeout = max(least, timeout_needed(longest_execution or 0))
    return timeout, max(timeout + GRACE_MARGIN, worker.container.stop_grace_period or 0)
