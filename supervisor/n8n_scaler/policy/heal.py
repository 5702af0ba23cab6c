"""When to replace a worker: crashed, stuck, out of date or due for recycling."""

from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Decision, Reason
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.worker import Worker
from n8n_scaler.policy.context import DecisionContext
from n8n_scaler.policy.members import is_available, is_unresponsive
from n8n_scaler.policy.state import STARVED_WAIT

# Each replacement within an hour doubles the pause before the next.
FIRST_PAUSE = 30.0
HOUR = 3600.0
# Memory peaks just after boot and between garbage collections.
SETTLED_AGE = 30.0
OVERSIZED_FOR = 10.0
_DEATHS = {WorkerState.CRASHED: "it crashed", WorkerState.OUT_OF_MEMORY: "it ran out of memory"}


def revive(context: DecisionContext) -> Decision | None:
    for worker in context.members:
        if worker.state in _DEATHS and not worker.extra and worker.goal is Goal.SERVE:
            return _replace(context, worker, Reason.WORKER_CRASHED, _DEATHS[worker.state])
    return None


def replace_stuck(context: DecisionContext) -> Decision | None:
    stuck_after = context.settings.workers.stuck_after
    if _pause_left(context):
        return None
    for worker in _available(context):
        if worker.unresponsive_seconds >= stuck_after and not context.snapshot.no_starts:
            return _replace(context, worker, Reason.WORKERS_STUCK, f"it {_silence(worker)}")
        starved = _starved_seconds(context, worker)
        if starved >= stuck_after and not is_unresponsive(worker):
            why = f"it has free slots but took no job in {formatting.span(starved)} of backlog"
            return _replace(context, worker, Reason.WORKERS_STUCK, why)
    return None


def report_unresponsive(context: DecisionContext) -> Decision | None:
    unresponsive = filter(is_unresponsive, context.members)
    worker = max(unresponsive, key=lambda w: w.unresponsive_seconds, default=None)
    if worker is None:
        return None
    if worker.goal is not Goal.SERVE:
        outlook = "It is being replaced." if worker.goal is Goal.REPLACE else "It is being drained."
    elif worker.surge or context.snapshot.no_starts or context.snapshot.host is None:
        outlook = "No replacement can start now."
    else:
        left = _time_left(context, worker.unresponsive_seconds)
        outlook = f"It will be replaced in {left} if that lasts."
    return context.hold(Reason.WORKERS_STUCK, f"{worker.name} {_silence(worker)}. {outlook}")


def is_stalled(context: DecisionContext) -> bool:
    """Whether jobs wait while every worker seems well, has free slots and takes none."""
    starved = [_starved_seconds(context, worker) for worker in context.responsive]
    return context.queue.waiting > 0 and min(starved, default=0) >= STARVED_WAIT


def report_stall(context: DecisionContext) -> Decision | None:
    if not is_stalled(context):
        return None
    longest = max(_starved_seconds(context, worker) for worker in context.responsive)
    return context.hold(
        Reason.WORKERS_STUCK,
        f"{context.load} while slots are free, and nothing moves. "
        f"A worker will be replaced in {_time_left(context, longest)} if that lasts.",
    )


def retire_stale(context: DecisionContext) -> Decision | None:
    snapshot = context.snapshot
    stale = next((worker for worker in _available(context) if worker.stale), None)
    if stale is None or snapshot.no_drains or context.state.known_since is None:
        return None
    if context.last_of_service or snapshot.rollout is not None:
        return None
    if any(worker.goal is Goal.REPLACE for worker in context.live):
        return None
    why = "the stack's workers have changed since it was copied"
    if not snapshot.no_starts:
        return _replace(context, stale, Reason.STALE_WORKER, why)
    message = f"Draining {stale.name}: {why}."
    return context.act(Action.SCALE_IN, Reason.STALE_WORKER, message, target=stale)


def recycle(context: DecisionContext) -> Decision | None:
    snapshot, oldest = context.snapshot, context.settings.recycle.age
    if snapshot.no_starts or snapshot.no_drains or snapshot.rollout is not None:
        return None
    if any(worker.goal is Goal.REPLACE for worker in context.members):
        return None
    for worker in _available(context):
        since = context.state.health[worker.name].oversized_since
        lasting = since is not None and snapshot.now - since >= OVERSIZED_FOR
        missed = snapshot.overrides.recycle_age_seconds
        if lasting and worker.age_seconds >= SETTLED_AGE and not _pause_left(context):
            size = formatting.size(worker.memory_bytes or 0)
            why = f"it has grown to {size}, near its memory limit"
        elif oldest is not None and worker.age_seconds > oldest:
            why = f"it is older than {formatting.span(oldest)}"
        elif missed is not None and worker.age_seconds > missed:
            why = "the recycle schedule is due"
        else:
            continue
        return _replace(context, worker, Reason.RECYCLE, why)
    return None


def counts_against_rate(context: DecisionContext, decision: Decision) -> bool:
    """Whether this is a replacement that might not cure what it is for."""
    health = context.state.health.get(decision.target or "")
    if decision.action is not Action.REPLACE or health is None:
        return False
    return decision.reason is Reason.WORKERS_STUCK or health.oversized_since is not None


def _available(context: DecisionContext) -> list[Worker]:
    return list(filter(is_available, context.members))


def _silence(worker: Worker) -> str:
    seconds = formatting.span(round(worker.unresponsive_seconds))
    return f"has free slots but has not asked for a job in {seconds}"


def _starved_seconds(context: DecisionContext, worker: Worker) -> float:
    health = context.state.health.get(worker.name)
    return health.starved_seconds if health else 0.0


def _time_left(context: DecisionContext, stuck_seconds: float) -> str:
    left = context.settings.workers.stuck_after - stuck_seconds
    return formatting.span(round(max(left, _pause_left(context), 1)))


def _pause_left(context: DecisionContext) -> float:
    now = context.snapshot.now
    recent = [at for at in context.state.healed_at if now - at < HOUR]
    if not recent:
        return 0.0
    return max(0.0, recent[-1] + FIRST_PAUSE * 2.0 ** (len(recent) - 1) - now)


def _replace(context: DecisionContext, worker: Worker, reason: Reason, why: str) -> Decision:
    if context.snapshot.no_starts:
        return context.held_by(context.snapshot.no_starts)
    return context.act(Action.REPLACE, reason, f"Replacing {worker.name}: {why}.", target=worker)
