"""Replaces a pool's members one at a time, behind a surge worker that keeps capacity up."""

from n8n_scaler.controller.members import Member
from n8n_scaler.controller.operation import Operation
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.lifecycle import Goal, State
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.policy.admission import why_no_room
from n8n_scaler.policy.bounds import serialises
lazy from n8n_scaler.controller.reconciler import Reconciler


def why_it_must_stay(stack: Stack, member: Member) -> str | None:
    bystanders = [c.name for c in stack.bystanders_of(member.container) if c.running]
    if not bystanders or member.container.temporary:
        return None
    return (
        f"{bystanders[0]} shares the network of {member.name} and would lose it. It is not known "
        "to be n8n's, so only `docker compose up -d --force-recreate` can replace the two"
    )


class Surge:
    def __init__(self, reconciler: Reconciler) -> None:
        self._pool = reconciler
        # The member whose turn it is, from the surge worker's boot until its replacement's.
        self.in_hand: str | None = None
        # A rollout has more to replace in this pool.
        self.keep = False
        # The surge worker is ready, or there can be none.
        self._may_begin = False

    def may_leave(self, member: Member, operation: Operation) -> bool:
        if member.superseded or operation.goal is Goal.SERVE:
            return member.superseded
        if why := why_it_must_stay(self._pool.observer.stack, member):
            operation.run.note = why
            return False
        if operation.goal is not Goal.REPLACE or operation.run.cordoned_at:
            return True
        return self._may_begin and member.name == self.in_hand

    def member_left(self, name: str, operation: Operation) -> None:
        """The surge worker stays on as the replacement of an extra."""
        if name == self.in_hand and operation.goal is Goal.REPLACE:
            for other in self._pool.operations.values():
                other.surge = False

    def manage(self, snapshot: Snapshot, pool: Pool | None) -> None:
        reconciler, operations = self._pool, self._pool.operations
        if reconciler.failure and self.in_hand in operations:
            # The policy asks again after its pause; a rollout ends.
            reconciler.set_goal(self.in_hand, Goal.SERVE)
        member = self._choose()
        self.in_hand = member.name if member else None
        states = {m.name: m.state for m in reconciler.members}
        for name, operation in operations.items():
            if operation.surge and not (member or self.keep):
                reconciler.set_goal(name, Goal.REMOVE)
            operation.surge &= operation.goal is Goal.SERVE
        if member and pool:
            self._provide_surge(member, snapshot, pool, states)
        else:
            self._may_begin = member is not None

    def _choose(self) -> Member | None:
        reconciler, waiting = self._pool, []
        for member in reconciler.members:
            operation = reconciler.operations[member.name]
            to_replace = operation.goal_of(member) is Goal.REPLACE
            returning = member.predecessor or member.state in (State.CREATED, State.STARTING)
            if member.name == self.in_hand and (to_replace or returning or operation.task):
                return member
            stays = to_replace and why_it_must_stay(reconciler.observer.stack, member)
            if member.predecessor or (to_replace and not (stays and member.state.running)):
                waiting.append(member)
        self._may_begin = False
        return min(waiting, key=lambda member: member.state is State.READY, default=None)

    def _provide_surge(
        self, member: Member, snapshot: Snapshot, pool: Pool, states: dict[str, State]
    ) -> None:
        reconciler, observer = self._pool, self._pool.observer
        operation = reconciler.operations[member.name]
        surge = next((name for name, op in reconciler.operations.items() if op.surge), None)
        surge = surge or self._adopt(pool)
        if member.state is not State.READY or operation.goal is not Goal.REPLACE:
            return
        if surge:
            self._may_begin = states.get(surge) is State.READY
        elif why_not := self._why_no_surge(snapshot, pool):
            if not self._may_begin:
                message = f"Draining {member.name} before its replacement starts: {why_not}"
                reconciler.tell(Event(EventKind.NOTICE, message, worker=member.name))
            self._may_begin = True
        elif not observer.watcher.changing() and not (operation.reason and snapshot.no_starts):
            own = pool.cost.concurrency if pool.role is Role.WORKER else None
            reconciler.start_extra(own, surge=True)
        if not self._may_begin and not operation.run.cordoned_at:
            operation.run.note = "waiting for a surge worker to boot"

    def _adopt(self, pool: Pool) -> str | None:
        """An extra that is about to go spares a boot. It may be the last daemon's surge worker."""
        for worker in pool.members:
            operation = self._pool.operations[worker.name]
            spare = worker.state in (State.READY, State.CORDONED) and operation.goal is Goal.REMOVE
            sound = not (worker.stale or worker.unresponsive_seconds or operation.outdated)
            if spare and sound and not operation.task:
                operation.goal, operation.surge = Goal.SERVE, True
                return worker.name
        return None

    def _why_no_surge(self, snapshot: Snapshot, pool: Pool) -> str | None:
        settings = self._pool.observer.settings
        if pool.role is Role.WORKER and serialises(pool.members, settings):
            return "a second worker would run jobs out of order."
        blocker = why_no_room(snapshot, pool, settings) if snapshot.host else None
        return blocker.message if blocker else None
