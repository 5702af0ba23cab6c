"""When to add workers, and why not."""

import math

from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Blocker, Decision, Reason
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.policy.boots import free_turns
from n8n_scaler.policy.bounds import (
    BOOT_MEMORY,
    database_room,
    default_max,
    serialises,
    spare_memory,
)
from n8n_scaler.policy.computing import usable_cores
from n8n_scaler.policy.context import DecisionContext
from n8n_scaler.policy.cpu import MOMENT

# A last worker may be waiting, as it drains, for an error workflow that nobody takes.
ABANDONED_WAIT = 10.0
# A CPU that is full only for now is no trouble until a job has waited this long.
BRIEF_WAIT = 1.0
# Wide workers suit work that waits; above this CPU more processes do better.
WIDE_CPU_PERCENT = 60.0


def grow(now: DecisionContext) -> Decision | None:
    snapshot, queue = now.snapshot, now.queue
    concurrency = snapshot.cost.concurrency
    since = now.memory.abandoned_since
    abandoned = since is not None and snapshot.now - since > ABANDONED_WAIT
    below_min = min(now.bounds.min - now.count, now.bounds.max - now.weight)
    required = max(below_min, abandoned and now.bounds.max > 0)
    missing_slots = now.memory.slots_wanted - now.slots
    if (missing_slots <= 0 or now.count > now.bounds.max) and not required:
        return None
    if snapshot.no_starts:
        return now.held_by(snapshot.no_starts)
    if snapshot.host is None:
        return now.hold(Reason.HOST_UNREADABLE, "the host's CPU and memory cannot be read.")

    room, blocker = _room(now, snapshot.host)
    if required:
        if not room:
            return now.held_by(blocker)
        source = snapshot.overrides.source if snapshot.overrides.min is not None else "the minimum"
        why = now.load if abandoned else f"{source} asks for {now.bounds.min}"
        return _add(now, snapshot.host, Reason.BELOW_MIN, why, (concurrency,) * min(required, room))

    if refusal := _refusal(now, snapshot.host, blocker if not room else None):
        # A limit that only denies us spare slots is no trouble yet.
        return refusal if queue.waiting else None
    reason = Reason.BACKLOG if queue.waiting else Reason.NEARLY_FULL
    why = f"{now.load} and {now.slots} slots will not do" if now.slots else now.load
    if now.memory.computing.saturated and not queue.waiting:
        reason, why = Reason.WORKERS_BUSY, f"{now.load} and each worker keeps a core busy"
    return _add(now, snapshot.host, reason, why, _widths(now, missing_slots)[:room])


def _add(
    now: DecisionContext, host: HostReading, reason: Reason, why: str, widths: tuple[int, ...]
) -> Decision:
    """Those without a turn are decided on again when one is free."""
    add = widths[: free_turns(now.snapshot, host)]
    later = len(widths) - len(add)
    if not add:
        return now.hold(
            Reason.BOOTING,
            f"{why}. {later} more will follow in turn, since boots slow each other down.",
        )
    following = f", with {later} more to follow" if later else ""
    message = f"Adding {formatting.count(len(add), 'worker')}{following}: {why}."
    return now.act(Action.SCALE_OUT, reason, message, add)


def _room(now: DecisionContext, host: HostReading) -> tuple[int, Blocker]:
    """How many more workers fit, and what stops the next."""
    cost, reserve = now.snapshot.cost, now.settings.limits.memory_reserve
    spare = spare_memory(now.snapshot, host, now.settings)
    by_memory = max(0, spare // max(1, cost.memory_bytes))
    # With no worker nothing runs at all, so the first needs only room to boot.
    if not now.live and host.memory_available_bytes >= min(BOOT_MEMORY, cost.memory_bytes):
        by_memory = max(1, by_memory)
    by_database = database_room(now.snapshot)
    if by_database is not None and by_database < by_memory:
        return by_database, Blocker(
            Reason.DATABASE_FULL,
            f"{now.load} but Postgres has no {cost.database_connections} connections left "
            "for another worker. Raise its max_connections.",
        )
    return by_memory, Blocker(
        Reason.MEMORY_LOW,
        f"{now.load} but another worker needs {formatting.size(cost.memory_bytes)} and "
        f"{formatting.size(max(0, spare))} is spare ({formatting.size(host.memory_available_bytes)} "
        f"available, {formatting.size(reserve)} in reserve, the rest promised to running workers). "
        "This server needs more memory.",
    )


def _refusal(now: DecisionContext, host: HostReading, no_room: Blocker | None) -> Decision | None:
    queue, settings, memory = now.queue, now.settings, now.memory
    cost, overrides = now.snapshot.cost, now.snapshot.overrides
    at_max = now.count >= now.bounds.max or now.slots >= now.bounds.max * cost.concurrency
    serial = serialises(now.snapshot.workers, settings)
    chosen_max = serial or settings.workers.max is not None or overrides.max is not None
    if at_max and chosen_max:
        if overrides.max is not None:
            advice = f"{overrides.source} allows no more."
        elif settings.workers.max is None:
            advice = "a lone worker of concurrency 1 keeps jobs in order. Set workers.max to scale."
        else:
            advice = "that is the maximum. Raise workers.max to allow more."
        return now.hold(Reason.AT_MAX, f"{now.load} but {advice}")
    if hold := _cpu_hold(now, host):
        return hold
    if no_room and (not at_max or now.count < default_max(host.cores)):
        return now.held_by(no_room)
    if at_max:
        return now.hold(
            Reason.AT_MAX,
            f"{now.load} but that is the default maximum for this server. "
            "Set workers.max to allow more.",
        )
    waited = 0.0 if memory.waiting_since is None else now.snapshot.now - memory.waiting_since
    if max(waited, queue.oldest_wait_seconds) < settings.scale_out.after:
        after = formatting.span(settings.scale_out.after)
        return now.hold(Reason.BACKLOG_BRIEF, f"{now.load}, and none has yet waited {after}.")
    if queue.waiting and queue.waiting < memory.trend.drain_rate() * cost.boot_seconds:
        reason = Reason.BOOTING if now.booting else Reason.BACKLOG_BRIEF
        return now.hold(reason, f"{now.load}, but will be gone before a worker could boot.")
    return None


def _cpu_hold(now: DecisionContext, host: HostReading) -> Decision | None:
    memory, limit = now.memory, now.settings.limits.cpu_percent
    # The average takes a while to show what computing workers make certain.
    one_each = limit < 100 and len(now.live) >= usable_cores(host.cores, limit)
    crowded, trend = memory.cpu.crowded and now.live, memory.trend
    pegged = memory.cpu.pegged and now.live
    if not (pegged or crowded or (memory.computing.saturated and one_each)):
        return None
    if now.booting or (crowded and trend.boot_percent(MOMENT)):
        return now.hold(Reason.BOOTING, f"{now.load}, and CPU has no room for a further boot.")
    if pegged:
        fact = f"is at {trend.cpu_percent():.0f}% (limit {limit:.0f}%)"
    elif now.queue.oldest_wait_seconds < BRIEF_WAIT:
        return now.hold(Reason.BACKLOG_BRIEF, f"{now.load}, while CPU is full for the moment.")
    elif crowded:
        fact = f"is at {trend.cpu_percent(MOMENT):.0f}% (limit {limit:.0f}%)"
    else:
        workers, cores = (
            formatting.count(len(now.live), "worker"),
            formatting.count(host.cores, "core"),
        )
        fact = f"is taken up by {workers} computing on {cores}"
    return now.hold(
        Reason.CPU_PEGGED,
        f"{now.load} but CPU {fact}. Another worker would only add contention. "
        "This server needs more cores.",
    )


def _widths(now: DecisionContext, missing_slots: int) -> tuple[int, ...]:
    """The concurrency of each worker to add. Total slots stay within max workers' worth."""
    usual = now.snapshot.cost.concurrency
    widest = now.settings.workers.max_concurrency or usual
    if now.memory.computing.saturated or (now.memory.trend.cpu_percent() or 0) > WIDE_CPU_PERCENT:
        widest = min(widest, usual)
    allowed = now.bounds.max * usual - now.slots
    # One wide boot costs what a narrow one does, and a burst is rarely over when first seen.
    left = allowed if widest > usual else min(allowed, math.ceil(missing_slots / usual) * usual)
    widths: list[int] = []
    while sum(widths) < min(missing_slots, left) and len(widths) < now.bounds.max - now.count:
        widths.append(min(widest, left - sum(widths)))
    return tuple(widths)
