"""What `status` shows, and what the daemon says that it has found."""

import time
from typing import Any

from n8n_scaler.config.schema import Settings
from n8n_scaler.control.client import Message
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Bounds, Decision
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker
from n8n_scaler.n8n.discovery import find_project
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.policy.bounds import spare_memory
from n8n_scaler.policy.decide import decide
from n8n_scaler.policy.state import PolicyState
from n8n_scaler.runtime.docker.engine import connect
from n8n_scaler.runtime.host import SHORTEST_SAMPLE, HostProbe


def document(
    stack: Stack, snapshot: Snapshot, decision: Decision, settings: Settings, daemon: Message
) -> Message:
    queue, host = snapshot.queue, snapshot.host
    return {
        "project": stack.project,
        "daemon": daemon,
        "queue": {
            "waiting": queue and queue.waiting,
            "active": queue and queue.active,
            "oldest_wait_seconds": queue and round(queue.oldest_wait_seconds, 1),
        },
        "host": {
            "cores": host and host.cores,
            "cpu_percent": _rounded(host.cpu_percent if host else None),
            "cpu_limit_percent": settings.limits.cpu_percent,
            "memory_total_bytes": host and host.memory_total_bytes,
            "memory_available_bytes": host and host.memory_available_bytes,
            "memory_spare_bytes": host and max(0, spare_memory(snapshot, host, settings)),
            "worker_budget_bytes": snapshot.cost.memory_bytes,
        },
        "database": {"free_connections": snapshot.database_free_connections},
        "bounds": {
            "min": decision.bounds.min,
            "max": decision.bounds.max,
            "set_by": snapshot.overrides.source or None,
        },
        "paused": snapshot.overrides.paused,
        "workers": [_worker(stack, worker) for worker in snapshot.workers],
        "webhook_processors": [_worker(stack, worker) for worker in snapshot.processors],
        "remote_workers": snapshot.remote_workers,
        "decision": {
            "action": decision.action,
            "reason": decision.reason,
            "message": decision.message,
        },
    }


def _rounded(number: float | None) -> float | None:
    return None if number is None else round(number, 1)


def _worker(stack: Stack, worker: Worker) -> dict[str, Any]:
    container = stack.container(worker.id)
    return {
        "name": worker.name,
        "state": worker.state,
        "extra": worker.extra,
        "concurrency": worker.concurrency,
        "active_jobs": worker.active_jobs,
        "memory_bytes": worker.memory_bytes,
        "cpu_percent": _rounded(worker.cpu_percent),
        "age_seconds": round(worker.age_seconds),
        "stop_cause": worker.stop_cause,
        "sidecars": [c.name for c in stack.own_sidecars(container)] if container else [],
        "note": worker.note or None,
    }


def read_without_daemon(settings: Settings, host: HostProbe, since: float) -> Message:
    """`host` began measuring CPU at the monotonic time `since`."""
    reader = find_project(connect(), settings)
    observer = Observer(Watcher(reader, reader.read()), settings, host, in_background=False)
    observer.connect(strict=True)
    time.sleep(max(0.0, since + 1.5 * SHORTEST_SAMPLE - time.monotonic()))
    snapshot = observer.observe()
    observer.queue.close()
    decision, _ = decide(snapshot, settings, PolicyState())
    return document(observer.watcher.view.stack, snapshot, decision, settings, {"running": False})


def findings(stack: Stack, snapshot: Snapshot, bounds: Bounds) -> str:
    worker, redis = stack.template.as_written, stack.redis
    containers = (w.container for w in stack.workers)
    own = [c for c in containers if not c.temporary and not stack.successor(c)]
    services = ", ".join(sorted({container.service for container in own}))
    sidecars = ", ".join(sorted(c.service for c in stack.sidecar_models(worker.container)))
    grace = worker.container.stop_grace_period
    lines = [
        f"Found the project {stack.project}: n8n {worker.version or 'of unknown version'}, "
        f"{formatting.count(len(own), 'worker')} ({services}) of concurrency "
        f"{snapshot.cost.concurrency}{f', each with {sidecars}' if sidecars else ''}.",
        f"Shutdown timeout {formatting.span(worker.shutdown_timeout)}, stop_grace_period "
        f"{'unset' if grace is None else formatting.span(grace)}.",
        f"Queue {redis.prefix}:{redis.queue} on Redis at {redis.label}, database {redis.db}.",
        f"Keeping between {bounds.min} and {formatting.count(bounds.max, 'worker')}, budgeting "
        f"{formatting.size(snapshot.cost.memory_bytes)} for each.",
    ]
    return "\n".join(lines)
