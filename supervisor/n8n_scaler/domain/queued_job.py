"""A job in the queue, with all that decides its place there."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class QueuedJob:
    id: int
    # The lower starts first.
    priority: int
    # Empty for a workflow that was never saved; None where it could not be read.
    workflow_id: str | None
