"""Notices, without calling the runtime, which members have runners that need mending."""

import math

from n8n_scaler.controller import sidecar_repairs
from n8n_scaler.controller.members import Member
from n8n_scaler.controller.meters import CONNECTED_PACE
from n8n_scaler.controller.observer import Observer
from n8n_scaler.domain.lifecycle import State
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import RunId

PACE = 2.0
# A Code node gives up after 60 s without a runner.
RUNNER_SILENCE = 20.0


class SidecarWatch:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._silent_since: dict[RunId, float] = {}
        self._connected_at: dict[RunId, float] = {}
        # By container id: the stack that it was last found sound in, and when.
        self._sound: dict[str, tuple[Stack | None, float]] = {}

    @property
    def silent(self) -> frozenset[str]:
        """The ids of the runners that have long had no connection to their worker."""
        cutoff = self._observer.services.clock.monotonic() - RUNNER_SILENCE
        return frozenset(run[0] for run, since in self._silent_since.items() if since < cutoff)

    def need_mending(self, member: Member) -> bool:
        observer, container = self._observer, member.container
        stack, now = observer.stack, observer.services.clock.monotonic()
        sound_in, at = self._sound.get(container.id, (None, -math.inf))
        if not stack.sidecars or (sound_in is stack and now - at < PACE):
            return False
        self._listen(member, now)
        if sidecar_repairs.needed(stack, observer.watcher, container.id, self.silent):
            return True
        self._sound = {id_: seen for id_, seen in self._sound.items() if seen[0] is stack}
        self._sound[container.id] = (stack, now)
        return False

    def _listen(self, member: Member, now: float) -> None:
        observer, worker = self._observer, member.instance
        runs = {sidecar.container.run_id for sidecar in observer.stack.sidecars}
        self._silent_since = {run: at for run, at in self._silent_since.items() if run in runs}
        self._connected_at = {
            run: at for run, at in self._connected_at.items() if now - at < CONNECTED_PACE
        }
        answers = member.container.run_id not in observer.consumers.silent_since
        expected = worker.external_runners and member.state is State.READY and answers
        for runner in observer.stack.own_sidecars(member.container):
            due = expected and runner.run_id not in self._connected_at
            connections = observer.services.runtime.tcp_connections(runner) if due else None
            if connected := any(c.remote_port == worker.broker_port for c in connections or ()):
                self._connected_at[runner.run_id] = now
            if connected or connections is None:
                self._silent_since.pop(runner.run_id, None)
            else:
                self._silent_since.setdefault(runner.run_id, now)
