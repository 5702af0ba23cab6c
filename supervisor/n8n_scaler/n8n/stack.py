"""A Compose project seen as an n8n stack."""

from dataclasses import dataclass
from functools import cached_property

from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.endpoints import DatabaseEndpoint, RedisEndpoint
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.sidecars import Sidecar
from n8n_scaler.runtime.container import Container

# A worker idles near 300 MiB and can pass this under load.
WORKER_MEMORY = GIB
RUNNER_MEMORY = 256 * MIB


@dataclass(frozen=True, repr=False)
class Stack:
    project: str
    # Every container of the project, running or not, without one-offs.
    containers: tuple[Container, ...]
    # Every n8n process among them.
    instances: tuple[Instance, ...]
    # The pool that we scale: the workers on one queue. Never empty.
    workers: tuple[Instance, ...]
    # The worker that copies are made from.
    template: Instance
    # The runners of workers and mains, and our own copies that serve nobody.
    sidecars: tuple[Sidecar, ...]
    redis: RedisEndpoint
    # None with SQLite.
    database: DatabaseEndpoint | None

    @cached_property
    def mains(self) -> tuple[Instance, ...]:
        return tuple(i for i in self.instances if i.role is Role.MAIN)

    @property
    def webhooks(self) -> tuple[Instance, ...]:
        return tuple(i for i in self.instances if i.role is Role.WEBHOOK)

    def pool(self, role: Role) -> tuple[Instance, ...]:
        return {Role.MAIN: self.mains, Role.WORKER: self.workers, Role.WEBHOOK: self.webhooks}[role]

    def instance(self, container_id: str) -> Instance | None:
        return next((i for i in self.instances if i.container.id == container_id), None)

    def container(self, container_id: str) -> Container | None:
        return next((c for c in self.containers if c.id == container_id), None)

    def model_for(self, instance: Instance) -> Instance:
        """Whose definition it should have: its own, or for an extra the stack's current one."""
        if not instance.container.temporary:
            return instance
        if instance.role is Role.WORKER:
            return self.template
        own = (i for i in self.webhooks if not i.container.temporary)
        return max(own, key=lambda i: i.container.created_at, default=instance)

    def own_sidecars(self, worker: Container) -> list[Container]:
        return [s.container for s in self.sidecars if s.owner_ids == {worker.id}]

    def sidecar_models(self, worker: Container) -> list[Container]:
        """One container for each sidecar that the worker needs: its own, else a shared one."""
        own = [c for c in self.own_sidecars(worker) if not self.replacement_of(c)]
        shared = {
            s.container.service: s.container
            for s in self.sidecars
            if worker.id in s.owner_ids and s.container.service not in {c.service for c in own}
        }
        return [*own, *shared.values()]

    def bystanders_of(self, container: Container) -> list[Container]:
        """Those that share its network and are not its runners. They lose it when it stops."""
        known = {sidecar.container.id for sidecar in self.sidecars}
        return [c for c in self.containers if c.shares_network_of(container) and c.id not in known]

    def replacement_of(self, container: Container) -> Container | None:
        return next((c for c in self.containers if c.replaces == container.id), None)

    def worker_memory_budget(self) -> int:
        """The first guess at what a worker and its runners need, until a peak is measured."""
        worker = self.template.container
        budgets = [(worker, WORKER_MEMORY)]
        budgets += [(runner, RUNNER_MEMORY) for runner in self.sidecar_models(worker)]
        return sum(min(budget, container.memory_limit or budget) for container, budget in budgets)

    def main_differing_from(self, worker: Instance) -> Instance | None:
        """The running main, if the worker's n8n version is known to differ from every main's."""
        running = [main for main in self.mains if main.container.running]
        return None if any(map(worker.same_version, running)) else next(iter(running), None)

    def is_stale(self, extra: Instance) -> bool:
        """Whether an extra's definition is no longer that of any worker that Compose made."""

        def definition(worker: Instance) -> tuple[str, str | None]:
            return worker.container.image_id, worker.container.config_hash

        current = {definition(w) for w in self.pool(extra.role) if not w.container.temporary}
        outdated = bool(current) and definition(extra) not in current
        return outdated or self.main_differing_from(extra) is not None
