"""Which waiting jobs should start next, so that workflows share the slots evenly.

Within a priority, the next job is that of the workflow with the fewest running, and among equals
the oldest. A workflow that has been passed over runs out of running jobs, and then no younger job
goes before its own: nothing starves. The rule keeps no score, so two daemons agree on it.
"""

import heapq
import math
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import islice

from n8n_scaler.domain.queued_job import QueuedJob


class WaitingJobs:
    """The waiting jobs, at eight bytes each. Their ids rise in order of arrival."""

    def __init__(self) -> None:
        self._ids: dict[int, dict[str | None, array[int]]] = {}

    def add(self, job: QueuedJob) -> None:
        ids = self._ids.setdefault(job.priority, {}).setdefault(job.workflow_id, array("q"))
        at = bisect_left(ids, job.id)
        if job.id not in ids[at : at + 1]:
            ids.insert(at, job.id)

    def discard(self, job: QueuedJob) -> None:
        workflows = self._ids.get(job.priority, {})
        if ids := workflows.get(job.workflow_id):
            at = bisect_left(ids, job.id)
            if job.id in ids[at : at + 1]:
                del ids[at]
            if not ids:
                del workflows[job.workflow_id]

    def next_jobs(self, running: Mapping[str | None, int], count: int) -> list[QueuedJob]:
        """That many in order, given the running jobs by workflow, and perhaps one more.

        That one is the oldest, which stays near the front so that its wait can be read there.
        """
        chosen: list[QueuedJob] = []
        for priority, workflows in sorted(self._ids.items()):
            if workflows and len(chosen) < count:
                chosen += islice(self._in_turn(priority, running), count - len(chosen))
                oldest = min(workflows, key=lambda workflow: workflows[workflow][0])
                if (job := QueuedJob(workflows[oldest][0], priority, oldest)) not in chosen:
                    chosen.append(job)
        return chosen

    def _in_turn(self, priority: int, running: Mapping[str | None, int]) -> Iterator[QueuedJob]:
        workflows = self._ids[priority]
        # A job of an unknown workflow may be anyone's, so none passes it.
        barrier = workflows[None][0] if None in workflows else math.inf

        def turns(workflow: str | None) -> Iterator[tuple[float, int, str | None]]:
            for share, job_id in enumerate(workflows[workflow], running.get(workflow, 0)):
                yield (share if job_id < barrier else math.inf, job_id, workflow)

        for _, job_id, workflow in heapq.merge(*map(turns, workflows)):
            yield QueuedJob(job_id, priority, workflow)
