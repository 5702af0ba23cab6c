"""What is said on the daemon's sockets."""

from dataclasses import asdict, dataclass
from typing import Any

from n8n_scaler.config import values
from n8n_scaler.config.schema import MOST_WORKERS
from n8n_scaler.domain.decision import Action, Reason
from n8n_scaler.domain.health import Health


@dataclass(frozen=True)
class GetStatus:
    pass


@dataclass(frozen=True)
class Pause:
    pass


@dataclass(frozen=True)
class Resume:
    pass


@dataclass(frozen=True)
class Reload:
    pass


@dataclass(frozen=True)
class Scale:
    count: int
    # None keeps the count until Resume.
    seconds: float | None = None

    def __post_init__(self) -> None:
        values.whole(0, MOST_WORKERS)(self.count)
        if self.seconds is not None:
            values.positive_duration(self.seconds)


@dataclass(frozen=True)
class StartRollout:
    deploy: bool
    force: bool


@dataclass(frozen=True)
class FollowRollout:
    id: str
    # How many lines the caller has. After a restart of the daemon that may be more than there are.
    seen: int = 0
    cancel: bool = False

    def __post_init__(self) -> None:
        if self.seen < 0:
            raise ValueError("seen is negative")


@dataclass(frozen=True)
class ReportFailedDeploy:
    """From a `deploy` that failed before the daemon had its goal."""

    message: str


@dataclass(frozen=True)
class Done:
    message: str


@dataclass(frozen=True)
class RolloutStarted:
    id: str


@dataclass(frozen=True)
class Outcome:
    ok: bool
    message: str


@dataclass(frozen=True)
class RolloutProgress:
    """Its lines may quote a container's log, so only those who may steer get it."""

    lines: tuple[str, ...]
    step: str
    outcome: Outcome | None


@dataclass(frozen=True)
class DaemonStatus:
    # False also while a command stands in for the daemon.
    running: bool
    pid: int | None = None
    uptime_seconds: float | None = None
    reading_age_seconds: float | None = None
    # The step that a restart or deploy has reached.
    rollout: str | None = None
    unresponsive_pid: int | None = None


@dataclass(frozen=True)
class QueueStatus:
    waiting: int | None = None
    active: int | None = None
    oldest_wait_seconds: float | None = None
    # Held by a dead worker, and not counted as active.
    lost: int | None = None


@dataclass(frozen=True)
class HostStatus:
    cores: int | None
    cpu_percent: float | None
    cpu_limit_percent: float
    memory_total_bytes: int | None
    memory_available_bytes: int | None
    memory_spare_bytes: int | None
    worker_budget_bytes: int


@dataclass(frozen=True)
class DatabaseStatus:
    free_connections: int | None


@dataclass(frozen=True)
class BoundsStatus:
    min: int
    max: int
    set_by: str | None


@dataclass(frozen=True)
class WorkflowStatus:
    id: str
    name: str | None
    waiting: int
    running: int
    oldest_wait_seconds: float | None


@dataclass(frozen=True)
class ExecutionStatus:
    id: int
    workflow_id: str | None
    workflow_name: str | None
    running_seconds: float | None


@dataclass(frozen=True)
class MainStatus:
    name: str
    # None until it has been asked.
    state: Health | None
    memory_bytes: int | None
    memory_limit_percent: int | None
    age_seconds: int


@dataclass(frozen=True)
class ForecastStatus:
    """The next load that is expected."""

    # Unix time.
    at: float
    in_seconds: int
    jobs: int
    recurs: str


@dataclass(frozen=True)
class IncidentStatus:
    age_seconds: int
    kind: str
    message: str


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    # One of PUBLIC_STATES.
    state: str
    extra: bool
    # 0 for a webhook processor.
    concurrency: int
    active_jobs: int | None
    memory_bytes: int | None
    cpu_percent: float | None
    age_seconds: int
    stop_cause: str | None
    sidecars: tuple[str, ...]
    note: str | None
    memory_limit_percent: int | None
    runner_connected: bool | None
    # Of a webhook processor.
    health: Health | None
    executions: tuple[ExecutionStatus, ...]


@dataclass(frozen=True)
class DecisionStatus:
    action: Action
    reason: Reason
    message: str


@dataclass(frozen=True)
class Status:
    """Any local user may read it. Its fields are the public keys of `status --json`."""

    project: str
    daemon: DaemonStatus
    queue: QueueStatus
    host: HostStatus
    database: DatabaseStatus
    bounds: BoundsStatus
    paused: bool
    workers: tuple[WorkerStatus, ...]
    webhook_processors: tuple[WorkerStatus, ...]
    remote_workers: int
    # None where the project has none. Of several, the one that is worst off.
    main: MainStatus | None
    workflows: tuple[WorkflowStatus, ...]
    incidents: tuple[IncidentStatus, ...]
    forecast: ForecastStatus | None
    decision: DecisionStatus
    # A setting that would help right now.
    advice: str | None = None

    @property
    def live_workers(self) -> int:
        return sum(worker.state in ("starting", "ready") for worker in self.workers)

    def as_json(self) -> dict[str, Any]:
        document = asdict(self)
        if self.daemon.pid is None:
            document["daemon"] = {k: v for k, v in document["daemon"].items() if v is not None}
        else:
            del document["daemon"]["unresponsive_pid"]
        return document


@dataclass(frozen=True)
class Refusal:
    """Carries a ScalerError to the caller."""

    message: str


Request = (
    GetStatus | Pause | Resume | Reload | Scale | StartRollout | FollowRollout | ReportFailedDeploy
)
Reply = Status | Done | RolloutStarted | RolloutProgress
