"""The life of a worker: its states, the steps between them, and which step comes next.

A state is read from the containers, so a daemon that has just started takes the same steps as
one that has run all along. Only CORDONED lives in memory, and losing it is harmless.
"""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class WorkerState(StrEnum):
    CREATED = "created"  # by us, and never started
    STARTING = "starting"
    READY = "ready"
    CORDONED = "cordoned"  # new jobs are steered away from it; it can be taken back
    STOPPING = "stopping"  # signalled; there is no way back
    DRAINED = "drained"  # exited at our request, and not yet dealt with
    PARKED = "parked"  # left stopped by us, to be woken when needed
    STOPPED = "stopped"  # by its owner
    CRASHED = "crashed"
    OUT_OF_MEMORY = "out_of_memory"
    RESTARTING = "restarting"  # its restart policy is bringing it back
    GONE = "gone"

    @property
    def live(self) -> bool:
        """Whether its slots serve the queue, now or once it has booted."""
        return self in (State.CREATED, State.STARTING, State.READY)

    @property
    def running(self) -> bool:
        """Whether it takes up memory and a place below the maximum."""
        return self.live or self in (State.CORDONED, State.STOPPING)

    @property
    def failed(self) -> bool:
        return self in (State.CRASHED, State.OUT_OF_MEMORY, State.RESTARTING)

    @property
    def public(self) -> str:
        """One of PUBLIC_STATES, for `status`, the history and the metrics."""
        if self.live:
            return "ready" if self is State.READY else "starting"
        return "draining" if self.running else "stopped"

    @property
    def stop_cause(self) -> str | None:
        """Public, too."""
        if self.running:
            return None
        return {State.DRAINED: "parked", State.STOPPED: "on_purpose"}.get(self, self.value)


State = WorkerState
PUBLIC_STATES = ("starting", "ready", "draining", "stopped")


class Goal(Enum):
    SERVE = auto()
    REMOVE = auto()
    PARK = auto()
    REPLACE = auto()


class Step(Enum):
    START = auto()  # create and start an extra
    CHECK_READY = auto()
    ABORT_BOOT = auto()
    MEND_RUNNERS = auto()
    CORDON = auto()
    UNCORDON = auto()
    SIGNAL = auto()  # if it is empty, behind the fence
    CHECK_EXIT = auto()
    UNMARK = auto()
    REPORT_EXIT = auto()
    DISCARD = auto()
    PARK = auto()
    REPLACE = auto()  # start a new container under its name; the old one stays, stopped
    COMMIT = auto()  # remove the old one
    REVERT = auto()  # remove the new one, and start the old


# What each step leads to. A step that finds that it is too early leaves the state as it is,
# and so does REPORT_EXIT, in any state.
TRANSITIONS: dict[tuple[State, Step], State] = {
    (State.GONE, Step.START): State.STARTING,
    (State.CREATED, Step.DISCARD): State.GONE,
    (State.STARTING, Step.CHECK_READY): State.READY,
    (State.STARTING, Step.MEND_RUNNERS): State.STARTING,
    (State.STARTING, Step.ABORT_BOOT): State.DRAINED,
    (State.STARTING, Step.COMMIT): State.STARTING,
    (State.READY, Step.COMMIT): State.READY,
    (State.READY, Step.MEND_RUNNERS): State.READY,
    (State.READY, Step.UNMARK): State.READY,
    (State.READY, Step.CORDON): State.CORDONED,
    (State.CORDONED, Step.MEND_RUNNERS): State.CORDONED,
    (State.CORDONED, Step.UNCORDON): State.READY,
    (State.CORDONED, Step.SIGNAL): State.STOPPING,
    (State.STOPPING, Step.CHECK_EXIT): State.DRAINED,
    (State.STOPPING, Step.UNMARK): State.READY,
    (State.DRAINED, Step.PARK): State.PARKED,
    (State.PARKED, Step.REPLACE): State.STARTING,
    (State.STOPPED, Step.UNMARK): State.STOPPED,
    (State.STOPPED, Step.COMMIT): State.STOPPED,
    (State.STOPPED, Step.DISCARD): State.GONE,
    (State.STOPPED, Step.REPLACE): State.STARTING,
    **{
        (state, step): after
        for state in (State.DRAINED, State.CRASHED, State.OUT_OF_MEMORY)
        for step, after in (
            (Step.DISCARD, State.GONE),
            (Step.REPLACE, State.STARTING),
            (Step.REVERT, State.STARTING),
            (Step.COMMIT, state),
        )
    },
    (State.RESTARTING, Step.REVERT): State.STARTING,
    (State.RESTARTING, Step.COMMIT): State.RESTARTING,
}


@dataclass(frozen=True, slots=True)
class Conditions:
    """What, beside its state and its goal, decides a worker's next step."""

    extra: bool = False
    # Its name carries a mark of ours.
    marked: bool = False
    # The container that it replaces is still there.
    on_trial: bool = False
    # A new main may have migrated the database, so the old one must never come back.
    irreversible: bool = False
    # No other container of its service is left to copy.
    last_of_service: bool = False
    # It has exited, or was restarted, and nobody has been told.
    unreported_exit: bool = False
    boot_failed: bool = False
    # It is marked, and has proved never to have been signalled.
    signal_missing: bool = False
    # Only asking it tells whether it is ready.
    needs_probe: bool = False
    runners_need_mending: bool = False
    # A replacement waits for its surge worker, and for its turn.
    may_leave: bool = True
    may_start: bool = True


def next_step(state: State, goal: Goal, given: Conditions) -> Step | None:
    if given.unreported_exit:
        return Step.REPORT_EXIT
    match state:
        case State.CREATED:
            # No step is at work on it, so it may lack a network or files.
            return Step.DISCARD
        case State.STARTING if given.boot_failed:
            return Step.ABORT_BOOT
        case State.STARTING | State.READY | State.CORDONED if given.runners_need_mending:
            return Step.MEND_RUNNERS
        case State.STARTING if given.on_trial and given.irreversible:
            return Step.COMMIT
        case State.STARTING:
            return Step.CHECK_READY if given.needs_probe else None
        case State.READY | State.STOPPED if given.on_trial:
            return Step.COMMIT
        case State.READY if given.marked:
            return Step.UNMARK
        case State.READY:
            return Step.CORDON if goal is not Goal.SERVE and given.may_leave else None
        case State.CORDONED:
            return Step.SIGNAL if goal is not Goal.SERVE and given.may_leave else Step.UNCORDON
        case State.STOPPING if given.signal_missing:
            return Step.UNMARK
        case State.STOPPING:
            return Step.CHECK_EXIT if given.marked else None
    return _next_when_down(state, goal, given)


def _next_when_down(state: State, goal: Goal, given: Conditions) -> Step | None:
    if state is State.PARKED:
        return Step.REPLACE if goal is Goal.REPLACE and given.may_start else None
    if given.on_trial:
        return Step.COMMIT if given.irreversible else Step.REVERT
    if state is State.RESTARTING:
        return None
    if given.extra:
        return None if given.last_of_service else Step.DISCARD
    if state is State.STOPPED and given.marked:
        return Step.UNMARK
    if goal is Goal.REPLACE:
        return Step.REPLACE if given.may_start else None
    return Step.PARK if state is State.DRAINED else None
