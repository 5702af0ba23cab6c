"""How many workers the host's memory and cores can hold."""

from dataclasses import dataclass

from n8n_scaler.doctor.facts import Facts
from n8n_scaler.doctor.finding import Finding, Findings, Severity
from n8n_scaler.domain.formatting import count, size
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker, WorkerCost
from n8n_scaler.policy.bounds import DEFAULT_WORKER_MEMORY, bounds, default_max


@dataclass(frozen=True)
class Capacity:
    # The memory budget of one worker with its runners, and the memory that there is for all.
    budget: int
    room: int
    by_memory: int
    by_cores: int
    # The bounds that the daemon would start with.
    least: int
    most: int


def capacity(facts: Facts) -> Capacity:
    stack, wanted = facts.stack, facts.settings.workers
    template = stack.template
    unit = [template.container, *stack.sidecar_models(template.container)]
    allowed = sum(container.memory_limit or DEFAULT_WORKER_MEMORY for container in unit)
    budget = wanted.memory or min(DEFAULT_WORKER_MEMORY, allowed)
    free = facts.host.memory_available_bytes - facts.settings.limits.memory_reserve
    room = max(0, free + facts.pool_memory)
    by_memory, by_cores = room // budget, default_max(facts.host.cores)
    concurrency = wanted.concurrency or template.as_written.concurrency
    workers = tuple(
        Worker(c.id, c.name, WorkerState.READY, concurrency, extra=c.temporary)
        for c in (worker.container for worker in stack.workers)
    )
    snapshot = Snapshot(0, None, facts.host, workers, WorkerCost(concurrency, budget))
    limits = bounds(snapshot, facts.settings)
    return Capacity(budget, room, by_memory, by_cores, limits.min, limits.max)


def host(facts: Facts) -> Findings:
    fits, reserve = capacity(facts), facts.settings.limits.memory_reserve
    yield Finding(
        "host_capacity",
        Severity.INFO,
        f"This host has memory for {count(fits.by_memory, 'worker')} ({size(fits.room)} after a "
        f"reserve of {size(reserve)}, at {size(fits.budget)} each until a peak is measured) and "
        f"CPU for {fits.by_cores} ({count(facts.host.cores, 'core')}). The scaler's bounds are "
        f"{fits.least} to {fits.most}.",
        "",
    )


def bounds_fit(facts: Facts) -> Findings:
    fits, asked = capacity(facts), facts.settings.workers.max
    needed = asked or max(1, fits.least)
    if needed > fits.by_memory:
        yield Finding(
            "host_memory_short",
            Severity.WARNING,
            f"{'workers.max allows' if asked else 'The stack has'} {count(needed, 'worker')}, but "
            f"memory holds {fits.by_memory} at {size(fits.budget)} each. The scaler adds none "
            "that does not fit, so jobs will wait.",
            f"Add {size(needed * fits.budget - fits.room)} of memory. Or, if your workers stay "
            'smaller under load, say so in the scaler\'s config:\n  [workers]\n  memory = "600m"',
        )
