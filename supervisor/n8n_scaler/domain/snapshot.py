"""All that one tick has read. A reading that is unknown is None, never zero."""

from dataclasses import dataclass

from n8n_scaler.domain.decision import Blocker
from n8n_scaler.domain.forecast import ExpectedLoad
from n8n_scaler.domain.pool import Pool
from n8n_scaler.domain.readings import FinishedJob, HostReading, QueueReading
from n8n_scaler.domain.worker import Worker
from n8n_scaler.domain.workflows import WorkflowLoad


@dataclass(frozen=True, slots=True)
class Overrides:
    """What the operator and the calendar ask for right now, over the configured bounds."""

    paused: bool = False
    min: int | None = None
    max: int | None = None
    # Who asks, to end a sentence: "the schedule 'office'".
    source: str = ""
    # Workers older than this have missed a scheduled recycle.
    recycle_age_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Snapshot:
    # Monotonic seconds.
    now: float
    queue: QueueReading | None
    host: HostReading | None
    workers: Pool
    # None where the stack has no webhook processor.
    processors: Pool | None = None
    mains: tuple[Worker, ...] = ()
    remote_workers: int = 0
    # What other servers' daemons say that they have, beyond that many usual workers' slots.
    remote_slots_more: int = 0
    database_free_connections: int | None = None
    finished_jobs: tuple[FinishedJob, ...] = ()
    # Those with a job that waits or runs, the busiest first.
    workflows: tuple[WorkflowLoad, ...] = ()
    # The soonest first.
    expected: tuple[ExpectedLoad, ...] = ()
    overrides: Overrides = Overrides()
    # The step that a restart or deploy has reached.
    rollout: str | None = None
    # Why nothing at all, no start, or no drain can happen now.
    blind: Blocker | None = None
    no_starts: Blocker | None = None
    no_drains: Blocker | None = None

    @property
    def pools(self) -> tuple[Pool, ...]:
        return (self.workers, self.processors) if self.processors else (self.workers,)
