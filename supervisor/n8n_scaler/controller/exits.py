"""The steps that see a signalled container out, and that say how any container ended."""

from contextlib import suppress
from dataclasses import replace

from n8n_scaler.controller import drain, losses
from n8n_scaler.controller.drain import DrainOptions
from n8n_scaler.controller.members import CLEAN_EXITS, Member
from n8n_scaler.controller.step import Context, DrainProgress
from n8n_scaler.domain.events import EventKind, Level
from n8n_scaler.domain.formatting import span
from n8n_scaler.domain.pool import Role
from n8n_scaler.domain.workflows import Execution
from n8n_scaler.n8n import shutdown_signal
from n8n_scaler.n8n.database import DatabaseUnknown
from n8n_scaler.n8n.emptiness import Work
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import is_wrapped
from n8n_scaler.n8n.queue import Job, QueueError
from n8n_scaler.n8n.serving import port_of
from n8n_scaler.n8n.shutdown_signal import Delivery
from n8n_scaler.runtime.container import RunId, Status

LOOK_EVERY = 1.0
# A process with nothing to do exits in about two seconds.
EXIT_PATIENCE = 10.0
# A signal that an earlier daemon asked for may arrive this late.
LATEST_DELIVERY = shutdown_signal.DELIVERY_SECONDS + 2


def check_exit(
    context: Context,
    instance: Instance,
    options: DrainOptions,
    progress: DrainProgress,
    marked_for: float,
) -> None:
    container, result, now = instance.container, context.result, context.clock.time()
    result.retry_after, progress = LOOK_EVERY, replace(progress, busy_at=progress.busy_at or now)
    delivery = shutdown_signal.delivery(context.runtime, container)
    if delivery is Delivery.NEVER_SENT:
        result.signal_missing = marked_for > LATEST_DELIVERY
        return
    if delivery is Delivery.OUTLIVED and is_wrapped(container):
        drain.kill(context, container, replace(progress, work=Work()))
        return
    before = progress
    if instance.role is Role.WORKER:
        progress = drain.examine(context, instance, progress).risking_work()
        busy = not progress.work.empty or container.status is Status.PAUSED
        result.note = progress.work.describe() if busy else None
    elif instance.role is Role.WEBHOOK:
        busy = _has_requests(context, instance)
    else:
        # n8n waits for manual runs, and then ends itself.
        busy = marked_for < max(instance.shutdown_timeout, container.stop_grace_period or 0)
    result.drain = progress = replace(progress, busy_at=now) if busy else progress
    overdue = options.is_overdue(now, progress.work.last_start)
    idle = now - progress.busy_at > EXIT_PATIENCE
    if idle and instance.role is Role.WEBHOOK:
        # It waits for each job that it queued, for good if it missed a job's end.
        idle = _oldest_job(context) > progress.busy_at + LOOK_EVERY
    if not ((current := context.runtime.inspect(container.id)) and current.running):
        # It ended while it was being looked at, so its log could not be read.
        result.drain, result.note = before, None
    elif overdue or idle:
        drain.kill(context, container, progress)


def _has_requests(context: Context, processor: Instance) -> bool:
    connections, port = context.runtime.tcp_connections(processor.container), port_of(processor)
    return connections is None or any(c.local_port == port and not c.to_itself for c in connections)


def _oldest_job(context: Context) -> float:
    """When it was queued."""
    now = context.clock.time()
    state = context.queue.read(now)
    return min([now - state.reading.oldest_wait_seconds, *(job.enqueued_at for job in state.jobs)])


def report_drain(
    context: Context, member: Member, progress: DrainProgress, took: float | None
) -> None:
    container = member.container
    after = "" if took is None else f" after {span(took)}"
    how = "was killed" if progress.killed else f"exited with status {container.exit_code}"
    if cut := _cut_off(context, progress, clean=container.exit_code == 0):
        listed = ", ".join(str(execution.id) for execution in cut)
        message = f"{container.name} {how}{after}, cutting off executions {listed}."
        message += f" {losses.Loss(cut).describe()}"
        context.report(EventKind.FORCED_KILL, container, message, Level.ERROR, lost=cut)
    elif progress.killed and progress.work.doubt:
        message = f"{container.name} {how}{after}. Executions may be lost: {progress.work.doubt}."
        context.report(EventKind.FORCED_KILL, container, message, Level.ERROR)
    elif progress.killed:
        message = f"{container.name} finished draining{after}. It did not exit, and was stopped."
        context.report(EventKind.DRAIN_FINISHED, container, message)
    elif container.exit_code not in CLEAN_EXITS and member.instance.role is not Role.MAIN:
        message = f"{container.name} {how}{after}. No execution is known to have been cut off."
        context.report(EventKind.DRAIN_FAILED, container, message, Level.WARNING, member.instance)
    else:
        message = f"{container.name} finished draining{after}."
        context.report(EventKind.DRAIN_FINISHED, container, message)


def _cut_off(context: Context, progress: DrainProgress, clean: bool) -> tuple[Execution, ...]:
    jobs: tuple[Job, ...] = ()
    with suppress(QueueError):
        jobs = context.queue.read(context.clock.time()).jobs
    left = [job for job in jobs if job.token and job.token == progress.token]
    cut, at_risk = {job.execution_id for job in left if job.execution_id}, progress.at_risk
    # Where neither its token nor its log was known, it was only suspected of holding these.
    living = set(context.owners.tokens.values())
    elsewhere = {
        job.execution_id
        for job in jobs
        if job.id not in context.lost_jobs and (clean or job.token in living)
    }
    try:
        statuses = context.database.statuses(at_risk.executions) if at_risk.executions else {}
    except DatabaseUnknown:
        return losses.named(context, cut if clean else cut | progress.work.executions, left)
    # A shutdown makes a sub-workflow's next Code node fail.
    cut |= {
        execution
        for execution, status in statuses.items()
        if (status in losses.CUT_OFF and execution not in elsewhere)
        or (status == "error" and execution in at_risk.subworkflows)
    }
    return losses.named(context, cut, left)


def report_failure(context: Context, member: Member, booting: bool, run: RunId) -> None:
    """`run` is the one that ended. A restart policy may have begun another."""
    container, instance = member.container, member.instance
    ended, loss = context.watcher.last_exit(container), losses.Loss(())
    kind, message = EventKind.WORKER_CRASHED, f"{ended.describe(container.memory_limit)}."
    if booting or (instance.role is Role.MAIN and member.predecessor):
        what = "ran out of memory" if ended.out_of_memory else "exited"
        kind, message = EventKind.BOOT_FAILED, f"{what} while booting."
    elif instance.role is Role.WORKER:
        loss = losses.lost_with(context, instance, run)
        message += f" {loss.describe()}"
    message = f"{container.name} {message}"
    context.report(kind, container, message, Level.ERROR, instance, loss.executions)
