"""An event as history keeps it: plain values, so that every later release can read it."""

import re
from collections import Counter
from dataclasses import asdict, dataclass, replace

from n8n_scaler.domain.decision import Decision
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.workflows import Execution
from n8n_scaler.history.period import iso_time

LONGEST_MESSAGE = 2000
# n8n's own limit is 128.
LONGEST_NAME = 200
MOST_EXECUTIONS = 1000
EXECUTION_KEYS = ("id", "workflow_id", "workflow_name", "url")
COST_UNKNOWN = "The release that recorded this did not note which executions it cost."
# How a container's log is quoted in a message, as 0.1.0 stored it.
QUOTED_LOG_LINE = "\n  | "
_QUOTED_LOG = re.compile(f"( Its last log lines:)?{re.escape(QUOTED_LOG_LINE)}.*")


def without_log(message: str) -> str:
    """A container's log may hold anything, and every user of the host can read the history."""
    return _QUOTED_LOG.sub("", message)


def storable(text: str, longest: int = LONGEST_NAME) -> str:
    return text[:longest].encode(errors="replace").decode()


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
    # Those that it cost. None where that was not recorded, as in format 1.
    executions: tuple[Execution, ...] | None = ()

    @property
    def cost_unknown(self) -> bool:
        """Format 1 named the executions of a forced kill, in its message, but not of a crash."""
        return self.executions is None and self.kind == EventKind.WORKER_CRASHED

    def as_json(self) -> dict[str, object]:
        executions = [
            {key: getattr(each, key) for key in EXECUTION_KEYS} for each in self.executions or ()
        ]
        return asdict(replace(self, executions=())) | {
            "at": iso_time(self.at),
            "executions": executions,
            "executions_recorded": self.executions is not None,
        }

    @classmethod
    def of(cls, event: Event) -> Entry:
        decision, snapshot = event.decision, event.snapshot
        return cls(
            event.at,
            event.kind.value,
            event.level.value,
            storable(without_log(event.message), LONGEST_MESSAGE),
            event.worker,
            decision.action.value if decision else None,
            decision.reason.value if decision else None,
            _readings(snapshot, decision) if snapshot and decision else None,
            tuple(
                replace(each, workflow_name=each.workflow_name and storable(each.workflow_name))
                for each in event.executions[:MOST_EXECUTIONS]
            ),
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
