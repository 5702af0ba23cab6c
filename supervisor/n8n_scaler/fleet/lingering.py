"""Containers that stay up after a drain with nothing left to do."""

import time

from n8n_scaler.fleet.site import Site
from n8n_scaler.n8n import shutdown_signal
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Role, is_wrapped
from n8n_scaler.runtime.docker.usage import has_callers

LOOK_EVERY = 1.0
PROCESSOR_SILENCE = 10.0


class Lingering:
    def __init__(self, site: Site, instance: Instance) -> None:
        self._site, self._instance = site, instance
        self._next_look = time.monotonic()
        # When a request was last seen open, in monotonic and Unix time.
        self._last_request = (time.monotonic(), time.time())

    def is_done(self) -> bool:
        container = self._instance.container
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + LOOK_EVERY
        if is_wrapped(container) and shutdown_signal.outlived_n8n(self._site.engine, container):
            return True
        return self._instance.role is Role.WEBHOOK and self._waits_in_vain()

    def _waits_in_vain(self) -> bool:
        """A processor waits for each job that it queued, for good if it missed a job's end."""
        port = int(self._instance.number("N8N_PORT", 5678))
        if has_callers(self._instance.container, port) is not False:
            self._last_request = (time.monotonic(), time.time())
        state, (seen, seen_at) = self._site.observer.state, self._last_request
        if state is None or time.monotonic() - seen < PROCESSOR_SILENCE:
            return False
        oldest_waiting = time.time() - state.reading.oldest_wait_seconds
        enqueued = [oldest_waiting, *(job.enqueued_at for job in state.jobs)]
        return min(enqueued) > seen_at + LOOK_EVERY
