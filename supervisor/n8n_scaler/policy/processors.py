"""The second pool: webhook processors, scaled on their own CPU."""

import math
from dataclasses import dataclass

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Bounds, Decision, Reason
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.policy.bounds import BOOT_MEMORY, database_room, spare_memory

# Seconds over which their CPU is averaged.
SMOOTHING = 8.0
# The rest must stay under this share of the target without the one that is drained.
SHRINK_BELOW = 0.7
# A processor is busy with its own boot for this long.
WARM_UP = 15.0


@dataclass(frozen=True, slots=True)
class ProcessorState:
    at: float | None = None
    # Of all processors together; 100 is one core.
    cpu_percent: float = 0.0
    needed_at: float = 0.0


def decide_processors(
    snapshot: Snapshot, settings: Settings, memory: ProcessorState, cpu_pegged: bool
) -> tuple[Decision | None, ProcessorState]:
    """An action, or None to leave the pool as it is."""
    wish, now, host = settings.webhooks, snapshot.now, snapshot.host
    live = [p for p in snapshot.processors if p.live and not p.cover]
    own = sum(not processor.extra for processor in live)
    readings = [p.cpu_percent for p in live if p.age_seconds >= WARM_UP]
    if not own or snapshot.blind or host is None or not readings or None in readings:
        return None, ProcessorState(needed_at=now)
    lowest = max(own, wish.min or 0)
    bounds = Bounds(lowest, max(lowest, wish.max or 0))
    # Those still warming up are taken to carry their share.
    total = sum(filter(None, readings)) * len(live) / len(readings)
    weight = 0.0 if memory.at is None else 1 - math.exp((memory.at - now) / SMOOTHING)
    cpu = memory.cpu_percent + weight * (total - memory.cpu_percent)
    needed = memory.at is None or cpu > SHRINK_BELOW * wish.cpu_percent * (len(live) - 1)
    memory = ProcessorState(now, cpu, now if needed else memory.needed_at)
    if snapshot.overrides.paused or any(p.occupied and p.live for p in snapshot.processors):
        return None, memory

    load = f"they average {cpu / len(live):.0f}% of a core (target {wish.cpu_percent:.0f}%)"
    busy = cpu > wish.cpu_percent * len(live) and len(readings) == len(live) and not cpu_pegged
    if len(live) < bounds.min or (busy and len(live) < bounds.max):
        room = spare_memory(snapshot, host, settings) >= BOOT_MEMORY
        if snapshot.no_starts or not room or database_room(snapshot) == 0:
            return None, memory
        reason, why = Reason.PROCESSORS_BUSY, load
        if len(live) < bounds.min:
            reason, why = Reason.BELOW_MIN, f"the minimum is {bounds.min}"
        message = f"Adding a webhook processor: {why}."
        return Decision(Action.SCALE_OUT, reason, message, bounds, add=(0,)), memory

    extras = [p for p in live if p.extra and p.state is WorkerState.READY]
    victim = min(extras, key=lambda p: (not p.stale, p.age_seconds), default=None)
    idle = len(live) > bounds.min and now - memory.needed_at >= settings.scale_in.after
    if victim and not snapshot.no_drains and (idle or victim.stale or len(live) > bounds.max):
        reason, why = (
            Reason.SURPLUS,
            f"{load}, and {formatting.count(len(live) - 1, 'processor')} will do",
        )
        if victim.stale:
            reason, why = Reason.STALE_WORKER, "the stack has changed since it was copied"
        message = f"Draining {victim.name}: {why}."
        return Decision(Action.SCALE_IN, reason, message, bounds, target=victim.id), memory
    return None, memory
