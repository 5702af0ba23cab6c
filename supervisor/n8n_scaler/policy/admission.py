"""Whether memory and Postgres have room for more workers, surge workers or webhook processors."""

from dataclasses import dataclass

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker
from n8n_scaler.policy.bounds import BOOT_MEMORY
from n8n_scaler.policy.members import is_booting

HOST_UNKNOWN = Blocker(
    Reason.HOST_UNREADABLE,
    "the CPU and memory of Docker's host cannot be read, so no worker is added or drained. "
    "If Docker is on another server, run n8n-scaler there.",
)


@dataclass(frozen=True, slots=True)
class Room:
    # How many more fit, and what stops the one after those.
    members: int
    limit: Blocker


def why_no_room(snapshot: Snapshot, pool: Pool, settings: Settings) -> Blocker | None:
    found = room(snapshot, pool, settings)
    return None if found.members else found.limit


def room(snapshot: Snapshot, pool: Pool, settings: Settings) -> Room:
    if snapshot.host is None:
        return Room(0, HOST_UNKNOWN)
    noun = "worker" if pool.role is Role.WORKER else "webhook processor"
    by_memory = _memory_room(snapshot, snapshot.host, pool, settings, noun)
    by_database = _database_room(snapshot, pool, noun)
    return by_database if by_database and by_database.members < by_memory.members else by_memory


def promised_memory(snapshot: Snapshot) -> int:
    """What both pools need to grow to their budgets."""
    return sum(
        _growth(member, pool.cost.memory_bytes)
        for pool in snapshot.pools
        for member in pool.members
    )


def spare_memory(snapshot: Snapshot, host: HostReading, settings: Settings) -> int:
    """What is left once the reserve and every stack's promises are kept."""
    promised = promised_memory(snapshot) + host.memory_promised_elsewhere
    return host.memory_available_bytes - settings.limits.memory_reserve - promised


def _may_take_work(member: Worker) -> bool:
    # A cordoned one can be taken back without asking for room again.
    returning = member.goal is Goal.REPLACE and not member.extra
    return member.live or member.state is WorkerState.CORDONED or returning


def _growth(member: Worker, budget: int) -> int:
    if not _may_take_work(member):
        return 0
    if member.memory_bytes is None or not member.state.running:
        return budget if is_booting(member) else 0
    return max(0, budget - member.memory_bytes)


def _memory_room(
    snapshot: Snapshot, host: HostReading, pool: Pool, settings: Settings, noun: str
) -> Room:
    budget, available = pool.cost.memory_bytes, host.memory_available_bytes
    spare = max(0, spare_memory(snapshot, host, settings))
    fitting = spare // max(1, budget)
    # With an empty pool nothing runs at all, so the first needs only room to boot.
    if not any(map(_may_take_work, pool.members)) and available >= min(BOOT_MEMORY, budget):
        fitting = max(1, fitting)
    message = (
        f"another {noun} needs {formatting.size(budget)} and {formatting.size(spare)} is spare "
        f"({formatting.size(available)} available, "
        f"{formatting.size(settings.limits.memory_reserve)} in reserve, "
        "the rest promised to those that run). This server needs more memory."
    )
    return Room(fitting, Blocker(Reason.MEMORY_LOW, message))


def _database_room(snapshot: Snapshot, pool: Pool, noun: str) -> Room | None:
    if snapshot.database_free_connections is None:
        return None
    promised = sum(
        each.cost.database_connections * sum(map(is_booting, each.members))
        for each in snapshot.pools
    )
    spare = max(0, snapshot.database_free_connections - promised)
    needed = max(1, pool.cost.database_connections)
    message = (
        f"another {noun} needs {formatting.count(needed, 'connection')} to Postgres, which has "
        f"{spare} to spare. Raise its max_connections."
    )
    return Room(spare // needed, Blocker(Reason.DATABASE_FULL, message))
