"""What a member of a pool counts as, going by its state and its goal together."""

from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.worker import Worker

# A healthy worker with a free slot asks Redis for a job within milliseconds.
UNRESPONSIVE_AFTER = 5.0
_TAKING_JOBS = (WorkerState.READY, WorkerState.CORDONED)


def is_booting(worker: Worker) -> bool:
    """Also one that is down, and about to be woken or revived."""
    if worker.state.running:
        return worker.live and worker.state is not WorkerState.READY
    ours_to_start = not worker.extra and worker.state is not WorkerState.RESTARTING
    return ours_to_start and worker.goal is Goal.REPLACE


def is_leaving(worker: Worker) -> bool:
    return worker.goal in (Goal.REMOVE, Goal.PARK)


def in_service(worker: Worker) -> bool:
    """Whether it takes its share of the work, now or once it has booted."""
    taken_back = worker.state is WorkerState.CORDONED and worker.goal is Goal.SERVE
    return taken_back or ((worker.live or is_booting(worker)) and not is_leaving(worker))


def counts(worker: Worker) -> bool:
    """Whether it takes up one of the places between min and max."""
    if worker.surge or is_leaving(worker):
        return False
    coming_back = worker.goal is Goal.REPLACE or (worker.state.failed and not worker.extra)
    return coming_back or in_service(worker)


def is_draining(worker: Worker) -> bool:
    """It has given up its place, but no other may boot into that place until it has gone."""
    return worker.state.running and not worker.surge and not counts(worker)


def is_unresponsive(worker: Worker) -> bool:
    return worker.state in _TAKING_JOBS and worker.unresponsive_seconds >= UNRESPONSIVE_AFTER


def is_available(worker: Worker) -> bool:
    """Whether it may be chosen for a drain or a replacement."""
    return worker.state is WorkerState.READY and worker.goal is Goal.SERVE and not worker.surge


def can_be_taken_back(worker: Worker) -> bool:
    fit = not (worker.stale or worker.surge or is_unresponsive(worker))
    return fit and is_leaving(worker) and worker.state in _TAKING_JOBS
