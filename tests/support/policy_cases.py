"""Tells the policy a story. A reading stays as it is until the story changes it."""

from dataclasses import replace

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.readings import HostReading, QueueReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker, WorkerCost
from n8n_scaler.policy.decide import decide
from n8n_scaler.policy.state import PolicyState


def jobs(waiting=0, active=0, oldest=0.0):
    return QueueReading(waiting, active, oldest)


IDLE = jobs()


def host(cpu=20.0, boot_cpu=0.0, cores=4, total=32 * GIB, available=24 * GIB):
    return HostReading(cores, total, min(total, available), cpu, boot_cpu)


def worker(name="own", state=WorkerState.READY, **readings):
    usual = {"concurrency": 10, "active_jobs": 0, "memory_bytes": GIB, "age_seconds": 600.0}
    return Worker(name, name, state, **usual | readings)


def stopped(cause, **readings):
    return worker(state=WorkerState.STOPPED, stop_cause=cause, memory_bytes=None, **readings)


def crew(own_jobs, *extras_jobs):
    """The user's own worker and some extras, by the jobs that each holds."""
    extras = (
        worker(f"extra-{number}", extra=True, active_jobs=held)
        for number, held in enumerate(extras_jobs, 1)
    )
    return (worker(active_jobs=own_jobs), *extras)


def outcome(decision):
    return decision.action, decision.reason


class Story:
    def __init__(self, concurrency=10, **sections):
        self.settings, self._memory = Settings(**sections), PolicyState()
        self.snapshot = Snapshot(0, IDLE, host(), crew(0), WorkerCost(concurrency, GIB))

    def at(self, second, **readings):
        self.snapshot = replace(self.snapshot, now=float(second), **readings)
        decision, self._memory = decide(self.snapshot, self.settings, self._memory)
        return decision

    def during(self, first, last, **readings):
        return [self.at(second, **readings) for second in range(first, last + 1)]

    def first(self, action, first, last, **readings):
        """The second at which the policy first does that, if it does."""
        seconds = range(first, last + 1)
        return next((s for s in seconds if self.at(s, **readings).action is action), None)
