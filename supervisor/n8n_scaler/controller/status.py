"""What `status` shows, and what the daemon says that it has found."""

import time
from collections.abc import Sequence

from n8n_scaler.config.schema import Settings
from n8n_scaler.control.messages import (
    BoundsStatus,
    DaemonStatus,
    DatabaseStatus,
    DecisionStatus,
    ExecutionStatus,
    ForecastStatus,
    HostStatus,
    IncidentStatus,
    MainStatus,
    QueueStatus,
    Status,
    WorkerStatus,
    WorkflowStatus,
)
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Bounds, Decision
from n8n_scaler.domain.events import Event
from n8n_scaler.domain.forecast import ExpectedLoad
from n8n_scaler.domain.health import Health
from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker
from n8n_scaler.domain.workflows import WorkflowLoad
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.policy.admission import spare_memory
from n8n_scaler.policy.noisy_neighbor import noisy_neighbor

INCIDENT_SHOWN_FOR = 3 * 86400.0


def describe(
    stack: Stack,
    snapshot: Snapshot,
    decision: Decision,
    settings: Settings,
    daemon: DaemonStatus,
    incidents: Sequence[Event] = (),
) -> Status:
    processors = snapshot.processors.members if snapshot.processors else ()
    bounds, overrides = decision.bounds, snapshot.overrides
    neighbor = None if settings.queue.fair else noisy_neighbor(snapshot.workflows)
    return Status(
        project=stack.project,
        daemon=daemon,
        queue=_queue(snapshot.queue),
        host=_host(snapshot, settings),
        database=DatabaseStatus(snapshot.database_free_connections),
        bounds=BoundsStatus(bounds.min, bounds.max, overrides.source or None),
        paused=overrides.paused,
        workers=tuple(_worker(stack, worker) for worker in snapshot.workers.members),
        webhook_processors=tuple(_worker(stack, worker) for worker in processors),
        remote_workers=snapshot.remote_workers,
        main=_main(snapshot.mains),
        workflows=tuple(map(_workflow, snapshot.workflows)),
        incidents=tuple(
            IncidentStatus(max(0, round(age)), event.kind.value, event.message)
            for event in incidents
            if (age := time.time() - event.at) < INCIDENT_SHOWN_FOR
        ),
        forecast=next(map(_forecast, snapshot.expected), None),
        decision=DecisionStatus(decision.action, decision.reason, decision.message),
        advice=neighbor.advice if neighbor else None,
    )


def _forecast(load: ExpectedLoad) -> ForecastStatus:
    in_seconds = max(0, round(load.at - time.time()))
    return ForecastStatus(round(load.at, 1), in_seconds, load.jobs, load.recurs)


def _queue(queue: QueueReading | None) -> QueueStatus:
    if not queue:
        return QueueStatus()
    return QueueStatus(
        queue.waiting, queue.running, _rounded(queue.oldest_wait_seconds), queue.lost
    )


def _host(snapshot: Snapshot, settings: Settings) -> HostStatus:
    host = snapshot.host
    return HostStatus(
        cores=host.cores if host else None,
        cpu_percent=_rounded(host.cpu_percent) if host else None,
        cpu_limit_percent=settings.limits.cpu_percent,
        memory_total_bytes=host.memory_total_bytes if host else None,
        memory_available_bytes=host.memory_available_bytes if host else None,
        memory_spare_bytes=max(0, spare_memory(snapshot, host, settings)) if host else None,
        worker_budget_bytes=snapshot.workers.cost.memory_bytes,
    )


def _rounded(number: float | None) -> float | None:
    return None if number is None else round(number, 1)


def _main(mains: Sequence[Worker]) -> MainStatus | None:
    if not mains:
        return None
    main = max(mains, key=lambda main: [None, *Health].index(main.health))
    return MainStatus(
        main.name, main.health, main.memory_bytes, _limit_percent(main), round(main.age_seconds)
    )


def _limit_percent(worker: Worker) -> int | None:
    return None if worker.memory_limit_used is None else round(100 * worker.memory_limit_used)


def _workflow(load: WorkflowLoad) -> WorkflowStatus:
    oldest = _rounded(load.oldest_wait_seconds) if load.waiting else None
    return WorkflowStatus(load.id, load.name, load.waiting, load.running, oldest)


def _worker(stack: Stack, worker: Worker) -> WorkerStatus:
    # A replacement shares its name with the container that it replaces.
    named = (c for c in stack.containers if c.name == worker.name)
    container = max(named, key=lambda c: c.created_at, default=None)
    return WorkerStatus(
        name=worker.name,
        state=worker.state.public,
        extra=worker.extra,
        concurrency=worker.slots,
        active_jobs=worker.active_jobs,
        memory_bytes=worker.memory_bytes,
        cpu_percent=_rounded(worker.cpu_percent),
        age_seconds=round(worker.age_seconds),
        stop_cause=worker.state.stop_cause,
        sidecars=tuple(c.name for c in stack.own_sidecars(container)) if container else (),
        note=worker.note or None,
        memory_limit_percent=_limit_percent(worker),
        runner_connected=worker.runner_connected,
        health=worker.health,
        executions=tuple(
            ExecutionStatus(e.id, e.workflow_id, e.workflow_name, _rounded(e.running_seconds))
            for e in worker.executions
        ),
    )


def findings(stack: Stack, snapshot: Snapshot, bounds: Bounds) -> str:
    worker, redis = stack.template.as_written, stack.redis
    containers = (w.container for w in stack.workers)
    own = [c for c in containers if not c.temporary and not stack.replacement_of(c)]
    services = ", ".join(sorted({container.service for container in own}))
    sidecars = ", ".join(sorted(c.service for c in stack.sidecar_models(worker.container)))
    grace = worker.container.stop_grace_period
    lines = [
        f"Found the project {stack.project}: n8n {worker.version or 'of unknown version'}, "
        f"{formatting.count(len(own), 'worker')} ({services}) of concurrency "
        f"{snapshot.workers.cost.concurrency}{f', each with {sidecars}' if sidecars else ''}.",
        f"Shutdown timeout {formatting.span(worker.shutdown_timeout)}, stop_grace_period "
        f"{'unset' if grace is None else formatting.span(grace)}.",
        f"Queue {redis.prefix}:{redis.queue} on Redis at {redis.label}, database {redis.db}.",
        f"Keeping between {bounds.min} and {formatting.count(bounds.max, 'worker')}, budgeting "
        f"{formatting.size(snapshot.workers.cost.memory_bytes)} for each.",
    ]
    return "\n".join(lines)
