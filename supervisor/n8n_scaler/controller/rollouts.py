"""Starts, resumes and ends an operator's rollout, and answers the commands that follow it."""

import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from n8n_scaler.control.messages import (
    FollowRollout,
    Outcome,
    RolloutProgress,
    RolloutStarted,
    StartRollout,
)
from n8n_scaler.controller.members import Member
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.reconciler import Reconciler
from n8n_scaler.controller.rollout import Rollout, RolloutGoal
from n8n_scaler.controller.specs import Specs
from n8n_scaler.controller.state import State
from n8n_scaler.controller.surge import why_it_must_stay
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.pool import ROLLOUT_ORDER, Role
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.errors import RuntimeFailure
from n8n_scaler.telemetry.log import event_lines

MOST_LINES = 10_000
# A command that follows a rollout asks four times a second.
UNFOLLOWED_AFTER = 3.0


class Rollouts:
    def __init__(
        self,
        observer: Observer,
        pools: Mapping[Role, Reconciler],
        state: State,
        tell: Callable[[Event], None],
        outlives_command: bool,
    ) -> None:
        self._observer, self._pools, self._state, self._tell = observer, pools, state, tell
        self._outlives_command = outlives_command
        self.current: Rollout | None = None
        self._id, self._followed_at = "", -UNFOLLOWED_AFTER
        self._lines: list[str] = []
        self._outcome: Outcome | None = None
        self._stall_told = False
        self._unstaging: Future[None] | None = None
        # Found before anyone listens, and so told at the first tick.
        self._lost_deploy = False

    def resume(self) -> str | None:
        staged = self.read_staged()
        self._observer.specs = Specs(staged)
        if (goal := self._state.rollout) and (staged or not goal.deploy):
            self._begin(goal, resumed=True)
            what = "deploy" if goal.deploy else "restart"
            return f"Carrying on with the {what} that was under way."
        self._lost_deploy, self._state.rollout = goal is not None, None
        return None

    def report_failure(self, message: str) -> None:
        """Of a rollout that is not, or no longer, the daemon's goal."""
        self._tell(Event(EventKind.ROLLOUT_FAILED, message, Level.ERROR))

    def read_staged(self) -> dict[str, Container]:
        """It calls the runtime, so not from the loop."""
        staged = self._observer.services.runtime.staged(self._observer.stack.project)
        return {container.service: container for container in staged}

    def start(self, request: StartRollout, staged: Mapping[str, Container]) -> RolloutStarted:
        now = self._observer.services.clock.monotonic()
        if rollout := self.current:
            unfollowed = now - self._followed_at > UNFOLLOWED_AFTER or self._outcome
            if request.deploy or not (unfollowed or (request.force and not rollout.force)):
                raise ScalerError(
                    "A restart or deploy is already under way; see `n8n-scaler status`."
                )
            self._lines, self._outcome = ["Following the rollout that is under way."], None
            rollout.renew_patience()
        else:
            targets = self._targets(staged if request.deploy else None)
            if request.deploy:
                self._observer.specs = Specs(staged)
            ids = tuple(member.container.id for member in targets)
            rollout = self._begin(RolloutGoal(uuid.uuid4().hex, request.deploy, ids))
            self._state.save()
        rollout.force |= request.force
        self._followed_at, self._stall_told = now, False
        return RolloutStarted(self._id)

    def _targets(self, staged: Mapping[str, Container] | None) -> list[Member]:
        """In each pool the extras come last, so that the surge worker can stay in one's place."""
        observer, wish = self._observer, self._observer.settings.webhooks
        members = [
            member
            for role in ROLLOUT_ORDER
            for member in sorted(observer.members[role], key=lambda m: m.container.temporary)
        ]
        if staged is None:
            roles = (Role.WORKER, Role.WEBHOOK) if wish.min or wish.max else (Role.WORKER,)
            targets = [m for m in members if m.instance.role in roles and m.container.running]
            if why_not := observer.not_copyable.latest():
                raise ScalerError(why_not)
        else:
            targets = [member for member in members if member.container.service in staged]
        if not targets:
            raise ScalerError("No worker is running, so there is none to replace.")
        for member in targets:
            if why := member.container.running and why_it_must_stay(observer.stack, member):
                raise ScalerError(f"{why}. Nothing was changed.")
        return targets

    def _begin(self, goal: RolloutGoal, resumed: bool = False) -> Rollout:
        self.current = Rollout(goal, self._observer, self._pools, self._tell, resumed)
        self._state.rollout, self._id, self._lines, self._outcome = goal, goal.id, [], None
        return self.current

    def follow(self, request: FollowRollout) -> RolloutProgress:
        if request.id != self._id:
            raise ScalerError("The daemon no longer knows this rollout; see `n8n-scaler history`.")
        self._followed_at = self._observer.services.clock.monotonic()
        if self.current and request.cancel:
            self.current.cancelled = True
        step = self.current.step if self.current else ""
        # The command may be the process that is removing them.
        tidy = self._unstaging is None or self._unstaging.done()
        return RolloutProgress(
            tuple(self._lines[request.seen :]), step, self._outcome if tidy else None
        )

    def hear(self, event: Event) -> None:
        if self.current and not self._outcome:
            self.current.hear(event)
            self._lines += event_lines(event) if len(self._lines) < MOST_LINES else []

    def advance(self) -> None:
        if self._lost_deploy:
            self._lost_deploy = False
            self._state.save()
            self.report_failure(
                "The deploy that was under way cannot go on: the stopped containers that held its "
                "new definitions were removed. Run `n8n-scaler deploy` again."
            )
        if not (rollout := self.current):
            self._unstage()
            return
        lines = len(self._lines)
        if outcome := rollout.advance():
            # Its last event says the same as the outcome.
            del self._lines[lines:]
            self.current, self._outcome = None, outcome
            self._unstage()
        elif rollout.stalled and not self._stall_told:
            self._stall_told = True
            self._give_up_waiting(rollout, rollout.stalled)
        if self._state.rollout and (outcome or rollout.abandoned):
            self._state.rollout = None
            self._state.save()

    def _give_up_waiting(self, rollout: Rollout, why: str) -> None:
        advice = "Try again at a quieter time, or use --force, which cuts executions off."
        if not self._outlives_command:
            rollout.fail(f"{why} No job was harmed. {advice}")
            return
        message = (
            f"{why} No job was harmed, and the daemon keeps trying. `n8n-scaler restart` follows "
            "it again, where Ctrl-C ends it; with --force, executions are cut off."
        )
        self._outcome = Outcome(False, message)
        self.report_failure(message)

    def _unstage(self) -> None:
        """They stay for as long as they are the only definition that matches the main."""
        observer = self._observer
        if not observer.specs.staged:
            return
        observer.specs = specs = replace(observer.specs, deploying=frozenset())
        own = [i for i in observer.stack.instances if not i.container.temporary]
        needed = any(specs.for_copy_of(observer.stack, i).instance is not i for i in own)
        if not needed and all(
            main.state is WorkerState.READY for main in observer.members[Role.MAIN]
        ):
            observer.specs = Specs()
            self._unstaging = observer.services.submit(self._remove_staged)

    def _remove_staged(self) -> None:
        with suppress(RuntimeFailure):
            self._observer.services.runtime.remove_staged(self._observer.stack.project)
