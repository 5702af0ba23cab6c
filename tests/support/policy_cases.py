"""Tells the policy a story. A reading stays as it is until the story changes it."""

from dataclasses import replace

from n8n_scaler.config.schema import ScaleIn, Settings
from n8n_scaler.domain.decision import Action
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.readings import HostReading, QueueReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker, WorkerCost
from n8n_scaler.policy.decide import decide
from n8n_scaler.policy.state import PolicyState

OUT, IN, REPLACE, HOLD = Action.SCALE_OUT, Action.SCALE_IN, Action.REPLACE, Action.HOLD


def jobs(waiting=0, active=0, oldest=0.0):
    return QueueReading(waiting, active, oldest)


IDLE = jobs()


def host(cpu=20.0, boot_cpu=0.0, cores=4, total=32 * GIB, available=24 * GIB):
    return HostReading(cores, total, min(total, available), cpu, boot_cpu)


def worker(name="own", state=WorkerState.READY, **readings):
    usual = {"concurrency": 10, "active_jobs": 0, "memory_bytes": GIB, "age_seconds": 600.0}
    return Worker(name, state, **usual | readings)


def stopped(state, **readings):
    return worker(state=state, memory_bytes=None, **readings)


def cordoned(name="leaving", **readings):
    return worker(name, WorkerState.CORDONED, **{"extra": True, "goal": Goal.REMOVE} | readings)


def pool(*members, role=Role.WORKER, concurrency=10, memory=GIB):
    return Pool(role, members, WorkerCost(concurrency, memory))


def crew(own_jobs, *extras_jobs):
    """The user's own worker and some extras, by the jobs that each holds."""
    extras = (
        worker(f"extra-{number}", extra=True, active_jobs=held)
        for number, held in enumerate(extras_jobs, 1)
    )
    return (worker(active_jobs=own_jobs), *extras)


BACKLOG = jobs(waiting=90, active=10)
FULL = crew(10)


def outcome(decision):
    return decision.action, decision.reason


class Story:
    def __init__(self, concurrency=10, **sections):
        sections = {"scale_in": ScaleIn(after=30.0)} | sections
        self.settings, self._state = Settings(**sections), PolicyState()
        self.snapshot = Snapshot(0, IDLE, host(), pool(*crew(0), concurrency=concurrency))

    def at(self, second, **readings):
        if "workers" in readings:
            readings["workers"] = replace(self.snapshot.workers, members=readings["workers"])
        self.snapshot = replace(self.snapshot, now=float(second), **readings)
        decision, self._state = decide(self.snapshot, self.settings, self._state)
        return decision

    def during(self, first, last, **readings):
        return [self.at(second, **readings) for second in range(first, last + 1)]

    def first(self, action, first, last, **readings):
        """The second at which the policy first does that, if it does."""
        seconds = range(first, last + 1)
        return next((s for s in seconds if self.at(s, **readings).action is action), None)
