"""How a main is doing, from one look. For commands, which cannot watch it as the daemon does."""

import time

from n8n_scaler.domain.health import Health
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.serving import is_serving
from n8n_scaler.runtime.container import Status
from n8n_scaler.runtime.interface import Runtime

# An upgrade's migration can take minutes.
LONGEST_BOOT = 600


def health_of(runtime: Runtime, main: Instance) -> Health:
    container = main.container
    if container.status is Status.RESTARTING:
        return Health.CRASH_LOOPING
    if not container.running:
        return Health.DOWN
    if container.status is Status.PAUSED:
        return Health.HUNG
    if is_serving(runtime, main):
        return Health.UP
    if time.time() - container.started_at > LONGEST_BOOT:
        return Health.HUNG
    return Health.CRASH_LOOPING if container.restart_count else Health.STARTING
