"""A restart or a deploy: a goal that the daemon works towards while it goes on scaling."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from n8n_scaler.control.messages import Outcome
from n8n_scaler.controller.main_outage import MainOutage
from n8n_scaler.controller.members import Member
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.reconciler import Reconciler
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.formatting import count, span
from n8n_scaler.domain.lifecycle import Goal, State
from n8n_scaler.domain.pool import ROLLOUT_ORDER, Role

_STEPS = {
    State.CREATED: "its replacement is booting",
    State.STARTING: "booting",
    State.CORDONED: "draining",
    State.STOPPING: "waiting for it to exit",
}


@dataclass(frozen=True)
class RolloutGoal:
    """Stored, so that the next daemon carries on."""

    id: str
    deploy: bool
    # The ids of the containers to replace, in order.
    targets: tuple[str, ...]


class Rollout:
    def __init__(
        self,
        goal: RolloutGoal,
        observer: Observer,
        pools: Mapping[Role, Reconciler],
        tell: Callable[[Event], None],
        resumed: bool,
    ) -> None:
        self.goal, self._observer, self._pools, self._tell = goal, observer, pools, tell
        self.step = ""
        # Neither is stored: cutting work off is never left to a daemon that nobody watches.
        self.force = self.cancelled = False
        # Why it has not moved for `drain.patience`.
        self.stalled: str | None = None
        self._position = self._skipped = 0
        # Whether the target at that position has been given its goal.
        self._in_hand = False
        self._began = observer.services.clock.time()
        self._failure: str | None = None
        self._failed_at = math.inf
        self._cut_off = False
        self._outage = MainOutage(goal.targets, resumed)
        self.renew_patience()

    @property
    def abandoned(self) -> bool:
        return self.cancelled or self._failure is not None

    def fail(self, why: str) -> None:
        self._failure = self._failure or why
        self._failed_at = min(self._failed_at, self._observer.services.clock.monotonic())

    def renew_patience(self) -> None:
        self._patient_since = self._observer.services.clock.monotonic()

    def hear(self, event: Event) -> None:
        self._cut_off |= event.kind is EventKind.FORCED_KILL

    def advance(self) -> Outcome | None:
        targets, self.stalled = self.goal.targets, None
        mains, now = self._observer.members[Role.MAIN], self._observer.services.clock.monotonic()
        if ended := self._outage.follow(mains, now):
            self._tell(Event(EventKind.NOTICE, ended))
        for pool in self._pools.values():
            if pool.failure:
                self.fail(pool.failure.message)
            for member in pool.members:
                if member.container.id in targets:
                    operation = pool.operations[member.name]
                    operation.outdated = not self.abandoned
                    operation.force = self.force and not self.cancelled
        while self._position < len(targets) and self._is_past(targets[self._position]):
            self._position, self._in_hand = self._position + 1, False
        remaining = (
            [] if self.abandoned else list(filter(None, map(self._find, targets[self._position :])))
        )
        for role, pool in self._pools.items():
            pool.surge.keep = any(member.instance.role is role for member in remaining)
        if self._position < len(targets) and (self._in_hand or not self.abandoned):
            return None
        return None if self._awaits_surge() else self._outcome()

    def _find(self, container_id: str) -> Member | None:
        members = (
            member
            for pool in self._pools.values()
            for member in pool.members
            if not member.superseded
        )
        return next(
            (m for m in members if container_id in (m.container.id, m.container.replaces)), None
        )

    def _is_past(self, target: str) -> bool:
        """Sets the goal for this target, and says whether there is no more to do about it."""
        if self.abandoned and not self._in_hand:
            return False
        if not (member := self._find(target)):
            self._skipped += not self._in_hand
            return True
        role, observer = member.instance.role, self._observer
        pool, old = self._pools[role], member.container.id == target
        operation = pool.operations[member.name]
        state, goal = operation.state_of(member), operation.goal_of(member)
        note = operation.run.note if old and state.running else None
        step = _STEPS.get(state, "being replaced") if old else "its replacement is booting"
        self.step = (
            f"{member.name} ({self._position + 1} of {len(self.goal.targets)}): {note or step}"
        )
        if not old:
            self._in_hand = True
            return member.predecessor is None and self._has_settled(member)
        if self.abandoned or self._was_stopped(member):
            return self._withdraw(pool, member)
        if self.goal.deploy:
            reached = frozenset(ROLLOUT_ORDER[: ROLLOUT_ORDER.index(role) + 1])
            observer.specs = replace(observer.specs, deploying=observer.specs.deploying | reached)
        if goal is Goal.SERVE or (goal is Goal.PARK and self.goal.deploy):
            self._in_hand = True
            pool.set_goal(member.name, Goal.REPLACE)
        now = observer.services.clock.monotonic()
        stalled_for = operation.run.stalled_for(now)
        if (
            min(stalled_for, now - self._patient_since) > observer.settings.drain.patience
            and not self.force
        ):
            self.stalled = f"{member.name} could not be drained in {span(stalled_for)}: {note}."
        return False

    def _has_settled(self, new: Member) -> bool:
        """Any other takes its predecessor's place once it is ready, but a main does so at once."""
        is_main, down = new.instance.role is Role.MAIN, not new.state.running
        if new.state is State.STOPPED:
            self.fail(f"Someone stopped {new.name} while it booted.")
        elif is_main and down and not self._pools[Role.MAIN].operations[new.name].run.booting:
            # While it counts as booting, its exit is yet to be reported, with its log.
            self.fail(f"{new.name} did not come up.")
        self._skipped += is_main and self._failure is not None
        return not is_main or new.state is State.READY or self._failure is not None

    def _was_stopped(self, member: Member) -> bool:
        if self._observer.watcher.asked_to_stop(member.container, after=self._began):
            self.fail(f"Someone stopped {member.name}, so it is left as it is.")
            return True
        return not self.goal.deploy and member.state in (State.PARKED, State.STOPPED)

    def _withdraw(self, pool: Reconciler, member: Member) -> bool:
        """What has been signalled cannot be taken back, and is seen through."""
        operation = pool.operations[member.name]
        if operation.task or member.marked_goal is not Goal.SERVE or member.state is State.STARTING:
            return False
        if operation.goal is Goal.REPLACE and not operation.reason:
            pool.set_goal(member.name, Goal.SERVE)
        self._skipped += 1
        return True

    def _awaits_surge(self) -> bool:
        now, patience = (
            self._observer.services.clock.monotonic(),
            self._observer.settings.drain.patience,
        )
        # If the old worker does not come back either, the surge worker stays, and we must say so.
        hopeless = now - self._failed_at > self._observer.settings.workers.boot_timeout + patience
        for pool in self._pools.values():
            for name, operation in pool.operations.items():
                # The last of its service stays, even when stopped.
                leaving = operation.goal is Goal.REMOVE and operation.reason is None
                leaving &= operation.task is not None or operation.run.state is not State.STOPPED
                leaving &= operation.run.stalled_for(now) <= patience
                if leaving or (operation.surge and not hopeless):
                    self.step = f"{name} (the surge worker): {operation.run.note or 'draining'}"
                    return True
        return False

    def _outcome(self) -> Outcome:
        for pool in self._pools.values():
            pool.surge.keep = False
            for operation in pool.operations.values():
                operation.outdated = operation.force = False
        replaced, total = self._position - self._skipped, len(self.goal.targets)
        message = f"Replaced {count(replaced, 'container')}."
        if self.abandoned:
            why = self._failure or "Stopped on request."
            message = f"{why}\nThe rollout has stopped with {replaced} of {total} replaced."
        elif self._skipped:
            message += f" The other {self._skipped} had been drained or stopped meanwhile."
        if self._cut_off:
            message += " Executions were cut off; the lines above, and the history, name them."
        if outage := self._outage.describe(self._observer.services.clock.monotonic()):
            message += f" {outage}"
        ok = not (self.abandoned or self._cut_off)
        kind, level = (EventKind.ROLLOUT_FINISHED, Level.INFO)
        if not ok:
            harmless = not (self._failure or self._cut_off)
            kind, level = (
                (EventKind.NOTICE, level) if harmless else (EventKind.ROLLOUT_FAILED, Level.ERROR)
            )
        self._tell(Event(kind, message, level))
        return Outcome(ok, message)
