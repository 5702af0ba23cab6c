"""An event as history keeps it: plain values, so that every later release can read it."""

import re
from collections import Counter
from dataclasses import dataclass

from n8n_scaler.domain.decision import Decision
from n8n_scaler.domain.events import Event
from n8n_scaler.domain.snapshot import Snapshot

LONGEST_MESSAGE = 2000
# How a container's log is quoted in a message, as 0.1.0 stored it.
QUOTED_LOG_LINE = "\n  | "
_QUOTED_LOG = re.compile(f"( Its last log lines:)?{re.escape(QUOTED_LOG_LINE)}.*")


def without_log(message: str) -> str:
    """A container's log may hold anything, and every user of the host can read the history."""
    return _QUOTED_LOG.sub("", message)


@dataclass(frozen=True, slots=True)
class Entry:
    at: float
    kind: str
    level: str
    message: str
    worker: str | None = None
    action: str | None = None
    reason: str | None = None
    readings: dict[str, float | None] | None = None

    @classmethod
    def of(cls, event: Event) -> "Entry":
        decision, snapshot = event.decision, event.snapshot
        message = without_log(event.message)[:LONGEST_MESSAGE].encode(errors="replace").decode()
        return cls(
            event.at,
            event.kind.value,
            event.level.value,
            message,
            event.worker,
            decision.action.value if decision else None,
            decision.reason.value if decision else None,
            _readings(snapshot, decision) if snapshot and decision else None,
        )


def _readings(snapshot: Snapshot, decision: Decision) -> dict[str, float | None]:
    queue, host = snapshot.queue, snapshot.host
    states = Counter(worker.state.public for worker in snapshot.workers.members)
    cpu_percent = host.cpu_percent if host else None
    return {
        "waiting": queue.waiting if queue else None,
        "active": queue.active if queue else None,
        "oldest_wait_seconds": round(queue.oldest_wait_seconds, 1) if queue else None,
        "ready": states["ready"],
        "starting": states["starting"],
        "draining": states["draining"],
        "wanted": decision.wanted,
        "min": decision.bounds.min,
        "max": decision.bounds.max,
        "cpu_percent": None if cpu_percent is None else round(cpu_percent),
        "memory_available_bytes": host.memory_available_bytes if host else None,
        "database_free_connections": snapshot.database_free_connections,
    }
