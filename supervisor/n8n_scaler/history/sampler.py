"""Adds ticks up into one sample a minute."""

from dataclasses import replace

from n8n_scaler.domain.decision import Action, Decision
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.history import histogram
from n8n_scaler.history.sample import MINUTE, Sample
from n8n_scaler.history.usage import Usage
from n8n_scaler.history.workflow_sampler import WorkflowSampler

# After a longer silence nothing is known about the time between two ticks.
LONGEST_TICK = 15.0
# Taken as the run time of a job that came and went between two ticks.
UNSEEN_RUN_SECONDS = 0.1


class Sampler:
    def __init__(self) -> None:
        self._sample: Sample | None = None
        self._previous: Snapshot | None = None
        # Jobs that left the queue, less those seen to finish. Below zero if a reading lags.
        self._unseen = 0
        self._jumped_at: float | None = None
        self._workflows = WorkflowSampler()
        # Of the minute that `add` or `take` last returned.
        self.ended_usage: list[Usage] = []

    def clock_jumped(self, now: float) -> None:
        self._jumped_at = now

    def add(self, at: float, snapshot: Snapshot, decision: Decision) -> Sample | None:
        """Returns the previous minute if this tick, at Unix time `at`, begins another."""
        if self._jumped_at is not None:
            snapshot = _timed_within(snapshot, snapshot.now - self._jumped_at)
        start = int(at // MINUTE) * MINUTE
        ended = self.take() if self._sample and self._sample.start != start else None
        sample = self._sample = self._sample or Sample(start)
        previous, self._previous = self._previous, snapshot
        _note_highest(sample, snapshot, decision)
        for job in snapshot.finished_jobs:
            _count_jobs(sample, job.wait_seconds, job.run_seconds, 1)
        seconds = snapshot.now - previous.now if previous else 0.0
        observed = 0 < seconds <= LONGEST_TICK
        self._workflows.add(sample, snapshot, seconds if observed else 0.0)
        if previous and observed:
            _note_boots(sample, previous, snapshot)
            _add_time(sample, snapshot, decision, seconds)
            _add_cpu(sample, snapshot, seconds)
            if previous.queue and snapshot.queue:
                self._unseen -= len(snapshot.finished_jobs)
                self._follow_queue(sample, int(at) - start, previous.queue, snapshot.queue)
        return ended

    def take(self) -> Sample | None:
        """The minute so far."""
        sample, self._sample, self._unseen = self._sample, None, 0
        self.ended_usage = self._workflows.take()
        return sample

    def _follow_queue(
        self, sample: Sample, second: int, before: QueueReading, now: QueueReading
    ) -> None:
        arrived = now.arrivals - before.arrivals
        if arrived < 0:
            # Redis began anew: the jobs that it forgot did not finish, and only those that are
            # in sight surely arrived just now.
            arrived, self._unseen = min(now.arrivals, now.demand), 0
        else:
            self._unseen += arrived + before.demand - now.demand
        if arrived:
            sample.arrivals += arrived
            sample.arrivals_by_second += [0] * (second + 1 - len(sample.arrivals_by_second))
            sample.arrivals_by_second[second] += arrived
        if self._unseen > 0:
            # They waited about as long as the job that was next in line.
            _count_jobs(sample, before.oldest_wait_seconds, UNSEEN_RUN_SECONDS, self._unseen)
            self._unseen = 0


def _timed_within(snapshot: Snapshot, seconds: float) -> Snapshot:
    """Jobs are timed by the wall clock, so only their time since it jumped can be trusted."""
    queue = snapshot.queue
    return replace(
        snapshot,
        queue=queue and replace(queue, oldest_wait_seconds=min(seconds, queue.oldest_wait_seconds)),
        finished_jobs=tuple(
            replace(
                job,
                wait_seconds=min(seconds, job.wait_seconds),
                run_seconds=min(seconds, job.run_seconds),
            )
            for job in snapshot.finished_jobs
        ),
        workflows=tuple(
            replace(load, oldest_wait_seconds=min(seconds, load.oldest_wait_seconds))
            for load in snapshot.workflows
        ),
    )


def _count_jobs(sample: Sample, wait: float, run: float, number: int) -> None:
    histogram.add(sample.waits, wait, number)
    histogram.add(sample.runs, run, number)
    sample.worst_wait = max(sample.worst_wait, wait)
    sample.longest_run = max(sample.longest_run, run)


def _note_highest(sample: Sample, snapshot: Snapshot, decision: Decision) -> None:
    workers, cost = snapshot.workers.members, snapshot.workers.cost
    sample.peak_workers = max(sample.peak_workers, sum(worker.live for worker in workers))
    sample.max_workers = max(sample.max_workers, decision.bounds.max)
    sample.compose_workers = max(sample.compose_workers, sum(not w.extra for w in workers))
    sample.concurrency = max(sample.concurrency, cost.concurrency)
    sample.worker_budget_bytes = max(sample.worker_budget_bytes, cost.memory_bytes)
    if queue := snapshot.queue:
        sample.peak_demand = max(sample.peak_demand, queue.demand)
        sample.peak_waiting = max(sample.peak_waiting, queue.waiting)
        sample.worst_wait = max(sample.worst_wait, queue.oldest_wait_seconds)
    if host := snapshot.host:
        spare = host.memory_available_bytes + sum(w.memory_bytes or 0 for w in workers)
        sample.memory_spare_bytes = max(sample.memory_spare_bytes, spare)
        sample.cores, sample.memory_total_bytes = host.cores, host.memory_total_bytes
        used = host.memory_total_bytes - host.memory_available_bytes
        sample.peak_host_memory_bytes = max(sample.peak_host_memory_bytes, used)


def _note_boots(sample: Sample, before: Snapshot, now: Snapshot) -> None:
    """Measured here, since the policy's own figure is smoothed and capped."""
    if before.blind:
        return
    booting = {w.name for w in before.workers.members if w.state is WorkerState.STARTING}
    for worker in now.workers.members:
        if worker.name in booting and worker.state is WorkerState.READY:
            sample.boot_seconds = max(sample.boot_seconds, worker.age_seconds)


def _add_time(sample: Sample, snapshot: Snapshot, decision: Decision, seconds: float) -> None:
    if decision.action is Action.HOLD:
        sample.holds[decision.reason] = sample.holds.get(decision.reason, 0.0) + seconds
    if (host := snapshot.host) and host.cpu_percent is not None:
        sample.host_core_seconds += host.cores * seconds
        sample.host_cpu_seconds += host.cpu_percent / 100 * host.cores * seconds
    if snapshot.blind:
        return
    running = [worker for worker in snapshot.workers.members if worker.state.running]
    memory = [worker.memory_bytes for worker in running if worker.memory_bytes is not None]
    sample.worker_seconds += len(running) * seconds
    sample.max_worker_seconds += decision.bounds.max * seconds
    sample.measured_worker_seconds += len(memory) * seconds
    sample.memory_byte_seconds += sum(memory) * seconds
    if queue := snapshot.queue:
        sample.observed_seconds += seconds
        sample.job_seconds += queue.active * seconds
        sample.waiting_seconds += queue.waiting * seconds


def _add_cpu(sample: Sample, snapshot: Snapshot, seconds: float) -> None:
    """Only while jobs run, and without boots, so that it tells what the work itself needs."""
    queue, host = snapshot.queue, snapshot.host
    if not queue or not queue.active or not host:
        return
    cores_used = [
        worker.cpu_percent / 100
        for worker in snapshot.workers.members
        if worker.state in (WorkerState.READY, WorkerState.CORDONED, WorkerState.STOPPING)
        and worker.cpu_percent is not None
        and worker.active_jobs != 0
    ]
    sample.worker_cpu_seconds += sum(cores_used) * seconds
    # Node computes on one thread, so a worker has one core open to it.
    sample.worker_core_seconds += min(len(cores_used), queue.active, host.cores) * seconds
    if queue.waiting and host.cpu_percent is not None and cores_used:
        share = max(0.0, host.cpu_percent - host.boot_cpu_percent) / 100
        sample.backlog_core_seconds += host.cores * seconds
        sample.backlog_cpu_seconds += share * host.cores * seconds
        sample.backlog_worker_cpu_seconds += sum(cores_used) * seconds
