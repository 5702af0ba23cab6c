"""Brings one pool towards its goals, one step for each member at a time.

Only the loop's thread calls it. A step runs beside the loop and hands back a Result.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from n8n_scaler.controller import drain, exits, sidecar_repairs, starts
from n8n_scaler.controller.crash_backoff import CrashBackoff
from n8n_scaler.controller.drain_watch import drain_options, follow_drain, is_worth_a_look
from n8n_scaler.controller.members import Member
from n8n_scaler.controller.observer import DATABASE_PACE, Observer
from n8n_scaler.controller.operation import Operation, Run
from n8n_scaler.controller.sidecar_watch import SidecarWatch
from n8n_scaler.controller.step import Context, Result, carry_out
from n8n_scaler.controller.surge import Surge
from n8n_scaler.domain.decision import Action, Decision, Reason
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.formatting import span
from n8n_scaler.domain.lifecycle import Conditions, Goal, State, Step, next_step
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker
from n8n_scaler.n8n import copies

# Most workers have exited by then.
FIRST_EXIT_CHECK = 2.0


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
        # Why a surge worker or a replacement did not boot, during this tick.
        self.failure: Event | None = None
        self._sidecars = SidecarWatch(observer)

    @property
    def members(self) -> list[Member]:
        return self.observer.members[self.role]

    @property
    def busy(self) -> bool:
        operations = self.operations.values()
        return any(op.step or op.run.booting or op.run.cordoned_at for op in operations)

    def _now(self) -> float:
        return self.observer.services.clock.monotonic()

    def collect(self) -> None:
        """Before the stack is read, so that no reading is older than a finished step."""
        self.failure = None
        for operation in self.operations.values():
            if operation.step and operation.step[1].done():
                (step, future), operation.step = operation.step, None
                self._apply(operation, step, future.result())

    def _apply(self, operation: Operation, step: Step, result: Result) -> None:
        run, now, observer = operation.run, self._now(), self.observer
        run.not_before, run.note = now + result.retry_after, result.note
        run.deferred_since = (run.deferred_since or now) if result.deferred else None
        run.drain, run.signal_missing = result.drain or run.drain, result.signal_missing
        if result.free_connections is not None:
            observer.free_connections.record(result.free_connections)
        if result.ready and run.id:
            (observer.consumers.ready if self.role is Role.WORKER else observer.serving).add(run.id)
        if step in (Step.REPORT_EXIT, Step.ABORT_BOOT) and not result.retry_after:
            run.exit_reported = run.restart_reported and not result.ready
            run.restart_reported, run.booting = True, False
        if step in (Step.REPLACE, Step.PARK, Step.UNMARK):
            operation.goal, run.cordoned_at = Goal.SERVE, None
        for event in result.events:
            self.tell(event)
            # Workers exit when Redis is away, which says nothing about the next start.
            if event.kind is EventKind.WORKER_CRASHED and observer.state:
                self.backoff.add(now, event.message, crash=True)
            elif event.kind is EventKind.BOOT_FAILED:
                self.backoff.add(now, event.message, crash=False)
                if operation.surge or not operation.extra:
                    self.failure = event

    def follow(self) -> None:
        """After the stack is read."""
        now, present = self._now(), {member.name: member for member in self.members}
        for name in present.keys() | self.operations.keys():
            operation = self.operations.setdefault(name, Operation())
            if member := present.get(name):
                operation.follow(member, now)
                if operation.run.booting and member.state is State.READY:
                    self._note_ready(member, operation.run)
            elif not operation.step:
                self.surge.member_left(name, self.operations.pop(name))

    def _note_ready(self, member: Member, run: Run) -> None:
        run.booting = False
        took = self.observer.services.clock.time() - member.container.started_at
        # A main that was ready long before this daemon began has only now been asked.
        if self.role is Role.WORKER or member.predecessor or took < 60:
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
            workers.append(
                replace(worker, state=state, goal=goal, surge=operation.surge, note=note)
            )
        present = {worker.name for worker in workers}
        workers += [
            Worker(name, State.STARTING, op.concurrency, extra=True, active_jobs=0, surge=op.surge)
            for name, op in self.operations.items()
            if name not in present and op.step and op.step[0] is Step.START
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
            if operation.step is None:
                state, goal = operation.state_of(member), operation.goal_of(member)
                if step := next_step(state, goal, self._conditions(member, operation)):
                    self._take(step, member, operation)

    def _conditions(self, member: Member, operation: Operation) -> Conditions:
        observer, container, run = self.observer, member.container, operation.run
        state, changing = member.state, observer.watcher.changing()
        # What happens to a main is its owner's business, unless we have just replaced it.
        ours = (
            self.role is not Role.MAIN or run.booting or bool(container.mark or member.predecessor)
        )
        if state is State.STOPPED:
            ended = run.booting and not (changing or observer.watcher.asked_to_stop(container))
        else:
            ended = not state.running
        on_probation = container.temporary or member.predecessor or self.role is Role.MAIN
        age = observer.services.clock.time() - container.started_at
        late = age > observer.boot_timeout(self.role)
        siblings = (m for m in self.members if m.container.service == container.service)
        return Conditions(
            extra=container.temporary,
            marked=container.mark is not None and not (member.parked and not container.running),
            on_trial=member.predecessor is not None,
            irreversible=self.role is Role.MAIN,
            last_of_service=container.temporary
            and state is not State.CREATED
            and len(list(siblings)) == 1,
            unreported_exit=ours
            and ((ended and not run.exit_reported) or not run.restart_reported),
            boot_failed=bool(
                on_probation and (late or (container.restart_count and member.predecessor))
            ),
            signal_missing=run.signal_missing,
            needs_probe=self.role is not Role.WORKER,
            runners_need_mending=ours and self._sidecars.need_mending(member),
            may_leave=self.surge.may_leave(member, operation),
            may_start=not changing,
        )

    def _take(self, step: Step, member: Member, operation: Operation) -> None:
        run, now = operation.run, self._now()
        if step is Step.CORDON:
            run.cordoned_at, run.note = now, None
            if self.role is Role.WORKER:
                message = f"Cordoned {member.name}: new jobs go to the other workers."
                self.tell(Event(EventKind.NOTICE, message, worker=member.name))
            self._wake()
        elif step is Step.UNCORDON:
            operation.run = Run(run.id, drain=run.drain)
        elif now >= run.not_before and self._is_due(step, member, operation):
            self._submit(operation, step, self._work(step, member, operation))

    def _is_due(self, step: Step, member: Member, operation: Operation) -> bool:
        if step is Step.CHECK_EXIT:
            return self._now() - (operation.run.marked_at or 0) >= FIRST_EXIT_CHECK
        if step is Step.MEND_RUNNERS:
            # A new worker takes jobs at once, so its runners cannot wait for Compose to finish.
            return operation.run.booting or not self.observer.watcher.changing()
        if step is Step.SIGNAL:
            # One fence at a time.
            fencing = any(op.step and op.step[0] is step for op in self.operations.values())
            return not fencing and is_worth_a_look(self.observer, member, operation)
        return True

    def _work(self, step: Step, member: Member, operation: Operation) -> Callable[[Context], None]:
        observer, run = self.observer, operation.run
        instance, container, now = member.instance, member.container, self._now()
        progress, booting, marked_at = run.drain, run.booting, run.marked_at
        options = drain_options(observer, member, operation)
        silent, spec = self._sidecars.silent, observer.specs.for_copy_of(observer.stack, instance)
        began = run.cordoned_at or marked_at
        took, patience = began and now - began, observer.boot_timeout(self.role)
        report = partial(exits.report_failure, member=member, booting=booting)
        if member.state is State.DRAINED:
            report = partial(exits.report_drain, member=member, progress=progress, took=took)
        steps: dict[Step, Callable[[Context], None]] = {
            Step.CHECK_READY: lambda c: starts.check_ready(c, instance),
            Step.ABORT_BOOT: lambda c: starts.abort_boot(c, instance, patience),
            Step.MEND_RUNNERS: lambda c: sidecar_repairs.mend(c, container.id, silent),
            Step.SIGNAL: lambda c: drain.signal(c, instance, options, progress),
            Step.CHECK_EXIT: lambda c: exits.check_exit(
                c, instance, options, progress, now - (marked_at or now)
            ),
            Step.UNMARK: lambda c: starts.unmark(c, container),
            Step.REPORT_EXIT: report,
            Step.DISCARD: lambda c: starts.discard(c, container),
            Step.PARK: lambda c: starts.park(c, container),
            Step.REPLACE: lambda c: starts.replace(c, member, spec),
            Step.COMMIT: lambda c: starts.commit(c, member),
            Step.REVERT: lambda c: starts.revert(c, member),
        }
        return steps[step]

    def _submit(self, operation: Operation, step: Step, work: Callable[[Context], None]) -> None:
        future = self.observer.services.submit(partial(carry_out, work, self.observer.context()))
        operation.step = (step, future)
        future.add_done_callback(lambda _: self._wake())
