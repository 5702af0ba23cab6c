"""One tick's facts, in the terms that the rules use."""

import math
from dataclasses import dataclass
from functools import cached_property

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action, Blocker, Bounds, Decision, Reason
from n8n_scaler.domain.forecast import ExpectedLoad
from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker, WorkerCost
from n8n_scaler.policy.boots import forecast_lead
from n8n_scaler.policy.members import counts, in_service, is_booting, is_draining, is_unresponsive
from n8n_scaler.policy.state import PolicyState, remote_slots

# Their messages advise a deploy, which is no advice while one runs.
_CURED_BY_ROLLOUT = (Reason.VERSION_MISMATCH, Reason.CANNOT_COPY)


@dataclass(frozen=True)
class DecisionContext:
    snapshot: Snapshot
    queue: QueueReading
    settings: Settings
    state: PolicyState
    bounds: Bounds

    @property
    def members(self) -> tuple[Worker, ...]:
        return self.snapshot.workers.members

    @property
    def cost(self) -> WorkerCost:
        return self.snapshot.workers.cost

    @cached_property
    def live(self) -> list[Worker]:
        return list(filter(in_service, self.members))

    @cached_property
    def responsive(self) -> list[Worker]:
        return [worker for worker in self.live if not is_unresponsive(worker)]

    @cached_property
    def draining(self) -> list[Worker]:
        return list(filter(is_draining, self.members))

    @property
    def booting(self) -> int:
        return sum(map(is_booting, self.live))

    @cached_property
    def count(self) -> int:
        return sum(map(counts, self.members))

    @cached_property
    def wide(self) -> list[Worker]:
        return [w for w in self.live if w.extra and not w.surge and w.slots > self.cost.concurrency]

    @cached_property
    def weight(self) -> int:
        """The count, in which a wide extra stands for the usual workers that have its slots."""
        slots = sum(worker.slots for worker in self.wide)
        return self.count - len(self.wide) + math.ceil(slots / self.cost.concurrency)

    @cached_property
    def slots(self) -> int:
        return sum(worker.slots for worker in self.responsive)

    @property
    def slots_in_service(self) -> int:
        """With those of unresponsive workers, which may yet wake up."""
        return sum(worker.slots for worker in self.live)

    @property
    def last_of_service(self) -> bool:
        """Whether a lone extra is all that is left, with nothing to copy another from."""
        return len(self.live) == 1 and all(worker.extra for worker in self.members)

    @property
    def wanted(self) -> int:
        return math.ceil(self.state.slots_wanted / self.cost.concurrency)

    def expected(self, within: float = 0.0) -> ExpectedLoad | None:
        """The largest load whose workers must be started by now, or within that many seconds."""
        host, usual = self.snapshot.host, self.cost.concurrency
        widest = max(usual, self.settings.workers.max_concurrency or usual)

        def is_near(load: ExpectedLoad) -> bool:
            # Counted from the minimum, so that the answer stays the same as workers boot.
            slots = min(self.slots_for(load), self.bounds.max * usual) - self.bounds.min * usual
            boots = math.ceil(slots / widest)
            return load.in_seconds <= forecast_lead(boots, host, self.cost.boot_seconds) + within

        near = filter(is_near, self.snapshot.expected)
        return max(near, key=lambda load: load.jobs, default=None)

    def slots_for(self, load: ExpectedLoad | None) -> int:
        spare = self.settings.workers.spare_slots
        return load.jobs + spare - remote_slots(self.snapshot) if load else 0

    @cached_property
    def missing_slots(self) -> int:
        return max(self.state.slots_with_spare, self.slots_for(self.expected())) - self.slots

    @property
    def load(self) -> str:
        """The queue, as a clause."""
        waiting, active = self.queue.waiting, self.queue.running
        if waiting:
            return f"{formatting.count(waiting, 'job')} {'is' if waiting == 1 else 'are'} waiting"
        if active:
            return f"{formatting.count(active, 'job')} {'is' if active == 1 else 'are'} running"
        if lost := self.queue.lost:
            return f"n8n is yet to fail {formatting.count(lost, 'job')} of a dead worker"
        return "the queue is empty"

    def act(
        self,
        action: Action,
        reason: Reason,
        message: str,
        add: tuple[int, ...] = (),
        target: Worker | None = None,
    ) -> Decision:
        name = target.name if target else None
        return Decision(action, reason, message, self.bounds, self.wanted, add, name)

    def hold(self, reason: Reason, why: str) -> Decision:
        message = f"Holding at {formatting.count(len(self.live), 'worker')}: {why}"
        return self.act(Action.HOLD, reason, message)

    def held_by(self, blocker: Blocker) -> Decision:
        if self.snapshot.rollout is not None and blocker.reason in _CURED_BY_ROLLOUT:
            return self.held_by_rollout()
        return self.hold(blocker.reason, blocker.message)

    def held_by_rollout(self) -> Decision:
        step = (self.snapshot.rollout or "its start").rstrip(".")
        return self.hold(Reason.ROLLOUT, f"a rollout is under way, at {step}.")


def expectation(load: ExpectedLoad) -> str:
    """As a clause."""
    when = f"in {formatting.span(math.ceil(load.in_seconds))}" if load.in_seconds > 0 else "now"
    return f"about {load.jobs:,} jobs are expected {when}, as they come {load.recurs}"
