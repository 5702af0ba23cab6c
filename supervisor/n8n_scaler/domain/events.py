"""Things that happen."""

import time
from dataclasses import dataclass, field
from enum import StrEnum

from n8n_scaler.domain.decision import Decision
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.workflows import Execution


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
    DRAIN_FAILED = "drain_failed"
    FORCED_KILL = "forced_kill"
    RUNNER_REPLACED = "runner_replaced"
    ROLLOUT_FINISHED = "rollout_finished"
    ROLLOUT_FAILED = "rollout_failed"
    REPAIRED = "repaired"
    EXECUTIONS_LOST = "executions_lost"
    MAIN_DOWN = "main_down"
    PROCESSORS_DOWN = "processors_down"
    OTHER_SCALER = "other_scaler"
    FORECAST_HIT = "forecast_hit"
    FORECAST_MISSED = "forecast_missed"
    RECOVERED = "recovered"
    FAIR_ORDER_ADVICE = "fair_order_advice"


# What an operator must hear of: work was lost, or could not be accepted.
INCIDENTS = frozenset(
    {
        EventKind.WORKER_CRASHED,
        EventKind.FORCED_KILL,
        EventKind.EXECUTIONS_LOST,
        EventKind.ROLLOUT_FAILED,
        EventKind.MAIN_DOWN,
        EventKind.PROCESSORS_DOWN,
        EventKind.OTHER_SCALER,
    }
)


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
    # The end of a container's log, which may hold anything: for the terminal and the journal only.
    log_tail: tuple[str, ...] = ()
    # Those that it cost.
    executions: tuple[Execution, ...] = ()
    # Unix time.
    at: float = field(default_factory=time.time)
