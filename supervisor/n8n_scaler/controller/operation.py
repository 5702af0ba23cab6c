"""What the loop remembers about one member of a pool. Losing it harms nothing."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from n8n_scaler.controller.members import Member
from n8n_scaler.controller.step import DrainProgress, Result
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.lifecycle import Goal, State, Step
from n8n_scaler.runtime.container import RunId


@dataclass
class Run:
    """Holds for one run of one container. Times are monotonic seconds."""

    id: RunId | None = None
    # As at the last tick.
    state: State | None = None
    # When each step that has asked for a pause may be taken again.
    retry_at: dict[Step, float] = field(default_factory=dict)
    note: str | None = None
    booting: bool = False
    exit_reported: bool = False
    # The run before it, which its restart policy has followed, until that end is reported.
    restarted_from: RunId | None = None
    cordoned_at: float | None = None
    # When it last took a job despite its cordon.
    overflowed_at: float | None = None
    deferred_since: float | None = None
    overdue_reported: bool = False
    marked_at: float | None = None
    signal_missing: bool = False
    drain: DrainProgress = field(default_factory=DrainProgress)

    def stalled_for(self, now: float) -> float:
        """For how long its drain has come no closer to an end."""
        if self.deferred_since is not None:
            return now - self.deferred_since
        if self.marked_at is None and self.cordoned_at and self.overflowed_at:
            return self.overflowed_at - self.cordoned_at
        return 0.0


@dataclass(frozen=True)
class Task:
    """A step under way. Its result is about this run, though another may have begun since."""

    step: Step
    run: Run
    future: Future[Result]


@dataclass
class Operation:
    """Goes by the member's name, so it spans a replacement, and one step runs on it at a time."""

    goal: Goal = Goal.SERVE
    # The policy's reason for that goal; None for a rollout's.
    reason: Reason | None = None
    extra: bool = False
    surge: bool = False
    # A rollout is to replace it, and may cut its work off.
    outdated: bool = False
    force: bool = False
    # Of an extra that is yet to be created.
    concurrency: int | None = None
    task: Task | None = None
    run: Run = field(default_factory=Run)
    # A step has started its container, which may be down again before any tick sees it run.
    launched: bool = False
    _container_id: str | None = None
    _restart_count: int = 0

    def follow(self, member: Member, now: float) -> None:
        container, before = member.container, self.run
        self.extra = container.temporary
        if container.id != self._container_id:
            if self._container_id:
                self.goal, self.outdated, self.force = Goal.SERVE, False, False
            self._container_id, self._restart_count = container.id, container.restart_count
        if container.run_id != before.id:
            restarted = container.restart_count > self._restart_count and not before.exit_reported
            unreported = before.id if restarted else None
            # A process that exits at once may go through many runs between two ticks.
            booting = self.launched or (restarted and before.booting)
            self.run = Run(container.run_id, booting=booting, restarted_from=unreported)
            self._restart_count = container.restart_count
        run, self.launched = self.run, self.launched and self.task is not None
        if member.state is State.STOPPED and run.state is not State.STOPPED:
            # Its owner's stop outranks whatever we had in mind for it.
            self.goal, run.cordoned_at = Goal.SERVE, None
        elif member.state.failed and self.goal is Goal.PARK:
            self.goal = Goal.SERVE
        run.state = self.state_of(member)
        run.booting |= member.state is State.STARTING and container.made_by_us
        if member.state is State.STOPPING and run.marked_at is None:
            run.marked_at = now
        elif member.state is State.READY:
            run.marked_at, run.signal_missing = None, False
        elif member.state in (State.PARKED, State.CREATED):
            run.exit_reported = True

    def state_of(self, member: Member) -> State:
        cordoned = member.state is State.READY and self.run.cordoned_at is not None
        return State.CORDONED if cordoned else member.state

    def goal_of(self, member: Member) -> Goal:
        """An extra's mark says only that it is leaving, not why."""
        marked = member.marked_goal
        keeps_own = marked is Goal.SERVE or (
            member.container.temporary and self.goal is Goal.REPLACE
        )
        return self.goal if keeps_own else marked
