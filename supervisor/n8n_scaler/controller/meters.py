"""The memory and CPU of each n8n process with its runners, and whether those are connected."""

from collections.abc import Collection

from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container, RunId
from n8n_scaler.runtime.interface import Runtime, Usage

# A CPU reading over less than this is noise.
SHORTEST_SAMPLE = 0.1
# To list a container's connections the kernel walks those of the whole host, which is slow.
CONNECTED_PACE, DOUBTFUL_PACE = 10.0, 2.0


class Meters:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # The last reading, its time, and the cores used since the one before.
        self._readings: dict[RunId, tuple[Usage, float, float | None]] = {}
        self.runner_connected: dict[RunId, bool] = {}
        self._next_look: dict[RunId, float] = {}

    def read(self, stack: Stack, now: float) -> None:
        owners = [
            instance.container for instance in (*stack.workers, *stack.webhooks, *stack.mains)
        ]
        before, self._readings = self._readings, {}
        for container in (*owners, *(sidecar.container for sidecar in stack.sidecars)):
            last = before.get(container.run_id)
            if last and now - last[1] < SHORTEST_SAMPLE:
                self._readings[container.run_id] = last
            elif container.running and (usage := self._runtime.usage(container)):
                cores = last and (usage.cpu_seconds - last[0].cpu_seconds) / (now - last[1])
                self._readings[container.run_id] = (usage, now, cores)

    def follow_runners(self, stack: Stack, ready: Collection[RunId], now: float) -> None:
        """From a container, connections are read only once a minute, so the last answer stays."""
        self.runner_connected = {
            run: it for run, it in self.runner_connected.items() if run in ready
        }
        self._next_look = {run: at for run, at in self._next_look.items() if run in ready}
        for worker in stack.workers:
            run = worker.container.run_id
            if worker.external_runners and run in ready and now >= self._next_look.get(run, now):
                connections = self._runtime.tcp_connections(worker.container)
                connected = any(each.local_port == worker.broker_port for each in connections or ())
                if connections is not None:
                    self.runner_connected[run] = connected
                self._next_look[run] = now + (CONNECTED_PACE if connected else DOUBTFUL_PACE)

    def unit(self, stack: Stack, owner: Container) -> tuple[int | None, float | None, float | None]:
        """Its memory, the largest share of a memory limit in use, and its cores."""
        unit = [c for c in (owner, *stack.own_sidecars(owner)) if c.running]
        read = [(c, *self._readings[c.run_id]) for c in unit if c.run_id in self._readings]
        shares = [usage.memory_bytes / c.memory_limit for c, usage, _, _ in read if c.memory_limit]
        cores = [cores for *_, cores in read if cores is not None]
        return (
            sum(usage.memory_bytes for _, usage, _, _ in read) if read else None,
            max(shares, default=None),
            sum(cores) if cores else None,
        )
