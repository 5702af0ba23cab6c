"""The rules, in order of precedence."""

from collections.abc import Callable, Sequence

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Blocker, Decision, Reason
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.policy import heal
from n8n_scaler.policy.admission import HOST_UNKNOWN
from n8n_scaler.policy.bounds import bounds
from n8n_scaler.policy.context import DecisionContext
from n8n_scaler.policy.scale_in import scale_in
from n8n_scaler.policy.scale_out import scale_out, take_back, wake_in_place_of_extra
from n8n_scaler.policy.state import PolicyState

Rule = Callable[[DecisionContext], Decision | None]

_HEALING = (heal.revive, heal.replace_stuck, heal.report_unresponsive, heal.report_stall)
_SCALING = (take_back, scale_out, heal.retire_stale, scale_in, wake_in_place_of_extra, heal.recycle)
_UNREADABLE = Blocker(Reason.QUEUE_UNREADABLE, "the queue cannot be read.")


def decide(
    snapshot: Snapshot, settings: Settings, state: PolicyState
) -> tuple[Decision, PolicyState]:
    state = state.after(snapshot, settings)
    limits = bounds(snapshot, settings)
    if snapshot.blind or snapshot.queue is None:
        blind = snapshot.blind or _UNREADABLE
        return Decision(Action.HOLD, blind.reason, f"Holding: {blind.message}", limits), state

    context = DecisionContext(snapshot, snapshot.queue, settings, state, limits)
    if suspended := _suspended(context):
        return suspended, state

    # The first rule that acts wins. If none does, the first that holds says why.
    hold = None
    for rule in _rules(context):
        decision = rule(context)
        if decision and decision.action is not Action.HOLD:
            counted = heal.counts_against_rate(context, decision)
            return decision, state.having_healed(snapshot.now) if counted else state
        hold = hold or decision
    return hold or _at_rest(context), state


def _suspended(context: DecisionContext) -> Decision | None:
    if stranded := context.queue.stranded:
        return context.hold(
            Reason.JOBS_STRANDED,
            f"an interrupted drain left {formatting.count(stranded, 'job')} where no worker sees "
            "them. Starting the daemon frees them, as does `n8n-scaler release`.",
        )
    if context.snapshot.overrides.paused:
        why = f"scaling is paused and {context.load}. `n8n-scaler resume` lets it go on."
        return context.hold(Reason.PAUSED, why)
    if context.queue.paused:
        why = f"someone else has paused the queue, and {context.load}."
        return context.hold(Reason.QUEUE_PAUSED, why)
    return None


def _rules(context: DecisionContext) -> Sequence[Rule]:
    if context.snapshot.host is None:
        return (heal.revive, heal.report_unresponsive)
    # Where no worker takes the jobs that wait, one more would not take them either.
    if heal.is_stalled(context) and context.count >= context.bounds.min:
        return _HEALING
    return _HEALING + _SCALING


def _at_rest(context: DecisionContext) -> Decision:
    snapshot = context.snapshot
    restarting = any(worker.state is WorkerState.RESTARTING for worker in context.members)
    ailing = restarting or not context.live
    lasting = (Reason.STACK_STOPPED, Reason.VERSION_MISMATCH)
    if snapshot.no_starts and (ailing or snapshot.no_starts.reason in lasting):
        return context.held_by(snapshot.no_starts)
    if snapshot.no_drains and context.draining:
        return context.held_by(snapshot.no_drains)
    if snapshot.rollout is not None:
        return context.held_by_rollout()
    if snapshot.host is None:
        return context.held_by(HOST_UNKNOWN)
    if context.booting:
        booting = formatting.count(context.booting, "worker")
        return context.hold(Reason.BOOTING, f"{context.load}, with {booting} booting.")
    draining = f", with {len(context.draining)} more draining" if context.draining else ""
    return context.hold(Reason.STEADY, f"{context.load}{draining}.")
