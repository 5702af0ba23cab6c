"""A Compose project seen as an n8n stack."""

from dataclasses import dataclass
from functools import cached_property

from n8n_scaler.n8n.endpoints import DatabaseEndpoint, RedisEndpoint
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Role
from n8n_scaler.n8n.sidecars import Sidecar
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container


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
    sidecars: tuple[Sidecar, ...]
    runner_services: frozenset[str]
    redis: RedisEndpoint
    # None with SQLite.
    database: DatabaseEndpoint | None

    @cached_property
    def mains(self) -> tuple[Instance, ...]:
        return tuple(i for i in self.instances if i.role is Role.MAIN)

    @property
    def webhooks(self) -> tuple[Instance, ...]:
        return tuple(i for i in self.instances if i.role is Role.WEBHOOK)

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
        return [s.container for s in self.sidecars if s.worker_ids == {worker.id}]

    def sidecar_models(self, worker: Container) -> list[Container]:
        """One container for each sidecar that the worker needs: its own, else a shared one."""
        own = [c for c in self.own_sidecars(worker) if not self.successor(c)]
        shared = {
            s.container.service: s.container
            for s in self.sidecars
            if worker.id in s.worker_ids and s.container.service not in {c.service for c in own}
        }
        return [*own, *shared.values()]

    def successor(self, container: Container) -> Container | None:
        matches = (c for c in self.containers if c.labels.get(marks.REPLACES) == container.id)
        return next(matches, None)

    def main_differing_from(self, worker: Instance) -> Instance | None:
        """The running main, if the worker's n8n version is known to differ from every main's."""
        running = [main for main in self.mains if main.container.running]
        return None if any(map(worker.same_version, running)) else next(iter(running), None)

    def is_stale(self, extra: Instance) -> bool:
        """Whether an extra's definition is no longer that of any worker that Compose made."""

        def definition(worker: Instance) -> tuple[str, str | None]:
            return worker.container.image_id, worker.container.labels.get(marks.CONFIG_HASH)

        pool = self.workers if extra.role is Role.WORKER else self.webhooks
        current = {definition(w) for w in pool if not w.container.temporary}
        outdated = bool(current) and definition(extra) not in current
        return outdated or self.main_differing_from(extra) is not None
