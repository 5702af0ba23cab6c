"""Tells when a quiet workflow waits behind another's backlog, which fair order would prevent."""

from collections.abc import Sequence
from dataclasses import dataclass

from n8n_scaler.domain.formatting import span
from n8n_scaler.domain.workflows import WorkflowLoad, label

SHORTEST_WAIT = 5.0
# A backlog has at least this many jobs, and this many times those of the quiet workflow.
BACKLOG, TIMES_MORE = 10, 4


@dataclass(frozen=True, slots=True)
class NoisyNeighbor:
    quiet: WorkflowLoad
    busy: WorkflowLoad

    @property
    def wait_seconds(self) -> float:
        return self.quiet.oldest_wait_seconds

    @property
    def advice(self) -> str:
        quiet, busy = (label(each.id, each.name) for each in (self.quiet, self.busy))
        return (
            f"A job of {quiet} waited {span(self.wait_seconds)} behind a backlog of {busy}. "
            "To let quiet workflows go first, set `fair = true` under [queue] in the config."
        )


def noisy_neighbor(workflows: Sequence[WorkflowLoad]) -> NoisyNeighbor | None:
    """For a queue in order of arrival: the case with the longest wait."""
    backlogs = (each for each in workflows if each.waiting >= BACKLOG and each.jobs)
    cases = (NoisyNeighbor(q, busy) for busy in backlogs for q in workflows if _is_behind(q, busy))
    return max(cases, key=lambda case: (case.wait_seconds, case.busy.waiting), default=None)


def _is_behind(quiet: WorkflowLoad, busy: WorkflowLoad) -> bool:
    return (
        SHORTEST_WAIT <= quiet.oldest_wait_seconds < busy.oldest_wait_seconds
        and quiet.waiting * TIMES_MORE <= busy.waiting
        and quiet.jobs < busy.jobs
        and quiet.priority == busy.priority
    )
