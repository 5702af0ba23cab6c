"""When to replace a worker: crashed, stuck, out of date or due for recycling."""

from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Decision, Reason
from n8n_scaler.domain.lifecycle import StopCause, WorkerState
from n8n_scaler.domain.worker import Worker
from n8n_scaler.policy.context import DecisionContext
from n8n_scaler.policy.state import STARVED_WAIT

# Each replacement within an hour doubles the pause before the next.
FIRST_PAUSE = 30.0
HOUR = 3600.0
# Memory peaks just after boot and between garbage collections.
SETTLED_AGE = 30.0
OVERSIZED_FOR = 10.0


def revive(now: DecisionContext) -> Decision | None:
    causes = {StopCause.CRASHED: "crashed", StopCause.OUT_OF_MEMORY: "ran out of memory"}
    for worker in now.snapshot.workers:
        if worker.stop_cause in causes and not worker.extra and not worker.occupied:
            return _replace(now, worker, Reason.WORKER_CRASHED, f"it {causes[worker.stop_cause]}")
    return None


def unstick(now: DecisionContext) -> Decision | None:
    def starved(worker: Worker) -> float:
        health = now.memory.health.get(worker.id)
        return health.starved_seconds if health else 0.0

    for worker in _free(now):
        if starved(worker) >= now.settings.workers.stuck_after and not _pause_left(now):
            why = f"it has free slots but took no job in {formatting.span(starved(worker))} of backlog"
            return _replace(now, worker, Reason.WORKERS_STUCK, why)
    if now.queue.waiting and now.live and all(starved(w) >= STARVED_WAIT for w in now.live):
        patience = now.settings.workers.stuck_after - max(map(starved, now.live))
        left = formatting.span(round(max(patience, _pause_left(now), 1)))
        return now.hold(
            Reason.WORKERS_STUCK,
            f"{now.load} while slots are free, and nothing moves. "
            f"A worker will be replaced in {left} if that lasts.",
        )
    return None


def retire_stale(now: DecisionContext) -> Decision | None:
    stale = next((worker for worker in _free(now) if worker.stale), None)
    if stale is None or now.snapshot.no_drains or now.memory.known_since is None:
        return None
    if now.last_of_service or any(w.returning and w.live for w in now.snapshot.workers):
        return None
    why = "the stack's workers have changed since it was copied"
    if not now.snapshot.no_starts:
        return _replace(now, stale, Reason.STALE_WORKER, why)
    message = f"Draining {stale.name}: {why}."
    return now.act(Action.SCALE_IN, Reason.STALE_WORKER, message, target=stale)


def recycle(now: DecisionContext) -> Decision | None:
    snapshot, oldest = now.snapshot, now.settings.recycle.age
    if snapshot.no_starts or snapshot.no_drains or any(w.returning for w in snapshot.workers):
        return None
    for worker in _free(now):
        since = now.memory.health[worker.id].oversized_since
        lasting = since is not None and snapshot.now - since >= OVERSIZED_FOR
        missed = snapshot.overrides.recycle_age_seconds
        if lasting and worker.age_seconds >= SETTLED_AGE and not _pause_left(now):
            why = f"it has grown to {formatting.size(worker.memory_bytes or 0)}, near its memory limit"
        elif oldest is not None and worker.age_seconds > oldest:
            why = f"it is older than {formatting.span(oldest)}"
        elif missed is not None and worker.age_seconds > missed:
            why = "the recycle schedule is due"
        else:
            continue
        return _replace(now, worker, Reason.RECYCLE, why)
    return None


def counts_against_rate(now: DecisionContext, decision: Decision) -> bool:
    """Whether this is a replacement that might not cure what it is for."""
    health = now.memory.health.get(decision.target or "")
    if decision.action is not Action.REPLACE or health is None:
        return False
    return decision.reason is Reason.WORKERS_STUCK or health.oversized_since is not None


def _free(now: DecisionContext) -> list[Worker]:
    return [w for w in now.live if w.state is WorkerState.READY and not w.occupied and not w.cover]


def _pause_left(now: DecisionContext) -> float:
    recent = [at for at in now.memory.healed_at if now.snapshot.now - at < HOUR]
    if not recent:
        return 0.0
    return max(0.0, recent[-1] + FIRST_PAUSE * 2.0 ** (len(recent) - 1) - now.snapshot.now)


def _replace(now: DecisionContext, worker: Worker, reason: Reason, why: str) -> Decision:
    if now.snapshot.no_starts:
        return now.held_by(now.snapshot.no_starts)
    return now.act(Action.REPLACE, reason, f"Replacing {worker.name}: {why}.", target=worker)
