"""What the tick's own readings say about a drain, and so how far its next step may go."""

from collections.abc import Callable

from n8n_scaler.controller.drain import BRIEF_JOB, DrainOptions, grace_period
from n8n_scaler.controller.members import Member
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.operation import Operation
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.formatting import count, span
from n8n_scaler.domain.lifecycle import Goal, State
from n8n_scaler.runtime.marks import Intent

# A cordon is in force this soon.
CORDON_DELAY = 0.3
# How long a cordon gets to empty a worker before a fence is tried, and before a busy one may go.
FENCE_AFTER, BUSY_AFTER = 3.0, 10.0
_INTENTS = {Goal.PARK: Intent.PARKING, Goal.REPLACE: Intent.REPLACING}


def _job_starts(observer: Observer, member: Member) -> list[float]:
    """Of the jobs that are known to be its own."""
    token = observer.consumers.owners.tokens.get(member.container.run_id)
    return [
        job.started_at for job in observer.jobs if token and job.token == token and job.started_at
    ]


def _draining_for(observer: Observer, operation: Operation) -> float:
    now, run = observer.services.clock.monotonic(), operation.run
    return now - (run.cordoned_at or run.marked_at or now)


def drain_options(observer: Observer, member: Member, operation: Operation) -> DrainOptions:
    clock, run, settings = observer.services.clock, operation.run, observer.settings
    draining_for, grace = _draining_for(observer, operation), grace_period(member.instance)
    limit = settings.drain.limit and max(grace, settings.drain.limit)
    overflowing = run.overflowed_at is not None and draining_for > FENCE_AFTER
    scaling_in = operation.reason in (Reason.SURPLUS, Reason.ABOVE_MAX)
    silent = observer.consumers.silent_since.get(member.container.run_id)
    return DrainOptions(
        intent=Intent.DRAINING
        if member.container.temporary or member.superseded
        else _INTENTS.get(operation.goal, Intent.PARKING),
        since=clock.time() - draining_for,
        limit=grace if operation.force else limit,
        overflowing=overflowing,
        may_be_busy=overflowing and draining_for > BUSY_AFTER and not scaling_in,
        yields_to_backlog=operation.reason is Reason.SURPLUS,
        frozen=silent is not None and clock.monotonic() - silent[0] >= settings.workers.stuck_after,
    )


def is_worth_a_look(observer: Observer, member: Member, operation: Operation) -> bool:
    """Looking inside costs an exec, and is of no use while its jobs are in plain sight."""
    if observer.watcher.changing():
        return False
    starts, options = _job_starts(observer, member), drain_options(observer, member, operation)
    now = observer.services.clock.time()
    brief = options.overflowing and now - min(starts, default=now) < BRIEF_JOB
    return not starts or options.is_overdue(now) or brief or options.may_be_busy


def follow_drain(
    observer: Observer, member: Member, operation: Operation, tell: Callable[[Event], None]
) -> None:
    state, run, clock = operation.state_of(member), operation.run, observer.services.clock
    if state not in (State.CORDONED, State.STOPPING) or operation.goal_of(member) is Goal.SERVE:
        return
    took, grace = _draining_for(observer, operation), grace_period(member.instance)
    starts = _job_starts(observer, member)
    if state is State.CORDONED:
        youngest = clock.time() - max([*starts, run.drain.work.last_start])
        overflowing = youngest < took - CORDON_DELAY
        run.overflowed_at = clock.monotonic() - youngest if overflowing else None
        if starts and not is_worth_a_look(observer, member, operation):
            run.note = f"waiting for {count(len(starts), 'execution')} to finish"
            run.deferred_since = None
        if starts and overflowing and run.note and ";" not in run.note:
            why = "no other worker had a free slot"
            if observer.services.cordon.refused:
                why = "Redis refuses CLIENT UNBLOCK"
            run.note += f"; it was given new jobs, since {why}"
    if took > grace and run.note and not (run.overdue_reported or operation.force):
        run.overdue_reported = True
        message = (
            f"{member.name} is still draining after its grace period of {span(grace)}: "
            f"{run.note}. It is left to finish."
        )
        tell(Event(EventKind.DRAIN_OVERDUE, message, Level.WARNING, member.name))
