"""Workflows and their executions, by id and name. A name is a user's text."""

from collections.abc import Iterable
from dataclasses import dataclass

from n8n_scaler.domain.formatting import printable

MOST_NAMED = 5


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
    # Of its waiting job that is next in line; the lower starts first. 0 if none waits.
    priority: int = 0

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
    # Set while it runs.
    running_seconds: float | None = None


def label(workflow_id: str | None, name: str | None) -> str:
    """On one line, for a sentence."""
    if name and name.strip():
        return f'"{printable(" ".join(name.split()))}"'
    return f"workflow {printable(workflow_id)}" if workflow_id else "an unknown workflow"


def by_workflow(executions: Iterable[Execution]) -> list[tuple[str, list[Execution]]]:
    """Under each workflow's label, the workflow with the most first."""
    groups: dict[str | None, list[Execution]] = {}
    for execution in sorted(executions, key=lambda execution: execution.id):
        groups.setdefault(execution.workflow_id, []).append(execution)
    ordered = sorted(groups.values(), key=len, reverse=True)
    return [(label(group[0].workflow_id, group[0].workflow_name), group) for group in ordered]


def summarise(executions: Iterable[Execution]) -> str:
    """Such as `3 of "Orders", 1 of "Mail"`."""
    groups = by_workflow(executions)
    parts = [f"{len(group):,} of {name}" for name, group in groups[:MOST_NAMED]]
    if others := sum(len(group) for _, group in groups[MOST_NAMED:]):
        parts.append(f"{others:,} of other workflows")
    return ", ".join(parts)


def describe_executions(executions: Iterable[Execution]) -> list[str]:
    """A line for each workflow, and under it one for each execution, with its link."""
    lines = []
    for name, group in by_workflow(executions):
        lines.append(f"{name}:")
        lines += [f"  execution {each.id} {each.url or ''}".rstrip() for each in group]
    return lines
