"""Brings one pool towards its goals, one step for each member at a time.

Only the loop's thread calls it. A step runs beside the loop and hands back a Result.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from n8n_scaler.controller import sidecar_repairs, starts
from n8n_scaler.controller.conditions import conditions_of
from n8n_scaler.controller.crash_backoff import CrashBackoff
from n8n_scaler.controller.dispatch import work_for
from n8n_scaler.controller.drain_watch import follow_drain, is_worth_a_look
from n8n_scaler.controller.members import Member
from n8n_scaler.controller.observer import DATABASE_PACE, Observer
from n8n_scaler.controller.operation import Operation, Run, Task
from n8n_scaler.controller.sidecar_watch import SidecarWatch
from n8n_scaler.controller.step import Context, DrainProgress, carry_out
from n8n_scaler.controller.surge import Surge
from n8n_scaler.domain.decision import Action, Blocker, Decision, Reason
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.formatting import span
from n8n_scaler.domain.lifecycle import Goal, State, Step, next_step
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker
from n8n_scaler.n8n import copies

# Most workers have exited by then.
FIRST_EXIT_CHECK = 2.0
_IN_TRANSIT = (State.STARTING, State.CORDONED, State.STOPPING, State.DRAINED)


class Reconciler:
    def __init__(
        self,
        role: Role,
        observer: Observer,
        tell: Callable[[Event], None],
        wake: Callable[[], None],
    ) -> None:
        self.role, self.observer, self.tell, self._wake = role, observer, tell, wake
        self.operations: dict[str, Operation] = {}
        self.backoff, self.surge = CrashBackoff(), Surge(self)
        # Why a surge worker or a replacement failed, during this tick.
        self.failure: Event | None = None
        self._sidecars = SidecarWatch(observer)

    @property
    def members(self) -> list[Member]:
        return self.observer.members[self.role]

    @property
    def busy(self) -> bool:
        return any(op.task or op.run.state in _IN_TRANSIT for op in self.operations.values())

    def start_blocker(self, now: float) -> Blocker | None:
        for name, operation in self.operations.items():
            run = operation.run
            if run.booting and run.state and run.state.failed:
                return Blocker(Reason.BOOTING, f"{name} has just exited while booting.")
        return self.backoff.blocker(now)

    def _now(self) -> float:
        return self.observer.services.clock.monotonic()

    def collect(self) -> None:
        """Before the stack is read, so that no reading is older than a finished step."""
        self.failure = None
        for operation in self.operations.values():
            if (task := operation.task) and task.future.done():
                operation.task = None
                self._apply(operation, task)

    def _apply(self, operation: Operation, task: Task) -> None:
        step, run, result = task.step, task.run, task.future.result()
        now, observer = self._now(), self.observer
        if result.retry_after:
            run.retry_at[step] = now + result.retry_after
        run.note = result.note
        run.deferred_since = (run.deferred_since or now) if result.deferred else None
        run.drain, run.signal_missing = result.drain or run.drain, result.signal_missing
        if result.free_connections is not None:
            observer.free_connections.record(result.free_connections)
        if result.ready and run.id:
            (observer.consumers.ready if self.role is Role.WORKER else observer.serving).add(run.id)
        if step in (Step.REPORT_EXIT, Step.ABORT_BOOT) and not result.retry_after:
            run.exit_reported = not (run.restarted_from or result.ready)
            run.restarted_from, run.booting = None, False
        if step in (Step.REPLACE, Step.PARK, Step.UNMARK):
            operation.goal, run.cordoned_at = Goal.SERVE, None
        for event in result.events:
            self.tell(event)
            of_replacement = event.kind is EventKind.BOOT_FAILED and not operation.extra
            if of_replacement or (operation.surge and event.level is Level.ERROR):
                self.failure = event
            # Workers exit when Redis is away, which says nothing about the next start.
            if event.kind is EventKind.WORKER_CRASHED and observer.state:
                self.backoff.add(now, event.message.split(". ")[0], crash=True)
            elif event.kind is EventKind.BOOT_FAILED:
                self.backoff.add(now, event.message, crash=False)

    def follow(self) -> None:
        """After the stack is read."""
        now, present = self._now(), {member.name: member for member in self.members}
        for name in present.keys() | self.operations.keys():
            operation = self.operations.setdefault(name, Operation())
            if member := present.get(name):
                operation.follow(member, now)
                if operation.run.booting and member.state is State.READY:
                    self._note_ready(member, operation.run)
            elif not operation.task:
                self.surge.member_left(name, self.operations.pop(name))

    def _note_ready(self, member: Member, run: Run) -> None:
        run.booting = False
        took = self.observer.services.clock.time() - member.container.started_at
        # A main that was ready long before this daemon began has only now been asked.
        if self.role is Role.WORKER or Step.CHECK_READY in run.retry_at:
            self.backoff.booted()
            message = f"{member.name} is ready after {span(took)}."
            self.tell(Event(EventKind.WORKER_READY, message, worker=member.name))
        if self.role is Role.WORKER:
            self.observer.workload.booted_in(took)

    def annotate(self, pool: Pool) -> Pool:
        """Adds what the containers cannot show."""
        workers = []
        for worker, member in zip(pool.members, self.members, strict=True):
            operation = self.operations[worker.name]
            state, goal = operation.state_of(member), operation.goal_of(member)
            note = operation.run.note if state.running else None
            if state.running and (inside := operation.run.drain.work.subworkflows):
                found = {e.id: e for e in self.observer.activity.executions((), inside)}
                found |= {execution.id: execution for execution in worker.executions}
                worker = replace(worker, executions=tuple(found.values()))
            workers.append(
                replace(worker, state=state, goal=goal, surge=operation.surge, note=note)
            )
        present = {worker.name for worker in workers}
        workers += [
            Worker(name, State.STARTING, op.concurrency, extra=True, active_jobs=0, surge=op.surge)
            for name, op in self.operations.items()
            if name not in present and op.task and op.task.step is Step.START
        ]
        return replace(pool, members=tuple(workers))

    def act(self, decision: Decision) -> None:
        """Turns the policy's decision into goals."""
        if member := next((m for m in self.members if m.name == decision.target), None):
            leaving = Goal.REMOVE if member.container.temporary else Goal.PARK
            goals = {Action.SCALE_IN: leaving, Action.REPLACE: Goal.REPLACE}
            self.set_goal(member.name, goals.get(decision.action, Goal.SERVE), decision.reason)
        for concurrency in decision.add:
            asleep = (m.name for m in self.members if m.state is State.PARKED)
            if name := next((n for n in asleep if self.operations[n].goal is Goal.SERVE), None):
                self.set_goal(name, Goal.REPLACE, decision.reason)
            else:
                self.start_extra(concurrency)

    def set_goal(self, name: str, goal: Goal, reason: Reason | None = None) -> None:
        self.operations[name].goal, self.operations[name].reason = goal, reason

    def start_extra(self, concurrency: int | None, surge: bool = False) -> None:
        observer = self.observer
        spec = observer.specs.for_extra(observer.stack, self.role)
        service = spec.instance.container.service
        name, number = next(sidecar_repairs.free_names(observer.stack, service, self.operations))
        copy = copies.extra(spec.instance, concurrency, name, number)
        recount = observer.free_connections.latest(DATABASE_PACE) is None
        operation = self.operations[name] = Operation(
            extra=True, surge=surge, concurrency=concurrency
        )
        work = partial(starts.start_extra, spec=spec, copy=copy, recount=recount)
        self._submit(operation, Step.START, work)

    def reconcile(self, snapshot: Snapshot, pool: Pool | None) -> None:
        self.surge.manage(snapshot, pool)
        for member in self.members:
            operation = self.operations[member.name]
            follow_drain(self.observer, member, operation, self.tell)
            if operation.task:
                continue
            may_leave = self.surge.may_leave(member, operation)
            given = conditions_of(self.observer, self._sidecars, member, operation.run, may_leave)
            if step := next_step(operation.state_of(member), operation.goal_of(member), given):
                self._take(step, member, operation)

    def _take(self, step: Step, member: Member, operation: Operation) -> None:
        run, now = operation.run, self._now()
        if step is Step.CORDON:
            run.cordoned_at, run.note = now, None
            if self.role is Role.WORKER:
                message = f"Cordoned {member.name}: new jobs go to the other workers."
                self.tell(Event(EventKind.NOTICE, message, worker=member.name))
            self._wake()
        elif step is Step.UNCORDON:
            operation.run = Run(run.id, drain=DrainProgress(run.drain.log))
        elif now >= run.retry_at.get(step, 0) and self._is_due(step, member, operation):
            work = work_for(step, self.observer, member, operation, self._sidecars.silent)
            self._submit(operation, step, work)

    def _is_due(self, step: Step, member: Member, operation: Operation) -> bool:
        if step is Step.CHECK_EXIT:
            return self._now() - (operation.run.marked_at or 0) >= FIRST_EXIT_CHECK
        if step in (Step.COMMIT, Step.REVERT):
            return not (member.predecessor and member.predecessor.running)
        if step is Step.MEND_RUNNERS:
            # A new worker takes jobs at once, so its runners cannot wait for Compose to finish.
            return operation.run.booting or not self.observer.watcher.changing()
        if step is Step.SIGNAL:
            # One fence at a time.
            fencing = any(op.task and op.task.step is step for op in self.operations.values())
            return not fencing and is_worth_a_look(self.observer, member, operation)
        return True

    def _submit(self, operation: Operation, step: Step, work: Callable[[Context], None]) -> None:
        future = self.observer.services.submit(partial(carry_out, work, self.observer.context()))
        operation.launched = step in (Step.START, Step.REPLACE, Step.REVERT)
        operation.task = Task(step, operation.run, future)
        future.add_done_callback(lambda _: self._wake())
