"""Finds what needs mending in the stack, and sets a task to it."""

import math
from collections.abc import Iterator
from functools import partial

from n8n_scaler.domain import formatting
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.fleet import leftovers, pruned
from n8n_scaler.fleet.runners import RunnerCare
from n8n_scaler.fleet.site import Claim, Repair, Site
from n8n_scaler.fleet.tasks import REPAIR_PAUSE, Tasks
from n8n_scaler.n8n.queue import QueueError
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.docker.copies import Design

PACE = 2.0


class Upkeep:
    def __init__(self, site: Site, tasks: Tasks) -> None:
        self._site, self._tasks, self._runners = site, tasks, RunnerCare(site)
        self._parked: Design | None = None
        self._checked: tuple[Stack | None, float] = (None, -math.inf)

    def tick(self, snapshot: Snapshot) -> None:
        site, state = self._site, self._site.observer.state
        if state and state.stranded:
            self.release_queue()
        stack, (checked, at) = site.stack, self._checked
        if (stack is checked and snapshot.now < at + PACE) or site.observer.watcher.changing():
            return
        self._checked = (stack, snapshot.now)
        for repair in self._repairs(stack, snapshot):
            if not site.claim_on(repair.key) and repair.key not in self._tasks.resting:
                self._tasks.spawn(Claim("", repair.key), partial(self._carry_out, repair))

    def release_queue(self) -> None:
        try:
            freed = self._site.observer.queue.release(self._site.owner)
        except QueueError:
            return
        if freed:
            message = (
                f"Released {formatting.count(freed, 'job')} that an interrupted drain had held."
            )
            self._site.emit(Event(EventKind.REPAIRED, message, Level.WARNING))

    def _carry_out(self, repair: Repair, claim: Claim) -> None:
        try:
            repair.work(claim)
            if not self._site.observer.watcher.view.gone:
                self._site.refresh()
        finally:
            self._tasks.rest(repair.key, REPAIR_PAUSE)

    def _repairs(self, stack: Stack, snapshot: Snapshot) -> Iterator[Repair]:
        site = self._site
        if not site.observer.watcher.view.gone:
            self._parked = pruned.remember(stack, self._parked)
        elif lost := self._parked:
            yield Repair(lost.instance.container.id, lambda _: pruned.restore(site, lost))
        if snapshot.blind:
            return
        # Containers come and go around a worker that is booting.
        settled = not any(claim.booting for claim in tuple(site.claims))
        for instance in (*stack.workers, *stack.webhooks):
            container = instance.container
            if leftovers.is_leftover(stack, container, settled):
                yield Repair(container.id, partial(leftovers.finish, site, container.id))
        if settled:
            yield from self._runners.repairs(stack)
