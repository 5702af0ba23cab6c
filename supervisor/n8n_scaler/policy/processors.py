"""The second pool: webhook processors, scaled on their own CPU."""

import math
from dataclasses import dataclass

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Bounds, Decision, Reason
from n8n_scaler.domain.lifecycle import Goal
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.policy.admission import why_no_room
from n8n_scaler.policy.members import counts, in_service, is_available, is_booting, is_draining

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
    snapshot: Snapshot, settings: Settings, state: ProcessorState, cpu_pegged: bool
) -> tuple[Decision | None, ProcessorState]:
    """An action, or None to leave the pool as it is."""
    webhooks, now, pool = settings.webhooks, snapshot.now, snapshot.processors
    if pool is None or snapshot.blind or snapshot.host is None:
        return None, ProcessorState(needed_at=now)
    live = [p for p in pool.members if in_service(p) and not p.surge]
    own = sum(not p.extra and counts(p) for p in pool.members)
    readings = [p.cpu_percent for p in live if p.age_seconds >= WARM_UP and not is_booting(p)]
    if not own or not readings or None in readings:
        return None, ProcessorState(needed_at=now)
    lowest = max(own, webhooks.min or 0)
    bounds = Bounds(lowest, max(lowest, webhooks.max or 0))
    # Those still warming up are taken to carry their share.
    total = sum(filter(None, readings)) * len(live) / len(readings)
    weight = 0.0 if state.at is None else 1 - math.exp((state.at - now) / SMOOTHING)
    cpu = state.cpu_percent + weight * (total - state.cpu_percent)
    needed = state.at is None or cpu > SHRINK_BELOW * webhooks.cpu_percent * (len(live) - 1)
    state = ProcessorState(now, cpu, now if needed else state.needed_at)
    if snapshot.overrides.paused or any(p.goal is Goal.REPLACE for p in pool.members):
        return None, state

    load = f"they average {cpu / len(live):.0f}% of a core (target {webhooks.cpu_percent:.0f}%)"
    busy = cpu > webhooks.cpu_percent * len(live) and len(readings) == len(live) and not cpu_pegged
    if len(live) < bounds.min or (busy and len(live) < bounds.max):
        at_max = len(live) + sum(map(is_draining, pool.members)) >= bounds.max
        if at_max or snapshot.no_starts or why_no_room(snapshot, pool, settings):
            return None, state
        reason, why = Reason.PROCESSORS_BUSY, load
        if len(live) < bounds.min:
            reason, why = Reason.BELOW_MIN, f"the minimum is {bounds.min}"
        message = f"Adding a webhook processor: {why}."
        return Decision(Action.SCALE_OUT, reason, message, bounds, add=(None,)), state

    extras = [p for p in live if p.extra and is_available(p)]
    target = min(extras, key=lambda p: (not p.stale, p.age_seconds), default=None)
    idle = len(live) > bounds.min and now - state.needed_at >= settings.scale_in.after
    stale = target is not None and target.stale and snapshot.rollout is None
    if target and not snapshot.no_drains and (idle or stale or len(live) > bounds.max):
        reason, why = (
            Reason.SURPLUS,
            f"{load}, and {formatting.count(len(live) - 1, 'processor')} will do",
        )
        if stale:
            reason, why = Reason.STALE_WORKER, "the stack has changed since it was copied"
        message = f"Draining {target.name}: {why}."
        return Decision(Action.SCALE_IN, reason, message, bounds, target=target.name), state
    return None, state
