"""One member of a pool as the policy sees it."""

from dataclasses import dataclass

from n8n_scaler.domain.health import Health
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.workflows import Execution


@dataclass(frozen=True, slots=True)
class Worker:
    """A worker together with its runners, a webhook processor or a main."""

    # Its container's name, which a replacement keeps.
    name: str
    state: WorkerState
    # None for a process that takes no jobs from the queue.
    concurrency: int | None
    extra: bool = False
    active_jobs: int | None = None
    memory_bytes: int | None = None
    # The largest share of its own mem_limit that one of its containers uses, from 0 to 1.
    memory_limit_used: float | None = None
    # 100 is one core.
    cpu_percent: float | None = None
    age_seconds: float = 0.0
    # An extra whose definition is no longer the stack's.
    stale: bool = False
    goal: Goal = Goal.SERVE
    # Keeps capacity up during a replacement, outside the bounds.
    surge: bool = False
    # For how long it has had free slots and not asked Redis for a job, as when frozen.
    unresponsive_seconds: float = 0.0
    # What is being done to it, or why it is as it is.
    note: str | None = None
    # Those that are known to run in it.
    executions: tuple[Execution, ...] = ()
    # Of a worker that needs a runner in another container.
    runner_connected: bool | None = None
    # Of a webhook processor or a main.
    health: Health | None = None

    @property
    def live(self) -> bool:
        return self.state.live

    @property
    def slots(self) -> int:
        return self.concurrency or 0


@dataclass(frozen=True, slots=True)
class WorkerCost:
    """What one more member of a pool would be and cost."""

    concurrency: int
    memory_bytes: int
    database_connections: int = 2
    boot_seconds: float = 5.0
