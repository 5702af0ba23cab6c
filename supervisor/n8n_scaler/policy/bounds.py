"""How many workers there may be, and how many more the host can hold."""

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.decision import Bounds
from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.lifecycle import StopCause, WorkerState
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker

# A worker idles near 300 MiB and can pass this under load.
DEFAULT_WORKER_MEMORY = GIB
# It peaks near this just after boot, however light its jobs.
BOOT_MEMORY = 480 * MIB
_COMING_BACK = (StopCause.CRASHED, StopCause.OUT_OF_MEMORY, StopCause.RESTARTING)


def default_max(cores: int) -> int:
    return 2 * cores + 1


def counts(worker: Worker) -> bool:
    """Whether it takes up one of the places between min and max."""
    coming_back = worker.returning or (worker.stop_cause in _COMING_BACK and not worker.extra)
    return coming_back or (worker.live and not worker.cover)


def serialises(workers: tuple[Worker, ...], settings: Settings) -> bool:
    """A lone worker of concurrency 1 runs one job at a time on purpose."""
    own = [worker.concurrency for worker in workers if not worker.extra]
    return own == [1] and (settings.workers.max or settings.workers.min or 1) == 1


def bounds(snapshot: Snapshot, settings: Settings) -> Bounds:
    own = [worker for worker in snapshot.workers if not worker.extra]
    lowest, highest = settings.workers.min, settings.workers.max
    if highest is None:
        highest = max(_automatic_max(snapshot, settings), len(own), lowest or 0)
    if lowest is None:
        lowest = min(highest, sum(w.stop_cause is not StopCause.ON_PURPOSE for w in own))
    overrides = snapshot.overrides
    if overrides.max is not None:
        highest = overrides.max
        lowest = min(lowest, highest)
    if overrides.min is not None:
        lowest = overrides.min
        highest = max(lowest, highest)
    return Bounds(lowest, highest)


def _automatic_max(snapshot: Snapshot, settings: Settings) -> int:
    host = snapshot.host
    if host is None or serialises(snapshot.workers, settings):
        return 1
    usable = host.memory_total_bytes - settings.limits.memory_reserve
    return max(1, min(default_max(host.cores), usable // max(1, snapshot.cost.memory_bytes)))


def spare_memory(snapshot: Snapshot, host: HostReading, settings: Settings) -> int:
    """What is left once the reserve is kept and every live worker has grown to its budget."""
    budget = snapshot.cost.memory_bytes
    promised = 0
    for worker in snapshot.workers:
        if worker.live and worker.memory_bytes is not None:
            promised += max(0, budget - worker.memory_bytes)
        elif worker.state is WorkerState.STARTING:
            promised += budget
    return host.memory_available_bytes - settings.limits.memory_reserve - promised


def database_room(snapshot: Snapshot) -> int | None:
    """How many more workers Postgres has connections for."""
    if snapshot.database_free_connections is None:
        return None
    starting = sum(worker.state is WorkerState.STARTING for worker in snapshot.workers)
    each = snapshot.cost.database_connections
    return max(0, snapshot.database_free_connections // each - starting)
