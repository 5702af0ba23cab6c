"""What the log, history, metrics, alerts and systemd have in common."""

from typing import Protocol

from n8n_scaler.domain.decision import Decision
from n8n_scaler.domain.events import Event
from n8n_scaler.domain.snapshot import Snapshot


class Listener(Protocol):
    """Called by the loop alone, never at the same time. No method may block."""

    def tick(self, snapshot: Snapshot, decision: Decision) -> None: ...

    def event(self, event: Event) -> None: ...

    def close(self) -> None: ...
