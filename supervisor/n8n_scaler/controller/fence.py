"""Keeps jobs from every worker for a moment.

n8n waits only for the jobs that it has registered, some database calls after taking them, so a
job taken around the signal is lost even on a clean exit.
"""

import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from n8n_scaler.controller.step import Context
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.queue import Connection
from n8n_scaler.n8n.queue_recovery import seconds_clear
from n8n_scaler.runtime.container import Container

LONGEST_FENCE, SHORTEST_FENCE = 10.0, 5.0
# For the worker to act on the signal, where Redis hides its clients.
UNSEEN_REACTION = 1.5
POLL = 0.02


class DrainDeferred(ScalerError):
    """The worker has not been signalled, and nothing has changed."""


@dataclass(frozen=True)
class Fence:
    context: Context
    token: str

    @property
    def seconds_left(self) -> float:
        return self.context.queue.fence_left(self.token)

    def connections_of(self, worker: Container) -> list[Connection] | None:
        """Those on which it takes jobs. Behind NAT, everyone's."""
        queue = self.context.queue
        if (connections := queue.connections()) is None:
            return None
        takers = [connection for connection in connections if connection.takes_jobs]
        own = [connection for connection in takers if connection.address in worker.addresses]
        return own if own or (queue.sees_addresses(connections) and worker.addresses) else takers

    def await_disconnect(self, watched: list[Connection] | None) -> bool:
        """Whether one of them closed in time. By id, since Bull reconnects under the same name."""
        if watched is None:
            self.context.clock.sleep(UNSEEN_REACTION)
            return True
        ids = {connection.id for connection in watched}
        while self.seconds_left > 0.2:
            if not ids or ids - {c.id for c in self.context.queue.connections() or ()}:
                return True
            self.context.clock.sleep(POLL)
        return False


@contextmanager
def fenced(context: Context) -> Iterator[Fence]:
    token = f"{context.owner}{uuid.uuid4().hex}"
    # Once before, to spare starting the watchdog.
    _safe_length(context)
    with context.services.fence_watchdog(context.queue, token, LONGEST_FENCE):
        if not context.queue.fence(token, _safe_length(context)):
            raise DrainDeferred("the queue is paused, or another scaler is draining a worker")
        yield Fence(context, token)


def _safe_length(context: Context) -> float:
    listed, now = context.queue.connections(), context.clock.time()
    own = (seconds_clear(main, listed, now) for main in context.watcher.view.stack.mains)
    peers = (peer for peer in context.queue.read(now).peers if peer.owner != context.owner)
    # An announcement is up to two whole seconds older than it says.
    clear = min([math.inf, *own, *(peer.seconds_clear - 2 for peer in peers)])
    # The watchdog needs a moment after the flag has run out.
    seconds = min(LONGEST_FENCE, clear - 1)
    if seconds < SHORTEST_FENCE:
        raise DrainDeferred(
            "the main's queue recovery may be about to run, and would discard the waiting jobs"
        )
    return seconds
