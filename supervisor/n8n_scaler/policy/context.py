"""One tick's facts, in the terms that the rules use."""

import math
from dataclasses import dataclass
from functools import cached_property

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Blocker, Bounds, Decision, Reason
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker
from n8n_scaler.policy.bounds import counts
from n8n_scaler.policy.state import PolicyState


@dataclass(frozen=True)
class DecisionContext:
    snapshot: Snapshot
    queue: QueueReading
    settings: Settings
    memory: PolicyState
    bounds: Bounds

    @cached_property
    def live(self) -> list[Worker]:
        return [worker for worker in self.snapshot.workers if worker.live]

    @property
    def booting(self) -> int:
        return sum(worker.state is WorkerState.STARTING for worker in self.live)

    @cached_property
    def count(self) -> int:
        return sum(map(counts, self.snapshot.workers))

    @cached_property
    def wide(self) -> list[Worker]:
        usual = self.snapshot.cost.concurrency
        return [w for w in self.live if w.extra and not w.cover and w.concurrency > usual]

    @cached_property
    def weight(self) -> int:
        """The count, in which a wide extra stands for the usual workers that have its slots."""
        slots = sum(worker.concurrency for worker in self.wide)
        return self.count - len(self.wide) + math.ceil(slots / self.snapshot.cost.concurrency)

    @cached_property
    def slots(self) -> int:
        return sum(worker.concurrency for worker in self.live)

    @property
    def last_of_service(self) -> bool:
        """Whether a lone extra is all that is left, with nothing to copy another from."""
        return len(self.live) == 1 and all(worker.extra for worker in self.snapshot.workers)

    @property
    def wanted(self) -> int:
        return math.ceil(self.memory.slots_wanted / self.snapshot.cost.concurrency)

    @property
    def load(self) -> str:
        """The queue, as a clause."""
        waiting, active = self.queue.waiting, self.queue.active
        if waiting:
            return f"{formatting.count(waiting, 'job')} {'is' if waiting == 1 else 'are'} waiting"
        if active:
            return f"{formatting.count(active, 'job')} {'is' if active == 1 else 'are'} running"
        return "the queue is empty"

    def act(
        self,
        action: Action,
        reason: Reason,
        message: str,
        add: tuple[int, ...] = (),
        target: Worker | None = None,
    ) -> Decision:
        target_id = target.id if target else None
        return Decision(action, reason, message, self.bounds, self.wanted, add, target_id)

    def hold(self, reason: Reason, why: str) -> Decision:
        message = f"Holding at {formatting.count(len(self.live), 'worker')}: {why}"
        return self.act(Action.HOLD, reason, message)

    def held_by(self, blocker: Blocker) -> Decision:
        return self.hold(blocker.reason, blocker.message)
