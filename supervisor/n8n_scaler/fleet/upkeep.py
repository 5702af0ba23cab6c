"""Finds what needs mending in the stack."""

from collections.abc import Iterator
from functools import partial

from n8n_scaler.fleet import leftovers, pruned
from n8n_scaler.fleet.definition import Design
from n8n_scaler.fleet.runners import RunnerCare
from n8n_scaler.fleet.site import Repair, Site
from n8n_scaler.model import Snapshot
from n8n_scaler.stack.topology import Stack


class Upkeep:
    def __init__(self, site: Site) -> None:
        self._site, self._runners = site, RunnerCare(site)
        self._parked: Design | None = None

    def repairs(self, stack: Stack, snapshot: Snapshot) -> Iterator[Repair]:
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
