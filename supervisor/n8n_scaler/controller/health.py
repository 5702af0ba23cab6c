"""Asks the mains and the webhook processors, beside the tick, whether they serve requests."""

from dataclasses import dataclass
from functools import partial

from n8n_scaler.controller.background_poll import BackgroundPoll
from n8n_scaler.controller.members import Member
from n8n_scaler.controller.services import Services
from n8n_scaler.domain.health import Health
from n8n_scaler.domain.lifecycle import State
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.serving import is_serving
from n8n_scaler.runtime.container import RunId, Status

# Seconds between two probes. One from inside starts a process, and so costs fifty times more.
PACE, PACE_FROM_INSIDE, PACE_IN_DOUBT = 10.0, 60.0, 3.0
# Docker counts restarts from the last deliberate start, so one or two may be months old.
RESTARTS_OF_A_LOOP = 3


@dataclass
class _Probe:
    # Whether it serves, and when to ask again.
    poll: BackgroundPoll[tuple[bool, float]]
    has_served: bool = False


class HealthProbes:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._probes: dict[RunId, _Probe] = {}

    def keep_only(self, runs: set[RunId]) -> None:
        self._probes = {run: probe for run, probe in self._probes.items() if run in runs}

    def health(self, member: Member, boot_timeout: float) -> Health | None:
        """None until its first probe is over."""
        container = member.container
        looping = container.restart_count >= RESTARTS_OF_A_LOOP
        if member.state in (State.STOPPING, State.DRAINED, State.CREATED):
            return Health.STOPPING
        if not container.running:
            return (
                Health.CRASH_LOOPING
                if looping and member.state is State.RESTARTING
                else Health.DOWN
            )
        if container.status is Status.PAUSED:
            return Health.HUNG
        if container.run_id not in self._probes:
            self._probes[container.run_id] = _Probe(BackgroundPoll(self._services))
        probe = self._probes[container.run_id]
        _, pace = probe.poll.latest() or (False, PACE_IN_DOUBT)
        probe.poll.request(partial(self._ask, member.instance), pace)
        answer = probe.poll.latest()
        if answer and answer[0]:
            probe.has_served = True
            return Health.UP
        if probe.has_served or self._services.clock.time() - container.started_at > boot_timeout:
            return answer and Health.HUNG
        return Health.CRASH_LOOPING if looping and answer else Health.STARTING

    def _ask(self, instance: Instance) -> tuple[bool, float]:
        runtime, pace = self._services.runtime, PACE
        serves = self._services.ask_from_host(instance) if runtime.is_local else None
        if serves is None:
            serves, pace = is_serving(runtime, instance), PACE_FROM_INSIDE
        return serves, pace if serves else PACE_IN_DOUBT
