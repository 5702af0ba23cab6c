"""Which definition a new container is copied from: the stack's, or the one that is deployed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Process
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container


@dataclass(frozen=True, repr=False)
class WorkerSpec:
    instance: Instance
    # Has the files that were added after the image, such as community nodes.
    files_from: Container


@dataclass(frozen=True, repr=False)
class Specs:
    # By service: containers that `deploy` had Compose create, and that never run.
    staged: Mapping[str, Container] = field(default_factory=dict)
    # The roles that a deploy under way has reached.
    deploying: frozenset[Role] = frozenset()

    def for_extra(self, stack: Stack, role: Role) -> WorkerSpec:
        if role is Role.WORKER:
            return self.for_copy_of(stack, stack.template)
        own = [i for i in stack.pool(role) if not i.container.temporary] or stack.pool(role)
        model = max(own, key=lambda i: (i.container.running, i.container.created_at))
        return self.for_copy_of(stack, model)

    def for_copy_of(self, stack: Stack, own: Instance) -> WorkerSpec:
        """After a deploy that upgraded only the main, copies still follow the main."""
        new = self._staged_instance(own)
        if new and own.role not in self.deploying:
            follows_main = stack.main_differing_from(own) and not stack.main_differing_from(new)
            new = new if follows_main else None
        return WorkerSpec(new or own, own.container)

    def is_deployed(self, container: Container) -> bool:
        """Whether it was copied from a staged container."""
        staged = self.staged.get(container.service)
        return (
            staged is not None
            and container.made_by_us
            and container.created_at > staged.created_at
            and (container.image_id, container.config_hash) == (staged.image_id, staged.config_hash)
        )

    def is_stale(self, stack: Stack, extra: Instance) -> bool:
        wanted = self.for_extra(stack, extra.role).instance.container
        if wanted in self.staged.values():
            return not self.is_deployed(extra.container)
        return stack.is_stale(extra)

    def sidecar_model(self, owner: Container, model: Container) -> Container:
        return self.staged.get(model.service, model) if self.is_deployed(owner) else model

    def _staged_instance(self, own: Instance) -> Instance | None:
        if not (container := self.staged.get(own.container.service)):
            return None
        # A wrapper hides the new arguments until it runs. Of two flags, the later counts.
        process = Process(own.role, [*own.process.arguments, *container.command], container.env)
        return Instance(container, process, own.read_file)
