"""Which executions were lost when a worker ended."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from n8n_scaler.controller.step import Context
from n8n_scaler.domain.formatting import count
from n8n_scaler.domain.workflows import Execution, summarise
from n8n_scaler.n8n import editor, event_log
from n8n_scaler.n8n.database import DatabaseUnknown
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.queue import Job, QueueError
from n8n_scaler.runtime.container import RunId

# n8n marks an execution `crashed` when it finds out that its process has gone.
CUT_OFF = ("new", "running", "crashed")


@dataclass(frozen=True)
class Loss:
    executions: tuple[Execution, ...]
    # False if it may have been running others too.
    complete: bool = True

    def describe(self) -> str:
        doubt = "" if self.complete else " It may have been running others that cannot be named."
        if not self.executions:
            known = "No execution was lost." if self.complete else None
            return known or "Which executions it was running, if any, cannot be known."
        return (
            f"That cost {count(len(self.executions), 'execution')}, which n8n will not run again: "
            f"{summarise(self.executions)}.{doubt}"
        )


def lost_with(context: Context, worker: Instance, run: RunId, seen: Collection[int] = ()) -> Loss:
    """With this run of the worker, which has ended. It was last `seen` with these executions."""
    jobs, complete = _jobs_left(context, run)
    logged = _left_in_log(context, worker, run)
    lost = {job.execution_id for job in jobs if job.execution_id}
    with suppress(DatabaseUnknown):
        statuses = context.database.statuses({*lost, *seen, *(logged or ())})
        lost = {id_ for id_, status in statuses.items() if status in CUT_OFF}
        complete |= logged is not None
    return Loss(named(context, lost, jobs), complete)


def _jobs_left(context: Context, run: RunId) -> tuple[list[Job], bool]:
    """Those that it still holds, and whether that is certain."""
    try:
        jobs = context.queue.read(context.clock.time()).jobs
    except QueueError:
        return [], False
    owners = context.owners
    if token := owners.departed.get(run):
        return [job for job in jobs if job.token == token], True
    possible = [
        job
        for job in owners.strays(jobs)
        if job.token not in owners.departed.values() and (job.started_at or 0) >= run[1]
    ]
    certain = [job for job in possible if job.id in context.lost_jobs]
    return certain, len(certain) == len(possible)


def _left_in_log(context: Context, worker: Instance, run: RunId) -> set[int] | None:
    """Only its event log knows of its sub-workflows. None if that cannot tell."""
    container = worker.container
    others = (w for w in context.watcher.view.stack.workers if w.container.id != container.id)
    if event_log.location(worker) in {event_log.location(w) for w in others if w.container.running}:
        return None
    if not (log := event_log.read_ended(context.runtime, worker, since=run[1])):
        return None
    current = context.watcher.view.stack.container(container.id) or container
    next_run = current.started_at if current.run_id != run else context.clock.time()
    return {id_ for id_, started in log.unfinished.items() if started.at < next_run}


def named(context: Context, ids: Collection[int], jobs: Iterable[Job]) -> tuple[Execution, ...]:
    """With their workflows and links, as far as Postgres or else their jobs tell."""
    workflows = {job.execution_id: job.workflow_id for job in jobs}
    names: dict[str, str] = {}
    with suppress(DatabaseUnknown):
        if ids:
            workflows.update(context.database.workflows_of(ids).items())
            names = context.database.workflow_names(filter(None, map(workflows.get, ids)))
    stack = context.watcher.view.stack
    main = stack.mains[0] if stack.mains else stack.template
    return tuple(
        Execution(id_, workflow, names.get(workflow), editor.execution_url(main, workflow, id_))
        if (workflow := workflows.get(id_))
        else Execution(id_)
        for id_ in sorted(ids)
    )
