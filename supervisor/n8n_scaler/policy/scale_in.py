"""When to drain a worker, and which."""

import math

from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Decision, Reason
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.worker import Worker
from n8n_scaler.policy.context import DecisionContext


def shrink(now: DecisionContext) -> Decision | None:
    ready = sum(worker.state is WorkerState.READY for worker in now.live)
    # A lowered maximum takes a wide extra's slots away. Usual workers then make up the minimum.
    too_wide = now.count <= now.bounds.max < now.weight and ready > 1
    if (min(now.count, ready) <= now.bounds.min and not too_wide) or now.last_of_service:
        return None
    extras = [worker for worker in now.live if worker.extra and not worker.cover]
    # A worker that Compose made is stopped only when no extra is left.
    victim = _least_busy(now.wide if too_wide else extras or now.live)
    if victim is None:
        return None
    if now.memory.known_since is None:
        return now.hold(Reason.HOST_UNREADABLE, "the host's CPU and memory cannot be read.")
    if now.weight > now.bounds.max:
        overrides = now.snapshot.overrides
        source = overrides.source if overrides.max is not None else "the maximum"
        return _drain(now, victim, Reason.ABOVE_MAX, f"{source} allows {now.bounds.max}")
    ready_slots = sum(w.concurrency for w in now.live if w.state is WorkerState.READY)
    remaining = (ready_slots - victim.concurrency) // now.snapshot.cost.concurrency
    if now.wanted > remaining or now.queue.waiting:
        return None
    left = now.memory.keep_until(remaining + 1, now.settings) - now.snapshot.now
    if left > 0:
        why = f"{now.load}. One will be drained in {formatting.span(math.ceil(left))} if load stays low."
        return now.hold(Reason.COOLING_DOWN, why)
    fewer = formatting.count(now.count - 1, "worker")
    return _drain(now, victim, Reason.SURPLUS, f"{now.load}, and {fewer} will do")


def _least_busy(pool: list[Worker]) -> Worker | None:
    free = [w for w in pool if w.state is WorkerState.READY and not w.occupied and not w.cover]

    def load(worker: Worker) -> tuple[float, float]:
        jobs = worker.concurrency / 2 if worker.active_jobs is None else worker.active_jobs
        return jobs, worker.age_seconds

    return min(free, key=load, default=None)


def _drain(now: DecisionContext, victim: Worker, reason: Reason, why: str) -> Decision:
    if now.snapshot.no_drains:
        return now.held_by(now.snapshot.no_drains)
    return now.act(Action.SCALE_IN, reason, f"Draining {victim.name}: {why}.", target=victim)
