"""What one workflow took of the workers in a minute, an hour or a day."""

from dataclasses import dataclass

from n8n_scaler.history.sample import MINUTE


@dataclass(slots=True)
class Usage:
    workflow_id: str
    start: int
    span: int = MINUTE
    # The latest that is known.
    name: str | None = None
    # Those that were seen to end, and their waits added up.
    jobs: int = 0
    wait_seconds: float = 0.0
    # Also of a job that still waits.
    worst_wait: float = 0.0
    slot_seconds: float = 0.0
