"""A pool: the containers that play one of n8n's roles, and what one more would cost."""

from dataclasses import dataclass
from enum import StrEnum

from n8n_scaler.domain.worker import Worker, WorkerCost


class Role(StrEnum):
    """n8n's commands. Stored in a label of the containers that we make."""

    MAIN = "start"
    WORKER = "worker"
    WEBHOOK = "webhook"


# A new worker that started before the main would race it to migrate the database.
ROLLOUT_ORDER = (Role.MAIN, Role.WEBHOOK, Role.WORKER)


@dataclass(frozen=True, slots=True)
class Pool:
    role: Role
    members: tuple[Worker, ...]
    cost: WorkerCost
