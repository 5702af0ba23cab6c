"""What the policy decides, and why."""

from dataclasses import dataclass
from enum import StrEnum


class Action(StrEnum):
    SCALE_OUT = "scale_out"
    SCALE_IN = "scale_in"
    REPLACE = "replace"
    HOLD = "hold"


class Reason(StrEnum):
    """Public: scripts match on these codes."""

    BACKLOG = "backlog"
    NEARLY_FULL = "nearly_full"
    WORKERS_BUSY = "workers_busy"
    SPARE_SLOTS = "spare_slots"
    FORECAST = "forecast"
    PROCESSORS_BUSY = "processors_busy"
    BELOW_MIN = "below_min"
    ABOVE_MAX = "above_max"
    SURPLUS = "surplus"
    STALE_WORKER = "stale_worker"
    WORKER_CRASHED = "worker_crashed"
    WORKERS_STUCK = "workers_stuck"
    RECYCLE = "recycle"
    STEADY = "steady"
    BOOTING = "booting"
    BACKLOG_BRIEF = "backlog_brief"
    COOLING_DOWN = "cooling_down"
    DRAIN_DEFERRED = "drain_deferred"
    ROLLOUT = "rollout"
    CPU_PEGGED = "cpu_pegged"
    MEMORY_LOW = "memory_low"
    DATABASE_FULL = "database_full"
    AT_MAX = "at_max"
    CRASH_LOOP = "crash_loop"
    VERSION_MISMATCH = "version_mismatch"
    CANNOT_COPY = "cannot_copy"
    OTHER_SCALER = "other_scaler"
    STACK_STOPPED = "stack_stopped"
    STACK_CHANGING = "stack_changing"
    QUEUE_PAUSED = "queue_paused"
    JOBS_STRANDED = "jobs_stranded"
    QUEUE_UNREADABLE = "queue_unreadable"
    HOST_UNREADABLE = "host_unreadable"
    DOCKER_UNREACHABLE = "docker_unreachable"
    PAUSED = "paused"

    @property
    def troubling(self) -> bool:
        """Whether an operator should look into it."""
        return self in _TROUBLING


_TROUBLING = {
    Reason.CPU_PEGGED,
    Reason.MEMORY_LOW,
    Reason.DATABASE_FULL,
    Reason.WORKERS_STUCK,
    Reason.WORKER_CRASHED,
    Reason.CRASH_LOOP,
    Reason.VERSION_MISMATCH,
    Reason.CANNOT_COPY,
    Reason.OTHER_SCALER,
    Reason.JOBS_STRANDED,
    Reason.QUEUE_UNREADABLE,
    Reason.HOST_UNREADABLE,
    Reason.DOCKER_UNREACHABLE,
}


@dataclass(frozen=True, slots=True)
class Blocker:
    reason: Reason
    message: str


@dataclass(frozen=True, slots=True)
class Bounds:
    min: int
    max: int


@dataclass(frozen=True, slots=True)
class Decision:
    action: Action
    reason: Reason
    message: str
    bounds: Bounds
    # The workers that demand asks for, before any limit; None when demand is unknown.
    wanted: int | None = None
    # The concurrency of each worker to add; None for a webhook processor.
    add: tuple[int | None, ...] = ()
    # The name of the worker to drain or replace; with SCALE_OUT, of a cordoned one to take back.
    target: str | None = None
