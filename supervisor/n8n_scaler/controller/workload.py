"""What experience says about this stack's jobs and workers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from n8n_scaler.domain.readings import FinishedJob
from n8n_scaler.domain.worker import Worker
from n8n_scaler.n8n.queue import Job
from n8n_scaler.policy.bounds import DEFAULT_WORKER_MEMORY

# Workflows change, so a peak is forgotten after a week in which nothing has reached it.
PEAK_LIFE = 7 * 86400.0
LONGEST_PLAUSIBLE_JOB = 86400.0
# About half a minute under load: a job's first moments say nothing about its peak.
READINGS_TO_TRUST = 120


@dataclass
class Peak:
    value: float = 0.0
    at: float = 0.0

    def offer(self, value: float, now: float) -> None:
        if value > self.value or abs(now - self.at) > PEAK_LIFE:
            self.value, self.at = value, now


@dataclass
class Workload:
    # Of one worker with its sidecars, while at least half of its slots were in use.
    memory: Peak = field(default_factory=Peak)
    boot_seconds: float = 5.0
    # By id: the job, and when it began on the monotonic clock.
    _running: dict[str, tuple[Job, float]] = field(default_factory=dict)
    _loaded_readings: int = 0
    _largest: int = 0

    def follow_jobs(self, jobs: Sequence[Job], now: float, clock: float) -> tuple[FinishedJob, ...]:
        """Returns those that have ended since the last call."""
        before, self._running = self._running, {}
        for job in jobs:
            if job.started_at:
                age = min(max(0.0, now - job.started_at), LONGEST_PLAUSIBLE_JOB)
                self._running[job.id] = before.get(job.id, (job, clock - age))
        return tuple(
            FinishedJob(
                max(0.0, (job.started_at or 0) - job.enqueued_at), clock - began, job.workflow_id
            )
            for job_id, (job, began) in before.items()
            if job_id not in self._running
        )

    def forget_jobs(self) -> None:
        """After a gap in the readings, nobody knows when they ended."""
        self._running = {}

    def follow_workers(self, workers: Sequence[Worker], now: float) -> None:
        for worker in workers:
            if worker.memory_bytes and 2 * (worker.active_jobs or 0) >= worker.slots:
                self._loaded_readings += 1
                self._largest = max(self._largest, worker.memory_bytes)
                trusted = self.memory.value or self._loaded_readings >= READINGS_TO_TRUST
                if trusted or self._largest > DEFAULT_WORKER_MEMORY:
                    self.memory.offer(self._largest, now)
                    self._largest = 0

    def booted_in(self, seconds: float) -> None:
        self.boot_seconds = 0.7 * self.boot_seconds + 0.3 * min(seconds, 60.0)
