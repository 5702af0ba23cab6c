"""Which workers take jobs, going by their connections to Redis."""

from collections.abc import Sequence

from n8n_scaler.n8n.queue import Connection
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import Engine, read_log

READY_LINE = "n8n worker is now ready"
# Where Redis hides its clients and the log is quiet, having stayed up this long must do.
ASSUMED_BOOT = 45.0
SHORTEST_BOOT = 2.0


class Readiness:
    def __init__(self) -> None:
        self._ready: set[tuple[str, float]] = set()
        self.remote_workers = 0

    def __contains__(self, worker: Container) -> bool:
        return worker.run_id in self._ready

    def __len__(self) -> int:
        return len(self._ready)

    def update(
        self,
        running: Sequence[Container],
        connections: list[Connection] | None,
        addresses_are_seen: bool,
        now: float,
    ) -> None:
        ready = self._ready & {worker.run_id for worker in running}
        if connections is None:
            self._ready = ready | {w.run_id for w in running if now - w.started_at > ASSUMED_BOOT}
            return
        takers = [connection for connection in connections if connection.takes_jobs]
        for worker in sorted(running, key=lambda worker: worker.started_at):
            own = [c for c in takers if c.address in worker.addresses]
            if not own and not (addresses_are_seen and worker.addresses):
                # Behind NAT addresses say nothing: take the first connection since it started.
                age = now - worker.started_at - SHORTEST_BOOT
                own = sorted((c for c in takers if c.age <= age), key=lambda c: c.age)[-1:]
            if own:
                ready.add(worker.run_id)
                takers = [connection for connection in takers if connection not in own]
        self._ready, self.remote_workers = ready, len(takers)

    def read_logs(self, engine: Engine, workers: Sequence[Container]) -> None:
        for worker in workers:
            if READY_LINE in read_log(engine, worker.id, 200, worker.started_at):
                self._ready.add(worker.run_id)
