"""The rule, in order of precedence."""

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Blocker, Decision, Reason
from n8n_scaler.domain.lifecycle import StopCause
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.policy import heal
from n8n_scaler.policy.bounds import bounds
from n8n_scaler.policy.context import DecisionContext
from n8n_scaler.policy.scale_in import shrink
from n8n_scaler.policy.scale_out import grow
from n8n_scaler.policy.state import PolicyState

_RULES = (heal.revive, heal.unstick, grow, heal.retire_stale, shrink, heal.recycle)
_UNREADABLE = Blocker(Reason.QUEUE_UNREADABLE, "the queue cannot be read.")


def decide(
    snapshot: Snapshot, settings: Settings, memory: PolicyState
) -> tuple[Decision, PolicyState]:
    memory = memory.after(snapshot, settings)
    limits = bounds(snapshot, settings)
    if snapshot.blind or snapshot.queue is None:
        blind = snapshot.blind or _UNREADABLE
        return Decision(Action.HOLD, blind.reason, f"Holding: {blind.message}", limits), memory

    now = DecisionContext(snapshot, snapshot.queue, settings, memory, limits)
    if snapshot.overrides.paused:
        why = f"scaling is paused and {now.load}. `n8n-scaler resume` lets it go on."
        return now.hold(Reason.PAUSED, why), memory
    if snapshot.queue.paused:
        why = f"someone else has paused the queue, and {now.load}."
        return now.hold(Reason.QUEUE_PAUSED, why), memory

    # The first rule that acts wins. If none does, the first that holds says why.
    hold = None
    for rule in _RULES:
        stuck = hold is not None and hold.reason is Reason.WORKERS_STUCK
        decision = None if stuck and now.count >= limits.min else rule(now)
        if decision and decision.action is not Action.HOLD:
            counted = heal.counts_against_rate(now, decision)
            return decision, memory.having_healed(snapshot.now) if counted else memory
        hold = hold or decision
    return hold or _at_rest(now), memory


def _at_rest(now: DecisionContext) -> Decision:
    snapshot = now.snapshot
    ailing = not now.live or any(w.stop_cause is StopCause.RESTARTING for w in snapshot.workers)
    lasting = (Reason.STACK_STOPPED, Reason.VERSION_MISMATCH)
    if snapshot.no_starts and (ailing or snapshot.no_starts.reason in lasting):
        return now.held_by(snapshot.no_starts)
    if snapshot.no_drains and snapshot.no_drains.reason is Reason.ROLLOUT:
        return now.held_by(snapshot.no_drains)
    if booting := now.booting:
        return now.hold(
            Reason.BOOTING, f"{now.load}, with {formatting.count(booting, 'worker')} booting."
        )
    return now.hold(Reason.STEADY, f"{now.load}.")
