"""Adds ticks up by workflow, and notes which ran when a worker's memory peaked."""

from collections import Counter

from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.history.entry import storable
from n8n_scaler.history.sample import Sample
from n8n_scaler.history.usage import Usage

MOST_AT_PEAK = 5
# Memory is read about once a second, so the job that took it may just have ended.
MEMORY_LAG = 2.0
# Node keeps its heap after a job. Memory that stays within this share is still that job's doing.
SAME_LEVEL = 0.05


class WorkflowSampler:
    def __init__(self) -> None:
        self._usage: dict[str, Usage] = {}
        # By workflow: when it last ran, and how many of it.
        self._last_ran: dict[str, tuple[float, int]] = {}
        self._level = 0
        self._running_at_level: dict[str, int] = {}

    def add(self, sample: Sample, snapshot: Snapshot, seconds: float) -> None:
        """The snapshot's readings held for `seconds`."""
        for load in snapshot.workflows:
            usage = self._of(load.id, sample)
            usage.name = load.name or usage.name
            usage.slot_seconds += load.jobs * seconds
            usage.worst_wait = max(usage.worst_wait, load.oldest_wait_seconds)
            if load.running:
                self._last_ran[load.id] = (snapshot.now, load.running)
        for job in snapshot.finished_jobs:
            if job.workflow_id:
                usage = self._of(job.workflow_id, sample)
                usage.jobs += 1
                usage.wait_seconds += job.wait_seconds
                usage.worst_wait = max(usage.worst_wait, job.wait_seconds)
        self._follow_memory(sample, snapshot)

    def take(self) -> list[Usage]:
        usages, self._usage = list(self._usage.values()), {}
        for usage in usages:
            usage.name = usage.name and storable(usage.name)
        return usages

    def _of(self, workflow_id: str, sample: Sample) -> Usage:
        if workflow_id not in self._usage:
            self._usage[workflow_id] = Usage(storable(workflow_id), sample.start)
        return self._usage[workflow_id]

    def _follow_memory(self, sample: Sample, snapshot: Snapshot) -> None:
        self._last_ran = {
            key: ran for key, ran in self._last_ran.items() if snapshot.now - ran[0] <= MEMORY_LAG
        }
        booted = (w for w in snapshot.workers.members if w.state is not WorkerState.STARTING)
        largest = max((worker.memory_bytes or 0 for worker in booted), default=0)
        if abs(largest - self._level) > SAME_LEVEL * self._level:
            running = Counter({key: number for key, (_, number) in self._last_ran.items()})
            self._level, self._running_at_level = largest, dict(running.most_common(MOST_AT_PEAK))
        if largest > sample.peak_worker_memory_bytes:
            sample.peak_worker_memory_bytes = largest
            sample.running_at_peak = self._running_at_level
