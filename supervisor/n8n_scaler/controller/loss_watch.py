"""Reports the executions that someone else's stop has cut off, and workflows that keep dying."""

from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from n8n_scaler.controller.losses import lost_with
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.step import Context, Result, carry_out
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.lifecycle import State
from n8n_scaler.domain.pool import Role
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.workflows import by_workflow
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.container import RunId

# For how long a death counts against the workflows that were running.
REMEMBERED = 7 * 86400.0
MOST_REMEMBERED = 50


class LossWatch:
    def __init__(self, observer: Observer, tell: Callable[[Event], None]) -> None:
        self._observer, self._tell = observer, tell
        # Each run of a worker that has been ready, and the executions that it was last seen with.
        self._runs: dict[RunId, tuple[Instance, list[int]]] = {}
        self._stopped: list[Callable[[Context], None]] = []
        self._checks: list[Future[Result]] = []
        self._deaths: deque[tuple[float, set[str | None]]] = deque(maxlen=MOST_REMEMBERED)

    def tick(self, snapshot: Snapshot) -> None:
        observer = self._observer
        before, self._runs = self._runs, {}
        # Workers that are yet to be created come last, and have no member.
        for member, worker in zip(
            observer.members[Role.WORKER], snapshot.workers.members, strict=False
        ):
            if member.state in (State.READY, State.STOPPING):
                run = member.container.run_id
                seen = [execution.id for execution in worker.executions]
                known = seen if snapshot.queue or run not in before else before[run][1]
                self._runs[run] = (member.instance, known)
        for run in before.keys() - self._runs.keys():
            if self._was_stopped_by_another(before[run][0]):
                self._stopped.append(partial(_report_stop, *before[run]))
        # After `compose down`, nothing can be told until Redis is back.
        while self._stopped and snapshot.queue:
            work = partial(carry_out, self._stopped.pop(), observer.context())
            self._checks.append(observer.services.submit(work))
        for check in [check for check in self._checks if check.done()]:
            self._checks.remove(check)
            for event in check.result().events:
                self._tell(event)

    def _was_stopped_by_another(self, worker: Instance) -> bool:
        """The reconciler reports the rest: our own drains, and crashes."""
        old = worker.container
        members = self._observer.members[Role.WORKER]
        member = next((m for m in members if m.container.id == old.id), None)
        if member is None or member.state is State.STOPPED:
            return True
        new = member.container
        return new.run_id != old.run_id and new.restart_count <= old.restart_count

    def hear(self, event: Event) -> Event:
        """Returns the event, with any workflow pointed out that was running at earlier deaths."""
        self._observer.activity.lost.update(execution.id for execution in event.executions)
        if event.kind is not EventKind.WORKER_CRASHED or not event.executions:
            return event
        self._deaths.append((event.at, {each.workflow_id for each in event.executions}))
        deaths = [ids for at, ids in self._deaths if event.at - at < REMEMBERED]
        times = Counter(id_ for ids in deaths for id_ in ids if id_)
        suspects = (
            (times[group[0].workflow_id or ""], name)
            for name, group in by_workflow(event.executions)
        )
        most, name = max(suspects, key=lambda suspect: suspect[0])
        if most < 2:
            return event
        more = f" Look at {name}: it was running at {most} of the last {len(deaths)} such deaths."
        return replace(event, message=event.message + more)


def _report_stop(worker: Instance, seen: list[int], context: Context) -> None:
    container = worker.container
    loss = lost_with(context, worker, container.run_id, seen)
    if loss.executions:
        message = (
            f"{container.name} was stopped in the middle of its work, and not by n8n-scaler. "
            f"{loss.describe()} `n8n-scaler restart` and `n8n-scaler deploy` wait for executions."
        )
        context.report(
            EventKind.EXECUTIONS_LOST, container, message, Level.ERROR, lost=loss.executions
        )
