"""Which workers take jobs, going by their connections to Redis."""

from collections.abc import Sequence

from n8n_scaler.n8n.queue import Connection
from n8n_scaler.runtime.container import Container, RunId
from n8n_scaler.runtime.interface import Runtime

READY_LINE = "n8n worker is now ready"
# Where Redis hides its clients and the log is quiet, having stayed up this long must do.
ASSUMED_BOOT = 45.0
SHORTEST_BOOT = 2.0


def match_connections(
    running: Sequence[Container], connections: list[Connection], by_address: bool, now: float
) -> tuple[dict[RunId, list[Connection]], list[Connection]]:
    """Each worker's job-taking connections, and those of workers elsewhere.

    `by_address` says that Redis sees the workers' own addresses.
    """
    takers = [connection for connection in connections if connection.takes_jobs]
    found = {}
    for worker in sorted(running, key=lambda worker: worker.started_at):
        own = [c for c in takers if c.address in worker.addresses]
        if not own and not (by_address and worker.addresses):
            # Behind NAT addresses say nothing: take the first connection since it started.
            age = now - worker.started_at - SHORTEST_BOOT
            own = sorted((c for c in takers if c.age <= age), key=lambda c: c.age)[-1:]
        if own:
            found[worker.run_id] = own
            takers = [connection for connection in takers if connection not in own]
    return found, takers


def says_it_is_ready(runtime: Runtime, worker: Container, now: float) -> bool:
    """For where Redis hides its clients."""
    old_enough = now - worker.started_at > ASSUMED_BOOT
    return old_enough or READY_LINE in runtime.read_log(worker, 200, worker.started_at)
