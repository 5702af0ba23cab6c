"""What is read of the queue and the host."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class QueueReading:
    waiting: int
    active: int
    oldest_wait_seconds: float = 0.0
    # Jobs ever enqueued. It starts again from zero when Redis loses its data.
    arrivals: int = 0
    # Paused by someone else; and fenced for a moment by a scaler, to drain a worker.
    paused: bool = False
    fenced: bool = False
    # Of those waiting, the ones that an interrupted fence has left where no worker looks.
    stranded: int = 0
    # Of the active ones, those whose worker has died. n8n fails them within about 90 s.
    lost: int = 0

    @property
    def running(self) -> int:
        return self.active - self.lost

    @property
    def demand(self) -> int:
        return self.waiting + self.active


@dataclass(frozen=True, slots=True)
class HostReading:
    cores: int
    memory_total_bytes: int
    memory_available_bytes: int
    # Both are shares of all cores since the previous reading; the first includes the second.
    cpu_percent: float | None
    boot_cpu_percent: float = 0.0
    # By the daemons of this host's other stacks: free memory that is spoken for, and turns to boot.
    memory_promised_elsewhere: int = 0
    boots_elsewhere: int = 0
    # Those that have had their turn, and are not ready yet.
    late_boots_elsewhere: int = 0


@dataclass(frozen=True, slots=True)
class FinishedJob:
    """Seen running in one tick and gone in the next, so jobs shorter than a tick are missed."""

    wait_seconds: float
    run_seconds: float
    workflow_id: str | None = None
