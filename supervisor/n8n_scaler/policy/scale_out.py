"""When to take a worker back or add workers, and why not."""

import math

from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Decision, Reason
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.policy import admission
from n8n_scaler.policy.boots import free_turns
from n8n_scaler.policy.bounds import default_max, serialises
from n8n_scaler.policy.context import DecisionContext, expectation
from n8n_scaler.policy.cpu import MOMENT
from n8n_scaler.policy.members import can_be_taken_back, is_available
from n8n_scaler.policy.worker_cpu import usable_cores

# A last worker may be waiting, as it stops, for an error workflow that nobody takes.
ABANDONED_WAIT = 10.0
# A CPU that is full only for now is no trouble until a job has waited this long.
BRIEF_WAIT = 1.0
# Wide workers suit work that waits; above this CPU more processes do better.
WIDE_CPU_PERCENT = 60.0


def take_back(context: DecisionContext) -> Decision | None:
    """A cordoned worker is running already, so only the maximum can speak against it."""
    if context.count < context.bounds.min:
        reason, why = Reason.BELOW_MIN, _why_minimum(context)
    elif context.missing_slots > 0:
        reason, why = _why_demand(context)
    else:
        return None
    allowed_slots = (context.bounds.max - context.weight) * context.cost.concurrency
    candidates = (w for w in context.draining if can_be_taken_back(w) and w.slots <= allowed_slots)
    # The reverse of the order in which they are drained.
    target = min(candidates, key=lambda w: (w.extra, -(w.active_jobs or 0)), default=None)
    if target is None:
        return None
    message = f"Taking {target.name} back: {why}."
    return context.act(Action.SCALE_OUT, reason, message, target=target)


def scale_out(context: DecisionContext) -> Decision | None:
    snapshot, bounds, host = context.snapshot, context.bounds, context.snapshot.host
    since = context.state.abandoned_since
    abandoned = since is not None and snapshot.now - since > ABANDONED_WAIT and bounds.max > 0
    below_min = max(0, min(bounds.min - context.count, bounds.max - context.weight))
    for_demand = context.missing_slots > 0 and context.count <= bounds.max
    if host is None or not (for_demand or below_min or abandoned):
        return None
    if snapshot.no_starts:
        return context.held_by(snapshot.no_starts)

    room = admission.room(snapshot, snapshot.workers, context.settings)
    if below_min or abandoned:
        why = context.load if abandoned else _why_minimum(context)
        number = max(min(below_min, _free_places(context)), int(abandoned))
        if not number:
            return _held_by_drain(context, why)
        if not room.members:
            return context.hold(room.limit.reason, f"{why} but {room.limit.message}")
        widths = (context.cost.concurrency,) * min(number, room.members)
        return _add(context, host, Reason.BELOW_MIN, why, widths)

    if refusal := _refusal(context, host, room):
        # A limit that only denies us spare slots is no trouble yet.
        return refusal if context.queue.waiting else None
    reason, why = _why_demand(context)
    return _add(context, host, reason, why, _widths(context)[: room.members])


def wake_in_place_of_extra(context: DecisionContext) -> Decision | None:
    """At the minimum no scale-in would ever give the stack its own worker back."""
    snapshot, bounds = context.snapshot, context.bounds
    parked = next((w for w in context.members if w.state is WorkerState.PARKED), None)
    extra = next((w for w in context.members if w.extra and is_available(w)), None)
    at_rest = not (snapshot.no_starts or snapshot.rollout is not None or context.booting)
    if not (parked and extra and at_rest and context.count == bounds.min and _free_places(context)):
        return None
    if admission.why_no_room(snapshot, snapshot.workers, context.settings):
        return None
    message = f"Waking {parked.name}, so that the extra {extra.name} can go."
    return context.act(Action.SCALE_OUT, Reason.BELOW_MIN, message, (context.cost.concurrency,))


def _why_minimum(context: DecisionContext) -> str:
    overrides = context.snapshot.overrides
    source = overrides.source if overrides.min is not None else "the minimum"
    return f"{source} asks for {context.bounds.min}"


def _why_demand(context: DecisionContext) -> tuple[Reason, str]:
    queue, slots = context.queue, context.slots
    if context.state.slots_wanted <= slots:
        if (load := context.expected()) and context.slots_for(load) > slots:
            return Reason.FORECAST, expectation(load)
        spare = formatting.count(context.settings.workers.spare_slots, "slot")
        return Reason.SPARE_SLOTS, f"{context.load}, and workers.spare_slots keeps {spare} free"
    if queue.waiting:
        total = formatting.count(slots, "slot")
        return Reason.BACKLOG, f"{context.load}, too many for {total}" if slots else context.load
    if context.state.worker_cpu.saturated:
        return Reason.WORKERS_BUSY, f"{context.load} and each worker keeps a core busy"
    if not slots:
        return Reason.NEARLY_FULL, "jobs are arriving and no other worker can take them"
    busy = f"{min(queue.active, slots)} of {formatting.count(slots, 'slot')} are busy"
    return Reason.NEARLY_FULL, busy if queue.active >= slots else f"{busy} and load is rising"


def _free_places(context: DecisionContext) -> int:
    return max(0, context.bounds.max - context.count - len(context.draining))


def _held_by_drain(context: DecisionContext, why: str) -> Decision:
    return context.hold(
        Reason.AT_MAX,
        f"{why} but the maximum is {context.bounds.max}, so the next worker starts when "
        f"{context.draining[0].name} has finished draining.",
    )


def _add(
    context: DecisionContext, host: HostReading, reason: Reason, why: str, widths: tuple[int, ...]
) -> Decision:
    """Those without a turn are decided on again when one is free."""
    add = widths[: free_turns(context.snapshot, host)]
    later = len(widths) - len(add)
    if not add:
        return context.hold(
            Reason.BOOTING,
            f"{why}. {later} more will follow in turn, since boots slow each other down.",
        )
    following = f", with {later} more to follow" if later else ""
    message = f"Adding {formatting.count(len(add), 'worker')}{following}: {why}."
    return context.act(Action.SCALE_OUT, reason, message, add)


def _refusal(context: DecisionContext, host: HostReading, room: admission.Room) -> Decision | None:
    settings, overrides, load = context.settings, context.snapshot.overrides, context.load
    highest = context.bounds.max
    most_slots = highest * context.cost.concurrency
    at_max = context.count >= highest or context.slots_in_service >= most_slots
    serial = serialises(context.members, settings)
    chosen_max = serial or settings.workers.max is not None or overrides.max is not None
    if at_max and chosen_max:
        if overrides.max is not None:
            advice = f"{overrides.source} allows no more."
        elif settings.workers.max is None:
            advice = "a lone worker of concurrency 1 keeps jobs in order. Set workers.max to scale."
        else:
            advice = "that is the maximum. Raise workers.max to allow more."
        return context.hold(Reason.AT_MAX, f"{load} but {advice}")
    if not at_max and not _free_places(context):
        return _held_by_drain(context, load)
    if hold := _cpu_hold(context, host):
        return hold
    if not room.members and (not at_max or context.count < default_max(host.cores)):
        return context.hold(room.limit.reason, f"{load} but {room.limit.message}")
    if at_max:
        return context.hold(
            Reason.AT_MAX,
            f"{load} but that is the default maximum for this server. "
            "Set workers.max to allow more.",
        )
    return None if _is_wanted_ahead(context) else _brief_backlog(context)


def _is_wanted_ahead(context: DecisionContext) -> bool:
    """For spare slots or a forecast, which no job's wait has any bearing on."""
    spare = context.settings.workers.spare_slots and context.state.slots_with_spare
    return max(spare, context.slots_for(context.expected())) > context.slots


def _brief_backlog(context: DecisionContext) -> Decision | None:
    queue, state, delay = context.queue, context.state, context.settings.scale_out.after
    waited = 0.0 if state.waiting_since is None else context.snapshot.now - state.waiting_since
    if max(waited, queue.oldest_wait_seconds) < delay:
        why = f"{context.load}, and none has yet waited {formatting.span(delay)}."
        return context.hold(Reason.BACKLOG_BRIEF, why)
    if queue.waiting and queue.waiting < state.trend.drain_rate() * context.cost.boot_seconds:
        reason = Reason.BOOTING if context.booting else Reason.BACKLOG_BRIEF
        return context.hold(reason, f"{context.load}, but will be gone before a worker could boot.")
    return None


def _cpu_hold(context: DecisionContext, host: HostReading) -> Decision | None:
    state, limit, load = context.state, context.settings.limits.cpu_percent, context.load
    workers, trend = len(context.responsive), state.trend
    # The average takes a while to show what computing workers make certain.
    one_each = limit < 100 and workers >= usable_cores(host.cores, limit)
    pegged, crowded = state.cpu.pegged, state.cpu.crowded
    if not workers or not (pegged or crowded or (state.worker_cpu.saturated and one_each)):
        return None
    if context.booting or (crowded and trend.boot_percent(MOMENT)):
        level = "full" if host.cpu_percent is None else f"at {host.cpu_percent:.0f}%"
        why = f"{load}. CPU is {level}, so the next worker waits until the last one has booted."
        return context.hold(Reason.BOOTING, why)
    if pegged:
        fact = f"is at {trend.cpu_percent():.0f}% (limit {limit:.0f}%)"
    elif context.queue.oldest_wait_seconds < BRIEF_WAIT:
        return context.hold(Reason.BACKLOG_BRIEF, f"{load}, while CPU is full for the moment.")
    elif crowded:
        fact = f"is at {trend.cpu_percent(MOMENT):.0f}% (limit {limit:.0f}%)"
    else:
        cores = formatting.count(host.cores, "core")
        fact = f"is taken up by {formatting.count(workers, 'worker')} computing on {cores}"
    return context.hold(
        Reason.CPU_PEGGED,
        f"{load} but CPU {fact}. Another worker would only add contention. "
        "This server needs more cores.",
    )


def _widths(context: DecisionContext) -> tuple[int, ...]:
    """The concurrency of each worker to add. Total slots stay within max workers' worth."""
    usual, state, missing_slots = context.cost.concurrency, context.state, context.missing_slots
    widest = context.settings.workers.max_concurrency or usual
    if state.worker_cpu.saturated or (state.trend.cpu_percent() or 0) > WIDE_CPU_PERCENT:
        widest = min(widest, usual)
    allowed = context.bounds.max * usual - context.slots_in_service
    # One wide boot costs what a narrow one does, and a burst is rarely over when first seen.
    left = allowed if widest > usual else min(allowed, math.ceil(missing_slots / usual) * usual)
    widths: list[int] = []
    while sum(widths) < min(missing_slots, left) and len(widths) < _free_places(context):
        widths.append(min(widest, left - sum(widths)))
    return tuple(widths)
