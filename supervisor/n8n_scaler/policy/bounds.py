"""How many workers there may be."""

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.decision import Bounds
from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker

# A worker idles near 300 MiB and can pass this under load.
DEFAULT_WORKER_MEMORY = GIB
# It peaks near this just after boot, however light its jobs.
BOOT_MEMORY = 480 * MIB


def default_max(cores: int) -> int:
    return 2 * cores + 1


def serialises(members: tuple[Worker, ...], settings: Settings) -> bool:
    """A lone worker of concurrency 1 runs one job at a time on purpose."""
    own = [worker.concurrency for worker in members if not worker.extra]
    return own == [1] and (settings.workers.max or settings.workers.min or 1) == 1


def bounds(snapshot: Snapshot, settings: Settings) -> Bounds:
    own = [worker for worker in snapshot.workers.members if not worker.extra]
    lowest, highest = settings.workers.min, settings.workers.max
    if highest is None:
        highest = max(_automatic_max(snapshot, settings), len(own), lowest or 0)
    if lowest is None:
        stopped_by_owner = sum(w.state is WorkerState.STOPPED and w.goal is Goal.SERVE for w in own)
        lowest = min(highest, len(own) - stopped_by_owner)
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
    if host is None or serialises(snapshot.workers.members, settings):
        return 1
    usable = host.memory_total_bytes - settings.limits.memory_reserve
    fitting = usable // max(1, snapshot.workers.cost.memory_bytes)
    return max(1, min(default_max(host.cores), fitting))
