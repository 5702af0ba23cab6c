"""When to drain a worker, and which."""

import math

from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Decision, Reason
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.worker import Worker
from n8n_scaler.policy.context import DecisionContext, expectation
from n8n_scaler.policy.members import is_available, is_booting, is_unresponsive

# A worker that a forecast would start again within this many seconds is kept.
NOT_WORTH_A_BOOT = 5.0


def scale_in(context: DecisionContext) -> Decision | None:
    bounds, ready = context.bounds, _ready(context)
    # A lowered maximum takes a wide extra's slots away. Usual workers then make up the minimum.
    too_wide = context.count <= bounds.max < context.weight and len(ready) > 1
    if (min(context.count, len(ready)) <= bounds.min and not too_wide) or context.last_of_service:
        return None
    extras = [worker for worker in context.live if worker.extra and not worker.surge]
    # A worker that Compose made is stopped only when no extra is left.
    target = _least_busy(context.wide if too_wide else extras or context.live)
    if target is None:
        return None
    if context.state.known_since is None:
        return context.hold(Reason.HOST_UNREADABLE, "the host's CPU cannot be read.")
    if context.weight > bounds.max:
        overrides = context.snapshot.overrides
        source = overrides.source if overrides.max is not None else "the maximum"
        return _drain(context, target, Reason.ABOVE_MAX, f"{source} allows {bounds.max}")
    remaining = (sum(worker.slots for worker in ready) - target.slots) // context.cost.concurrency
    slots_left = remaining * context.cost.concurrency
    if context.state.slots_with_spare > slots_left or context.queue.waiting:
        return None
    if (load := context.expected(NOT_WORTH_A_BOOT)) and context.slots_for(load) > slots_left:
        return context.hold(Reason.FORECAST, f"{expectation(load)}.")
    left = context.state.keep_until(remaining + 1, context.settings) - context.snapshot.now
    if left > 0:
        delay = formatting.span(math.ceil(left))
        why = f"{context.load}. One will be drained in {delay} if load stays low."
        return context.hold(Reason.COOLING_DOWN, why)
    fewer = formatting.count(context.count - 1, "worker")
    return _drain(context, target, Reason.SURPLUS, f"{context.load}, and {fewer} will do")


def _ready(context: DecisionContext) -> list[Worker]:
    """A surge worker is here only for a while, so it counts only in place of one that is out."""
    ready = [worker for worker in context.responsive if not is_booting(worker)]
    out = sum(w.goal is Goal.REPLACE and w.state is not WorkerState.READY for w in context.members)
    return [w for w in ready if not w.surge] + [w for w in ready if w.surge][:out]


def _least_busy(workers: list[Worker]) -> Worker | None:
    def load(worker: Worker) -> tuple[float, float]:
        jobs = worker.slots / 2 if worker.active_jobs is None else worker.active_jobs
        return jobs, worker.age_seconds

    candidates = (w for w in workers if is_available(w) and not is_unresponsive(w))
    return min(candidates, key=load, default=None)


def _drain(context: DecisionContext, target: Worker, reason: Reason, why: str) -> Decision:
    if context.snapshot.no_drains:
        return context.held_by(context.snapshot.no_drains)
    return context.act(Action.SCALE_IN, reason, f"Draining {target.name}: {why}.", target=target)
