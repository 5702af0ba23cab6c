"""The step that gives a cordoned worker its one signal.

empty? -> fence -> still empty? -> mark, signal -> its connection closes -> release
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from n8n_scaler.controller.fence import POLL, DrainDeferred, Fence, fenced
from n8n_scaler.controller.step import Context, DrainProgress
from n8n_scaler.domain.events import EventKind, Level
from n8n_scaler.domain.formatting import count
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n import emptiness, event_log, shutdown_signal
from n8n_scaler.n8n.copies import SHUTDOWN_SECONDS
from n8n_scaler.n8n.database import DatabaseAway, DatabaseUnknown
from n8n_scaler.n8n.emptiness import Work
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.queue import QueueError
from n8n_scaler.n8n.shutdown_signal import NotSent
from n8n_scaler.runtime.container import DEFAULT_STOP_TIMEOUT, Container, Status
from n8n_scaler.runtime.marks import Intent

LONGEST_SETTLING = 3.0
# A job younger than this may well end inside a fence.
BRIEF_JOB = 1.0
# A job this old, whose start Postgres has recorded, is one that n8n will wait for.
REGISTERED_AGE = 0.65
LOOK_AGAIN, RETRY_DEFERRED = 0.5, 2.0
# How long past its deadline a forced drain still tries for a fence.
FORCE_PATIENCE = 10.0


@dataclass(frozen=True)
class DrainOptions:
    intent: Intent
    # When it was cordoned, in Unix time.
    since: float
    # How long its executions may take before they are cut off; None for as long as they need.
    limit: float | None = None
    # It has taken jobs despite its cordon, so waiting may never find it empty.
    overflowing: bool = False
    # It must go even so, if that is provably safe.
    may_be_busy: bool = False
    # It is only surplus, which a backlog disproves.
    yields_to_backlog: bool = False
    frozen: bool = False

    def is_overdue(self, now: float, last_start: float = 0.0) -> bool:
        """With `last_start`, a job that began after the cordon is given the whole limit too."""
        return self.limit is not None and now - max(self.since, last_start) >= self.limit


def grace_period(instance: Instance) -> float:
    """The least time that a worker's executions are given."""
    written = instance.container.stop_grace_period
    if written is None:
        return max(DEFAULT_STOP_TIMEOUT, instance.as_written.shutdown_timeout)
    return written


def examine(context: Context, worker: Instance, progress: DrainProgress) -> DrainProgress:
    """Finds out what the worker is doing."""
    container, now, result = worker.container, context.clock.time(), context.result
    executions = {job: job.execution_id for job in context.queue.read(now).jobs if job.execution_id}
    jobs = {job: executions[job] for job in context.owners.may_hold(container, list(executions))}
    subworkflows = statuses = failures = away = None
    try:
        subworkflows = context.database.running_subworkflows(container.started_at)
    except DatabaseUnknown as error:
        away = isinstance(error, DatabaseAway)
    log = event_log.read(context.runtime, worker, progress.log)
    if subworkflows is not None:
        logged = (*log.unfinished, *log.starting) if log else ()
        try:
            statuses = context.database.statuses([*jobs.values(), *logged])
            failures = context.database.failures(now - emptiness.ERROR_WORKFLOW_DELAY)
        except DatabaseUnknown:
            away = True
    token = context.owners.tokens.get(container.run_id)
    elsewhere = frozenset(executions.values()) - frozenset(jobs.values())
    evidence = emptiness.Evidence(
        now, jobs, bool(token), elsewhere, subworkflows, log, statuses, failures
    )
    work = emptiness.assess(evidence)
    if away:
        work = replace(work, doubt="Postgres does not answer, so it may still have work to do")
    result.drain = replace(progress, log=log or progress.log, work=work, token=token)
    return result.drain


def signal(
    context: Context, instance: Instance, options: DrainOptions, progress: DrainProgress
) -> None:
    result, container, began = context.result, instance.container, context.clock.time()
    overdue = options.is_overdue(began)
    try:
        if instance.role is not Role.WORKER:
            _mark_and_signal(context, container, options.intent)
            context.report(EventKind.DRAIN_STARTED, container, f"Signalled {container.name}.")
            return
        progress = examine(context, instance, progress)
        work, paused = progress.work, container.status is Status.PAUSED
        latest = max(options.since, work.last_start)
        if overdue and (paused or began - latest > (options.limit or 0) + FORCE_PATIENCE):
            context.runtime.mark(container, options.intent)
            kill(context, container, progress)
            return
        if paused:
            raise DrainDeferred(f"it is paused; `docker unpause {container.name}` lets it go on")
        tempted = options.may_be_busy and bool(work.jobs) and not overdue
        may_be_busy = overdue or (tempted and _finishes_its_jobs(context, instance))
        brief = not (work.subworkflows or work.follow_up) and began - work.first_start < BRIEF_JOB
        if (
            work.empty
            or overdue
            or (options.overflowing and (may_be_busy or brief) and not work.doubt)
        ):
            with fenced(context) as fence:
                _signal_fenced(fence, instance, options, progress, may_be_busy, overdue)
        elif work.doubt:
            raise DrainDeferred(work.doubt)
        else:
            result.note, result.retry_after = (
                work.describe(),
                RETRY_DEFERRED if tempted else LOOK_AGAIN,
            )
    except (DrainDeferred, QueueError) as error:
        result.note, result.deferred = str(error).rstrip("."), True
        # A fence delays the whole queue, so those that fail may take a fifth of the time at most.
        result.retry_after = min(15.0, max(RETRY_DEFERRED, 4 * (context.clock.time() - began)))


def kill(context: Context, container: Container, progress: DrainProgress) -> None:
    context.result.drain = replace(progress.risking_work(), killed=True)
    context.stop(container, 0)


def _finishes_its_jobs(context: Context, worker: Instance) -> bool:
    """Whether a shutdown provably costs a busy worker nothing."""
    if not worker.container.made_by_us or worker.shutdown_timeout < SHUTDOWN_SECONDS:
        return False
    with suppress(DatabaseUnknown):
        return not context.database.starts_unawaited_subworkflows()
    return False


def _signal_fenced(
    fence: Fence,
    worker: Instance,
    options: DrainOptions,
    progress: DrainProgress,
    may_be_busy: bool,
    overdue: bool,
) -> None:
    context, container, clock = fence.context, worker.container, fence.context.clock
    if options.yields_to_backlog and context.queue.read(clock.time()).reading.waiting:
        raise DrainDeferred("jobs are waiting")
    deadline = clock.monotonic() + LONGEST_SETTLING
    while True:
        # A worker that is asking for a job has dealt with every job that it was given before.
        watched = fence.connections_of(container)
        asking = watched is None or any(connection.blocked for connection in watched)
        progress = examine(context, worker, progress)
        work = progress.work
        if work.empty and (asking or options.frozen):
            break
        if may_be_busy and work.jobs and _has_registered(context, work):
            break
        if clock.monotonic() > deadline:
            if overdue:
                break
            raise DrainDeferred("it does not answer" if work.empty else work.describe())
        clock.sleep(POLL)
    if work.empty and not asking:
        # It would not act on a signal, and might start a swallowed job as it woke.
        context.runtime.mark(container, options.intent)
        kill(context, container, progress)
        return
    _mark_and_signal(context, container, options.intent, fence)
    context.result.drain = progress.risking_work()
    left = f"has {count(len(work.executions), 'execution')} to finish" if work.executions else None
    message = f"Signalled {container.name}, which {left or 'is empty'}."
    context.report(EventKind.DRAIN_STARTED, container, message)
    with suppress(QueueError):
        if fence.await_disconnect(watched):
            return
    message = (
        f"{container.name} was not seen to stop taking jobs after its signal. A job that it takes "
        "now may be cut off, which would be reported."
    )
    context.report(EventKind.DRAIN_FAILED, container, message, Level.WARNING)


def _has_registered(context: Context, work: Work) -> bool:
    young = context.clock.time() - work.last_start < REGISTERED_AGE
    if young or work.subworkflows or work.unsettled or work.doubt:
        return False
    with suppress(DatabaseUnknown):
        begun = "new" not in context.database.statuses(work.jobs).values()
        return begun and not context.database.has_lock_waits()
    return False


def _mark_and_signal(
    context: Context, container: Container, intent: Intent, fence: Fence | None = None
) -> None:
    """If Docker hangs in between, the mark stays, and the next step finds out what happened."""
    try:
        context.runtime.mark(container, intent)
        if fence and fence.seconds_left < shutdown_signal.DELIVERY_SECONDS + 2:
            raise NotSent("Docker was too slow")
        shutdown_signal.send(context.runtime, container, context.clock.time())
    except (NotSent, QueueError) as error:
        context.runtime.unmark(container)
        raise DrainDeferred(str(error)) from None
