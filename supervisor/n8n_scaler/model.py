"""The frozen values that flow through a tick. A reading that is unknown is None, never zero."""

import time
from dataclasses import dataclass, field
from enum import StrEnum


class WorkerState(StrEnum):
    STARTING = "starting"
    READY = "ready"
    DRAINING = "draining"
    STOPPED = "stopped"


class StopCause(StrEnum):
    PARKED = "parked"  # by us, to be woken when needed
    ON_PURPOSE = "on_purpose"  # by the user
    CRASHED = "crashed"
    OUT_OF_MEMORY = "out_of_memory"
    RESTARTING = "restarting"  # Docker's restart policy is bringing it back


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
    STACK_STOPPED = "stack_stopped"
    STACK_CHANGING = "stack_changing"
    QUEUE_PAUSED = "queue_paused"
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
    Reason.QUEUE_UNREADABLE,
    Reason.HOST_UNREADABLE,
    Reason.DOCKER_UNREACHABLE,
}


@dataclass(frozen=True, slots=True)
class QueueReading:
    waiting: int
    active: int
    oldest_wait_seconds: float = 0.0
    # Jobs ever enqueued. It starts again from zero when Redis loses its data.
    arrivals: int = 0
    # Paused by someone else; and held for a moment by a scaler, to drain a worker.
    paused: bool = False
    held: bool = False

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


@dataclass(frozen=True, slots=True)
class FinishedJob:
    """Seen running in one tick and gone in the next, so jobs shorter than a tick are missed."""

    wait_seconds: float
    run_seconds: float


@dataclass(frozen=True, slots=True)
class Worker:
    """A worker together with its sidecars."""

    id: str
    name: str
    state: WorkerState
    concurrency: int
    extra: bool = False
    active_jobs: int | None = None
    memory_bytes: int | None = None
    # The largest share of its own mem_limit that one of its containers uses, from 0 to 1.
    memory_limit_used: float | None = None
    # 100 is one core.
    cpu_percent: float | None = None
    age_seconds: float = 0.0
    stop_cause: StopCause | None = None
    # An extra whose definition is no longer the stack's.
    stale: bool = False
    # Being replaced: another will take its place.
    returning: bool = False
    # Stands in during a replacement, outside the bounds.
    cover: bool = False
    # Something is being done to it, or was just refused: not to be chosen again.
    occupied: bool = False
    # What is being done to it, or why it is as it is.
    note: str = ""

    @property
    def live(self) -> bool:
        return self.state in (WorkerState.STARTING, WorkerState.READY)


@dataclass(frozen=True, slots=True)
class Blueprint:
    """What one more worker would be and cost."""

    concurrency: int
    memory_bytes: int
    database_connections: int = 2
    boot_seconds: float = 5.0


@dataclass(frozen=True, slots=True)
class Obstacle:
    reason: Reason
    message: str


@dataclass(frozen=True, slots=True)
class Steering:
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
    workers: tuple[Worker, ...]
    blueprint: Blueprint
    # Webhook processors, which hold no jobs and have a concurrency of 0.
    processors: tuple[Worker, ...] = ()
    remote_workers: int = 0
    # What other servers' daemons say that they have, beyond that many usual workers' slots.
    remote_slots_more: int = 0
    database_free_connections: int | None = None
    finished_jobs: tuple[FinishedJob, ...] = ()
    steering: Steering = Steering()
    # Why nothing at all, no start, or no drain can happen now.
    blind: Obstacle | None = None
    no_starts: Obstacle | None = None
    no_drains: Obstacle | None = None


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
    # The concurrency of each worker to add.
    add: tuple[int, ...] = ()
    # The id of the worker to drain or replace.
    target: str | None = None


class EventKind(StrEnum):
    NOTICE = "notice"
    DECISION = "decision"
    WORKER_STARTED = "worker_started"
    WORKER_READY = "worker_ready"
    BOOT_FAILED = "boot_failed"
    WORKER_CRASHED = "worker_crashed"
    DRAIN_STARTED = "drain_started"
    DRAIN_OVERDUE = "drain_overdue"
    DRAIN_FINISHED = "drain_finished"
    FORCED_KILL = "forced_kill"
    RUNNER_REPLACED = "runner_replaced"
    ROLLOUT_FINISHED = "rollout_finished"
    ROLLOUT_FAILED = "rollout_failed"
    REPAIRED = "repaired"


class Level(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that happened, for the log, history, metrics and alerts. Holds no secret."""

    kind: EventKind
    message: str
    level: Level = Level.INFO
    worker: str | None = None
    # Both are set on DECISION events, which mark a change of decision.
    decision: Decision | None = None
    snapshot: Snapshot | None = None
    # Unix time.
    at: float = field(default_factory=time.time)
