"""Reads each pool's members, and their states, from the containers."""

from collections.abc import Callable
from dataclasses import dataclass

from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.domain.lifecycle import Goal, State
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container, Status
from n8n_scaler.runtime.marks import Intent

CLEAN_EXITS = (0, 130, 143)
_GOALS = {Intent.DRAINING: Goal.REMOVE, Intent.PARKING: Goal.PARK, Intent.REPLACING: Goal.REPLACE}


@dataclass(frozen=True)
class Member:
    """The newest container under one name."""

    instance: Instance
    state: State
    # The container whose place it is taking, until that is removed.
    predecessor: Container | None = None
    # It has a replacement, but its owner has started it again, so it must be drained again.
    superseded: bool = False

    @property
    def container(self) -> Container:
        return self.instance.container

    @property
    def name(self) -> str:
        return f"{self.container.name} (old)" if self.superseded else self.container.name

    @property
    def parked(self) -> bool:
        """Whether its name says so. Its owner may have started or stopped it since."""
        mark = self.container.mark
        return mark is not None and mark.intent is Intent.PARKED

    @property
    def marked_goal(self) -> Goal:
        """What a step that cannot be taken back has committed it to."""
        mark = self.container.mark
        if self.superseded:
            return Goal.REMOVE
        if self.state is State.STOPPED or self.state.live:
            return Goal.SERVE
        if self.predecessor:
            return Goal.REPLACE
        return _GOALS.get(mark.intent, Goal.SERVE) if mark else Goal.SERVE


def read_members(
    stack: Stack, watcher: Watcher, is_ready: Callable[[Member], bool]
) -> dict[Role, list[Member]]:
    """Knows nothing of cordons: a cordoned worker is READY here."""
    found: dict[Role, list[Member]] = {}
    for role in Role:
        mains = found.get(Role.MAIN)
        # With the main down, whatever else is down went with it.
        stack_down = bool(mains) and all(map(_is_down, mains or ()))
        found[role] = []
        for instance in stack.pool(role):
            container = instance.container
            superseded = stack.replacement_of(container) is not None
            if superseded and not container.running:
                continue
            # The marks that it keeps from an earlier run.
            earlier = (Intent.PARKED, Intent.REPLACING) if superseded else (Intent.PARKED,)
            old = stack.container(container.replaces or "")
            asked = watcher.asked_to_stop(container)
            if not container.running:
                state = _state_when_down(container, old is not None, asked or stack_down)
            elif asked or (container.mark and container.mark.intent not in earlier):
                state = State.STOPPING
            else:
                ready = is_ready(Member(instance, State.STARTING, old))
                state = State.READY if ready else State.STARTING
            found[role].append(Member(instance, state, old, superseded))
    return found


def _is_down(main: Member) -> bool:
    return main.state in (State.STOPPED, State.CRASHED, State.OUT_OF_MEMORY)


def _state_when_down(container: Container, on_trial: bool, by_owner: bool) -> State:
    if container.status is Status.RESTARTING:
        return State.RESTARTING
    if container.status is Status.CREATED:
        return State.CREATED if container.temporary or on_trial else State.STOPPED
    if by_owner:
        return State.STOPPED
    if container.mark:
        return State.PARKED if container.mark.intent is Intent.PARKED else State.DRAINED
    if container.oom_killed:
        return State.OUT_OF_MEMORY
    return State.STOPPED if container.exit_code in CLEAN_EXITS and not on_trial else State.CRASHED
