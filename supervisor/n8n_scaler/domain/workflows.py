"""Workflows and their executions, by id and name. A name is a user's text."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class WorkflowLoad:
    """What one workflow has in the queue and in the workers right now."""

    id: str
    # None where Postgres cannot be asked.
    name: str | None
    waiting: int
    # Its queue jobs, each of which holds a slot.
    jobs: int
    # Its runs as a sub-workflow, which hold none.
    subworkflows: int = 0
    oldest_wait_seconds: float = 0.0

    @property
    def running(self) -> int:
        return self.jobs + self.subworkflows


@dataclass(frozen=True, slots=True)
class Execution:
    id: int
    workflow_id: str | None = None
    workflow_name: str | None = None
    # Its page in n8n's editor, where it can be retried.
    url: str | None = None
