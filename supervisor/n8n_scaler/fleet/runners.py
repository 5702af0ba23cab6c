"""Keeps each worker with live sidecars of its own, and removes those that have no worker."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from n8n_scaler.domain.events import EventKind, Level
from n8n_scaler.fleet import launch
from n8n_scaler.fleet.site import SIDECAR_STOP_SECONDS, Claim, Repair, Site
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.sidecars import BROKER_URI, Sidecar
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.usage import connected_to

# A Code node gives up after 60 s without a runner.
RUNNER_SILENCE = 20.0


class RunnerCare:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._silent_since: dict[tuple[str, float], float] = {}

    def repairs(self, stack: Stack) -> Iterator[Repair]:
        lives = {sidecar.container.run_id for sidecar in stack.sidecars}
        self._silent_since = {life: at for life, at in self._silent_since.items() if life in lives}
        for sidecar in stack.sidecars:
            if work := self._mend(stack, sidecar):
                yield Repair(sidecar.container.id, work)
        for worker in stack.workers:
            yield from self._missing(stack, worker)

    def _missing(self, stack: Stack, worker: Instance) -> Iterator[Repair]:
        site, container = self._site, worker.container
        if not container.running or site.observer.watcher.asked_to_stop(container):
            return
        own = {sidecar.service for sidecar in stack.own_sidecars(container)}
        source = stack.model_for(worker)
        for model in stack.sidecar_models(source.container):
            if model.service not in own and worker.same_version(source):
                key = f"{container.id}/{model.service}"
                yield Repair(key, partial(_supply, site, model, container))

    def _mend(self, stack: Stack, sidecar: Sidecar) -> Callable[[Claim], None] | None:
        site, container = self._site, sidecar.container
        workers = [w for w in stack.workers if w.container.id in sidecar.worker_ids]
        if any(site.claim_on(w.container.id) and not w.container.running for w in workers):
            return None
        worker = workers[0] if len(workers) == 1 and workers[0].container.running else None
        if stack.successor(container) or (container.temporary and worker is None):
            return partial(_remove, site, container)
        if container.mark:
            return lambda _: site.unmark(container.id)
        ailment = self._ailment(container, worker) if worker else None
        return partial(_revive, site, container, ailment) if ailment else None

    def _ailment(self, sidecar: Container, worker: Instance) -> str | None:
        began = worker.container.started_at
        # A stop from before its worker started was not meant for this run of the worker.
        stopped_by_user = self._site.observer.watcher.asked_to_stop(sidecar, after=began)
        if stopped_by_user or sidecar.status == "restarting":
            return None
        if not sidecar.running:
            return "had stopped"
        if sidecar.shares_network_of(worker.container) and sidecar.started_at < began:
            return "had lost its worker's network"
        if self._silent_for(sidecar, worker) > RUNNER_SILENCE and not worker.container.mark:
            return "was not connected to its worker"
        return None

    def _silent_for(self, sidecar: Container, worker: Instance) -> float:
        is_runner = worker.external_runners and BROKER_URI in sidecar.env
        expected = is_runner and worker.container in self._site.observer.readiness
        if expected and connected_to(sidecar, worker.broker_port) is False:
            return time.monotonic() - self._silent_since.setdefault(
                sidecar.run_id, time.monotonic()
            )
        self._silent_since.pop(sidecar.run_id, None)
        return 0.0


def _remove(site: Site, sidecar: Container, _: Claim) -> None:
    site.stop(sidecar)
    site.remove(sidecar)


def _supply(site: Site, model: Container, worker: Container, _: Claim) -> None:
    launch.start_sidecar(site, model, worker)
    message = f"Started a {model.service} for {worker.name}, which had none of its own."
    site.report(EventKind.RUNNER_REPLACED, worker, message)


def _revive(site: Site, sidecar: Container, why: str, _: Claim) -> None:
    site.observer.watcher.expect(sidecar)
    site.engine.restart(sidecar.id, timeout=SIDECAR_STOP_SECONDS)
    message = f"Restarted {sidecar.name}, which {why}."
    site.report(EventKind.RUNNER_REPLACED, sidecar, message, Level.WARNING)
